"""Finding the output layer y_t and the loss L_t that follow a recurrent layer's hidden states."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tinyrnn.arrays import Array
from tinyrnn.engine import primitives
from tinyrnn.engine.tape import Node
from tinyrnn.nn.substitution import is_library_code

Output = tuple[Node, int]  # a node, and the index of one of its outputs
ConsumerMap = Mapping[
    Output, list[tuple[Node, int]]
]  # each consumer, and which of its inputs this is

SHAPE_PRIMITIVES = {p.name: p for p in (primitives.reshape, primitives.permute, primitives.index)}
STAGE_SYMBOLS = {"linear": "y", "cross_entropy": "L"}  # in the order in which they may follow


class Stage(NamedTuple):
    """An operation that treats each time step separately."""

    node: Node
    times: Array  # the time step of each vector in the node's first input
    shape_nodes: list[Node]  # the reshapes, permutations and slices between it and the stage before


def find_stages(layer: Node, uses: ConsumerMap) -> list[Stage]:
    """The linear layer, and then the cross-entropy, that are the only use of `layer`'s output.

    An array of time indices goes through the same shape operations as the hidden states, so any
    layout works: batch_first, flattened, or the last time step alone.
    """
    backend, output = layer.backend, layer.output[0]
    times = np.broadcast_to(np.arange(len(output))[:, None, None], output.shape)
    node, remaining_names = layer, list(STAGE_SYMBOLS)
    stages: list[Stage] = []
    shape_nodes: list[Node] = []
    while remaining_names and len(consumers := uses.get((node, 0), [])) == 1:
        node, input_index = consumers[0]
        if input_index or not is_library_code(node.backward):
            break
        if node.name in SHAPE_PRIMITIVES:
            forward, array = SHAPE_PRIMITIVES[node.name].forward, backend.from_host(times.copy())
            times = np.asarray(backend.to_host(forward(backend.xp, array, **node.options)))
            shape_nodes.append(node)
        elif node.name == remaining_names.pop(0) and times.size and (times == times[..., :1]).all():
            stages.append(Stage(node, times[..., 0], shape_nodes))
            shape_nodes = []
            if remaining_names:
                times = np.broadcast_to(times[..., :1], node.output.shape)
        else:
            break
    return stages
