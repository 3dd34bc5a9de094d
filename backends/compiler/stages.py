"""Schedule a program's instructions over one row (the H units of one batch element).

A mean, as in `layer_norm`, reduces the whole row before its result can be used. So a program runs
in stages: each is one loop over the row, and the means are computed between them.
"""

from __future__ import annotations

from typing import NamedTuple

from tinyrnn_backends.compiler.tracing import Program

INFIX = {  # operators with the same syntax in Python and C; most others are function calls
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "equal": "{} == {}",
    "not_equal": "{} != {}",
}


class Stage(NamedTuple):
    fetch: list[int]  # instructions to load: inputs, scalars, and values spilled by earlier stages
    compute: list[int]
    spill: list[int]  # instructions whose values are stored for later stages
    means: list[int]  # "mean" instructions, whose operands this stage sums


def schedule_stages(program: Program) -> tuple[list[Stage], dict[int, int]]:
    """Return the stages, and the slot of each spilled value. The last stage has the outputs."""
    instructions, live_indices = program.instructions, program.find_live_instructions()
    level: dict[int, int] = {}
    for index in live_indices:
        operand_level = max((level[operand] for operand in program.get_operands(index)), default=0)
        level[index] = operand_level + (instructions[index][0] == "mean")
    last_level = max(level.values())
    leaves = {index for index in live_indices if instructions[index][0] in ("input", "scalar")}
    means = {index for index in live_indices if instructions[index][0] == "mean"}

    stages, spill_slots = [], dict[int, int]()
    for stage_index in range(last_level + 1):
        compute = [
            index
            for index in live_indices
            if level[index] == stage_index and index not in leaves | means
        ]
        reductions = sorted(index for index in means if level[index] == stage_index + 1)
        used_indices = {
            operand for index in compute + reductions for operand in program.get_operands(index)
        }
        if stage_index == last_level:
            used_indices.update(index for _, _, index in program.outputs)
        fetch = sorted(used_indices - means - set(compute))
        for index in fetch:
            if index not in leaves:
                spill_slots.setdefault(index, len(spill_slots))
        stages.append(Stage(fetch, compute, [], reductions))
    for index in spill_slots:
        stages[level[index]].spill.append(index)
    return stages, spill_slots
