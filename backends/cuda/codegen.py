"""Render a traced program as the CUDA C of `update`, which loops.cu and optimizer.cu call."""

from __future__ import annotations

import functools
from collections.abc import Callable

from tinyrnn_backends.compiler.stages import INFIX, schedule_stages
from tinyrnn_backends.compiler.tracing import Program, Step

TEMPLATES = INFIX | {"negative": "-{}", "abs": "fabs({})", "where": "{} != 0 ? {} : {}"}
Reader = Callable[[str, int], str]
Writer = Callable[[str, int, str], str]


def _render_expression(program: Program, index: int) -> str:
    op, *arguments = program.instructions[index]
    names = [f"v{argument}" for argument in arguments]
    return TEMPLATES[op].format(*names) if op in TEMPLATES else f"{op}({', '.join(names)})"


def _render_function(
    program: Program, arguments: str, loop_macro: str, read: Reader, write: Writer
) -> str:
    """Every load precedes every store, so an output may alias an input."""
    stages, spill_slots = schedule_stages(program)
    spills = {index: f"spill[{slot} * H + j]" for index, slot in spill_slots.items()}
    body = []
    for stage in stages:
        loop = []
        for index in stage.fetch:
            op, *operands = program.instructions[index]
            if op == "scalar":
                loop.append(f"const real v{index} = scalars.items[{operands[0]}];")
            else:
                loop.append(
                    f"const real v{index} = {read(*operands) if op == 'input' else spills[index]};"
                )
        loop += [
            f"const real v{index} = {_render_expression(program, index)};"
            for index in stage.compute
        ]
        loop += [f"{spills[index]} = v{index};" for index in stage.spill]
        loop += [f"s{index} += v{program.instructions[index][1]};" for index in stage.means]
        if stage is stages[-1]:
            loop += [write(value_kind, k, f"v{index}") for value_kind, k, index in program.outputs]
        body += [f"real s{index} = 0;" for index in stage.means]
        body += [f"{loop_macro}(j, H) {{", *(f"    {line}" for line in loop), "}"]
        body += [
            f"const real v{index} = reduce_block<false>(s{index}) / H;" for index in stage.means
        ]
    signature = f"__device__ __forceinline__ void update(integer H, {arguments}) {{"
    return "\n".join([signature, *(f"    {line}" for line in body), "}"])


def _render_declarations(scalar_count: int, **constants: int) -> str:
    defines = "".join(f"#define {name} {value}\n" for name, value in constants.items())
    return f"{defines}struct Scalars {{ real items[{scalar_count}]; }};\n"


def _render_state(k: int, time_offset: int) -> str:
    return f"h{time_offset}[j]" if k == 0 else f"c{time_offset}[{k - 1} * state_stride + j]"


@functools.lru_cache(256)
def render_cell(
    step: Step, backward: bool, scalar_count: int, rows_per_block: int
) -> tuple[str, int]:
    """Return the generated part of a time loop, and the number of rows that it spills."""

    def read(value_kind: str, k: int) -> str:
        subscript = f"[{k} * H + j]"
        if value_kind == "old":
            return _render_state(k, 0)
        if value_kind == "parameter":
            return f"parameters.items[{k}][j]"
        if value_kind == "grad":
            return f"grad[{k} * state_stride + j]"
        if backward:
            return value_kind + subscript
        x, h = f"x{subscript}", f"(h{subscript} + b_hh{subscript})"
        return f"{x} + {h}" if step.has_summed_gates else x if value_kind == "x" else h

    def write(value_kind: str, k: int, value: str) -> str:
        if value_kind == "new":
            return f"{_render_state(k, 1)} = {value};"
        if value_kind == "old":
            return f"grad[{k} * state_stride + j] = {value};"
        if value_kind == "parameter":
            return f"total[{k} * H + j] += {value};"
        target = f"grad_{value_kind}" if backward else "x" if value_kind == "x" else "saved"
        return f"{target}[{k} * H + j] = {value};"

    if backward:
        program, extra_parameters = (
            step.backward,
            "real* grad, real* grad_x, real* grad_h, real* total",
        )
    else:  # the gates, with their biases, are outputs too: the backward loop reads them
        count = step.gate_count * (1 if step.has_summed_gates else 2)
        gates = tuple(
            ("xh"[index // step.gate_count], index % step.gate_count, index)
            for index in range(count)
        )
        program = Program(step.forward.instructions, step.forward.outputs + gates)
        extra_parameters = "const real* b_hh, real* saved, real* h1, real* c1"
    arguments = (
        f"integer state_stride, {'const ' * backward}real* x, const real* h, const real* h0, "
        f"const real* c0, const Parameters& parameters, const Scalars& scalars, "
        f"real* spill, {extra_parameters}"
    )
    spill_count = len(schedule_stages(program)[1])
    sizes = {
        "GATES": step.gate_count,
        "STATES": step.state_count,
        "PARAMETERS": step.parameter_count,
    }
    fragments = [
        "#define BACKWARD" if backward else "#define FORWARD",
        _render_declarations(scalar_count, ROWS=rows_per_block, SPILLS=spill_count, **sizes),
        "struct States { const real* items[STATES + 1]; };",
        "struct Parameters { const real* items[PARAMETERS + 1]; };",
        _render_function(program, arguments, "FOR_EACH_IN_BLOCK", read, write),
    ]
    return "\n".join(fragments), spill_count


@functools.lru_cache(64)
def render_optimizer(program: Program, input_count: int, scalar_count: int, job_count: int) -> str:
    sizes = {"JOBS": job_count, "INPUTS": input_count, "OUTPUTS": len(program.outputs)}
    return _render_declarations(scalar_count, **sizes) + _render_function(
        program,
        "real** arrays, const Scalars& scalars",
        "FOR_EACH_IN_GRID",
        lambda value_kind, k: f"arrays[{k}][j]",
        lambda value_kind, k, value: f"arrays[{input_count + k}][j] = {value};",
    )
