"""One call of a built-in cell as one node, on a backend that compiles it."""

from __future__ import annotations

from typing import Any

from tinyrnn.engine import primitives
from tinyrnn.engine.support.mode import mode
from tinyrnn.engine.tensor import Tensor, apply
from tinyrnn.nn.bptt import Recurrence
from tinyrnn.nn.cell_checks import CheckedCell, State, unwrap_state
from tinyrnn.nn.cell_step import has_default_step
from tinyrnn.nn.substitution import is_library_code


class FusedStepCell(CheckedCell):
    def run_forward(self, x: Tensor, state: State) -> Any:
        is_eager = mode.in_cell or mode.observers or not self.weight_ih.array_backend.compiles_cells
        if is_eager or not (len(x) and is_library_code(self.update) and has_default_step(self)):
            return super().run_forward(x, state)
        sequence = apply(primitives.reshape, x, shape=(1, *x.shape))
        return unwrap_state(Recurrence(self, sequence, state, None, False).forward()[1:])
