"""In-place operations, item assignment, and views.

An array that the tape holds is never written, or `backward` would see values that the forward pass
did not. So a write rebinds the same tensor to a new array and, if it is recorded, to a new edge.

A view, such as `x[0]` or `x.T`, remembers how it was derived from its base. A write to the view is
applied to the base. A write to the base deletes the attributes of its views, and `__getattr__`
derives them again when they are next read.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

from tinyrnn import missing
from tinyrnn.arrays import Array, DType, Index, Namespace, Shape
from tinyrnn.backend import Backend
from tinyrnn.engine import primitives
from tinyrnn.engine.primitives import Gradients, Primitive
from tinyrnn.engine.support.accumulation import Erase
from tinyrnn.engine.support.base import TensorBase
from tinyrnn.engine.support.coercion import coerce_like, find_common_backend
from tinyrnn.engine.support.indexing import normalize_index, split_integers
from tinyrnn.engine.support.mode import GradMode, mode
from tinyrnn.engine.tape import Edge, Node

if TYPE_CHECKING:
    from tinyrnn.engine.tensor import Tensor

VALUE_ATTRIBUTES = ("array", "array_backend", "edge")


@dataclass(slots=True)
class View:
    """How a view was derived: `primitive(base, **options)`, in the grad mode `recording`."""

    base: Any  # a tensor; for `.data` and `.detach()`, which have no primitive, a weak reference
    primitive: Primitive | None
    options: dict[str, Any]
    recording: bool


class ArrayMetadata(NamedTuple):
    """What a node keeps of an array that will be written: it needs no values."""

    shape: Shape
    dtype: DType


Self = TypeVar("Self")  # `p *= 2` leaves a Parameter a Parameter


def _make_inplace_operator(function: Callable[[Any, Any], Any]) -> Callable[[Self, Any], Self]:
    def apply_inplace_operator(self: Any, other: Any) -> Any:
        result: Tensor = function(self, other)
        # A cell's `c *= f` must not change the state of an earlier time step.
        if mode.in_cell and not self.is_parameter:
            return result
        if result.edge and (result.shape != self.shape or self.dtype.kind != "f"):
            return result  # a running total that starts as a scalar or as an integer
        return self.write(result)

    return apply_inplace_operator


class InPlaceMethods(TensorBase):
    is_parameter = False
    _views: dict[int, weakref.ref[InPlaceMethods]] | None = None
    _stale_views: dict[int, weakref.ref[InPlaceMethods]] | None = None  # for `become_view`
    _layout: Array | None = None  # for a view that was copied from a buffer, the slice itself

    __iadd__ = _make_inplace_operator(operator.add)
    __isub__ = _make_inplace_operator(operator.sub)
    __imul__ = _make_inplace_operator(operator.mul)
    __itruediv__ = _make_inplace_operator(operator.truediv)
    __ifloordiv__ = _make_inplace_operator(operator.floordiv)
    __imod__ = _make_inplace_operator(operator.mod)
    __ipow__ = _make_inplace_operator(operator.pow)
    __imatmul__ = _make_inplace_operator(operator.matmul)

    # ---- Views

    def make_view(self, primitive: Primitive, **options: Any) -> Tensor:
        """`primitive(self, **options)`, linked to this tensor so that writes reach both."""
        view = self._derive(primitive, options)
        if primitive is primitives.reshape and not (layout := self.get_layout()).flags.c_contiguous:
            reshaped = view.array if view._layout is None else view._layout
            if not self.array_backend.xp.may_share_memory(layout, reshaped):
                return view  # a copy, in PyTorch too
        view._view = View(self, primitive, options, mode.recording)
        self._register(view)
        return view

    def make_reshaped_view(self, shape: Shape) -> Tensor:
        """PyTorch's `view`, which unlike `reshape` is linked whatever the memory layout."""
        view = self._derive(primitives.reshape, options := {"shape": shape})
        view._view = View(self, primitives.reshape, options, mode.recording)
        self._register(view)
        return view

    def get_layout(self) -> Array:
        """An array with the strides that this tensor has in PyTorch. Ignore its values."""
        array = self.array
        return array if self._layout is None or self._view is None else self._layout

    def become_view(self, derive: Callable[[Tensor], Tensor]) -> Tensor:
        """Change shape in place, as `unsqueeze_` does. If other tensors alias this one, a new
        tensor replaces it among them, and this one becomes a view of that."""
        if self.edge is not None and self.edge.node is None:
            self._check_writable()
            self.data = derive(self.data)
            return cast("Tensor", self)
        previous = type(self).wrap_array(self.array, self.array_backend)
        previous.edge, previous._view, previous._layout = self.edge, self._view, self._layout
        with GradMode(True):
            result = derive(previous)
        references = [*(self._views or {}).values(), *(self._stale_views or {}).values()]
        views = [view for r in references if (view := r()) is not None and view._get_base() is self]
        for view in views:
            link = previous if view._view.primitive else weakref.ref(previous)
            view._view.base = link
            if "base" in view._view.options:
                view._view.options["base"] = previous
        previous._views, previous._stale_views = self._views, self._stale_views
        self.array, self._view, self._views, self._stale_views = result.array, None, None, None
        self._adopt_edge(result.edge)
        if (base := previous._get_base()) is not None:
            base._register(previous)
        if views or base is not None:
            self._view, self._layout = result._view, result._layout
            previous._register(self)
        return cast("Tensor", self)

    def _derive(self, primitive: Primitive, options: dict[str, Any]) -> Tensor:
        if self._buffer is None or primitive is not primitives.index or mode.observers:
            result = type(self).apply_primitive(primitive, self, **options)
            if self._layout is not None and self._view is not None:
                result._layout = primitive.forward(self.array_backend.xp, self._layout, **options)
            return result
        # Copy the slice, so that the buffer stays private and the next assignment needs no copy.
        backend, buffer = self.array_backend, self._buffer
        primitive = backend.operations.get(primitive, primitive)
        output = backend.xp.array(layout := primitive.forward(backend.xp, buffer, **options))
        arrays: Any = [ArrayMetadata(buffer.shape, buffer.dtype)]
        node = Node(
            primitive.name, primitive.backward, backend, [self.edge], arrays, options, output
        )
        result = type(self).record_node(node)[0]
        result._layout = None if layout.flags.c_contiguous else layout
        return result

    def _register(self, view: InPlaceMethods) -> None:
        if self._views is None:
            self._views = {}
        self._views[id(view)] = weakref.ref(view)  # ids are reused, so dead entries are replaced

    @property
    def data(self) -> Tensor:
        """A view of this tensor that requires no gradient. A write to it is not recorded."""
        view = type(self).wrap_array(self.array, self.array_backend)
        view._view = View(weakref.ref(self), None, {}, False)
        view._layout = self._view and self._layout
        self._register(view)
        return view

    @data.setter
    def data(self, value: Tensor) -> None:
        if not isinstance(value, TensorBase):
            raise TypeError(f".data must be set to a tensor, not {type(value).__name__}")
        view = value._view
        if (
            view
            and not view.primitive
            and "is_snapshot" not in view.options
            and view.base() is self
        ):
            return  # the end of `x.data += y`, which has already written to x
        if self.edge is not None and value.dtype.kind != "f":
            raise TypeError(f"a tensor that requires a gradient can't have dtype {value.dtype}")
        backend = find_common_backend([self, value.detach()])
        self.array, self._view = self.array, None
        self.rebind(value.get_array_on(backend), backend)

    def detach(self) -> Tensor:
        """A snapshot of the values, through which no gradient passes."""
        snapshot = type(self).wrap_array(self.array, self.array_backend)
        if self.is_leaf:  # PyTorch would apply a write to this tensor too, so it is refused
            snapshot._view = View(weakref.ref(self), None, {"is_snapshot": True}, False)
        return snapshot

    def _get_base(self) -> Tensor | None:
        view = self._view
        return None if view is None else view.base if view.primitive else view.base()

    if not TYPE_CHECKING:  # or type checkers would accept any attribute

        def __getattr__(self, name):
            if name not in VALUE_ATTRIBUTES or (self._buffer is None and self._view is None):
                raise self.make_attribute_error(name)
            if self._buffer is not None:  # others may now hold the array, so it is never written
                self.array, self._buffer = self._buffer, None
            else:
                self._refresh()
            return vars(self)[name]

    def make_attribute_error(self, name: str) -> AttributeError:
        return missing.make_attribute_error("Tensor", name, type(self))

    def _refresh(self) -> None:
        base, primitive, options = self._view.base, self._view.primitive, self._view.options
        if primitive is None:
            base = options.pop("base")
            current = type(self).wrap_array(base.array, base.array_backend)
            current._layout = base._view and base._layout
        else:
            with GradMode(self._view.recording):
                current = base._derive(primitive, options)
        self.array, self.array_backend, self.edge = current.array, current.array_backend, None
        self._adopt_edge(current.edge)
        self._layout = current._layout
        base._register(self)

    def _invalidate_views(self) -> None:
        pending = [self]
        while pending:
            base = pending.pop()
            views, base._views = base._views, None
            if views:
                base._stale_views = base._stale_views or {}
                base._stale_views.update(views)
            for reference in views.values() if views else ():
                if (view := reference()) is not None and view._view is not None:
                    if view._view.primitive is None:  # keep the base until the view is read
                        view._view.options["base"] = base
                    for name in VALUE_ATTRIBUTES:
                        vars(view).pop(name, None)
                    pending.append(view)

    # ---- Writes

    def rebind(self, array: Array, backend: Backend | None = None) -> None:
        """Give this tensor new values, with no check and no change to the graph."""
        if self._view is not None and self._get_base() is not None:
            with GradMode(False):
                self.write(type(self).wrap_array(array, backend or self.array_backend))
            return
        if backend is not None and backend is not self.array_backend:
            self._move_to(backend)
        self.array, self._buffer = array, None
        if self._views:
            self._invalidate_views()

    def _move_to(self, backend: Backend) -> None:
        if self.edge is not None and self.edge.node is None:  # the graph so far keeps the old edge
            self.edge.backend, hook = self.array_backend, self.edge.hook
            self.edge = Edge(None, 0, weakref.ref(self), hook=hook)
        self.array_backend = backend

    def _adopt_edge(self, edge: Edge | None) -> None:
        """Make this tensor the value `edge`, which a temporary tensor has just been given."""
        if edge is not None:
            edge.get_tensor = weakref.ref(self)
            edge.retains_grad = self.edge is not None and self.edge.retains_grad
        self.edge = edge

    def _check_writable(self) -> None:
        if mode.recording and self.edge is not None and self.edge.node is None:
            raise RuntimeError(
                "a leaf tensor that requires a gradient can be modified in place only inside "
                "`with tr.no_grad():`"
            )
        if self._view and "is_snapshot" in self._view.options and self._get_base() is not None:
            raise RuntimeError(
                "detach() returned a snapshot, so this write would not reach the original tensor. "
                "Write to its .data, which is a view, or work on a copy: tr.tensor(x)"
            )

    def write(self, value: Tensor) -> Tensor:
        """Replace every element with those of `value`, the temporary result of an operation."""
        self._check_writable()
        if value.shape != self.shape:
            raise ValueError(f"can't write a result of shape {value.shape} to shape {self.shape}")
        if value.dtype.kind == "f" and self.dtype.kind != "f":
            raise TypeError(f"can't write floats to a tensor of {self.dtype}: call .float() first")
        backend = find_common_backend([self, value])
        value = value.convert(backend, self.dtype)
        if (base := self._get_base()) is not None:
            self._write_to_base(base, value)
        else:
            array = value.array
            if not (array.flags.c_contiguous and self.array.flags.c_contiguous):
                array = backend.xp.array(self.get_array_on(backend))  # keep the memory layout,
                array[...] = value.array  # on which it depends whether `reshape` is a view
            self._view = None
            self.rebind(array, backend)
            if mode.recording:
                self._adopt_edge(value.edge)
        return cast("Tensor", self)

    def _write_to_base(self, base: Tensor, value: Tensor) -> None:
        primitive, options = self._view.primitive, self._view.options
        if primitive is None:
            with GradMode(False):
                base.write(value.detach())
            if value.edge and mode.recording:  # `x.data` itself has joined the graph
                self.array, self.array_backend, self.edge = value.array, value.array_backend, None
                self._view = None
                self._adopt_edge(value.edge)
        elif primitive is primitives.index:
            base._assign(options["key"], value, base.array_backend)
        elif primitive is primitives.reshape:
            base.write(type(self).apply_primitive(primitive, value, shape=base.shape))
        elif primitive is primitives.permute:
            axes = tuple(options["axes"].index(axis) for axis in range(base.ndim))
            base.write(type(self).apply_primitive(primitive, value, axes=axes))
        else:
            raise RuntimeError("an expanded tensor repeats its elements, so it can't be written")

    # ---- Indexing

    def __getitem__(self, key: Any) -> Tensor:
        backend, key, is_basic = normalize_index(self, key)
        if is_basic:
            return self.make_view(primitives.index, key=key)
        if split := split_integers(key):
            return self[split[0]]._index(split[1], backend)
        return self._index(key, backend)

    def _index(self, key: Index, backend: Backend) -> Tensor:
        return self.convert(backend, self.dtype)._derive(primitives.index, {"key": key})

    def __setitem__(self, key: Any, value: Any) -> None:
        backend, key, is_basic = normalize_index(self, key)
        if not is_basic and (split := split_integers(key)):
            target, key = self[split[0]], split[1]
        else:
            target = cast("Tensor", self)
        is_number = type(value) in (int, float, bool)
        target._assign(key, value if is_number else coerce_like(value, self), backend)

    def _assign(self, key: Index, value: Any, backend: Backend) -> None:
        """`self[key] = value`, for a normalized key and a number or a tensor."""
        self._check_writable()
        if (base := self._get_base()) is not None:
            base_key = self._view.options.get("key")
            if base_key and all(type(part) is int for part in (*base_key, *key)):
                base._assign((*base_key, *key), value, backend)
            elif self._view.primitive is None and not getattr(value, "edge", None):
                with GradMode(False):
                    base._assign(key, value, backend)
            else:
                copy = type(self).apply_primitive(primitives.reshape, self, shape=self.shape)
                copy._assign(key, value, backend)
                self.write(copy)
            return

        values, value_edge = value, None
        if isinstance(value, TensorBase):
            if backend is self.array_backend and value.array_backend is not backend:
                backend = find_common_backend([self, value])
            values, value_edge = value.get_array_on(backend), value.edge
        buffer = self._buffer
        if buffer is None or backend is not self.array_backend or mode.observers:
            buffer = backend.xp.array(self.get_array_on(backend))
        if not backend.on_host:  # a GPU checks an index only when it reads
            backend.operations.get(primitives.index, primitives.index).forward(
                backend.xp, buffer, key=key
            )
        buffer[key] = values

        edge = self.edge
        if mode.recording and (edge or value_edge) and buffer.dtype.kind == "f":
            old, new = (ArrayMetadata(buffer.shape, buffer.dtype),) * 2
            if mode.observers:
                old, new = self.get_array_on(backend), buffer  # type: ignore[assignment]
            arrays: Any = [old, values]
            node = Node(
                "assign", _assign_backward, backend, [edge, value_edge], arrays, {"key": key}, new
            )
            self._adopt_edge(type(self).record_node(node)[0].edge)
        self._view = None
        self.rebind(buffer, backend)
        if not mode.observers:  # until `array` is read, nothing else holds the buffer
            self._buffer = buffer
            del self.array


def _assign_backward(
    xp: Namespace, grad: Array, y: Array, x: Array, values: Any, *, key: Index
) -> Gradients:
    grad_values = xp.array(grad[key])  # a copy, because the engine may erase `grad` in place
    missing_count = getattr(values, "ndim", 0) - grad_values.ndim
    return Erase(grad, key), grad_values.reshape((1,) * missing_count + grad_values.shape)


def call_without_inplace(function: Callable[..., Any], *args: Any) -> Any:
    """Call a cell's code, in which `a += b` always makes a new tensor."""
    previous, mode.in_cell = mode.in_cell, True
    try:
        return function(*args)
    finally:
        mode.in_cell = previous
