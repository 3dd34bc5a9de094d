"""Tensor: an array whose operations are recorded on the tape.

`apply` is the only place where that happens. The methods only choose a primitive and its options.
"""

from __future__ import annotations

import math
import operator
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tinyrnn.arrays import Array, Shape
from tinyrnn.backend import Backend
from tinyrnn.engine import primitives
from tinyrnn.engine.primitives import Primitive
from tinyrnn.engine.support.base import store_gradients
from tinyrnn.engine.support.coercion import coerce_like, parse_shape, prepare_operands, run_forward
from tinyrnn.engine.support.inplace import InPlaceMethods
from tinyrnn.engine.support.interop import NumpyProtocols
from tinyrnn.engine.support.mode import mode
from tinyrnn.engine.tape import Edge, Node, iterate_backward

if TYPE_CHECKING:  # PyTorch's wider API, which compat/ adds on import
    from tinyrnn.compat.methods import TensorMethods
else:
    TensorMethods = object

Dims = int | Sequence[int] | None


def apply(primitive: Primitive, /, *inputs: Any, **options: Any) -> Tensor:
    """Run a primitive's forward function on the inputs' arrays, and record it on the tape."""
    backend, dtype, arrays, edges = prepare_operands(inputs, primitive.name)
    primitive = backend.operations.get(primitive, primitive)  # a backend may have a faster one
    output = run_forward(primitive, backend, dtype, arrays, options)
    if not mode.observers and not (mode.recording and any(edges)):
        return wrap(output, backend)
    name, backward, forward = primitive.name, primitive.backward, primitive.forward
    return record(Node(name, backward, backend, edges, arrays, options, output, forward))[0]


def record(node: Node) -> list[Tensor]:
    """Wrap a node's outputs in tensors. If an input requires a gradient, link them to the node."""
    for observer in mode.observers:
        observer.on_forward(node)
    is_recorded, tensors = mode.recording and any(node.inputs), []
    for index, array in enumerate(node.output if type(node.output) is tuple else [node.output]):
        tensors.append(tensor := wrap(array, node.backend))
        if is_recorded and array.dtype.kind == "f":  # integers and booleans have no gradient
            tensor.edge = Edge(node, index, weakref.ref(tensor))
    return tensors


def wrap(array: Array, backend: Backend) -> Tensor:
    """A tensor around `array`, with no copy. Nothing may write to the array afterward."""
    tensor = object.__new__(Tensor)
    tensor.array, tensor.array_backend, tensor.edge = array, backend, None
    return tensor


def apply_nondifferentiable(function: Callable[..., Array], *inputs: Any) -> Tensor:
    """Apply a piecewise-constant function, such as `<`. The result requires no gradient."""
    backend, dtype, arrays, _ = prepare_operands(inputs)
    output = function(*arrays)
    return wrap(output if dtype or output.dtype.kind != "f" else output.astype("float32"), backend)


Operator = Callable[["Tensor", Any], "Tensor"]


def make_operators(primitive: Primitive) -> tuple[Operator, Operator]:
    """The methods for `tensor + other` and for `other + tensor`."""
    return lambda a, b: apply(primitive, a, b), lambda a, b: apply(primitive, b, a)


def make_comparison(function: Callable[[Any, Any], Array]) -> Any:
    def compare(a: Tensor, b: Any) -> Any:
        is_operand = b is not None and not isinstance(b, str)
        return apply_nondifferentiable(function, a, b) if is_operand else NotImplemented

    return compare


class Max(NamedTuple):
    values: Tensor
    indices: Tensor


class Tensor(InPlaceMethods, NumpyProtocols, TensorMethods):
    """An array on a backend. Make one with `tr.tensor`, `tr.zeros` and the like.

    It has three fields: `array`, `array_backend`, and `edge`, its position in the computational
    graph. The base classes add `.grad`, conversions, indexing and in-place writes.
    """

    wrap_array, record_node = staticmethod(wrap), staticmethod(record)
    apply_primitive = staticmethod(apply)

    def backward(self, gradient: Any = None, retain_graph: bool = False) -> None:
        """Add ∂self/∂leaf to `leaf.grad`, for every leaf that this tensor was computed from."""
        grads = self.seed_backward(gradient)
        for _ in iterate_backward(grads, retain_graph):
            pass
        store_gradients(grads)  # only now, so that a pass that fails changes no `.grad`

    # ---- Arithmetic

    __add__, __radd__ = make_operators(primitives.add)
    __sub__, __rsub__ = make_operators(primitives.subtract)
    __mul__, __rmul__ = make_operators(primitives.multiply)
    __truediv__, __rtruediv__ = make_operators(primitives.divide)
    __pow__, __rpow__ = make_operators(primitives.power)
    __mod__, __rmod__ = make_operators(primitives.remainder)
    __lt__, __le__ = make_comparison(operator.lt), make_comparison(operator.le)
    __gt__, __ge__ = make_comparison(operator.gt), make_comparison(operator.ge)
    __eq__, __ne__ = make_comparison(operator.eq), make_comparison(operator.ne)
    __and__ = __rand__ = make_comparison(operator.and_)
    __or__ = __ror__ = make_comparison(operator.or_)
    __hash__ = object.__hash__

    def __floordiv__(self, other: Any) -> Tensor:
        return apply_nondifferentiable(operator.floordiv, self, other)

    def __rfloordiv__(self, other: Any) -> Tensor:
        return apply_nondifferentiable(operator.floordiv, other, self)

    def __invert__(self) -> Tensor:
        return apply_nondifferentiable(operator.invert, self)

    def __neg__(self) -> Tensor:
        return apply(primitives.negate, self)

    def __pos__(self) -> Tensor:
        return self

    def abs(self) -> Tensor:
        return apply(primitives.absolute, self)

    __abs__ = abs

    def __matmul__(self, other: Any) -> Tensor:
        a, b = self, coerce_like(other, self)
        a_ndim, b_ndim = a.ndim, b.ndim
        if not a_ndim or not b_ndim:
            raise ValueError(f"@ needs vectors or matrices, not shapes {a.shape} and {b.shape}")
        if b_ndim == 1:
            return (a @ b.unsqueeze(1)).squeeze(-1)
        if a_ndim == 1:
            return (a.unsqueeze(0) @ b).squeeze(-2)
        if a_ndim > 2 and b_ndim == 2:  # one tall matrix, so b gets one gradient and not many
            matrix = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
            return (matrix @ b).reshape(*a.shape[:-1], b.shape[1])
        return apply(primitives.matmul, a, b)

    def __rmatmul__(self, other: Any) -> Tensor:
        return coerce_like(other, self) @ self

    # ---- Reductions

    def get_axes(self, dim: Dims) -> Shape:
        """`dim` as a tuple of non-negative axes. None means all of them."""
        return tuple(range(self.ndim)) if dim is None else normalize_axis_tuple(dim, self.ndim)

    def sum(self, dim: Dims = None, keepdim: bool = False) -> Tensor:
        return apply(primitives.reduce_sum, self, axes=self.get_axes(dim), keepdim=keepdim)

    def mean(self, dim: Dims = None, keepdim: bool = False) -> Tensor:
        return self.sum(dim, keepdim) / math.prod(self.shape[axis] for axis in self.get_axes(dim))

    def argmax(self, dim: int | None = None, keepdim: bool = False) -> Tensor:
        return apply_nondifferentiable(lambda x: x.argmax(axis=dim, keepdims=keepdim), self)

    def max(self, dim: int | None = None, keepdim: bool = False) -> Any:
        """The largest element or, along `dim`, the pair (values, indices)."""
        values = apply(primitives.reduce_max, self, axis=dim)
        values = values if keepdim else values.squeeze(dim)
        return values if dim is None else Max(values, self.argmax(dim, keepdim))

    # ---- Shapes. `make_view` is `apply`, plus a link through which writes reach both tensors.

    def reshape(self, *shape: Any) -> Tensor:
        return self.make_view(primitives.reshape, shape=parse_shape(shape))

    def permute(self, *dims: Any) -> Tensor:
        return self.make_view(primitives.permute, axes=self.get_axes(parse_shape(dims)))

    def transpose(self, dim0: int, dim1: int) -> Tensor:
        axes = list(range(self.ndim))
        a, b = normalize_axis_index(dim0, len(axes)), normalize_axis_index(dim1, len(axes))
        axes[a], axes[b] = b, a
        return self.make_view(primitives.permute, axes=tuple(axes))

    @property
    def T(self) -> Tensor:
        return self.make_view(primitives.permute, axes=tuple(reversed(range(self.ndim))))

    def squeeze(self, dim: Dims = None) -> Tensor:
        axes = self.get_axes(dim) if self.ndim else ()
        return self.reshape([n for axis, n in enumerate(self.shape) if n != 1 or axis not in axes])

    def unsqueeze(self, dim: int) -> Tensor:
        axis = normalize_axis_index(dim, self.ndim + 1)
        return self.reshape(*self.shape[:axis], 1, *self.shape[axis:])

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))
