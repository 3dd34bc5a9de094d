"""The base of Recurrent: its argument checks, and PyTorch's attributes and parameter names."""

from __future__ import annotations

import re
import sys
import warnings
from typing import TYPE_CHECKING, Any

from tinyrnn.arrays import Array
from tinyrnn.engine import primitives
from tinyrnn.engine.support.coercion import find_common_backend
from tinyrnn.engine.tensor import Tensor, apply
from tinyrnn.nn.cell_checks import State, unwrap_state
from tinyrnn.nn.cells import Cell
from tinyrnn.nn.module import Parameter
from tinyrnn.nn.support.layer_bases import Layer
from tinyrnn.nn.support.module_repr import format_options
from tinyrnn.nn.support.packed import PackedSequence
from tinyrnn.nn.support.validation import as_tensor, check_ids, check_probability, check_sizes

CELL_ATTRIBUTES = {"bias": "has_bias", "proj_size": "proj_size", "nonlinearity": "nonlinearity"}


def _unstack(x: Tensor) -> list[Tensor]:
    if len(x) == 1:  # a reshape's gradient needs no copy
        return [apply(primitives.reshape, x, shape=x.shape[1:])]
    return [apply(primitives.index, x, key=(index,)) for index in range(len(x))]


class CheckedLayer(Layer):
    cells: list[Cell]
    input_size: int
    hidden_size: int
    batch_first: bool
    bidirectional: bool
    run_layers: Any
    has_warned = False  # that a cell can't be fused

    def check_options(self, cell: Any, num_layers: int, dropout: float) -> None:
        if not (isinstance(cell, type) and issubclass(cell, Cell)):
            raise TypeError("Recurrent takes a subclass of nn.Cell: the class, not an instance")
        check_sizes(num_layers=num_layers)
        if check_probability(dropout) and num_layers == 1:
            frame, stacklevel = sys._getframe(), 1
            while frame.f_back and frame.f_locals.get("self") is self:  # skip each `__init__`
                frame, stacklevel = frame.f_back, stacklevel + 1
            warnings.warn(
                f"dropout={dropout} applies between layers, so with num_layers=1 it has no effect: "
                "put an nn.Dropout after this layer instead",
                stacklevel=stacklevel,
            )

    def check_input(self, x: Any) -> Tensor:
        tensor = as_tensor(x, self.cells[0].weight_ih)
        if tensor.ndim not in (2, 3) or tensor.shape[-1] != self.input_size:
            layout = "B, T" if self.batch_first else "T, B"
            raise ValueError(f"this layer takes [{layout}, {self.input_size}], not {tensor.shape}")
        return tensor

    def check_sequences(
        self, x: Tensor, state: Any, lengths: Any
    ) -> tuple[Tensor, list[State], Array | None]:
        """Return x [T, B, D] and `lengths` on the layer's backend, and each cell's state."""
        (T, B, _), cell, cell_count = x.shape, self.cells[0], len(self.cells)
        if T == 0 or B == 0:
            raise ValueError(f"the input is empty: it has {T} time steps and batch size {B}")
        if state is None:
            states = [cell.check_state(None, (B, self.hidden_size)) for _ in self.cells]
        else:
            state = cell.check_state(state, (cell_count, B, self.hidden_size))
            states = list(zip(*map(_unstack, state)))
        x = x.convert(find_common_backend([x, cell.weight_ih, *states[0]]), x.dtype)
        if lengths is not None:
            lengths, x = check_ids(lengths, T + 1, "length", x)
            if lengths.shape != (B,):
                raise ValueError(f"lengths must have shape ({B},), not {lengths.shape}")
        return x, states, lengths

    def run_packed(self, input: PackedSequence, state: Any, lengths: Any) -> tuple[Any, Any]:
        if lengths is not None:
            raise TypeError("a PackedSequence has its own lengths: omit `lengths`")
        x = input.get_padded()
        if x.shape[2:] != (self.input_size,):
            raise ValueError(
                f"this layer takes time steps of shape ({self.input_size},), not {x.shape[2:]}"
            )
        has_padding = input.lengths.min() < len(x)
        output, final_state = self.run_layers(x, state, input.lengths if has_padding else None)
        return input.with_output(output), unwrap_state(final_state)

    # ---- PyTorch's attributes and methods

    def flatten_parameters(self) -> None:
        """Nothing to do: PyTorch rearranges the weights' memory for cuDNN here."""

    def reset_parameters(self) -> None:
        for cell in self.cells:
            cell.reset_parameters()

    @property
    def _all_weights(self) -> list[list[str]]:
        return [
            [self._join_names(f"cells.{index}", name) for name, _ in cell.iterate_parameters()]
            for index, cell in enumerate(self.cells)
        ]

    @property
    def all_weights(self) -> list[list[Parameter]]:
        """The parameters of each layer and direction."""
        return [list(cell.parameters()) for cell in self.cells]

    def _is_internal(self, member_name: str, module: Any) -> bool:
        return member_name.startswith("cells.") and type(module).__module__.startswith("tinyrnn.")

    def extra_repr(self) -> str:
        options = format_options(
            self,
            proj_size=0,
            num_layers=1,
            bias=True,
            batch_first=False,
            dropout=0,
            bidirectional=False,
            locked_dropout=False,
            unroll=False,
        )
        return f"{self.input_size}, {self.hidden_size}{options}"

    # cells[1].weight_hh is `weight_hh_l1`, or `weight_hh_l0_reverse` if there are two directions.

    def _join_names(self, member_name: str, parameter_name: str) -> str:
        if not member_name.startswith("cells."):
            return super()._join_names(member_name, parameter_name)
        layer, reverse = divmod(int(member_name.removeprefix("cells.")), 1 + self.bidirectional)
        return f"{parameter_name}_l{layer}{'_reverse' * reverse}"

    def _find_owner(self, name: str) -> tuple[Cell, str] | None:
        """The cell that has the parameter `name`, and the parameter's name in that cell."""
        if match := re.fullmatch(r"(.+)_l\d+(_reverse)?", name):
            for index, cell in enumerate(vars(self).get("cells", ())):
                if self._join_names(f"cells.{index}", match[1]) == name:
                    return cell, match[1]
        return None

    def _find_attribute(self, name: str) -> Any:
        if name in CELL_ATTRIBUTES and "cells" in vars(self):
            return getattr(self.cells[0], CELL_ATTRIBUTES[name])
        if (owner := self._find_owner(name)) and hasattr(*owner):
            return getattr(*owner)
        return super()._find_attribute(name)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Parameter: ...

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *(name for name, _ in self.iterate_own_parameters())]

    def __delattr__(self, name: str) -> None:
        if owner := self._find_owner(name):
            delattr(*owner)
        else:
            super().__delattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if owner := self._find_owner(name):
            setattr(*owner, value)
        else:
            super().__setattr__(name, value)
