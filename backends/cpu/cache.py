"""Load a kernel's machine code from memory or the disk cache, or compile it with Numba.

A file's name is a hash of all its inputs: the kernels' source, the generated source, the dtype and
the processor. So no file can be stale, wherever the cell was defined. Files are written atomically
and have a checksum. An unwritable cache directory only costs compile time.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import struct
import threading
from pathlib import Path
from typing import NamedTuple

import llvmlite
import numpy as np
from llvmlite import binding as llvm

from tinyrnn.arrays import DType
from tinyrnn.files import ReplaceError, write_atomically
from tinyrnn.nn import primitives
from tinyrnn_backends.cpu import host


class Kernel(NamedTuple):
    address: int
    job_layout: struct.Struct  # see `run_jobs` in kernels/workers.py


_lock = threading.Lock()  # LLVM is not thread-safe


def get_cache_directory() -> Path:
    if directory := os.environ.get("TINYRNN_CACHE_DIR"):
        return Path(directory)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tinyrnn"


@functools.cache
def _compute_fingerprint() -> bytes:
    package_directory = Path(__file__).parent
    files = [
        package_directory / "host.py",
        package_directory / "cache.py",
        *sorted(package_directory.glob("kernels/*.py")),
    ]
    files.append(Path(primitives.__file__))  # the dropout kernel compiles its hash function
    machine = (host.TRIPLE, host.NAME, host.FEATURES, llvmlite.__version__, np.__version__)
    sources = b"".join(file.read_bytes() for file in files)
    return hashlib.sha256(sources + repr((machine, object.__basicsize__)).encode()).digest()


@functools.cache
def load_kernel(name: str, dtype: DType, source: str = "") -> Kernel:
    """Load `name` ("module.function" in kernels/), with `source` run in its module."""
    digest = hashlib.sha256(_compute_fingerprint() + f"{name} {dtype} {source}".encode())
    key = digest.hexdigest()[:40]
    with _lock:
        content = _read_entry(key)
        if content is None:
            from tinyrnn_backends.cpu.kernels.build import build_object_code

            content = build_object_code(name, np.dtype(dtype), source)
            _write_entry(key, content)
        layout, _, code = content.partition(b"\n")
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), host.create_target_machine())
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        address = engine.get_function_address("entry")
        engine.detach()  # never unloaded: a worker thread may still be running it at exit
    return Kernel(address, struct.Struct(b"5q" + layout))


def _compute_checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def _read_entry(key: str) -> bytes | None:
    with contextlib.suppress(OSError, RuntimeError):  # no such file, or no home directory
        stored = (get_cache_directory() / key).read_bytes()
        if stored[:32] == _compute_checksum(key, stored[32:]):
            return stored[32:]
    return None


def _write_entry(key: str, content: bytes) -> None:
    with contextlib.suppress(OSError, RuntimeError):
        get_cache_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            with write_atomically(get_cache_directory() / key) as file:
                file.write(_compute_checksum(key, content) + content)
        except ReplaceError as error:
            os.remove(error.recovery_path)
