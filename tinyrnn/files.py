"""File output that never damages an existing file."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import time
from collections.abc import Iterator
from typing import BinaryIO

FilePath = str | os.PathLike[str]

REPLACE_TIMEOUT = 2.0  # seconds
REPLACE_RETRY_INTERVAL = 0.02  # seconds


class ReplaceError(OSError):
    """The destination could not be replaced. The complete new file is at `recovery_path`."""

    recovery_path: str


@contextlib.contextmanager
def write_atomically(path: FilePath) -> Iterator[BinaryIO]:
    """Yield a temporary binary file that replaces `path` if the block exits without an exception.

    A symbolic link is followed, and an existing file's permissions are preserved. Raises OSError
    if `path` is read-only or not a regular file, and ReplaceError if only the rename fails.
    """
    with _create_temporary_file(path) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
    target = os.path.realpath(path)
    try:
        _replace_with_retries(file.name, target)
    except OSError as error:
        recovery_path = file.name.removesuffix(".partial") + os.path.splitext(target)[1]
        try:
            os.rename(file.name, recovery_path)
        except OSError:
            recovery_path = file.name
        message = (
            f"cannot be replaced ({error.strerror}); another process may have it open. "
            f"The new file is {recovery_path}"
        )
        replace_error = ReplaceError(error.errno, message, os.fspath(path))
        replace_error.recovery_path = recovery_path
        raise replace_error from error


def check_writable(path: FilePath) -> None:
    """Raise OSError now, before a long computation, if `write_atomically(path)` would."""
    with _create_temporary_file(path) as file:
        pass
    os.remove(file.name)


def check_replaceable(path: FilePath, signature: str, description: str, overwrite: bool) -> None:
    """Like `check_writable`, and raise FileExistsError if `path` is a file of the user's.

    A file that has `signature` near its start is our earlier output, and needs no `overwrite`.
    """
    check_writable(path)
    if os.path.exists(path) and not overwrite:
        with open(path, encoding="utf-8", errors="replace") as file:
            if signature not in file.read(1024):
                raise FileExistsError(
                    f"{os.fspath(path)} exists and is not {description}: choose a different "
                    "--out, or pass --overwrite to replace it"
                )


@contextlib.contextmanager
def _create_temporary_file(path: FilePath) -> Iterator[BinaryIO]:
    """Yield a new file in the directory of `path`, and delete it if the block raises.

    `tempfile` is not used: on Windows it retries 2**31 times in an unwritable directory.
    """
    directory, name = os.path.split(os.path.realpath(path))
    temporary_path = os.path.join(directory, f"{name[:50]}.{os.urandom(4).hex()}.partial")
    try:
        file_exists = os.path.exists(path)
        if file_exists and not os.path.isfile(path):
            raise OSError(errno.EINVAL, "not a regular file")
        if file_exists and not os.access(path, os.W_OK):
            raise OSError(errno.EACCES, "the file is read-only")
        mode = 0o600 if file_exists else 0o666  # private until it has the permissions of `path`
        with open(temporary_path, "xb", opener=functools.partial(os.open, mode=mode)) as file:
            if file_exists:
                _copy_permissions(path, temporary_path)
            yield file
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.remove(temporary_path)
        if isinstance(error, OSError) and error.filename in (None, temporary_path) and error.errno:
            message = f"cannot be written ({error.strerror})"
            raise OSError(error.errno, message, os.fspath(path)) from error
        raise


def _copy_permissions(source: FilePath, destination: str) -> None:
    """Copy the group, owner, mode and POSIX ACL, where the user and the file system allow it."""
    import shutil

    if hasattr(os, "chown"):
        status = os.stat(source)
        with contextlib.suppress(OSError):
            os.chown(destination, -1, status.st_gid)
            os.chown(destination, status.st_uid, -1)
    with contextlib.suppress(OSError):
        shutil.copystat(source, destination)
        os.utime(destination)


def _replace_with_retries(source: str, destination: str) -> None:
    """Windows raises PermissionError while another process has either file open."""
    deadline = time.monotonic() + REPLACE_TIMEOUT
    while time.monotonic() < deadline:
        with contextlib.suppress(PermissionError):
            return os.replace(source, destination)
        time.sleep(REPLACE_RETRY_INTERVAL)
    os.replace(source, destination)
