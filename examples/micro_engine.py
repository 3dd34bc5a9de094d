"""A whole autograd engine on NumPy alone, and an RNN that learns to answer "hell" with "ello".

The names are those of tinyrnn/engine. docs/tutorial.md explains this file part by part.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# ---- Primitives. A backward function gets the upstream gradient `grad` = ∂L/∂y, the output `y`
# and the inputs. It returns a list with ∂L/∂input for each input.


class Primitive:
    """A forward function on arrays, and its backward function."""

    def __init__(self, forward: Callable[..., Any]) -> None:
        self.forward = forward

    def derivative(self, backward: Callable[..., list[Array]]) -> None:
        self.backward = backward


@Primitive
def add(a: Array, b: Array) -> Any:
    return a + b


@add.derivative
def add_backward(grad: Array, y: Array, a: Array, b: Array) -> list[Array]:
    return [grad, grad]


@Primitive
def multiply(a: Array, b: Array) -> Any:
    return a * b


@multiply.derivative
def multiply_backward(grad: Array, y: Array, a: Array, b: Array) -> list[Array]:
    return [grad * b, grad * a]


@Primitive
def tanh(x: Array) -> Any:
    return np.tanh(x)


@tanh.derivative
def tanh_backward(grad: Array, y: Array, x: Array) -> list[Array]:
    return [grad * (1 - y * y)]


@Primitive
def linear(x: Array, W: Array) -> Any:
    """Multiply each row of x [B, D] by W [M, D]. The result is [B, M]."""
    return x @ W.T


@linear.derivative
def linear_backward(grad: Array, y: Array, x: Array, W: Array) -> list[Array]:
    return [grad @ W, grad.T @ x]


def log_softmax(logits: Array) -> Any:
    logits = logits - logits.max(axis=1, keepdims=True)  # the same result, and exp can't overflow
    return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))


@Primitive
def cross_entropy(logits: Array, *, targets: Array) -> Any:
    """-log softmax(logits)[target], averaged over the rows of logits [B, classes]."""
    return -log_softmax(logits)[np.arange(len(targets)), targets].mean()


@cross_entropy.derivative
def cross_entropy_backward(grad: Array, y: Array, logits: Array, *, targets: Array) -> list[Array]:
    one_hot = np.eye(logits.shape[1])[targets]
    return [grad * (np.exp(log_softmax(logits)) - one_hot) / len(targets)]


# ---- The computational graph, and the backward pass


@dataclass
class Node:
    """One recorded operation. A later operation has a higher sequence number."""

    backward: Callable[..., list[Array]]
    inputs: Sequence[Tensor]
    options: dict[str, Any]  # keyword arguments, which get no gradient
    sequence_number: int = field(default_factory=itertools.count().__next__)


class Tensor:
    """An array, and the node that computed it. A leaf, such as a parameter, has no node."""

    def __init__(self, array: Any, node: Node | None = None) -> None:
        self.array, self.node = np.asarray(array, dtype=float), node
        self.grad = np.zeros_like(self.array)

    def __add__(self, other: Tensor) -> Tensor:
        return apply(add, self, other)

    def __mul__(self, other: Tensor) -> Tensor:
        return apply(multiply, self, other)

    def backward(self) -> None:
        """Add ∂self/∂leaf to `leaf.grad`, for every leaf that this scalar was computed from."""
        grads = {self: np.ones_like(self.array)}  # ∂L/∂L = 1
        for output, node in sort_topologically(self):
            arrays = [x.array for x in node.inputs]
            input_grads = node.backward(grads.pop(output), output.array, *arrays, **node.options)
            for x, grad in zip(node.inputs, input_grads, strict=True):
                grads[x] = grads.get(x, 0) + unbroadcast(grad, x.array.shape)  # a sum over uses
        for leaf, grad in grads.items():
            leaf.grad = leaf.grad + grad


def apply(primitive: Primitive, *inputs: Tensor, **options: Any) -> Tensor:
    """Run a primitive's forward function on the inputs' arrays, and record it in the graph."""
    output = primitive.forward(*(x.array for x in inputs), **options)
    return Tensor(output, Node(primitive.backward, inputs, options))


def sort_topologically(root: Tensor) -> list[tuple[Tensor, Node]]:
    """Each computed tensor that `root` depends on, with its node, latest node first."""
    nodes: dict[Tensor, Node] = {}
    pending = [root]
    while pending:
        tensor = pending.pop()
        if tensor.node is not None and tensor not in nodes:
            nodes[tensor] = tensor.node
            pending += tensor.node.inputs
    return sorted(nodes.items(), key=lambda item: -item[1].sequence_number)


def unbroadcast(grad: Array, shape: tuple[int, ...]) -> Any:
    """Broadcasting uses each element many times, so its gradient is the sum over those uses."""
    added_count = grad.ndim - len(shape)
    stretched_axes = [added_count + axis for axis, size in enumerate(shape) if size == 1]
    return grad.sum(axis=(*range(added_count), *stretched_axes)).reshape(shape)


# ---- The "hello" experiment

LETTERS = "helo"
INPUTS, TARGETS = np.array([[0], [1], [2], [2]]), np.array([[1], [2], [2], [3]])  # [T, B]
SHAPES = {"W_xh": (3, 4), "W_hh": (3, 3), "b": (3,), "W_hy": (4, 3), "b_y": (4,)}


def compute_loss(parameters: Sequence[Tensor]) -> tuple[Tensor, str]:
    """Run the RNN over "hell". Returns the mean loss and the predicted letters."""
    W_xh, W_hh, b, W_hy, b_y = parameters
    h, loss, prediction = Tensor(np.zeros((1, 3))), Tensor(0), ""
    for ids, targets in zip(INPUTS, TARGETS):
        x = Tensor(np.eye(4)[ids])  # one-hot, [B, 4]
        h = apply(tanh, apply(linear, x, W_xh) + apply(linear, h, W_hh) + b)
        y = apply(linear, h, W_hy) + b_y
        loss = loss + apply(cross_entropy, y, targets=targets)
        prediction += LETTERS[y.array.argmax()]
    return loss * Tensor(1 / len(INPUTS)), prediction


def main() -> None:
    generator = np.random.default_rng(1)
    parameters = [Tensor(generator.uniform(-0.5, 0.5, shape)) for shape in SHAPES.values()]
    for epoch in range(1, 101):
        loss, prediction = compute_loss(parameters)
        loss.backward()
        parameters = [Tensor(p.array - 0.5 * p.grad) for p in parameters]  # SGD; new .grad is 0
        if epoch == 1 or epoch % 10 == 0:
            print(f"epoch {epoch:3}  loss {loss.array:.3f}  {prediction}")


if __name__ == "__main__":
    main()
