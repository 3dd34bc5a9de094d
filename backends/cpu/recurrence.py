"""Run a cell over a sequence: the buffers and jobs for the compiled loops of kernels/loops.py."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinyrnn.arrays import Array, DType
from tinyrnn.scan import ScanGradients, ScanInputs, ScanOutputs
from tinyrnn_backends.compiler.stages import schedule_stages
from tinyrnn_backends.compiler.tracing import Step, TracedStep, get_parameter_gradients, trace_scan
from tinyrnn_backends.cpu.cache import Kernel, load_kernel
from tinyrnn_backends.cpu.codegen import render_backward, render_forward
from tinyrnn_backends.cpu.host import FALSE_SHARING_PADDING, PANEL_BYTES
from tinyrnn_backends.cpu.matmul import SCRATCH_BYTES, get_gemm_address, pack_matrix
from tinyrnn_backends.cpu.memory import empty, make_contiguous
from tinyrnn_backends.cpu.threads import choose_thread_count, pack_job, pool
from tinyrnn_backends.cpu.weights import get_packed_weight

MAX_STEPS_WITH_CACHED_WEIGHTS = 4  # a longer loop amortizes the packing of W_hh by itself
UNUSED_INTS = np.zeros(1, np.int64)


@functools.lru_cache(256)
def _load_loop_kernel(step: Step, dtype: DType, backward: bool) -> tuple[Kernel, int]:
    """Return the time loop for `step`, and the number of rows that it spills between stages."""
    name, render_source = ("backward", render_backward) if backward else ("forward", render_forward)
    spill_count = len(schedule_stages(step.backward if backward else step.forward)[1])
    return load_kernel(f"loops.{name}", dtype, render_source(step)), spill_count


def compute_row_stride(width: int) -> int:
    """Pad `width` so that rows are aligned to cache lines and don't map to the same cache sets."""
    width = -(-width // 16) * 16
    return width + 16 * (width % 256 == 0)


class Loop:
    """One cell with its weights, configured for T time steps and a batch of size B."""

    def __init__(
        self,
        traced_step: TracedStep,
        W_hh: Array,
        b_hh: Array,
        extra_parameters: Sequence[Array],
        T: int,
        B: int,
    ) -> None:
        (self.step, self.scalars), self.dtype = traced_step, W_hh.dtype
        self.W_hh, self.b_hh, self.T, self.B = W_hh, make_contiguous(b_hh), T, B
        self.width, self.H = width, H = W_hh.shape
        self.row_stride = compute_row_stride(width)
        self.extra_parameters = np.empty((len(extra_parameters), H), self.dtype)
        for k, parameter in enumerate(extra_parameters):
            if parameter.size in (1, H):  # tracing rejects the use of any other size
                self.extra_parameters[k] = parameter.reshape(-1)

        # Partitioned by batch element, every thread reads all of W_hh at every time step but needs
        # no barrier. Partitioned by column (lockstep), it reads only its own columns.
        step_time = (B + 2) * width * (H + 32) / 80
        batch_thread_count = min(B, choose_thread_count(T * step_time))
        column_thread_count = choose_thread_count(1.6 * step_time)
        column_thread_count = min(column_thread_count, -(-H * W_hh.itemsize // PANEL_BYTES))
        exceeds_cache = W_hh.nbytes > 1.5 * SCRATCH_BYTES and 24 * batch_thread_count > B
        # Each thread adds to the cost of a barrier.
        column_thread_count = min(column_thread_count, 1 + int(step_time) // 5000)
        self.lockstep = column_thread_count > batch_thread_count or (
            column_thread_count > 1 and exceeds_cache
        )
        self.thread_count = column_thread_count if self.lockstep else batch_thread_count
        self.lengths: Array | None = None
        self.ids: Array | None = None
        self.reverse = False
        self.is_overwritten = False  # whether `run_backward` has overwritten the saved activations

    def _pack(self, W: Array, transpose: bool = False) -> Array:
        if self.T <= MAX_STEPS_WITH_CACHED_WEIGHTS:
            return get_packed_weight(W, transpose, self.thread_count)
        return pack_matrix(W.T if transpose else W, self.thread_count)

    def _make_job(self, backward: bool, *arguments: Any) -> bytes:
        kernel, spill_count = _load_loop_kernel(self.step, self.dtype, backward)
        spill = np.empty(
            self.thread_count * (spill_count * self.H + FALSE_SHARING_PADDING), self.dtype
        )
        self.keepalive = arguments, spill
        return pack_job(
            kernel,
            self.thread_count,
            2 * self.T if self.lockstep else 1,
            get_gemm_address(self.dtype),
            self.lockstep,
            self.T,
            self.B,
            self.H,
            self.reverse,
            UNUSED_INTS if self.lengths is None else self.lengths,
            self.lengths is not None,
            UNUSED_INTS if self.ids is None else self.ids,
            self.ids is not None,
            self.xs,
            self.row_stride,
            *arguments,
            self.extra_parameters,
            self.scalars,
            spill,
            # A small batch's update takes less time than dispatching it to another core.
            serial_parity=int(not backward) if self.lockstep and self.B * self.width < 8000 else -1,
        )

    def make_forward_job(
        self, xs: Array, state: Sequence[Array], save_activations: bool, save_hidden_states: bool
    ) -> bytes:
        """`xs` is the input projection. `save_activations` saves what the backward loop needs, and
        `save_hidden_states` saves h at every time step. Without them the state is overwritten at
        each step."""
        T, B, H, row_stride, dtype = self.T, self.B, self.H, self.row_stride, self.dtype
        has_summed_gates = self.step.has_summed_gates
        self.xs, self.is_overwritten = xs, False
        self.hs = empty((T + 1 if save_hidden_states else 1, B, H), dtype)
        self.cs = empty((T + 1 if save_activations else 1, len(state) - 1, B, H), dtype)
        start = -1 if self.reverse else 0
        self.hs[start] = state[0]
        for k, state_array in enumerate(state[1:]):
            self.cs[start, k] = state_array
        self.output = self.hs if self.lengths is None else empty((T, B, H), dtype)
        # Save W_hh·h for every time step or, if the gates are summed, the sums.
        self.saved_activations = scratch = empty(
            (B * row_stride + self.thread_count * FALSE_SHARING_PADDING,), dtype, aligned=B > 1
        )
        if save_activations:
            self.saved_activations = (
                xs if has_summed_gates and self.ids is None else empty((T * B, row_stride), dtype)
            )
        saved_activations = self.saved_activations, B * row_stride * save_activations
        return self._make_job(
            False,
            self._pack(self.W_hh, transpose=True),
            self.b_hh,
            *((scratch, 0) if has_summed_gates else saved_activations),
            *saved_activations,
            self.hs,
            B * H * save_hidden_states,
            self.cs,
            self.cs[0].size * save_activations,
            self.output,
        )

    def run(self, packed_job: bytes) -> None:
        pool.run(packed_job, self.thread_count)
        del self.keepalive

    def get_final_state(self) -> list[Array]:
        end = 0 if self.reverse else -1
        return [self.hs[end], *self.cs[end]]

    def run_backward(
        self, grads: Sequence[Array | None], per_time_step: bool
    ) -> tuple[Array, Array, Array]:
        """Return the gradients of the initial state and of `xs` (for each time step only if
        `per_time_step`), and the kernel's accumulated sums. `saved_activations` is overwritten with
        the gradient of W_hh·h."""
        T, B, H, row_stride, dtype = self.T, self.B, self.H, self.row_stride, self.dtype
        upstream, size = grads[0], dtype.itemsize
        if upstream is None:
            upstream = np.ndarray((T, B, H), dtype, np.zeros(H, dtype), strides=(0, 0, size))
        elif upstream.strides[2] != size:
            upstream = make_contiguous(upstream)
        count = (len(grads) - 1) * B * H  # the result is first, then one copy for each thread
        buffer = empty((1 + self.thread_count, count + FALSE_SHARING_PADDING), dtype, aligned=B > 1)
        grad = buffer[0, :count].reshape(-1, B, H)
        for k, state_grad in enumerate(grads[1:]):
            grad[k] = 0 if state_grad is None else state_grad
        if self.step.has_summed_gates or self.ids is None:
            grad_xs = self.saved_activations if self.step.has_summed_gates else self.xs
        else:
            grad_xs = empty((T * B if per_time_step else B, row_stride), dtype)
        total_row_count = len(self.extra_parameters) + 1 + (1 if self.ids is None else len(self.xs))
        totals = empty(
            (self.thread_count, total_row_count * row_stride + FALSE_SHARING_PADDING),
            dtype,
            aligned=B > 1,
        )[:, :-FALSE_SHARING_PADDING]
        backward_job = self._make_job(
            True,
            # A NaN in a W_hh that the cell ignores must not reach the state's gradient.
            self._pack(self.W_hh if self.step.has_gradient("h") else np.zeros_like(self.W_hh)),
            self.saved_activations,
            self.hs,
            self.cs,
            upstream,
            upstream.strides[0] // size,
            upstream.strides[1] // size,
            grad,
            grad_xs,
            B * row_stride * (len(grad_xs) > B),
            totals,
            total_row_count,
        )
        self.is_overwritten = True
        self.run(backward_job)
        totals = totals[0] if self.thread_count == 1 else totals.sum(axis=0)
        return grad, grad_xs, totals.reshape(total_row_count, row_stride)


def scan_forward(inputs: ScanInputs) -> ScanOutputs:
    T, B = inputs.T, len(inputs.state[0])
    loop = Loop(trace_scan(inputs), inputs.W_hh, inputs.b_hh, inputs.parameters, T, B)
    loop.reverse = inputs.reverse
    loop.lengths, loop.ids = (
        None if a is None else make_contiguous(a) for a in (inputs.lengths, inputs.ids)
    )
    _run_forward(loop, inputs)
    output = loop.hs[:-1] if loop.reverse else loop.hs[1:]
    output = output if inputs.lengths is None else loop.output
    return ScanOutputs(output, loop.get_final_state(), (loop, inputs))


def _run_forward(loop: Loop, inputs: ScanInputs) -> None:
    loop.run(
        loop.make_forward_job(inputs.project_inputs(), inputs.state, inputs.requires_grad, True)
    )


def scan_backward(
    saved: tuple[Loop, ScanInputs],
    grad_output: Array | None,
    grad_final_state: Sequence[Array | None],
    sum_by_id: bool,
) -> ScanGradients:
    loop, inputs = saved
    step, width, H = loop.step, loop.width, loop.H
    if loop.is_overwritten:  # an earlier backward, with retain_graph, has run
        _run_forward(loop, inputs)
    grad_state, grad_x, totals = loop.run_backward([grad_output, *grad_final_state], not sum_by_id)
    grad_h = loop.saved_activations[:, :width]
    del loop.saved_activations
    grad_by_id = totals[step.parameter_count + 1 :, :width]  # one row if there are no ids
    grad_b_ih = grad_by_id.sum(axis=0) if len(grad_by_id) > 1 else grad_by_id[0].copy()
    grad_b_hh = grad_b_ih if step.has_summed_gates else totals[step.parameter_count, :width].copy()
    uses_x, uses_h = step.has_gradient("x"), step.has_gradient("h")
    return ScanGradients(
        (grad_by_id if sum_by_id else grad_x[:, :width]) if uses_x else None,
        grad_h if uses_h else None,
        (loop.hs[1:] if loop.reverse else loop.hs[:-1]).reshape(-1, H),
        grad_b_ih if uses_x else None,
        grad_b_hh if uses_h else None,
        list(grad_state),
        get_parameter_gradients(step, totals[:, :H], inputs.parameters),
    )
