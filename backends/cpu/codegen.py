"""Render a traced program as the source of `update`, a SIMD function for Numba to compile."""

from __future__ import annotations

from collections.abc import Callable

from tinyrnn_backends.compiler.stages import INFIX, schedule_stages
from tinyrnn_backends.compiler.tracing import Program, Step

HEADER = """\
from tinyrnn_backends.cpu.kernels.functions import *
from tinyrnn_backends.cpu.kernels.pointers import *
from tinyrnn_backends.cpu.kernels.vectors import *
"""
TEMPLATES = INFIX | {"negative": "{} * -1.0", "abs": "absolute({})"}
Reader = Callable[[str, int], str]
Writer = Callable[[str, int, str], list[str]]


def _render_load(address: str) -> str:
    return f"load({address} + j, n)"


def _render_store(address: str, value: str) -> str:
    return f"store({address} + j, {value}, n)"


def _render_accumulate(address: str, value: str) -> str:
    return _render_store(address, f"{_render_load(address)} + {value}")


def _render_expression(program: Program, index: int) -> str:
    op, *arguments = program.instructions[index]
    if op in ("minimum", "maximum") and program.instructions[arguments[1]][0] == "scalar":
        op = "clamp_max" if op == "minimum" else "clamp_min"
    names = [f"v{argument}" for argument in arguments]
    return TEMPLATES[op].format(*names) if op in TEMPLATES else f"{op}({', '.join(names)})"


def _render_function(
    program: Program, arguments: str, read: Reader, write: Writer, **defines: int
) -> str:
    """Every load precedes every store, so an output may alias an input."""
    stages, spill_slots = schedule_stages(program)
    spills = {index: f"spill + {slot} * H" for index, slot in spill_slots.items()}
    body = []
    for stage in stages:
        loop = ["n = H - j"]
        for index in stage.fetch:
            op, *operands = program.instructions[index]
            if op == "scalar":
                loop.append(f"v{index} = splat(scalars, scalars[{operands[0]}])")
            else:
                value = read(*operands) if op == "input" else _render_load(spills[index])
                loop.append(f"v{index} = {value}")
        loop += [f"v{index} = {_render_expression(program, index)}" for index in stage.compute]
        loop += [_render_store(spills[index], f"v{index}") for index in stage.spill]
        loop += [
            f"s{index} = s{index} + select_first_lanes(v{program.instructions[index][1]}, n, 0)"
            for index in stage.means
        ]
        if stage is stages[-1]:
            loop += [
                line
                for value_kind, k, index in program.outputs
                for line in write(value_kind, k, f"v{index}")
            ]
        body += [f"s{index} = splat(scalars, 0)" for index in stage.means]
        body += [
            "for j in range(0, H, get_lane_count(scalars)):",
            *(f"    {line}" for line in loop),
        ]
        body += [f"v{index} = splat(scalars, lane_sum(s{index})) / H" for index in stage.means]
    constants = [
        f"{name} = {value}" for name, value in (defines | {"SPILLS": len(spill_slots)}).items()
    ]
    function = ["@inlined", f"def update(H, {arguments}):", *(f"    {line}" for line in body)]
    return "\n".join([HEADER, *constants, *function, ""])


def _render_state(k: int, time_offset: int) -> str:
    return f"h{time_offset}" if k == 0 else f"c{time_offset} + {k - 1} * state_stride"


def _render_cell_function(
    step: Step, program: Program, arguments: str, read: Reader, write: Writer
) -> str:
    def read_any(value_kind: str, k: int) -> str:
        if value_kind == "old":
            return _render_load(_render_state(k, 0))
        return (
            _render_load(f"parameters + {k} * H")
            if value_kind == "parameter"
            else read(value_kind, k)
        )

    return _render_function(
        program,
        f"state_stride, x, h, h0, c0, parameters, scalars, spill, {arguments}",
        read_any,
        write,
        GATES=step.gate_count,
        STATES=step.state_count,
        PARAMETERS=step.parameter_count,
        SUMMED=step.has_summed_gates,
    )


def render_forward(step: Step) -> str:
    """Render `update` for `forward` in kernels/loops.py. Summed gates are saved as their sums."""

    def read(value_kind: str, k: int) -> str:
        value = _render_load(f"{value_kind} + {k} * H")
        return f"{value} + {_render_load(f'h + {k} * H')}" if step.has_summed_gates else value

    def write(value_kind: str, k: int, value: str) -> list[str]:
        address = _render_state(k, 1) if value_kind == "new" else f"saved + {k} * H"
        return [_render_store(address, value), f"prefetch_write(next_{address} + j)"]

    gate_outputs = tuple(("x", k, k) for k in range(step.gate_count) if step.has_summed_gates)
    program = Program(step.forward.instructions, step.forward.outputs + gate_outputs)
    return _render_cell_function(
        step, program, "saved, h1, c1, next_saved, next_h1, next_c1", read, write
    )


def render_backward(step: Step) -> str:
    """Render `update` for `backward` in kernels/loops.py."""

    def read(value_kind: str, k: int) -> str:
        if value_kind != "grad":
            return _render_load(f"{value_kind} + {k} * H")
        return _render_load(f"grad + {k} * state_stride") + (
            f" + {_render_load('upstream')}" if k == 0 else ""
        )

    def write(value_kind: str, k: int, value: str) -> list[str]:
        if value_kind == "old":
            prefetch_address = f"next_{_render_state(k, 0)}" if k else "next_upstream"
            return [
                _render_store(f"grad + {k} * state_stride", value),
                f"prefetch_read({prefetch_address} + j)",
            ]
        if value_kind == "parameter":
            return [_render_accumulate(f"totals + {k} * row_stride", value)]
        target = "grad_x" if value_kind == "x" else "h"
        lines = [
            _render_store(f"{target} + {k} * H", value),
            _render_accumulate(f"total_{value_kind} + {k} * H", value),
        ]
        return lines + [f"prefetch_write(next_h + {k} * H + j)"] * (value_kind == "x")

    arguments = "upstream, grad, grad_x, total_x, total_h, totals, row_stride"
    arguments += ", next_h, next_upstream, next_c0"
    return _render_cell_function(step, step.backward, arguments, read, write)


def render_pointwise(program: Program, input_count: int) -> str:
    """Render `update` for kernels/elementwise.py. `arrays` is the inputs, then the outputs."""

    def render_array(k: int) -> str:
        return f"get_data_pointer(arrays[{k}], scalars[0]) + start"

    return _render_function(
        program,
        "start, arrays, scalars",
        lambda value_kind, k: _render_load(render_array(k)),
        lambda value_kind, k, value: [_render_store(render_array(input_count + k), value)],
        ARRAYS=input_count + len(program.outputs),
    )
