"""A SIMD vector type of the host's width for Numba, whose auto-vectorizer is unreliable."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from tinyrnn_backends.cpu.host import VECTOR_BYTES
from tinyrnn_backends.cpu.kernels.pointers import (
    I32,
    I64,
    define_intrinsic,
    emit_intrinsic_call,
    get_void_type,
)

Vector: TypeAlias = Any


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"vector({dtype})")


def _make_data_model(manager: Any, value_type: VectorType) -> Any:
    return models.PrimitiveModel(
        manager, value_type, make_vector_type(manager[value_type.dtype].get_value_type())
    )


register_model(VectorType)(_make_data_model)


# ---- Helpers that emit LLVM IR


def get_bit_width(element: Any) -> int:
    return 32 if element == ir.FloatType() else 64


def make_vector_type(element: Any) -> Any:
    return ir.VectorType(element, VECTOR_BYTES * 8 // get_bit_width(element))


def get_type_suffix(value_type: Any) -> str:
    return f"v{value_type.count}f{get_bit_width(value_type.element)}"


def make_constant(value_type: Any, value: Any) -> Any:
    return ir.Constant(value_type, [value] * value_type.count)


def shuffle(builder: Any, a: Any, b: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(I32, len(order)), order))


def broadcast(builder: Any, value: Any, count: int) -> Any:
    undefined = ir.Constant(ir.VectorType(value.type, count), ir.Undefined)
    return shuffle(
        builder, builder.insert_element(undefined, value, I32(0)), undefined, [0] * count
    )


def _emit_mask(builder: Any, n: Any, count: int) -> Any:
    """True in the first n lanes."""
    for comparison, limit in ((">", count), ("<", 0)):
        n = builder.select(builder.icmp_signed(comparison, n, I64(limit)), I64(limit), n)
    lane_indices = ir.Constant(ir.VectorType(I32, count), list(range(count)))
    return builder.icmp_signed("<", lane_indices, broadcast(builder, builder.trunc(n, I32), count))


def emit_load(builder: Any, pointer: Any, n: Any = None) -> Any:
    """Load the first n lanes. The other lanes are zero, and their memory is not accessed."""
    value_type = make_vector_type(pointer.type.pointee)
    pointer = builder.bitcast(pointer, value_type.as_pointer())
    if n is None:
        return builder.load(pointer, align=4)
    incoming = []
    with builder.if_else(builder.icmp_signed(">=", n, I64(value_type.count)), True) as (
        full,
        partial,
    ):
        with full:
            incoming.append((builder.load(pointer, align=4), builder.block))
        with partial:
            name = f"llvm.masked.load.{get_type_suffix(value_type)}.p0{get_type_suffix(value_type)}"
            rest = (I32(4), _emit_mask(builder, n, value_type.count), make_constant(value_type, 0))
            incoming.append(
                (emit_intrinsic_call(builder, name, value_type, pointer, *rest), builder.block)
            )
    value = builder.phi(value_type)
    for pair in incoming:
        value.add_incoming(*pair)
    return value


def emit_store(builder: Any, pointer: Any, value: Any, n: Any = None) -> None:
    value_type = value.type
    pointer = builder.bitcast(pointer, value_type.as_pointer())
    if n is None:
        builder.store(value, pointer, align=4)
        return
    with builder.if_else(builder.icmp_signed(">=", n, I64(value_type.count)), True) as (
        full,
        partial,
    ):
        with full:
            builder.store(value, pointer, align=4)
        with partial:
            name = (
                f"llvm.masked.store.{get_type_suffix(value_type)}.p0{get_type_suffix(value_type)}"
            )
            mask = _emit_mask(builder, n, value_type.count)
            emit_intrinsic_call(builder, name, ir.VoidType(), value, pointer, I32(4), mask)


def _coerce_to_vector(builder: Any, value: Any, value_type: Any) -> Any:
    """Return a vector unchanged, or broadcast a scalar to every lane."""
    if isinstance(value.type, ir.VectorType):
        return value
    if isinstance(value.type, ir.IntType):
        value = builder.sitofp(value, value_type.element)
    elif value.type != value_type.element:
        convert = builder.fptrunc if get_bit_width(value_type.element) == 32 else builder.fpext
        value = convert(value, value_type.element)
    return broadcast(builder, value, value_type.count)


def _coerce_operands(builder: Any, *values: Any) -> list[Any]:
    value_type = next(value.type for value in values if isinstance(value.type, ir.VectorType))
    return [_coerce_to_vector(builder, value, value_type) for value in values]


def _find_vector_type(*value_types: Any) -> Any:
    return next(
        (value_type for value_type in value_types if isinstance(value_type, VectorType)), None
    )


# ---- Memory


@define_intrinsic(lambda pointer: types.int64)
def get_lane_count(builder: Any, pointer: Any) -> Any:
    return I64(make_vector_type(pointer.type.pointee).count)


@define_intrinsic(lambda pointer, n: VectorType(pointer.dtype))
def load(builder: Any, pointer: Any, n: Any) -> Any:
    return emit_load(builder, pointer, n)


@define_intrinsic(get_void_type)
def store(builder: Any, pointer: Any, value: Any, n: Any) -> None:
    emit_store(
        builder,
        pointer,
        _coerce_to_vector(builder, value, make_vector_type(pointer.type.pointee)),
        n,
    )


@define_intrinsic(lambda pointer, value: VectorType(pointer.dtype))
def splat(builder: Any, like: Any, value: Any) -> Any:
    """Broadcast the scalar `value` to every lane, in the dtype of the pointer `like`."""
    return _coerce_to_vector(builder, value, make_vector_type(like.type.pointee))


# ---- Arithmetic. A scalar operand is broadcast, and a comparison returns 0 or 1.


def _register_operator(function: Any, emit: Callable[..., Any]) -> None:
    def typer(a: Any, b: Any) -> Any:
        is_valid = all(isinstance(value_type, VectorType | types.Number) for value_type in (a, b))
        return _find_vector_type(a, b) if is_valid else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_coerce_operands(builder, *values))

    type_callable(function)(lambda context: typer)
    for pair in ((VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)):
        lower_builtin(function, *pair)(lower)


def _make_comparison(comparison: str) -> Callable[..., Any]:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        condition = (builder.fcmp_unordered if comparison == "!=" else builder.fcmp_ordered)(
            comparison, a, b
        )
        return builder.select(condition, make_constant(a.type, 1), make_constant(a.type, 0))

    return emit


FMA_FLAGS = ("contract",)  # allows fused multiply-add, but no reordering
_register_operator(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=FMA_FLAGS))
_register_operator(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=FMA_FLAGS))
_register_operator(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=FMA_FLAGS))
_register_operator(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
_register_operator(operator.lt, _make_comparison("<"))
_register_operator(operator.le, _make_comparison("<="))
_register_operator(operator.eq, _make_comparison("=="))
_register_operator(operator.ne, _make_comparison("!="))


@define_intrinsic(_find_vector_type)
def where(builder: Any, condition: Any, a: Any, b: Any) -> Any:
    condition, a, b = _coerce_operands(builder, condition, a, b)
    return builder.select(builder.fcmp_unordered("!=", condition, make_constant(a.type, 0)), a, b)


@define_intrinsic(_find_vector_type)
def select_first_lanes(builder: Any, value: Any, n: Any, fill_value: Any) -> Any:
    """The first n lanes of a vector, and `fill_value` in the others."""
    return builder.select(
        _emit_mask(builder, n, value.type.count), *_coerce_operands(builder, value, fill_value)
    )


def _wrap_llvm_intrinsic(name: str) -> Any:
    def emit(builder: Any, x: Any) -> Any:
        return emit_intrinsic_call(builder, f"llvm.{name}.{get_type_suffix(x.type)}", x.type, x)

    return define_intrinsic(_find_vector_type)(emit)


sqrt, absolute, sin, cos = map(_wrap_llvm_intrinsic, ("sqrt", "fabs", "sin", "cos"))


@define_intrinsic(_find_vector_type)
def general_power(builder: Any, a: Any, b: Any) -> Any:
    return emit_intrinsic_call(builder, f"llvm.pow.{get_type_suffix(a.type)}", a.type, a, b)


# ---- Horizontal reductions


def _reduce_lanes(builder: Any, x: Any, combine: Callable[[Any, Any], Any]) -> Any:
    while (n := x.type.count) > 1:
        halves = list(range(n // 2)), list(range(n // 2, n))
        x = combine(*(shuffle(builder, x, x, half) for half in halves))
    return builder.extract_element(x, I32(0))


@define_intrinsic(lambda x: x.dtype)
def lane_sum(builder: Any, x: Any) -> Any:
    return _reduce_lanes(builder, x, builder.fadd)


@define_intrinsic(lambda x: x.dtype)
def lane_max(builder: Any, x: Any) -> Any:
    return _reduce_lanes(
        builder, x, lambda a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b)
    )


@define_intrinsic(lambda x: x.dtype)
def first_lane(builder: Any, x: Any) -> Any:
    return builder.extract_element(x, I32(0))


# ---- The bits of a float


@define_intrinsic(lambda x: types.boolean)
def is_float32(builder: Any, x: Any) -> Any:
    return ir.IntType(1)(get_bit_width(x.type.element) == 32)


def _as_integers(builder: Any, x: Any) -> tuple[Any, Any]:
    """Return the bits of each lane, and the number of mantissa bits."""
    bits = get_bit_width(x.type.element)
    value_type = ir.VectorType(ir.IntType(bits), x.type.count)
    return builder.bitcast(x, value_type), make_constant(value_type, 23 if bits == 32 else 52)


@define_intrinsic(_find_vector_type)
def low_bits_as_exponent(builder: Any, x: Any) -> Any:
    return builder.bitcast(builder.shl(*_as_integers(builder, x)), x.type)


@define_intrinsic(_find_vector_type)
def biased_exponent(builder: Any, x: Any) -> Any:
    return builder.sitofp(builder.lshr(*_as_integers(builder, x)), x.type)
