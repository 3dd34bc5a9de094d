"""Run a cell's `update`, and then the engine's own backward pass, on symbols.

The result is two straight-line programs, the forward and backward pass of one time step, which
the CPU and GPU backends compile. Their inputs and outputs have these kinds:

    x, h         gate k's parts of the two projections
    old, new     state k before and after the step
    parameter    the cell's k-th extra parameter
    grad         the gradient of new state k

The backward program recomputes the step's intermediate values from x, h and the old state. That
is cheaper than the memory traffic of saving them. Its outputs are the gradients of x, h, old and
parameter, under those kinds.
"""

from __future__ import annotations

import contextlib
import functools
import linecache
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, cast

import numpy as np

from tinyrnn.arrays import Array, DType
from tinyrnn.backend import Backend
from tinyrnn.engine.random import get_generator
from tinyrnn.engine.support.mode import GradMode
from tinyrnn.nn.cell_step import CellStep, CellTape
from tinyrnn.nn.substitution import is_library_code
from tinyrnn.scan import FusionError, ScanInputs, StepValues
from tinyrnn_backends.compiler.purity import is_built_in, require_purity
from tinyrnn_backends.compiler.symbols import Instruction, Trace

KINDS = ("x", "h", "old", "parameter")
LEAVES = ("input", "scalar")  # the instructions that have no operands
OUTSIDE_TENSOR_CAUSE = (
    "uses an array or a tensor from outside the cell, or a projection's parameter"
)
MAX_CACHED_TRACES = 256
LIBRARY_PACKAGES = ("tinyrnn", "tinyrnn_backends", "numpy", "contextlib")  # never the user's code


class Program(NamedTuple):
    """Instructions (see symbols.py), and (kind, k, instruction index) for each output."""

    instructions: tuple[Instruction, ...]
    outputs: tuple[tuple[str, int, int], ...]

    def get_operands(self, index: int) -> tuple[int, ...]:
        op, *operand_indices = self.instructions[index]
        return () if op in LEAVES else tuple(operand_indices)

    def find_live_instructions(self) -> list[int]:
        """Return the indices of the instructions that some output depends on, in order."""
        live_indices = {index for _, _, index in self.outputs}
        for index in reversed(range(len(self.instructions))):
            if index in live_indices:
                live_indices.update(self.get_operands(index))
        return sorted(live_indices)


@dataclass(frozen=True)
class Step:
    """A cell's programs. Equal steps compile to the same kernels."""

    forward: Program
    backward: Program
    gate_count: int
    state_count: int
    parameter_count: int
    has_summed_gates: bool  # x[k] and h[k] are only ever added: "x" is their sum, with no "h"
    differentiated: frozenset[tuple[str, int]]  # the inputs that a gradient reaches

    def has_gradient(self, value_kind: str) -> bool:
        return any(value_kind == other_kind for other_kind, _ in self.differentiated)


class TracedStep(NamedTuple):
    step: Step
    scalars: Array  # the values of its "scalar" instructions


class SymbolicBackend(Backend):
    """The backend of tensors that hold symbols."""

    on_host = False

    def __init__(self, trace: Trace) -> None:
        self.xp = cast(Any, trace)

    @property
    def name(self) -> NoReturn:  # type: ignore[override]
        """The engine reads this when it reports operands on different backends."""
        raise FusionError(OUTSIDE_TENSOR_CAUSE)

    def check_eager(self, cause: str) -> NoReturn:
        raise FusionError(cause)

    def from_host(self, array: Array) -> NoReturn:
        raise FusionError(OUTSIDE_TENSOR_CAUSE)

    def to_host(self, array: Array) -> NoReturn:
        raise FusionError("reads or branches on a tensor's value")


class StepTrace:
    """One call of a cell's `update` on symbols."""

    def __init__(self, step: CellStep, batch_size: int, dtype: DType) -> None:
        cell, H = step.cell, step.cell.hidden_size
        self.trace = trace = Trace(dtype, (batch_size, H))
        G, S = len(cell.gates), len(cell.states)
        self.counts = {"x": G, "h": G, "old": S, "parameter": len(step.parameters)}
        x, h, old_state = (
            [trace.add_input(value_kind, k) for k in range(self.counts[value_kind])]
            for value_kind in KINDS[:3]
        )
        parameters = [
            trace.add_input("parameter", k, p.shape) for k, p in enumerate(step.parameters)
        ]
        with GradMode(step.requires_grad):
            self.tape = CellTape(
                step, SymbolicBackend(trace), StepValues(x, h, old_state, parameters)
            )
        self.output_indices = tuple(map(trace.get_value_index, self.tape.new_state))
        self.forward_instructions = tuple(trace.instructions)
        if unsupported_indices := {
            p.index for p in parameters if p.shape not in ((), (1,), (H,), (1, H))
        }:
            used_indices = {
                operand
                for instruction in trace.instructions
                if instruction[0] not in LEAVES
                for operand in instruction
            }
            if unsupported_indices & {*used_indices, *self.output_indices}:
                raise FusionError("uses a parameter whose shape is not () or (H,)")

    def get_signature(self) -> tuple[Any, ...]:
        """A value that is equal for two traces whose forward and backward programs are equal."""
        tape, trace = self.tape, self.trace
        leaves = [edge for group in tape.leaf_edges for edge in group]
        node_indices: dict[Any, int] = {item: n for n, item in enumerate((*leaves, *tape.nodes))}

        def encode_edges(edges: Sequence[Any]) -> tuple[Any, ...]:
            return tuple([edge and (node_indices[edge.node or edge], edge.index) for edge in edges])

        graph = tuple([(node.backward, encode_edges(node.inputs)) for node in tape.nodes])
        forward = (self.forward_instructions, self.output_indices, tuple(trace.scalars))
        return (trace.dtype, *self.counts.values(), forward, graph, encode_edges(tape.output_edges))

    def _run_user_backward(
        self, backward: Any, xp: Trace, grad: Array, *args: Any, **options: Any
    ) -> Any:
        """A user's backward function need not be linear, so no sum may be pending on `grad`."""
        xp.defers_sums = False
        grads = backward(xp, grad, *args, **options)
        grads = grads if type(grads) in (tuple, list) else [grads]
        grads = [lazy_grad() if callable(lazy_grad) else lazy_grad for lazy_grad in grads]
        xp.defers_sums = True
        if any(
            lazy_grad is not None and lazy_grad.shape != xp.shape for lazy_grad in (grad, *grads)
        ):
            raise FusionError("applies a user's operation to a tensor whose shape is not [B, H]")
        return grads

    def trace_backward(self) -> TracedStep:
        """Run the backward pass on the same symbols."""
        trace, (G, _, S, P) = self.trace, self.counts.values()
        outputs = tuple(("new", k, index) for k, index in enumerate(self.output_indices))
        forward = Program(self.forward_instructions, outputs)
        for node in self.tape.nodes:
            if not is_library_code(node.backward):
                node.backward = functools.partial(self._run_user_backward, node.backward)
        trace.defers_sums = True
        result = self.tape.backward([cast(Array, trace.add_input("grad", k)) for k in range(S)])
        grads = {
            (value_kind, k): g
            for value_kind, group in zip(KINDS, result)
            for k, g in enumerate(group)
        }
        outputs = tuple(
            (*key, trace.get_value_index(0 if g is None else g)) for key, g in grads.items()
        )
        backward = Program(tuple(trace.instructions), outputs)
        indices = [index for _, _, index in outputs]
        has_summed_gates = indices[:G] == indices[G : 2 * G] and _are_gates_only_added(
            backward, G, self.output_indices
        )
        if has_summed_gates:
            forward, backward = _sum_gates(forward, G), _sum_gates(backward, G)
        differentiated = frozenset(key for key, grad in grads.items() if grad is not None)
        scalars = np.array([*trace.scalars, 0], trace.dtype)
        return TracedStep(
            Step(forward, backward, G, S, P, has_summed_gates, differentiated), scalars
        )


def _is_gate_sum(instruction: Instruction, G: int) -> bool:
    """Instructions 0 to G - 1 are the inputs x, and the next G are h."""
    return bool(
        instruction[0] == "add"
        and min(instruction[1:]) < G
        and abs(instruction[1] - instruction[2]) == G
    )


def _are_gates_only_added(program: Program, G: int, results: Sequence[int]) -> bool:
    used_indices = {*results, *(index for _, _, index in program.outputs)}
    for index, instruction in enumerate(program.instructions):
        if not _is_gate_sum(instruction, G):
            used_indices.update(program.get_operands(index))
    return min(used_indices) >= 2 * G


def _sum_gates(program: Program, G: int) -> Program:
    instructions = (
        ("input", "x", min(instruction[1:])) if _is_gate_sum(instruction, G) else instruction
        for instruction in program.instructions
    )
    return Program(tuple(instructions), tuple(out for out in program.outputs if out[0] != "h"))


_trace_cache: dict[Any, TracedStep] = {}


def trace_scan(inputs: ScanInputs) -> TracedStep:
    return trace_step(inputs.step, len(inputs.state[0]), inputs.W_hh.dtype)


def trace_step(step: Any, batch_size: int, dtype: DType) -> TracedStep:
    """Return the programs of `step` in its current state, or raise FusionError with the cause.

    A user's `update` is traced at every call, so a kernel is never stale. If it has a cached
    signature and uses only built-in primitives, the backward pass is not traced again.
    """
    cell, key = step.cell, None
    if is_built_in(cell) and not step.parameters:  # its programs depend only on these
        settings = (cell.gates, cell.states, getattr(cell, "nonlinearity", None))
        key = (getattr(cell.update, "__func__", None), settings, dtype, step.requires_grad)
        if key in _trace_cache:
            return _trace_cache[key]
    with _convert_errors(), require_purity(cell):
        step_trace = StepTrace(step, batch_size, dtype)
        is_cacheable = all(is_library_code(node.backward) for node in step_trace.tape.nodes)
        signature = step_trace.get_signature()
        traced_step = _trace_cache.get(signature) or step_trace.trace_backward()
    if is_cacheable:
        if len(_trace_cache) > MAX_CACHED_TRACES:
            _trace_cache.clear()
        _trace_cache[key or signature] = traced_step
    return traced_step


@contextlib.contextmanager
def _convert_errors() -> Iterator[None]:
    """Convert any error to FusionError: the eager run then succeeds or raises the real error."""
    bit_generator = get_generator().bit_generator
    state, cause = bit_generator.state, None
    try:
        yield
    except Exception as error:
        cause = error
    if bit_generator.state != state:
        bit_generator.state = state
        raise FusionError("draws random numbers") from cause
    if cause is not None:
        message = str(cause)
        if not isinstance(cause, FusionError):
            message = f"uses an operation that is not pointwise ({cause})"
        raise FusionError(message + _format_user_location(cause)) from cause


def _format_user_location(error: Exception) -> str:
    """Return the location and source of the innermost user frame of `error`, or "" if none."""
    for frame, line_number in reversed(list(traceback.walk_tb(error.__traceback__))):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in LIBRARY_PACKAGES:
            path = frame.f_code.co_filename
            location = f"{Path(path).name}:{line_number}"
            source = linecache.getline(path, line_number, frame.f_globals).strip()
            return f" (at {location}: `{source}`)" if source else f" (at {location})"
    return ""


def get_parameter_gradients(
    step: Step, totals: Iterable[Array], parameters: Sequence[Array]
) -> list[Array | None]:
    """Return the gradients of a cell's extra parameters, from the kernel's sum [H] for each."""
    return [
        (total.sum() if p.size == 1 else total.copy()).reshape(p.shape)
        if ("parameter", k) in step.differentiated
        else None
        for k, (total, p) in enumerate(zip(totals, parameters))
    ]


def trace_optimizer(
    update: Callable[..., Any], step: int, records: Sequence[Sequence[Array]]
) -> tuple[Program, Array]:
    """Return the program and the scalars of an optimizer's `update`.

    Its inputs are of kind "old", and its outputs of kind "new". Raises FusionError if `update` is
    not pointwise.
    """
    dtype, optimizer = records[0][0].dtype, getattr(update, "__self__", None)
    if any(a.shape != record[0].shape or a.dtype != dtype for record in records for a in record):
        raise FusionError("has arrays of different shapes or dtypes")
    trace = Trace(dtype, None)  # one program serves every parameter, so it has no shape
    with _convert_errors(), require_purity(optimizer):
        results = update(trace, step, *(trace.add_input("old", k) for k in range(len(records[0]))))
        outputs = tuple(("new", k, trace.get_value_index(value)) for k, value in enumerate(results))
    return Program(tuple(trace.instructions), outputs), np.array([*trace.scalars, 0], dtype)
