"""Run a cell over a sequence: the buffers and cuBLAS calls around the time loops of loops.cu."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from tinyrnn.arrays import Array, flatten_leading_dims
from tinyrnn.scan import ScanGradients, ScanInputs, ScanOutputs
from tinyrnn_backends.compiler.tracing import get_parameter_gradients, trace_scan
from tinyrnn_backends.cuda.codegen import render_cell
from tinyrnn_backends.cuda.device import (
    REDUCTION_BYTES,
    Device,
    choose_thread_count,
    pack_addresses,
    pack_struct,
)

# One block reads about this many bytes from the L2 cache in the time of a step's two launches.
MAX_PERSISTENT_WEIGHT_BYTES = 2 << 20
NULL = np.uint64(0)


class LaunchPlan(NamedTuple):
    is_persistent: bool  # one launch for the sequence; otherwise a matmul and a launch per step
    rows_per_block: int  # batch elements for each block
    cached_row_count: int  # rows of W_hh's transpose that stay in shared memory
    shared_bytes: int


def choose_launch_plan(device: Device, B: int, W_hh: Array) -> LaunchPlan:
    (width, H), row_bytes = W_hh.shape, len(W_hh) * W_hh.itemsize
    row_capacity = (device.shared_bytes - REDUCTION_BYTES) // row_bytes
    if W_hh.nbytes > min(MAX_PERSISTENT_WEIGHT_BYTES, device.cache_bytes // 2) or row_capacity < 2:
        return LaunchPlan(False, 1, 0, REDUCTION_BYTES)
    # A block's batch elements share its reads of W_hh, but every multiprocessor needs a block.
    rows_per_block = 1
    while (
        rows_per_block < 4
        and rows_per_block * device.multiprocessor_count < B
        and 4 * rows_per_block <= row_capacity
    ):
        rows_per_block *= 2
    cached_row_count = min(H, row_capacity - 2 * rows_per_block)
    return LaunchPlan(
        True,
        rows_per_block,
        cached_row_count,
        REDUCTION_BYTES + (2 * rows_per_block + cached_row_count) * width * W_hh.itemsize,
    )


@contextmanager
def _explain_memory_error(T: int, B: int, H: int) -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise MemoryError(
            f"out of GPU memory for sequence length {T}, batch size {B} and hidden size {H}: "
            "lower the batch size or the sequence length, or else the hidden size"
        ) from error


class Loop:
    """One cell over one batch of sequences: the device arrays that both time loops use."""

    def __init__(self, device: Device, inputs: ScanInputs) -> None:
        self.device, self.inputs, xp = device, inputs, device.cupy
        self.step, self.scalars = trace_scan(inputs)
        self.W_hh, self.dtype = device.make_contiguous(inputs.W_hh), inputs.W_hh.dtype
        self.sizes = T, B, H = inputs.T, *inputs.state[0].shape
        self.parameters = [  # the trace uses no parameter of another size
            device.make_contiguous(xp.broadcast_to(p.reshape(-1), (H,)))
            if p.size in (1, H)
            else None
            for p in inputs.parameters
        ]
        self.plan = choose_launch_plan(device, B, self.W_hh)
        self.lengths = NULL if inputs.lengths is None else device.make_contiguous(inputs.lengths)
        saved_step_count = T if inputs.requires_grad else 0
        with _explain_memory_error(T, B, H):
            self.xs = self.saved_activations = inputs.project_inputs()
            if not self.step.has_summed_gates:
                self.saved_activations = xp.empty(
                    (max(saved_step_count, 1), B, len(self.W_hh)), self.dtype
                )
            self.hs = xp.empty((T + 1, B, H), self.dtype)
            self.cs = xp.empty((saved_step_count + 1, self.step.state_count - 1, B, H), self.dtype)

    def run(
        self,
        backward: bool,
        W: Array | np.uint64,
        multiply: Callable[[int], Array | np.uint64],
        *arguments: Any,
    ) -> None:
        """`multiply(n)` is the multiplication by W_hh that the loop's n-th iteration needs."""
        device, plan, (T, B, H), dtype = self.device, self.plan, self.sizes, self.dtype
        source, spill_count = render_cell(
            self.step, backward, len(self.scalars), plan.rows_per_block
        )
        kernel = device.get_kernel("loops.cu", "backward" if backward else "forward", dtype, source)
        shape = (
            (-(-B // plan.rows_per_block),),
            choose_thread_count(len(self.W_hh) if plan.is_persistent else H),
            plan.shared_bytes,
        )
        sizes = (
            plan.is_persistent,
            plan.cached_row_count,
            T,
            B,
            H,
            self.inputs.reverse,
            self.lengths,
            W,
        )
        spill = device.cupy.empty((B, spill_count, H), dtype) if spill_count else NULL
        common_arguments = (
            *arguments,
            pack_addresses(self.parameters),
            pack_struct(self.scalars, dtype),
            spill,
        )
        if plan.is_persistent:
            device.launch(kernel, *shape, 0, T + backward, *sizes, NULL, *common_arguments)
        for n in range(0 if plan.is_persistent else T + backward):
            device.launch(kernel, *shape, n, n + 1, *sizes, multiply(n), *common_arguments)


def scan_forward(device: Device, inputs: ScanInputs) -> ScanOutputs:
    loop, xp, reverse = Loop(device, inputs), device.cupy, inputs.reverse
    (T, B, H), hs, cs, W_hh = loop.sizes, loop.hs, loop.cs, loop.W_hh
    state = [device.make_contiguous(state_array) for state_array in inputs.state]

    def project_state(n: int) -> Array:
        return device.make_contiguous(
            xp.matmul(hs[T - n if reverse else n] if n else state[0], W_hh.T)
        )

    with _explain_memory_error(T, B, H):
        output = hs[1 - reverse :][:T] if inputs.lengths is None else xp.empty((T, B, H), hs.dtype)
        loop.run(
            False,
            device.make_contiguous(W_hh.T) if loop.plan.is_persistent else NULL,
            project_state,
            *(loop.xs, loop.saved_activations, B * len(W_hh) * inputs.requires_grad),
            *(hs, cs, cs[0].size * inputs.requires_grad),
            *(pack_addresses(state), device.make_contiguous(inputs.b_hh), output),
        )
    end = 0 if reverse else -1
    return ScanOutputs(output, [hs[end], *(cs[end, k] for k in range(len(state) - 1))], loop)


def scan_backward(
    loop: Loop, grad_output: Array | None, grad_final_state: Sequence[Array | None]
) -> ScanGradients:
    device, step, reverse, (T, B, H) = loop.device, loop.step, loop.inputs.reverse, loop.sizes
    xp, dtype, width = device.cupy, loop.dtype, len(loop.W_hh)
    uses_x, uses_h = step.has_gradient("x"), step.has_gradient("h")
    # A NaN in a W_hh that the cell ignores must not reach the state's gradient.
    W_hh = loop.W_hh if uses_h else xp.zeros_like(loop.W_hh)

    def multiply_gradient(n: int) -> Array | np.uint64:
        return (
            device.make_contiguous(xp.matmul(grad_h[n - 1 if reverse else T - n], W_hh))
            if n
            else NULL
        )

    with _explain_memory_error(T, B, H):
        upstream = NULL if grad_output is None else device.make_contiguous(grad_output)
        grad_final = [
            None if grad is None else device.make_contiguous(grad) for grad in grad_final_state
        ]
        grad_state = xp.empty((step.state_count, B, H), dtype)
        totals = xp.empty((B, step.parameter_count, H), dtype)
        grad_x = xp.empty((T, B, width), dtype)
        grad_h = grad_x if step.has_summed_gates else xp.empty((T, B, width), dtype)
        loop.run(
            True,
            W_hh,
            multiply_gradient,
            *(
                loop.xs,
                loop.saved_activations,
                loop.hs,
                loop.cs,
                pack_addresses(grad_final),
                upstream,
            ),
            *(grad_state, grad_x, grad_h, totals),
        )
    grad_x, grad_h = flatten_leading_dims(grad_x), flatten_leading_dims(grad_h)
    grad_b_ih = device.sum_rows(grad_x)
    grad_b_hh = grad_b_ih if step.has_summed_gates else device.sum_rows(grad_h)
    totals = totals.sum(axis=0) if step.parameter_count else ()
    return ScanGradients(
        grad_x if uses_x else None,
        grad_h if uses_h else None,
        flatten_leading_dims(loop.hs[int(reverse) :][:T]),
        grad_b_ih if uses_x else None,
        grad_b_hh if uses_h else None,
        [grad_state[k] for k in range(step.state_count)],
        get_parameter_gradients(step, totals, loop.inputs.parameters),
    )
