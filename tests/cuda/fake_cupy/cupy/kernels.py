"""RawKernel on the CPU: g++ compiles the real source with shim.h.

Each source is saved in FAKE_CUPY_BUILD_DIRECTORY, where compile_with_nvrtc.py reads it.
"""

import ctypes
import functools
import hashlib
import os
import subprocess
from pathlib import Path

import numpy as np

from cupy import cuda
from cupy.arrays import Memory, counts, ndarray

SHIM_PATH = Path(__file__).with_name("shim.h")
COMPILE_COMMAND = (
    "g++ -std=c++17 -O1 -shared -fPIC -Wl,-Bsymbolic -fno-strict-aliasing -U_FORTIFY_SOURCE"
)


@functools.cache
def compile_kernel(code, name):
    build_directory = Path(os.environ["FAKE_CUPY_BUILD_DIRECTORY"])
    build_directory.mkdir(parents=True, exist_ok=True)
    text = f"{SHIM_PATH.read_text()}\n{code}\nEXPORT({name})"
    library = (
        build_directory / f"{hashlib.sha256((COMPILE_COMMAND + text).encode()).hexdigest()[:20]}.so"
    )
    if not library.exists():
        temporary_path = library.with_suffix(f".{os.urandom(4).hex()}")
        command = [*COMPILE_COMMAND.split(), "-x", "c++", "-", "-o", temporary_path]
        subprocess.run(command, input=text, text=True, check=True)
        temporary_path.replace(library)
    (build_directory / f"{hashlib.sha256(code.encode()).hexdigest()[:20]}.{name}.cu").write_text(
        code
    )
    emulate = ctypes.PyDLL(library).emulate  # it holds the GIL, so launches never overlap
    emulate.restype = ctypes.c_char_p
    return emulate


def encode_argument(value):
    """Return the bytes that CuPy would pass, and their kind: pointer, integer, float or struct."""
    if isinstance(value, ndarray):
        if not value.flags.c_contiguous:
            raise ValueError("a kernel was given an array with strides, which it would ignore")
        return np.uint64(value.data.ptr).tobytes(), "p"
    if isinstance(value, np.ndarray):
        if value.size != 1:
            raise TypeError("Only numpy.ndarrays of size one can be passed by value")
        return value.tobytes(), "s"
    value = np.asarray(value)  # a Python float is a double, and a bool is one byte
    return value.tobytes(), {"u": "p", "i": "i", "b": "i", "f": "f"}[value.dtype.kind]


class RawKernel:
    def __init__(self, code, name):
        self.code, self.name, self._shared = code, name, cuda.device["sharedMemPerBlock"]

    @property
    def max_dynamic_shared_size_bytes(self):
        return self._shared

    @max_dynamic_shared_size_bytes.setter
    def max_dynamic_shared_size_bytes(self, size):
        if size > cuda.device["sharedMemPerBlockOptin"]:
            raise cuda.runtime.CUDARuntimeError(1, "more shared memory than the device has")
        self._shared = size

    def __call__(self, grid, block, args, *, shared_mem=0):
        (x, y), (threads,) = (*grid, 1)[:2], block
        values, kinds = zip(*map(encode_argument, args))
        arrays_to_check, ndarray.arrays_to_check = ndarray.arrays_to_check, []
        is_valid = 0 < x < 2**31 and 0 < y < 2**16 and 0 < threads <= 1024 and len(grid) <= 2
        if (
            not is_valid
            or shared_mem > self._shared
            or sum(-(-len(v) // 8) * 8 for v in values) > 4096
        ):
            raise cuda.runtime.CUDARuntimeError(1, f"invalid launch: {grid} {block} {shared_mem}")
        counts.launch()
        error = compile_kernel(self.code, self.name)(
            x,
            y,
            threads,
            shared_mem,
            "".join(kinds).encode(),
            (ctypes.c_int * len(values))(*map(len, values)),
            (ctypes.c_char_p * len(values))(*values),
        )
        if error:
            raise cuda.runtime.CUDARuntimeError(719, f"{self.name}: {error.decode()}")
        for array in arrays_to_check:
            Memory.check(array.values)
