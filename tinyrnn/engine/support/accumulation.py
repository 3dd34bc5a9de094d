"""Summing gradients with few copies, so that loops over time steps stay linear and quick."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, cast

from tinyrnn.arrays import Array, Index
from tinyrnn.backend import Backend
from tinyrnn.engine.primitives import OuterProducts, Scatter, StructuredGradient
from tinyrnn.engine.support.mode import mode
from tinyrnn.engine.tape import Edge, GradientSums, iterate_backward

MAX_PENDING_ROW_COUNT = 512  # enough for a matrix multiplication to reach its full speed


@dataclass(slots=True)
class Erase(StructuredGradient):
    """The upstream gradient with zeros at `key`: the gradient of x through `x[key] = value`."""

    upstream: Array
    key: Index

    def to_array(self, backend: Backend, value: Array) -> Array:
        grad = backend.xp.array(self.upstream)
        grad[self.key] = 0
        return grad


class PendingProducts:
    """The outer products that a weight has received, to be summed by one matrix multiplication."""

    def __init__(self, value: Array, backend: Backend) -> None:
        self.value, self.backend, self.row_count = value, backend, 0
        self.terms: list[OuterProducts] = []

    def to_array(self) -> Array:
        total, concatenate = self.terms[0], self.backend.xp.concatenate
        if len(self.terms) > 1:
            a_rows, b_rows = zip(*((term.a, term.b) for term in self.terms))
            total = OuterProducts(concatenate(a_rows), concatenate(b_rows))
        return total.to_array(self.backend, self.value)


class InPlaceGradientSums(GradientSums):
    def __init__(self, seeds: Iterable[tuple[Edge | None, Array]] = ()) -> None:
        super().__init__(seeds)
        self._writable: set[Edge] = set()  # sums that share no memory with any other array
        self._released: Array | None = None  # the latest of those to be finished
        self._pending: dict[Edge, PendingProducts] = {}

    def add(self, edge: Edge, grad: Any, value: Array, backend: Backend) -> None:
        kind, total = type(grad), self.sums.get(edge)
        if kind is OuterProducts and edge.node is None:
            self._defer(edge, grad, value, backend)
        elif kind is Scatter and edge in self._writable:
            backend.scatter_add(self.sums[edge], grad.key, grad.values)
        elif kind is Erase and total is None and grad.upstream is self._released:
            buffer = cast(Array, grad.upstream)
            buffer[grad.key] = 0
            self.sums[edge] = buffer
            self._writable.add(edge)
        elif kind is type(value) and grad.size == value.size and grad.dtype is value.dtype:
            self._add_array(edge, grad, total, value, backend)
        else:
            super().add(edge, grad, value, backend)
            if (total is not None or kind in (Scatter, Erase)) and value.shape:
                self._writable.add(edge)

    def _add_array(
        self, edge: Edge, grad: Array, total: Array | None, value: Array, backend: Backend
    ) -> None:
        if grad.shape != value.shape:
            if grad.shape[1:] != value.shape:
                super().add(edge, grad, value, backend)
                return
            grad = grad.reshape(value.shape)  # a bias, with a batch of one
        if total is None:
            self.sums[edge] = grad
        elif edge in self._writable:
            self.sums[edge] += grad
        else:
            self.sums[edge] = total + grad
            if value.shape:  # NumPy's scalars are immutable
                self._writable.add(edge)

    def _defer(self, edge: Edge, grad: OuterProducts, value: Array, backend: Backend) -> None:
        if (pending := self._pending.get(edge)) is None:
            pending = self._pending[edge] = PendingProducts(value, backend)
        pending.terms.append(grad)
        pending.row_count += len(grad.a)
        if pending.row_count >= MAX_PENDING_ROW_COUNT:
            self._flush(edge)

    def _flush(self, edge: Edge) -> None:
        pending = self._pending.pop(edge)
        self.add(edge, pending.to_array(), pending.value, pending.backend)

    def finish(self, edge: Edge) -> Array:
        if edge.hook is not None or edge.retains_grad:
            return super().finish(edge)
        grad = self.sums.pop(edge)
        if edge in self._writable and not mode.observers:
            self._released = grad
        return grad

    def finish_leaves(self) -> None:
        for edge in list(self._pending):
            self._flush(edge)
        super().finish_leaves()


def compute_gradients(
    seeds: Iterable[tuple[Edge | None, Array]], retain_graph: bool = False
) -> dict[Edge, Array]:
    """From the gradients of some values to those of the leaves. No `.grad` is changed."""
    grads = InPlaceGradientSums(seeds)
    for _ in iterate_backward(grads, retain_graph):
        pass
    return grads.sums
