"""An advisory lock that keeps two training runs from writing one model file."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator

from tinyrnn.files import FilePath


@contextlib.contextmanager
def lock_output(path: FilePath) -> Iterator[None]:
    """Hold the lock for `path` in this block. Raises BlockingIOError if another run holds it.

    The lock is on a separate file, because each save replaces `path`. The operating system
    releases it when the process ends, so the lock file of a killed run blocks nothing.
    """
    directory, name = os.path.split(os.path.realpath(path))
    lock_path = os.path.join(directory, f".{name}.lock")
    while True:
        with open(lock_path, "ab") as lock_file:
            if not _try_lock(lock_file.fileno()):
                raise BlockingIOError(
                    f"another training run is writing {path}: stop it, or choose a different --out"
                )
            if not _is_open_at(lock_file.fileno(), lock_path):
                continue  # the previous holder deleted the file between our open and our lock
            try:
                yield
            finally:
                if sys.platform == "win32":  # an open file cannot be deleted
                    lock_file.close()
                with contextlib.suppress(OSError):
                    os.remove(lock_path)
            return


def _try_lock(descriptor: int) -> bool:
    """Lock the file without blocking. Returns False if the lock is already held."""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        # Any other error means a file system without locks, such as some cluster mounts.
        return not isinstance(error, BlockingIOError | PermissionError)
    return True


def _is_open_at(descriptor: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except FileNotFoundError:
        return False
