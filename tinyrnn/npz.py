"""Named arrays in a `.npz` file, without pickle."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Mapping
from typing import IO, Any

import numpy as np

from tinyrnn.arrays import Array
from tinyrnn.engine.tensor import Tensor
from tinyrnn.files import FilePath, write_atomically

PathOrFile = FilePath | IO[bytes]

DECOMPRESSION_ALLOWANCE = 64 << 20  # bytes that any archive may expand to, whatever its size
MAX_COMPRESSION_RATIO = 20
PICKLE_SIGNATURE = b"\x80"
PICKLE_MESSAGE = (
    "it is a pickle file, as PyTorch's torch.save writes, and loading one can execute code. "
    "Convert its state_dict where PyTorch is installed: "
    'numpy.savez("weights.npz", **{name: t.cpu().numpy() for name, t in state_dict.items()})'
)


def save_arrays(arrays: Mapping[str, Any], destination: PathOrFile) -> None:
    """Write arrays or tensors to a binary file object, or atomically to a path."""
    import zipfile

    with contextlib.ExitStack() as stack:
        if isinstance(destination, str | os.PathLike):
            destination = stack.enter_context(write_atomically(destination))
        archive = stack.enter_context(zipfile.ZipFile(destination, "w"))
        for name, value in arrays.items():
            array = value.numpy() if isinstance(value, Tensor) else np.asarray(value)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def load_arrays(source: PathOrFile) -> dict[str, Array]:
    """Read the arrays. No code is executed, and sizes are validated before memory is allocated."""
    if isinstance(source, str | os.PathLike):
        with open(source, "rb") as file:
            return load_arrays(file)
    start = source.tell()
    is_pickle = source.read(1) == PICKLE_SIGNATURE
    size = source.seek(0, os.SEEK_END) - start
    try:
        with np.lib.npyio.NpzFile(source, allow_pickle=False) as archive:
            is_pickle = any(name.endswith("/data.pkl") for name in archive.files)
            _check_sizes(archive.zip, size)
            return dict(archive)
    except Exception as error:  # zipfile and NumPy raise many types for a corrupt archive
        cause = PICKLE_MESSAGE if is_pickle else error
        raise ValueError(f"{get_name(source)} is not a valid .npz of arrays: {cause}") from error


def get_name(source: PathOrFile) -> str:
    is_path = isinstance(source, str | os.PathLike)
    return str(source if is_path else getattr(source, "name", "the file object"))


def _check_sizes(archive: Any, archive_size: int) -> None:
    size = sum(member.file_size for member in archive.infolist())
    if size > DECOMPRESSION_ALLOWANCE + MAX_COMPRESSION_RATIO * archive_size:
        raise ValueError(
            f"it would decompress to {size:,} bytes, over {MAX_COMPRESSION_RATIO} times its size"
        )
    npy = np.lib.format
    for member in archive.infolist():
        with archive.open(member) as content:
            is_version_1 = npy.read_magic(content) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
            shape, _, dtype = read_header(content)
            if math.prod(shape) * max(1, dtype.itemsize) > member.file_size:
                raise ValueError(
                    f"{member.filename} declares shape {shape}, but has {member.file_size:,} bytes"
                )
