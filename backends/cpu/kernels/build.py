"""Compile a Python function to an object file with Numba."""

from __future__ import annotations

import importlib
import inspect
import re
from typing import Any

import numba
from llvmlite import binding as llvm
from numba import types

from tinyrnn.arrays import DType
from tinyrnn_backends.cpu.host import create_target_machine
from tinyrnn_backends.cpu.kernels import pointers


def build_object_code(name: str, dtype: DType, source: str) -> bytes:
    """Return one line with the arguments' struct format, then the code of a C function `entry`."""
    module, _, attribute = name.partition(".")
    scope = dict(vars(importlib.import_module(f"{__package__}.{module}")))
    exec(source, scope)  # generated source, which has none of a cell's scalars or names
    template = scope[attribute]
    function = type(template)(template.__code__, scope)  # with the globals that `source` defined

    float_type = numba.from_dtype(dtype)
    numba_types = {
        "int": types.int64,
        "float": types.float64,
        "Floats": types.CPointer(float_type),
        "Ints": types.CPointer(types.int64),
    }
    annotations = [p.annotation for p in inspect.signature(template).parameters.values()]
    layout = ""
    # A kernel's arguments are packed in one block.
    if template.__code__.co_varnames[0] == "phase":
        layout = "".join("d" if annotation == "float" else "q" for annotation in annotations[3:])
        function = _make_entry_function(function, annotations[3:], float_type)
        annotations = ["Ints", "int", "int", "int"]
    signature = types.void(*(numba_types[annotation] for annotation in annotations))
    native = numba.cfunc(signature, **pointers.OPTIONS)(function)

    text = native.inspect_llvm()
    for symbol in re.findall(r'^declare [^@]*@"?((?!llvm\.)[\w.]+)', text, re.MULTILINE):
        if text.count(f"@{symbol}(") > 1:
            raise RuntimeError(f"the kernel {name} calls {symbol}, which is an external symbol")
    code = llvm.parse_assembly(text)
    code.get_function(native.native_name).name = "entry"
    return layout.encode() + b"\n" + bytes(create_target_machine().emit_object(code))


def _make_entry_function(function: Any, annotations: list[str], float_type: Any) -> Any:
    readers = {
        "int": "block[{}]",
        "float": "as_float(block[{}])",
        "Floats": "get_data_pointer(block[{}], float_type(0))",
        "Ints": "get_data_pointer(block[{}], block[0])",
    }
    arguments = ", ".join(readers[annotation].format(i) for i, annotation in enumerate(annotations))
    scope = vars(pointers) | {"kernel": pointers.inlined(function), "float_type": float_type}
    prefix = "phase, thread_index, thread_count"
    exec(f"def entry(block, {prefix}): kernel({prefix}, {arguments})", scope)
    return scope["entry"]
