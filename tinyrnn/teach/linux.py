"""Landlock and seccomp restrictions for the current process and the programs that it executes.

As a script, `python linux.py READABLE_PATHS_JSON COMMAND...` executes COMMAND under both, with the
working directory writable. It must therefore import only the standard library.
"""

from __future__ import annotations

import ctypes
import errno
import json
import os
import struct
import sys
from collections.abc import Sequence

LANDLOCK_CREATE_RULESET, LANDLOCK_ADD_RULE, LANDLOCK_RESTRICT_SELF = 444, 445, 446
MIN_LANDLOCK_ABI = 3  # earlier versions let a process truncate any file that it can read
EXECUTE, WRITE_FILE, READ_FILE, READ_DIRECTORY, TRUNCATE = 1, 2, 4, 8, 1 << 14
MAKE_DEVICE, ALL_ACCESS = 1 << 6 | 1 << 11, (1 << 15) - 1
SCOPE_SOCKETS_AND_SIGNALS = 3  # from ABI 6
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, SECCOMP_MODE_FILTER = 22, 38, 2

# Each machine's index in the tables of system call numbers, and its AUDIT_ARCH constant.
ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
DENIED_SYSTEM_CALLS = {
    # Landlock does not cover every kind of socket.
    "socket": (41, 198),
    "io_uring_setup": (425, 425),
    # A child process would escape the memory limit, and could outlive the grader.
    "fork": (57, None),
    "vfork": (58, None),
    # Landlock does not cover a file's metadata.
    "chmod": (90, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "chown": (92, None),
    "fchown": (93, 55),
    "lchown": (94, None),
    "fchownat": (260, 54),
    "utime": (132, None),
    "utimes": (235, None),
    "futimesat": (261, None),
    "utimensat": (280, 88),
    "setxattr": (188, 5),
    "lsetxattr": (189, 6),
    "fsetxattr": (190, 7),
    "removexattr": (197, 14),
    "lremovexattr": (198, 15),
    "fremovexattr": (199, 16),
    # The user's other processes, keyrings and System V IPC objects.
    "kill": (62, 129),
    "tkill": (200, 130),
    "tgkill": (234, 131),
    "rt_sigqueueinfo": (129, 138),
    "rt_tgsigqueueinfo": (297, 240),
    "pidfd_send_signal": (424, 424),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "shmget": (29, 194),
    "shmat": (30, 196),
    "shmctl": (31, 195),
    "msgget": (68, 186),
    "msgsnd": (69, 189),
    "msgrcv": (70, 188),
    "msgctl": (71, 187),
    "semget": (64, 190),
    "semop": (65, 193),
    "semtimedop": (220, 192),
    "semctl": (66, 191),
}
# System call numbers, and (index, mask, value): allowed only if arguments[index] & mask == value.
CONDITIONAL_SYSTEM_CALLS = {
    "clone": ((56, 220), (0, 0x10000, 0x10000)),  # CLONE_THREAD
    "socketpair": ((53, 199), (1, 0xF, 1)),  # SOCK_STREAM: a datagram pair can send to any path
    "prlimit64": ((302, 261), (0, 0xFFFFFFFF, 0)),  # the calling process
}
# These fail with ENOSYS, on which the C library uses the older calls that are filtered above.
CLONE3, FIRST_UNKNOWN_SYSTEM_CALL = 435, 452
LOAD, AND, JUMP_IF_EQUAL, JUMP_IF_AT_LEAST, RETURN = 0x20, 0x54, 0x15, 0x35, 0x06  # BPF opcodes
ALLOW, FAIL_WITH_ERRNO = 0x7FFF0000, 0x00050000


def call_libc(function: str, *arguments: int | bytes | None) -> int:
    c_arguments = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result: int = getattr(ctypes.CDLL(None, use_errno=True), function)(*c_arguments)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def restrict_files(readable_paths: Sequence[str], writable_directory: str) -> None:
    """Deny access to every other path. Raises OSError if the kernel lacks Landlock."""
    abi = call_libc("syscall", LANDLOCK_CREATE_RULESET, None, 0, 1)
    if abi < MIN_LANDLOCK_ABI:
        raise OSError(f"the kernel has Landlock ABI {abi}, and {MIN_LANDLOCK_ABI} is required")
    attributes = struct.pack("=QQQ", ALL_ACCESS, 0, SCOPE_SOCKETS_AND_SIGNALS if abi >= 6 else 0)
    ruleset = call_libc("syscall", LANDLOCK_CREATE_RULESET, attributes, len(attributes), 0)
    rules = {
        path: EXECUTE | READ_FILE | (READ_DIRECTORY if os.path.isdir(path) else 0)
        for path in [*readable_paths, "/proc/self", "/proc/cpuinfo", "/proc/meminfo"]
    }
    rules["/dev/urandom"] = READ_FILE
    rules[os.devnull] = READ_FILE | WRITE_FILE | TRUNCATE
    rules[writable_directory] = ALL_ACCESS & ~MAKE_DEVICE
    for path, access in rules.items():
        descriptor = os.open(path, os.O_PATH)
        rule = struct.pack("=Qi", access, descriptor)
        call_libc("syscall", LANDLOCK_ADD_RULE, ruleset, 1, rule, 0)
        os.close(descriptor)
    call_libc("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    call_libc("syscall", LANDLOCK_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def restrict_system_calls() -> None:
    """Install the seccomp filter. Raises OSError if the kernel or the machine is unsupported."""
    if (machine := os.uname().machine) not in ARCHITECTURES or sys.maxsize < 2**32:
        raise OSError(f"there is no seccomp filter for this Python on {machine}")
    index, architecture = ARCHITECTURES[machine]
    # An instruction is (opcode, jump offset if true, jump offset if false, operand).
    allow = (RETURN, 0, 0, ALLOW)
    deny = (RETURN, 0, 0, FAIL_WITH_ERRNO | errno.EPERM)
    return_enosys = (RETURN, 0, 0, FAIL_WITH_ERRNO | errno.ENOSYS)
    program = [(LOAD, 0, 0, 4), (JUMP_IF_EQUAL, 1, 0, architecture), deny, (LOAD, 0, 0, 0)]
    program += [(JUMP_IF_AT_LEAST, 0, 1, FIRST_UNKNOWN_SYSTEM_CALL), return_enosys]
    program += [(JUMP_IF_EQUAL, 0, 1, CLONE3), return_enosys]
    for numbers in DENIED_SYSTEM_CALLS.values():
        if (number := numbers[index]) is not None:
            program += [(JUMP_IF_EQUAL, 0, 1, number), deny]
    for numbers, (argument_index, mask, value) in CONDITIONAL_SYSTEM_CALLS.values():
        program += [(JUMP_IF_EQUAL, 0, 5, numbers[index]), (LOAD, 0, 0, 16 + 8 * argument_index)]
        program += [(AND, 0, 0, mask), (JUMP_IF_EQUAL, 0, 1, value), allow, deny]
    program.append(allow)
    code = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *step) for step in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    call_libc("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    call_libc("prctl", PR_SET_SECCOMP, SECCOMP_MODE_FILTER, header, 0, 0)


def drop_capabilities() -> None:
    """Clear root's capabilities. With PR_SET_NO_NEW_PRIVS set, exec does not restore them."""
    call_libc("capset", struct.pack("=Ii", 0x20080522, 0), bytes(24))


if __name__ == "__main__":
    restrict_files(json.loads(sys.argv[1]), os.curdir)
    restrict_system_calls()
    drop_capabilities()
    os.execv(sys.argv[2], sys.argv[2:])
