"""Numba extensions for C-style code: pointer arithmetic, calls by address and prefetching."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, register_jitable, type_callable

Floats: TypeAlias = Any  # a pointer to the kernel's dtype
Ints: TypeAlias = Any  # a pointer to int64
Function = TypeVar("Function", bound=Callable[..., Any])

I32, I64 = ir.IntType(32), ir.IntType(64)
OPTIONS = {"forceinline": True, "error_model": "numpy", "_nrt": False}


def inlined(function: Function) -> Function:
    """Register `function` so that kernels may call it."""
    return cast(Function, register_jitable(**OPTIONS)(function))


def define_intrinsic(result_type: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Define an intrinsic from the LLVM IR that `emit(builder, *values)` generates.

    `result_type` returns its Numba type from the types of its arguments. Integers are passed as
    int64.
    """

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            value = emit(builder, *values)
            return context.get_dummy_value() if value is None else value

        def typer(*argument_types: Any) -> Any:
            value_types = [
                types.int64 if isinstance(k, types.Integer) else k for k in argument_types
            ]
            return result_type(*value_types)(*value_types), generate

        # Numba reads the number of arguments from the function's signature.
        names = ", ".join(emit.__code__.co_varnames[1 : emit.__code__.co_argcount])
        return intrinsic(eval(f"lambda context, {names}: typer({names})", {"typer": typer}))

    return define


def get_void_type(*value_types: Any) -> Any:
    return types.void


def emit_intrinsic_call(builder: Any, name: str, result_type: Any, *values: Any) -> Any:
    """Emit a call of the LLVM intrinsic `name`."""
    function = builder.module.globals.get(name) or ir.Function(
        builder.module, ir.FunctionType(result_type, [value.type for value in values]), name
    )
    return builder.call(function, values)


def _infer_offset_type(a: Any, b: Any) -> Any:
    is_valid = isinstance(a, types.CPointer) and isinstance(b, types.Integer)
    return a(a, types.int64) if is_valid else None


def _lower_offset(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(values[0], [values[1]])


type_callable(operator.add)(lambda context: _infer_offset_type)
lower_builtin(operator.add, types.CPointer, types.Integer)(_lower_offset)


@define_intrinsic(lambda array, like: types.CPointer(like))
def get_data_pointer(builder: Any, array: Any, like: Any) -> Any:
    """Convert `id(array)` to a pointer to its first element, as NumPy's PyArray_DATA does."""
    field = builder.add(array, I64(object.__basicsize__))
    return builder.load(builder.inttoptr(field, like.type.as_pointer().as_pointer()))


@define_intrinsic(lambda address: types.CPointer(types.int64))
def as_ints(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, I64.as_pointer())


@define_intrinsic(lambda bits: types.float64)
def as_float(builder: Any, bits: Any) -> Any:
    return builder.bitcast(bits, ir.DoubleType())


@define_intrinsic(get_void_type)
def call_address(builder: Any, address: Any, arguments: Any) -> None:
    """Call the C function at an address with a tuple of arguments."""
    values = [builder.extract_value(arguments, i) for i in range(len(arguments.type))]
    function_type = ir.FunctionType(ir.VoidType(), [value.type for value in values])
    builder.call(builder.inttoptr(address, function_type.as_pointer()), values)


def emit_prefetch(builder: Any, pointer: Any, level: int, write: bool = False) -> None:
    byte_pointer = builder.bitcast(pointer, ir.IntType(8).as_pointer())
    options = int(write), 4 - level, 1
    emit_intrinsic_call(
        builder, "llvm.prefetch.p0i8", ir.VoidType(), byte_pointer, *map(I32, options)
    )


@define_intrinsic(get_void_type)
def prefetch_read(builder: Any, pointer: Any) -> None:
    """Prefetch a cache line. `pointer` may be any address, even one outside an array."""
    emit_prefetch(builder, pointer, 2)


@define_intrinsic(get_void_type)
def prefetch_write(builder: Any, pointer: Any) -> None:
    emit_prefetch(builder, pointer, 1, write=True)


@inlined
def partition_range(count: int, thread_index: int, thread_count: int, unit: int) -> tuple[int, int]:
    """Return one thread's (start, end) within range(count), split at multiples of `unit`."""
    unit_count = (count + unit - 1) // unit
    start = unit_count * thread_index // thread_count * unit
    end = unit_count * (thread_index + 1) // thread_count * unit
    return min(count, start), min(count, end)
