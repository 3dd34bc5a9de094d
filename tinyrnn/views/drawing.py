"""A tensor's computational graph as text, and through Graphviz as a picture."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tinyrnn import Tensor, nn
from tinyrnn.files import write_atomically
from tinyrnn.views.boxes import Box
from tinyrnn.views.dot import render_dot
from tinyrnn.views.graph import Graph
from tinyrnn.views.layers import build_boxes

MAX_FORMULA_WIDTH = 48  # a longer formula gets a line of its own in the text form
INSTALL_MESSAGE = (
    "a picture of a graph needs Graphviz: pip install graphviz, and install the program too "
    "(apt install graphviz, brew install graphviz or winget install graphviz). "
    "print() shows the graph as text without it"
)


def draw(
    result: Tensor,
    names: Mapping[str, Tensor] | nn.Module | None = None,
    *,
    unrolled: bool = False,
    limit: int = 80,
) -> Drawing:
    """The computational graph of `result`. Print it, save it, or display it in a notebook.

    >>> import tinyrnn as tr
    >>> w = tr.tensor(3.0, requires_grad=True)
    >>> print(draw(w * w + 1, {"w": w}))
                         shape  value  gradient
    w                    ()     3      6
    v1 = multiply(w, w)  ()     9      1
    v2 = add(v1, 1)      ()     10     1

    If `result` has one element, the drawing computes its gradients, and no `.grad` is changed.
    `names` labels tensors, or a module's parameters. A recurrent layer is one box with a loop or,
    with `unrolled`, x_t, h_t and y_t for each time step. The latest `limit` operations are drawn.
    """
    if not isinstance(result, Tensor):
        raise TypeError(f"draw takes one tensor, such as a loss, not a {type(result).__name__}")
    if result.edge and result.edge.node and result.edge.node.backward is None:
        raise RuntimeError("backward has freed this graph: draw first, or pass retain_graph=True")
    if not 1 <= limit <= 1000:
        raise ValueError(f"limit must be from 1 to 1000 operations, not {limit}")
    if not isinstance(names, Mapping | nn.Module | None):
        raise TypeError('names must be a module, or a dict of tensors such as {"w": w}')
    tensors = dict(names.named_parameters() if isinstance(names, nn.Module) else names or {})
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor):
            raise TypeError(f"names[{name!r}] must be a tensor, not {type(tensor).__name__}")
    if unrolled and math.prod(result.shape) == 1 and result.edge and result.edge.node:
        tensors = {"L": result} | tensors
    with np.errstate(all="ignore"):
        return Drawing(build_boxes(Graph(result, tensors, limit), unrolled))


class Drawing:
    def __init__(self, boxes: list[Box]) -> None:
        self.boxes = boxes

    def __repr__(self) -> str:
        boxes = [state_box for box in self.boxes for state_box in (box, *box.extra_states)]
        rows = [("", "shape", "value", "gradient" * any(box.gradient for box in boxes))]
        rows += [(_format_formula(box), box.shape, box.value, box.gradient) for box in boxes]
        widths = [
            max(len(row[k]) for row in rows if k or len(row[k]) <= MAX_FORMULA_WIDTH)
            for k in range(4)
        ]
        lines: list[str] = []
        for formula, *cells in rows:
            if len(formula) > widths[0]:
                lines, formula = [*lines, formula], ""
            lines.append("  ".join(map(str.ljust, [formula, *cells], widths)).rstrip())
        return "\n".join(line for line in lines if line)

    def dot(self) -> str:
        """The graph in Graphviz's DOT language."""
        return render_dot(self.boxes)

    def svg(self) -> str:
        return self._render("svg").decode()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .svg, .png or .pdf file."""
        if (suffix := Path(path).suffix.lower()) not in (".svg", ".png", ".pdf"):
            raise ValueError(f"a drawing is saved as .svg, .png or .pdf, not as {str(path)!r}")
        image = self._render(suffix[1:])
        with write_atomically(path) as file:
            file.write(image)

    def _render(self, image_format: str) -> bytes:
        try:
            import graphviz
        except ImportError as error:
            raise ImportError(INSTALL_MESSAGE) from error
        try:
            return bytes(graphviz.pipe("dot", image_format, self.dot().encode()))
        except graphviz.ExecutableNotFound as error:
            raise ImportError(INSTALL_MESSAGE) from error

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        with contextlib.suppress(ImportError):
            return {"image/svg+xml": self.svg()}
        return {"text/plain": f"{self!r}\n\n({INSTALL_MESSAGE})"}


def _format_formula(box: Box) -> str:
    if box.kind == "summary":
        return f"… {box.definition}"
    arguments = ", ".join(source.name for source in box.inputs)
    expression = box.definition or (box.operation and f"{box.operation}({arguments})")
    formula = f"{box.name} = {expression}" if expression else box.name
    return ", ".join(filter(None, [formula, box.loop_label or box.note]))
