"""From the computational graph to a list of boxes, which drawing.py renders."""

from __future__ import annotations

import collections
import math
from collections.abc import Mapping
from typing import Any

from tinyrnn.arrays import Array
from tinyrnn.backend import Backend
from tinyrnn.engine.support.base import get_input_backend
from tinyrnn.engine.support.inplace import ArrayMetadata
from tinyrnn.engine.tape import Edge, Node, sort_topologically
from tinyrnn.engine.tensor import Tensor
from tinyrnn.views.boxes import Box, format_values, make_box
from tinyrnn.views.output_layer import Output
from tinyrnn.views.time_steps import compute_retained_gradients

MAX_INPUT_COUNT = 12  # drawn for one operation, such as a stack of many time steps


class Graph:
    """The latest `limit` nodes that `result` depends on, and the boxes drawn for them so far.

    `boxes` is in topological order: each comes after its inputs.
    """

    def __init__(self, result: Tensor, names: Mapping[str, Tensor], limit: int) -> None:
        self.boxes: list[Box] = []
        self.boxes_by_value: dict[Any, Box] = {}  # by Output, leaf edge, or id of a constant array
        self._names = {x.edge or id(x.array): name for name, x in names.items()}
        self._name_counts = collections.Counter[str]()

        edges_by_node = sort_topologically([result.edge])
        nodes = list(edges_by_node)
        self.nodes, omitted_nodes = nodes[:limit][::-1], nodes[limit:]
        self.edges = {(node, e.index): e for node in self.nodes for e in edges_by_node[node]}
        self.uses: dict[Output, list[tuple[Node, int]]] = {}
        for node in self.nodes:
            for index, edge in enumerate(node.inputs):
                if edge and edge.node:
                    self.uses.setdefault((edge.node, edge.index), []).append((node, index))

        self.grads: dict[Edge, Array] = {}
        if result.edge and math.prod(result.shape) == 1 and all(node.backward for node in nodes):
            seed = result.array_backend.xp.ones(result.shape, result.dtype)
            inputs = [edge for node in self.nodes for edge in node.inputs]
            self.grads = compute_retained_gradients([(result.edge, seed)], [result.edge, *inputs])

        self._summary = Box("…", "summary")
        if omitted_nodes:
            counts = collections.Counter(node.name for node in omitted_nodes).most_common(4)
            listing = ", ".join(f"{count:,} {name}" for name, count in counts)
            self._summary.definition = f"{len(omitted_nodes):,} earlier operations ({listing})"
            self.boxes.append(self._summary)
        if not nodes:
            self._get_box(result.edge, result.array, result.array_backend)

    def get_name(self, edge: Edge | None, array: Array) -> str | None:
        """The user's name for a value. A constant has no edge, so its array identifies it."""
        return self._names.get(edge or id(array))

    def get_gradient(self, edge: Edge | None, backend: Backend) -> Array | None:
        """The gradient of the result with respect to `edge`, as a NumPy array."""
        return backend.to_host(self.grads[edge]) if edge in self.grads else None

    def get_input_box(self, node: Node, index: int, default_name: str = "") -> Box:
        """The box of `node`'s input `index`, which is added if it is a new leaf or constant."""
        backend = get_input_backend(node)
        return self._get_box(node.inputs[index], node.arrays[index], backend, default_name)

    def add_output_box(self, node: Node, index: int, operation: str, inputs: list[Box]) -> Box:
        array = node.output[index] if type(node.output) is tuple else node.output
        box = self._add_box("operation", self.edges.get((node, index)), array, node.backend)
        box.operation, box.inputs = operation, inputs
        self.boxes_by_value[node, index] = box
        return box

    def add_operation(self, node: Node) -> None:
        if node.backward is None:
            box = Box("…", "summary", definition=f"{node.name} and its inputs: freed by backward")
            self.boxes_by_value |= {output: box for output in self.edges if output[0] is node}
            self.boxes.append(box)
            return
        omitted_count = max(0, len(node.inputs) - MAX_INPUT_COUNT)
        inputs = [self.get_input_box(node, k) for k in range(omitted_count, len(node.inputs))]
        if omitted_count:
            inputs.insert(0, Box(f"{omitted_count:,} more", "constant"))
        if type(node.output) is tuple:
            for index in range(len(node.output)):
                self.add_output_box(node, index, f"{node.name}[{index}]", inputs)
        else:
            self.add_output_box(node, 0, node.name, inputs)

    def _get_box(self, edge: Edge | None, array: Array, backend: Backend, name: str = "") -> Box:
        if edge and edge.node:
            return self.boxes_by_value.get((edge.node, edge.index), self._summary)
        if isinstance(array, int | float):
            return Box(f"{array:.4g}", "constant")  # written inside its operation's box
        if (key := edge or id(array)) not in self.boxes_by_value:
            box_type = "leaf" if edge else "constant"
            self.boxes_by_value[key] = self._add_box(box_type, edge, array, backend, name)
        return self.boxes_by_value[key]

    def _add_box(
        self,
        box_type: str,
        edge: Edge | None,
        array: Array,
        backend: Backend,
        default_name: str = "",
    ) -> Box:
        name = self.get_name(edge, array)
        if name is None and not (name := default_name):
            prefix = {"leaf": "w", "constant": "const", "operation": "v"}[box_type]
            self._name_counts[prefix] += 1
            name = f"{prefix}{self._name_counts[prefix]}"
        tensor = edge.get_tensor() if edge else None
        if tensor is not None and tensor.edge is not edge:  # it has been assigned a new value
            tensor = None
        if not isinstance(array, ArrayMetadata):
            box = make_box(name, box_type, backend.to_host(array))
        elif tensor is not None:  # after item assignment, only the tensor has the values
            box = make_box(name, box_type, tensor.numpy())
        else:
            box = Box(name, box_type, shape=str(array.shape), value="overwritten")
        grad = self.get_gradient(edge, backend)
        if not self.grads and tensor is not None and tensor.grad is not None:
            grad = tensor.grad.numpy()
        box.gradient = format_values(grad)
        self.boxes.append(box)
        return box
