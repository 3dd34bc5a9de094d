"""A pooling allocator for arrays. Newly allocated memory costs a page fault every 4 KiB."""

from __future__ import annotations

import collections
import contextlib
import math
import time
import weakref
from collections.abc import Callable

import numpy as np

from tinyrnn.arrays import Array, DType

MIN_POOLED_BYTES, MAX_POOLED_BYTES = 64 << 10, 256 << 20  # outside this range, NumPy is as fast
IDLE_TIMEOUT = 1.0  # seconds; a block unused for longer is freed at the next new allocation

FreeBlocks = dict[int, collections.deque[tuple[float, memoryview]]]  # by size, with release times
AllocatedBlocks = dict[int, tuple[weakref.ref[Array], memoryview]]  # by the id of the reference
_free_blocks: FreeBlocks = {}
_allocated_blocks: AllocatedBlocks = {}


def empty(shape: tuple[int, ...], dtype: DType, aligned: bool = False) -> Array:
    """Like np.empty. A large array is aligned to a cache line, and so is a small one if `aligned`.
    The block returns to the pool when its last view is garbage-collected.
    """
    size = math.prod(shape) * dtype.itemsize
    if not (0 if aligned else MIN_POOLED_BYTES) < size <= MAX_POOLED_BYTES:
        return np.empty(shape, dtype)
    granularity = 1 << (size.bit_length() - 3)
    size = -(-size // granularity) * granularity  # four size classes for each power of two
    try:
        _, block = _free_blocks[size].pop()
    except (KeyError, IndexError):
        block = _allocate_block(size)
    array = np.frombuffer(block, dtype, math.prod(shape))  # every view will have this as its base
    reference = weakref.ref(array, _release_block)
    _allocated_blocks[id(reference)] = reference, block
    return array.reshape(shape)


def _release_block(
    reference: weakref.ref[Array],
    free_blocks: FreeBlocks = _free_blocks,
    allocated_blocks: AllocatedBlocks = _allocated_blocks,
    get_time: Callable[[], float] = time.monotonic,
) -> None:
    # The defaults outlive the module's globals at exit.
    _, block = allocated_blocks.pop(id(reference))
    free_blocks[len(block)].append((get_time(), block))


def _allocate_block(size: int) -> memoryview:
    expiry_time = time.monotonic() - IDLE_TIMEOUT
    for blocks in list(_free_blocks.values()):
        with contextlib.suppress(IndexError):
            while blocks[0][0] < expiry_time:
                blocks.popleft()
    _free_blocks.setdefault(size, collections.deque())
    raw = np.empty(size + 64, np.uint8)
    offset = -raw.ctypes.data % 64
    return raw[offset : offset + size].data


def make_contiguous(array: Array) -> Array:
    """Return `array` if it is a C-contiguous ndarray, and otherwise a C-contiguous copy."""
    if type(array) is np.ndarray and array.flags.c_contiguous:
        return array
    copy = empty(array.shape, array.dtype)
    copy[...] = array
    return copy
