"""Symbols: placeholders for arrays that record the operations applied to them.

Running a function on symbols produces a program: a list of instructions `(op, *operands)`, in which
an operand is the index of an earlier instruction. Two instructions have no operands:

    ("input", kind, k)    the k-th input of that kind, such as gate k of "x"
    ("scalar", k)         the k-th Python scalar. It is a kernel argument, so changing its value
                          causes no recompilation.

Each instruction computes one float for each element of a row. A boolean is 0 or 1.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from tinyrnn.arrays import DType
from tinyrnn.scan import FusionError

Instruction = tuple[Any, ...]
Shape = tuple[int, ...] | None
BOOL = np.dtype(bool)
FUNCTIONS = ("exp", "expm1", "log", "log1p", "sqrt", "tanh", "sin", "cos", "abs", "sign")


@functools.cache
def _infer_dtype(op: str, *operand_types: Any) -> DType:
    """Return NumPy's result dtype for `op`. An operand type is a dtype or a Python scalar type."""
    samples = [
        np.ones(1, operand_type) if isinstance(operand_type, np.dtype) else operand_type(1)
        for operand_type in operand_types
    ]
    dtype: DType = getattr(np, op)(*samples).dtype
    return dtype


_broadcast_shapes = functools.lru_cache(256)(np.broadcast_shapes)


class Trace:
    """The instructions recorded so far. It is also the `xp` that primitives receive."""

    def __init__(self, dtype: DType, shape: Shape) -> None:
        self.dtype, self.shape = dtype, shape  # a shape of None matches any shape
        self.instructions: dict[Instruction, int] = {}  # in order; duplicates share one index
        self.scalars: list[float] = []
        self.defers_sums = False  # see Symbol.sum

    def add_instruction(self, instruction: Instruction, dtype: DType, shape: Shape) -> Symbol:
        return Symbol(
            self, self.instructions.setdefault(instruction, len(self.instructions)), dtype, shape
        )

    def add_input(self, value_kind: str, k: int, shape: Shape = None) -> Symbol:
        return self.add_instruction(
            ("input", value_kind, k), self.dtype, self.shape if shape is None else shape
        )

    def get_value_index(self, value: Any) -> int:
        if type(value) is Symbol and value.trace is self:
            return value.index
        if not isinstance(value, int | float | np.number | np.bool_):
            raise FusionError("uses a tensor or an array that is not one of the cell's parameters")
        self.scalars.append(float(value))
        return self.instructions.setdefault(
            ("scalar", len(self.scalars) - 1), len(self.instructions)
        )

    def apply(self, op: str, *values: Any) -> Symbol:
        instruction = (op, *map(self.get_value_index, values))
        shapes = {value.known_shape for value in values if type(value) is Symbol} or {()}
        shape = None if self.shape is None else _broadcast_shapes(*shapes)
        operand_types: list[Any] = [getattr(value, "dtype", type(value)) for value in values]
        dtype = _infer_dtype(op, *operand_types)
        return self.add_instruction(instruction, dtype, shape)

    def where(self, condition: Any, a: Any, b: Any) -> Symbol:
        return self.apply("where", condition, a, b)

    def maximum(self, a: Any, b: Any) -> Symbol:
        return self.apply("maximum", a, b)

    def minimum(self, a: Any, b: Any) -> Symbol:
        return self.apply("minimum", a, b)

    def clip(self, x: Any, low: Any, high: Any) -> Symbol:
        return self.minimum(self.maximum(x, low), high)

    def mean(
        self, x: Symbol, axis: Any = None, dtype: Any = None, keepdims: bool = False
    ) -> Symbol:
        if axis not in (-1, x.ndim - 1) or not x.ndim or not keepdims or x.dtype.kind != "f":
            raise FusionError("takes a mean that is not over the last dimension with keepdim=True")
        return self.add_instruction(("mean", self.get_value_index(x)), x.dtype, (*x.shape[:-1], 1))

    def __getattr__(self, name: str) -> Callable[[Any], Symbol]:
        if name not in FUNCTIONS:
            raise FusionError(
                f"uses {name}, which is not a pointwise operation that can be compiled"
            )
        return lambda x: self.apply(name, x)


def _make_binary_operators(op: str) -> tuple[Callable[[Symbol, Any], Symbol], ...]:
    return lambda a, b: a.trace.apply(op, a, b), lambda a, b: a.trace.apply(op, b, a)


class Symbol:
    """The value of one instruction."""

    __slots__ = ("dtype", "index", "known_shape", "trace")
    __array_ufunc__ = None

    def __init__(self, trace: Trace, index: int, dtype: DType, shape: Shape) -> None:
        self.trace, self.index, self.dtype, self.known_shape = trace, index, dtype, shape

    @property
    def shape(self) -> tuple[int, ...]:
        if self.known_shape is None:
            raise FusionError("depends on a shape")
        return self.known_shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def astype(self, dtype: DType, copy: bool = True) -> Symbol:
        if dtype != self.trace.dtype:
            raise FusionError(f"converts a value to {np.dtype(dtype)}")
        return Symbol(self.trace, self.index, self.trace.dtype, self.known_shape)

    def sum(self, *args: Any, **options: Any) -> Symbol:
        """Only for `unbroadcast`, whose sum the kernel computes at the end of the backward pass.
        That is exact, because the built-in backward functions are linear in the upstream gradient.
        """
        if not self.trace.defers_sums:
            raise FusionError("uses sum, which is not a pointwise operation")
        return self

    def reshape(self, shape: Any, *extra_sizes: Any) -> Symbol:
        if not self.trace.defers_sums:
            raise FusionError("uses reshape, which is not a pointwise operation")
        return Symbol(self.trace, self.index, self.dtype, shape)

    def _apply_logical(self, op: str, other: Any) -> Symbol:
        if self.dtype != BOOL or getattr(other, "dtype", type(other)) != BOOL:
            raise FusionError("uses &, | or ~ on an operand that is not boolean")
        return self.trace.apply(op, self, other)

    def __add__(self, other: Any) -> Symbol:
        if self.dtype == BOOL and getattr(other, "dtype", type(other)) == BOOL:
            return self._apply_logical("maximum", other)  # as in NumPy
        return self.trace.apply("add", self, other)

    def __mul__(self, other: Any) -> Symbol:
        if self.dtype == BOOL and getattr(other, "dtype", type(other)) == BOOL:
            return self._apply_logical("minimum", other)
        return self.trace.apply("multiply", self, other)

    __radd__, __rmul__ = __add__, __mul__
    __sub__, __rsub__ = _make_binary_operators("subtract")
    __truediv__, __rtruediv__ = _make_binary_operators("divide")
    __pow__, __rpow__ = _make_binary_operators("power")
    __lt__, __gt__ = _make_binary_operators("less")
    __le__, __ge__ = _make_binary_operators("less_equal")

    def __eq__(self, other: Any) -> Any:
        return self.trace.apply("equal", self, other)

    def __ne__(self, other: Any) -> Any:
        return self.trace.apply("not_equal", self, other)

    def __and__(self, other: Any) -> Symbol:
        return self._apply_logical("minimum", other)

    def __or__(self, other: Any) -> Symbol:
        return self._apply_logical("maximum", other)

    def __invert__(self) -> Symbol:
        return self._apply_logical("not_equal", True)

    def __neg__(self) -> Symbol:
        return self.trace.apply("negative", self)

    def __abs__(self) -> Symbol:
        return self.trace.apply("abs", self)

    def __bool__(self) -> NoReturn:
        raise FusionError("branches on a tensor's value (tr.where would compile)")

    def __getitem__(self, key: Any) -> NoReturn:
        raise FusionError("indexes a tensor, which is not a pointwise operation")

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        raise FusionError(f"uses {name}, which is not a pointwise operation")
