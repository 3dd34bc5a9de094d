"""TensorBase: a tensor's metadata, its `.grad`, and its conversions to and from Python."""

from __future__ import annotations

import builtins
import math
import weakref
from typing import TYPE_CHECKING, Any, ClassVar, cast

import numpy as np

from tinyrnn.arrays import Array, DType, Namespace, float32, float64, int64
from tinyrnn.backend import Backend, get_backend
from tinyrnn.engine import primitives
from tinyrnn.engine.support.accumulation import InPlaceGradientSums
from tinyrnn.engine.support.mode import mode
from tinyrnn.engine.tape import Edge, GradientSums, Node

if TYPE_CHECKING:
    from tinyrnn.engine.tensor import Tensor

OWN_FIELDS = ("array", "array_backend", "edge", "_grad", "_buffer", "_view", "_views")


class Size(tuple[int, ...]):
    """A tensor's shape. `Tensor(size)` has that shape, whereas a plain tuple would be its data."""

    __slots__ = ()

    def __getitem__(self, key: Any) -> Any:
        item = tuple.__getitem__(self, key)
        return Size(item) if type(key) is slice else item

    def __add__(self, other: Any) -> Any:
        return Size(tuple.__add__(self, other))

    def numel(self) -> int:
        return math.prod(self)


class TensorBase:
    array: Array  # never written: the tape, and other tensors, may hold it too
    array_backend: Backend
    edge: Edge | None  # this value in the graph; None if it requires no gradient

    # The functions of tensor.py, for the modules below it.
    wrap_array: ClassVar[staticmethod[[Array, Backend], Tensor]]
    record_node: ClassVar[staticmethod[[Node], list[Tensor]]]
    apply_primitive: ClassVar[staticmethod[..., Tensor]]

    _grad: Tensor | None = None
    _buffer: Array | None = None  # replaces `array` between item assignments; see inplace.py
    _view: Any = None

    def __init__(self, *size_or_data: Any, device: Any = None) -> None:
        """PyTorch's legacy constructor, of float32: Tensor(2, 3) has that shape, and is zero."""
        is_size = all(isinstance(size, int | np.integer) for size in size_or_data)
        if not is_size and len(size_or_data) > 1:
            raise TypeError("Tensor takes sizes, or one list or array: for options, use tr.tensor")
        data = np.zeros(size_or_data or 0) if is_size else size_or_data[0]
        data = np.zeros(data) if isinstance(data, Size) else data
        self.initialize(data, float32, False, device)

    def initialize(self, data: Any, dtype: Any, requires_grad: bool, backend: Any) -> None:
        """Make this a leaf that holds a copy of `data`, by default on the backend of `data`."""
        is_tensor = isinstance(data, TensorBase)
        source = data.array_backend if is_tensor else get_backend("default")
        self.array_backend, self.edge = find_backend(backend, source), None
        if is_tensor and self.array_backend is source:
            dtype = check_dtype(np.dtype(dtype or data.dtype))
            self.array = source.xp.array(data.array, dtype=dtype, order="C")
        else:
            self.array = self.array_backend.from_host(copy_to_host(data, dtype))
        if requires_grad:
            self.requires_grad = True

    @property
    def shape(self) -> Size:
        return Size((self.array if self._buffer is None else self._buffer).shape)

    @property
    def dtype(self) -> DType:
        return (self.array if self._buffer is None else self._buffer).dtype

    @property
    def ndim(self) -> int:
        return len((self.array if self._buffer is None else self._buffer).shape)

    @property
    def backend(self) -> str:
        return self.array_backend.name

    def __len__(self) -> int:
        if not (shape := (self.array if self._buffer is None else self._buffer).shape):
            raise TypeError("a tensor of shape () has no length and no elements: use .item()")
        return int(shape[0])

    def __repr__(self) -> str:
        notes = [np.array2string(self.numpy(), precision=4, separator=", ", prefix="tensor(")]
        if self.dtype not in (float32, int64, bool):
            notes.append(f"dtype={self.dtype}")
        if self.backend != "numpy":
            notes.append(f"backend={self.backend!r}")
        if self.edge is not None:
            node = self.edge.node
            notes.append(f"grad_fn=<{node.name}>" if node else "requires_grad=True")
        return f"tensor({', '.join(notes)})"

    # ---- Gradients

    @property
    def is_leaf(self) -> bool:
        """Whether no recorded operation computed this tensor."""
        return self.edge is None or self.edge.node is None

    @property
    def requires_grad(self) -> bool:
        return self.edge is not None

    @requires_grad.setter
    def requires_grad(self, requires_grad: bool) -> None:
        if requires_grad and self.dtype.kind != "f":
            raise TypeError(f"a tensor of {self.dtype} can't require a gradient: use .float()")
        if not self.is_leaf and not requires_grad:
            raise RuntimeError("only a leaf can have requires_grad set to False: use .detach()")
        if bool(requires_grad) != self.requires_grad:
            self.array, self._view = self.array, None  # a leaf has values of its own
            self.edge = Edge(None, 0, weakref.ref(self)) if requires_grad else None

    @property
    def grad(self) -> Tensor | None:
        """∂L/∂self, summed over each `backward` since it was last set to None."""
        return self._grad

    @grad.setter
    def grad(self, grad: Any) -> None:
        if grad is not None:
            if not isinstance(grad, TensorBase):
                grad = self.make_constant(grad)
            check_float_dtypes(self.dtype, grad.dtype)
            if grad.shape != self.shape:
                raise ValueError(f".grad was given shape {grad.shape}, expected {self.shape}")
            array = grad.get_array_on(self.array_backend).astype(self.dtype, copy=False)
            grad = type(self).wrap_array(array, self.array_backend)
        self._grad = grad

    def remove_from_graph(self) -> None:
        """Make this a leaf that requires no gradient, with values of its own."""
        self.array, self._view, self.edge = self.array, None, None

    def retain_grad(self) -> None:
        """Set `.grad` on this tensor too. By default only leaves get one."""
        if self.edge is None:
            raise RuntimeError("retain_grad needs a tensor that requires a gradient")
        self.edge.retains_grad = True

    def seed_backward(self, gradient: Any) -> GradientSums:
        """The start of a backward pass: ∂self/∂self = 1, or else the given upstream gradient."""
        if self.edge is None:
            raise RuntimeError(
                "backward needs a tensor that requires a gradient: this one was computed under "
                "no_grad, or from tensors that all have requires_grad=False"
            )
        if gradient is None and math.prod(self.shape) != 1:
            raise RuntimeError(
                f"backward needs a scalar, not shape {self.shape}: "
                "call .sum() or .mean() first, or pass a gradient of that shape"
            )
        if gradient is None:
            return InPlaceGradientSums(
                [(self.edge, self.array_backend.xp.ones(self.shape, self.dtype))]
            )
        seed = self.array_backend.from_host(copy_to_host(gradient, self.dtype))
        if seed.shape != self.shape:
            raise ValueError(f"backward: gradient has shape {seed.shape}, expected {self.shape}")
        return InPlaceGradientSums([(self.edge, seed)])

    def add_to_grad(self, grad: Array, backend: Backend) -> None:
        """Add `grad`, an array of `backend`, to `.grad`."""
        if backend is not self.array_backend:  # the tensor has moved since it was recorded
            grad = self.array_backend.from_host(backend.to_host(grad))
        if grad.dtype != self.dtype:
            grad = grad.astype(self.dtype)
        total = grad if self._grad is None else self._grad.array + grad
        self._grad = type(self).wrap_array(total, self.array_backend)

    # ---- Conversions

    def make_constant(self, data: Any) -> Tensor:
        """A number, list or array as a host tensor, in this tensor's dtype if that is a float."""
        array = copy_to_host(data, self.dtype if self.dtype.kind == "f" else None)
        return type(self).wrap_array(array, get_backend("numpy"))

    def get_array_on(self, backend: Backend) -> Array:
        """The array, for use on `backend`. Only a host array is transferred implicitly."""
        if backend is self.array_backend:
            return self.array
        if not self.array_backend.on_host:
            raise make_backend_error(backend, self.array_backend)
        return backend.from_host(self.array_backend.to_host(self.array))

    def convert(self, backend: Backend, dtype: Any) -> Tensor:
        """The same values on another backend or in another dtype. Gradients pass back."""
        source = self.array_backend
        if backend is source and dtype == self.dtype:
            return cast("Tensor", self)

        def convert_backward(xp: Namespace, grad: Array, y: Array, x: Array, **_: Any) -> Array:
            return grad if backend is source else source.from_host(backend.to_host(grad))

        array = self.array if backend is source else backend.from_host(source.to_host(self.array))
        output = array.astype(dtype, copy=False)
        edge = self.edge if output.dtype.kind == "f" else None
        options = {"source_backend": source}
        node = Node("convert", convert_backward, backend, [edge], [self.array], options, output)
        return type(self).record_node(node)[0]

    def to(self, *args: Any, **options: Any) -> Tensor:
        """This tensor on a backend or device, in a dtype, or with both as another tensor has."""
        should_copy, (backend, dtype) = options.pop("copy", False), parse_conversion(args, options)
        result = self.convert(find_backend(backend, self.array_backend), dtype or self.dtype)
        if should_copy and result is self:
            return type(self).apply_primitive(primitives.reshape, self, shape=self.shape)
        return result

    def float(self) -> Tensor:
        return self.convert(self.array_backend, float32)

    def double(self) -> Tensor:
        return self.convert(self.array_backend, float64)

    def long(self) -> Tensor:
        return self.convert(self.array_backend, int64)

    # ---- Reading. Each of these returns a copy.

    def numpy(self) -> Array:
        return np.array(self.array_backend.to_host(self.array), order="C")

    def tolist(self) -> Any:
        return self.array_backend.to_host(self.array).tolist()

    def item(self) -> Any:
        array = self.array_backend.to_host(self.array)
        if array.size != 1:
            raise ValueError(f"a tensor of shape {self.shape} can't be converted to a scalar")
        return array.item()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> builtins.float:
        return builtins.float(self.item())

    def __index__(self) -> int:
        if self.dtype.kind == "f" or math.prod(self.shape) != 1:
            raise TypeError(f"an index must be one integer, not {self.dtype} of shape {self.shape}")
        return int(self)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec or not self.ndim else repr(self)

    def __getstate__(self) -> tuple[Any, ...]:
        if not self.is_leaf:
            raise RuntimeError("only a leaf tensor can be copied or pickled: .detach() it first")
        extras = {name: value for name, value in vars(self).items() if name not in OWN_FIELDS}
        return self.array, self.array_backend, self._grad, self.requires_grad, extras

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.array, self.array_backend, self._grad, requires_grad, extras = state
        vars(self).update(extras)
        self.edge = Edge(None, 0, weakref.ref(self)) if requires_grad else None


def store_gradients(grads: GradientSums) -> None:
    """Add the results of a finished backward pass to each tensor's `.grad`."""
    for edge, grad in grads.sums.items():
        tensor = edge.get_tensor()
        if tensor is not None and (tensor.edge is edge or (edge.node is None and tensor.edge)):
            tensor.add_to_grad(grad, edge.backend or tensor.array_backend)
    for observer in mode.observers:
        observer.on_backward_end(grads.sums)


def get_input_backend(node: Node) -> Backend:
    """The backend of a node's inputs, which is the node's own except in a transfer."""
    backend: Backend = node.options.get("source_backend", node.backend)
    return backend


def copy_to_host(data: Any, dtype: Any = None) -> Array:
    """A NumPy copy of a number, list, array or tensor. Python's floats become float32."""
    array = np.array(data.numpy() if isinstance(data, TensorBase) else data, dtype, order="C")
    if dtype is None and array.dtype == float64 and not hasattr(data, "dtype"):
        array = array.astype(float32)
    check_dtype(array.dtype, f" (from {type(data).__name__})")
    return array


def check_dtype(dtype: DType, source: str = "") -> DType:
    if dtype.kind not in "biu" and dtype != float32 and dtype != float64:
        raise TypeError(
            "a tensor's dtype must be float32, float64, an integer type or bool, "
            f"not {dtype}{source}"
        )
    return dtype


def parse_conversion(args: tuple[Any, ...], options: dict[str, Any]) -> tuple[Any, DType | None]:
    """The backend's name and the dtype, each None if not given, from the arguments of `.to`."""
    if unknown := options.keys() - {"backend", "device", "dtype", "non_blocking"}:
        raise TypeError(f"to() got an unexpected keyword argument {min(unknown)!r}")
    backend, dtype = options.get("backend", options.get("device")), options.get("dtype")
    for argument in args:
        if isinstance(argument, TensorBase):
            backend, dtype = argument.backend, argument.dtype
        elif isinstance(argument, np.dtype | type):
            dtype = argument
        elif not isinstance(argument, bool | None):  # a bool is `non_blocking`
            backend = argument
    return backend, None if dtype is None else check_dtype(np.dtype(dtype))


def find_backend(name: Any, current: Backend) -> Backend:
    """The backend for a name, a device or a GPU's index. Host arrays are on "cpu" already."""
    if name is None or name == "" or name == ("cpu" if current.on_host else "cuda:0"):
        return current
    return get_backend(f"cuda:{name}" if isinstance(name, int) else name)


def check_float_dtypes(a: DType, b: DType) -> None:
    if a != b and a.kind == b.kind == "f":
        raise TypeError(
            "operands are float32 and float64: convert one of them with .float() or .double() "
            "(tr.tensor keeps a NumPy array's dtype, which is often float64)"
        )


def make_backend_error(a: Backend, b: Backend) -> ValueError:
    return ValueError(
        f"operands are on different backends, {a.name!r} and {b.name!r}: "
        f"call .to({a.name!r}) on the second"
    )
