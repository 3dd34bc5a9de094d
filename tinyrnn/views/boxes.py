"""Box, the vertex of a drawing, and the summary of an array that it shows."""

from __future__ import annotations

from dataclasses import dataclass, field

from tinyrnn.arrays import Array

MAX_LISTED_VALUES = 4


@dataclass(eq=False)
class Box:
    name: str
    kind: str  # "leaf", "constant", "operation", "layer" or "summary"
    operation: str = ""  # shown as `name = operation(inputs)`
    inputs: list[Box] = field(default_factory=list)
    shape: str = ""
    value: str = ""
    gradient: str = ""
    definition: str = ""  # shown as `name = definition` instead
    note: str = ""
    loop_label: str = ""  # of a rolled layer's arrow to itself
    # The rest are for the boxes of an unrolled layer.
    row: str = ""  # the symbol that the time steps of one quantity share, such as "h"
    column: int = 0  # t, counted from 1
    parameters: list[Box] = field(default_factory=list)  # inputs that every time step shares
    extra_states: list[Box] = field(default_factory=list)  # such as an LSTM's cell state
    backward_labels: dict[Box, list[str]] = field(default_factory=dict)  # the gradients, by input


def format_values(array: Array | None) -> str:
    """The elements of a small NumPy array, or the minimum and maximum of a large one."""
    if array is None:
        return ""
    if array.size == 0:
        return "empty"
    if array.size > MAX_LISTED_VALUES:
        return f"min {array.min():.3g}, max {array.max():.3g}"
    digit_count = 3 if array.ndim else 4
    numbers = ", ".join(f"{number:.{digit_count}g}" for number in array.ravel().tolist())
    return numbers if array.ndim == 0 else f"[{numbers}]"


def make_box(name: str, box_type: str, value: Array, grad: Array | None = None) -> Box:
    """A box for the NumPy array `value`, whose gradient is `grad`."""
    shape, gradient = str(value.shape), format_values(grad)
    return Box(name, box_type, shape=shape, value=format_values(value), gradient=gradient)
