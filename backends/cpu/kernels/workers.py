"""Dispatch a kernel's tasks to the worker threads, without Python and without a system call.

Each worker polls its own slot in `task_slots`. The caller writes a task to each slot, runs task 0,
and then claims every task that no worker has started. So a sleeping or preempted worker causes no
delay, and the result doesn't depend on which thread ran a task.
"""

from __future__ import annotations

import sys
import time
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from tinyrnn_backends.cpu.host import IS_ARM, IS_X86
from tinyrnn_backends.cpu.kernels.pointers import (
    I32,
    I64,
    Ints,
    as_ints,
    call_address,
    define_intrinsic,
    emit_intrinsic_call,
    get_void_type,
    inlined,
)

SLOT_SIZE = 16  # int64s, so that no two slots share a cache line
IDLE, PENDING, CLAIMED = 0, 1, 2
YIELD_MASK = 255  # a spinning thread yields its core when spin_count & YIELD_MASK == YIELD_MASK


@define_intrinsic(lambda slot: types.int64)
def _load_status(builder: Any, slot: Any) -> Any:
    return builder.load_atomic(slot, "acquire", 8)


@define_intrinsic(get_void_type)
def _store_status(builder: Any, slot: Any, status: Any) -> None:
    builder.store_atomic(status, slot, "release", 8)


@define_intrinsic(lambda slot: types.boolean)
def _claim_task(builder: Any, slot: Any) -> Any:
    result = builder.cmpxchg(slot, I64(PENDING), I64(CLAIMED), "acq_rel", "acquire")
    return builder.extract_value(result, 1)


@define_intrinsic(get_void_type)
def _spin_once(builder: Any, spin_count: Any, yield_address: Any) -> None:
    """Pause the core briefly, and periodically yield it to another thread."""
    if IS_X86:
        emit_intrinsic_call(builder, "llvm.x86.sse2.pause", ir.VoidType())
    elif IS_ARM:  # ARM's `yield` is a no-op on most cores; `isb sy` stalls as `pause` does
        emit_intrinsic_call(builder, "llvm.aarch64.isb", ir.VoidType(), I32(15))
    mask = I64(YIELD_MASK)
    with builder.if_then(builder.icmp_signed("==", builder.and_(spin_count, mask), mask)):
        builder.call(builder.inttoptr(yield_address, ir.FunctionType(I32, []).as_pointer()), [])


@define_intrinsic(lambda clock_address: types.int64)
def _read_clock(builder: Any, clock_address: Any) -> Any:
    """Call the monotonic clock of `threads.get_clock`, and return its value in ticks."""
    result = cgutils.alloca_once(builder, I64, size=2)
    arguments = [result] if sys.platform == "win32" else [I32(time.CLOCK_MONOTONIC), result]
    function_type = ir.FunctionType(I32, [argument.type for argument in arguments])
    builder.call(builder.inttoptr(clock_address, function_type.as_pointer()), arguments)
    if sys.platform == "win32":
        return builder.load(result)
    seconds, nanoseconds = builder.load(result), builder.load(builder.gep(result, [I32(1)]))
    return builder.add(builder.mul(seconds, I64(10**9)), nanoseconds)


@define_intrinsic(lambda mode, bits: types.int64)
def _set_float_mode(builder: Any, keep_mask: Any, set_mask: Any) -> Any:
    """Set x86's floating-point flags to (flags & keep_mask) | set_mask; return the old flags."""
    if not IS_X86:
        return I64(0)
    pointer = cgutils.alloca_once(builder, I32)
    byte_pointer = builder.bitcast(pointer, ir.IntType(8).as_pointer())
    emit_intrinsic_call(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), byte_pointer)
    previous_flags = builder.zext(builder.load(pointer), I64)
    builder.store(
        builder.trunc(builder.or_(builder.and_(previous_flags, keep_mask), set_mask), I32), pointer
    )
    emit_intrinsic_call(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), byte_pointer)
    return previous_flags


FLUSH_DENORMALS = 0x8040  # vanishing gradients become denormal, which is slow on many processors


@inlined
def _run_pending_task(slot: Ints, thread_index: int) -> None:
    if _load_status(slot) == PENDING and _claim_task(slot):
        call_address(slot[1], (as_ints(slot[2]), slot[3], thread_index, slot[4]))
        _store_status(slot, IDLE)


def serve_tasks(
    task_slots: Ints, thread_index: int, yield_address: int, clock_address: int, timeout_ticks: int
) -> None:
    """A worker's loop. It returns to Python, to sleep, after `timeout_ticks` with no job."""
    previous_flags = _set_float_mode(-1, FLUSH_DENORMALS)
    slot = task_slots + thread_index * SLOT_SIZE
    spin_count = 0
    deadline = 0
    while True:
        spin_count += 1
        if _load_status(slot) == PENDING:
            _run_pending_task(slot, thread_index)
            spin_count = 0
        elif spin_count == YIELD_MASK:  # not sooner, so that consecutive jobs never read the clock
            deadline = _read_clock(clock_address) + timeout_ticks
        elif spin_count & YIELD_MASK == YIELD_MASK and _read_clock(clock_address) >= deadline:
            break
        _spin_once(spin_count, yield_address)
    _set_float_mode(0, previous_flags)


def run_jobs(
    task_slots: Ints,
    use_workers: int,
    yield_address: int,
    jobs: int,
    job_count: int,
    repeat_count: int,
) -> None:
    """Run `job_count` jobs, `repeat_count` times. Unless `use_workers`, only the calling thread
    runs them.

    A job is the kernel's address, the thread count, the phase count, the parity of the phases that
    run serially (0 even, 1 odd, -1 none), the argument count, and then the arguments.
    """
    previous_flags = _set_float_mode(-1, FLUSH_DENORMALS)
    for _ in range(repeat_count):
        address = jobs
        for _ in range(job_count):
            job = as_ints(address)
            kernel, thread_count, block = job[0], job[1], address + 40
            for phase in range(job[2]):
                is_parallel = use_workers != 0 and phase % 2 != job[3]
                for thread_index in range(1, thread_count if is_parallel else 0):
                    slot = task_slots + thread_index * SLOT_SIZE
                    slot[1], slot[2], slot[3], slot[4] = kernel, block, phase, thread_count
                    _store_status(slot, PENDING)
                for thread_index in range(1 if is_parallel else thread_count):
                    call_address(kernel, (as_ints(block), phase, thread_index, thread_count))
                for thread_index in range(1, thread_count if is_parallel else 0):
                    _run_pending_task(task_slots + thread_index * SLOT_SIZE, thread_index)
                for thread_index in range(1, thread_count if is_parallel else 0):
                    spin_count = 0
                    while _load_status(task_slots + thread_index * SLOT_SIZE) != IDLE:
                        spin_count += 1
                        _spin_once(spin_count, yield_address)
            address = block + 8 * job[4]
    _set_float_mode(0, previous_flags)
