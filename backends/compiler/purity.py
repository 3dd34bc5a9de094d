"""Check that one traced call of a function is valid for every call of it.

That holds only if the function has no side effect and reads no mutable external state, such as a
random generator or a clock. Every object that it can reach by name is collected. An object that is
not known to be pure is rejected before the function runs, and a mutation is detected, and reverted,
by comparing the mutable objects with a snapshot.
"""

from __future__ import annotations

import builtins
import dis
import enum
import functools
import types
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tinyrnn.engine.primitives import Primitive
from tinyrnn.engine.tensor import Tensor
from tinyrnn.nn.module import Module
from tinyrnn.nn.substitution import is_library_code
from tinyrnn.scan import FusionError

MAX_OBJECT_COUNT = 5000
IMMUTABLE_TYPES = (int, float, complex, bytes, range, slice, type(None), type(...), enum.Enum)
NUMPY_CONSTANT_TYPES = (np.number, np.bool_, np.dtype, np.ufunc)
PURE_MODULES = ("math", "_operator", "tinyrnn")
PURE_BUILTINS = frozenset(
    "abs all any bool callable dict divmod enumerate filter float getattr hasattr int isinstance "  # noqa: SIM905
    "len list map max min object pow range reduce reversed round set slice sorted str sum super "
    "tuple zip partial".split()
)
# A traced tensor can't give these the values that they have in an eager run.
GRAPH_ATTRIBUTES = frozenset(
    {
        "backend",
        "backward",
        "grad",
        "requires_grad",
        "retain_grad",
        "is_leaf",
        "grad_fn",
        "register_hook",
    }
)
IMPLICIT_METHODS = frozenset(
    {"__call__", "forward", "__getattr__", "__getattribute__", "__getitem__", "__setitem__"}
    | {"__iter__", "__next__", "__enter__", "__exit__", "__bool__", "__float__", "__len__"}
)
HEAP_TYPE_FLAG, IMMUTABLE_TYPE_FLAG = 1 << 9, 1 << 8


def is_built_in(instance: Any) -> bool:
    return type(instance).__module__.startswith("tinyrnn.") and is_library_code(instance.update)


@contextmanager
def require_purity(instance: Any) -> Iterator[None]:
    """Raise FusionError unless `instance.update`, which runs in this block, is a pure function."""
    if is_built_in(instance):
        yield
        return
    snapshot = Snapshot(instance)
    try:
        yield
    finally:
        mutated_name = snapshot.restore()
    if mutated_name is not None:
        raise FusionError(f"has a side effect: it modifies {mutated_name}")


@functools.lru_cache(1024)
def _scan_code(code: types.CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The global names and the attribute names that `code` and the functions inside it use."""
    global_names, attribute_names = set[str](), set[str]()
    for instruction in dis.get_instructions(code):
        if instruction.opname == "IMPORT_NAME":
            global_names.add("__import__")
        elif instruction.opcode in dis.hasname:
            is_global = instruction.opname.endswith(("_GLOBAL", "_NAME"))
            (global_names if is_global else attribute_names).add(instruction.argval)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            inner_globals, inner_attributes = _scan_code(constant)
            global_names |= inner_globals
            attribute_names |= inner_attributes
        elif isinstance(constant, str) and constant.isidentifier():  # for getattr
            attribute_names.add(constant)
    return frozenset(global_names), frozenset(attribute_names)


def _is_python_class(cls: type) -> bool:
    return cls.__flags__ & (HEAP_TYPE_FLAG | IMMUTABLE_TYPE_FLAG) == HEAP_TYPE_FLAG


def _is_python_instance(value: Any) -> bool:
    """Whether all the state of `value` is in its `__dict__`."""
    classes = [cls for cls in type(value).__mro__ if cls not in (object, types.SimpleNamespace)]
    has_slots = any(vars(cls).get("__slots__") for cls in classes)
    return hasattr(value, "__dict__") and not has_slots and all(map(_is_python_class, classes))


def _read_contents(value: Any) -> list[Any]:
    """A flat list whose elements change identity if `value` is mutated."""
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, type):
        return _read_contents(dict(vars(value)))
    if isinstance(value, types.CellType):
        return [value.cell_contents]
    return [value.array] if isinstance(value, Tensor) else list(value)


def _write_contents(value: Any, contents: list[Any]) -> None:
    items = zip(contents, contents[len(contents) // 2 :])
    if isinstance(value, type):
        for name, item in items:
            if vars(value).get(name) is not item:
                setattr(value, name, item)
    elif isinstance(value, types.CellType):
        value.cell_contents = contents[0]
    elif isinstance(value, Tensor):
        value.rebind(contents[0])
    elif isinstance(value, list):
        value[:] = contents
    else:
        value.clear()
        value.update(dict(items) if isinstance(value, dict) else contents)


class Snapshot:
    """The mutable objects that `instance.update` can reach, with their current contents."""

    def __init__(self, instance: Any) -> None:
        self._attribute_names = {"update", "_add_weight_decay", *IMPLICIT_METHODS}
        self._visited: dict[int, Any] = {}
        self._namespaces: list[tuple[str, Any]] = []
        self._contents: dict[int, tuple[str, Any, list[Any]]] = {}
        self._arrays: list[tuple[str, Any, Any]] = []
        self._visit(instance, "self")
        object_count = name_count = 0
        # Visiting a function adds attribute names, which make more objects reachable.
        while (object_count, name_count) != (len(self._visited), len(self._attribute_names)):
            object_count, name_count = len(self._visited), len(self._attribute_names)
            for label, namespace in list(self._namespaces):
                for name in self._attribute_names.intersection(namespace):
                    self._visit(namespace[name], f"{label}.{name}")

    def restore(self) -> str | None:
        """Undo every mutation, and return the name of one mutated object, if there is any."""
        mutated_name = None
        for label, value, old_contents in self._contents.values():
            new_contents = _read_contents(value)
            if len(new_contents) != len(old_contents) or any(
                a is not b for a, b in zip(new_contents, old_contents)
            ):
                _write_contents(value, old_contents)
                mutated_name = label
        for label, array, copy in self._arrays:
            if array.tobytes() != copy.tobytes():
                array[...], mutated_name = copy, label
        return mutated_name

    def _record(self, value: Any, label: str) -> None:
        if id(value) not in self._contents:
            self._contents[id(value)] = label, value, _read_contents(value)

    def _visit(self, value: Any, label: str) -> None:
        if isinstance(value, IMMUTABLE_TYPES + NUMPY_CONSTANT_TYPES) or id(value) in self._visited:
            return
        self._visited[id(value)] = value
        if len(self._visited) > MAX_OBJECT_COUNT:
            raise FusionError(f"reaches more than {MAX_OBJECT_COUNT} objects through {label}")
        if isinstance(value, str):
            self._attribute_names.add(value)
        elif isinstance(value, Tensor):
            self._record(value, label)
        elif isinstance(value, np.ndarray):
            self._arrays.append((label, value, value.copy()))
        elif isinstance(value, tuple | frozenset | list | set | dict):
            if not isinstance(value, tuple | frozenset):
                self._record(value, label)
            self._visit_all(value.values() if isinstance(value, dict) else value, label)
        elif isinstance(value, types.FunctionType):
            self._visit_function(value, label)
        elif isinstance(value, types.MethodType):
            self._visit_all((value.__func__, value.__self__), label)
        elif isinstance(value, staticmethod | classmethod):
            self._visit(value.__func__, label)
        elif isinstance(value, property):
            self._visit_all((value.fget, value.fset), label)
        elif isinstance(value, functools.partial):
            self._visit_all((value.func, value.args, value.keywords), label)
        elif isinstance(value, Primitive):
            self._visit_all((value.forward, value.backward), label)
        elif isinstance(value, types.ModuleType) and "random" not in value.__name__:
            if not value.__name__.startswith(PURE_MODULES):
                self._record(vars(value), label)
                self._namespaces.append((label, vars(value)))
        elif isinstance(value, type) and _is_python_class(value):
            for cls in value.__mro__:
                if _is_python_class(cls):
                    self._record(cls, cls.__name__)
                    self._namespaces.append((label, vars(cls)))
        elif _is_python_instance(value):
            self._visit_instance(value, label)
        elif not _is_pure_builtin(value):
            raise FusionError(f"uses {label}, which may be random or have a side effect")

    def _visit_all(self, values: Any, label: str) -> None:
        for value in values:
            self._visit(value, label)

    def _visit_instance(self, value: Any, label: str) -> None:
        if isinstance(value, Module) and value.hook_handles:
            raise FusionError(f"calls {label}, whose hook may have a side effect")
        self._record(vars(value), label)
        self._namespaces.append((label, vars(value)))
        if _is_python_class(type(value)):
            self._visit(type(value), label)
        # Sequential calls its members without naming them.
        if isinstance(value, Module) and label != "self":
            self._visit_all((member for _, member in value.iterate_members()), label)

    def _visit_function(self, function: types.FunctionType, label: str) -> None:
        if is_library_code(function):
            if wrapped := getattr(function, "__wrapped__", None):  # by @tr.no_grad()
                self._visit(wrapped, label)
            return
        global_names, attribute_names = _scan_code(function.__code__)
        if graph_attributes := attribute_names & GRAPH_ATTRIBUTES:
            raise FusionError(f"uses .{min(graph_attributes)}, which a traced tensor doesn't have")
        self._attribute_names |= attribute_names
        self._record(function.__globals__, "a global variable")
        self._record(vars(function), label)
        self._namespaces.append((label, vars(function)))
        for name in global_names:
            self._visit(function.__globals__.get(name, vars(builtins).get(name)), name)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            self._record(cell, name)
            self._visit(cell.cell_contents, name)
        self._visit_all((function.__defaults__, function.__kwdefaults__), label)


def _is_pure_builtin(value: Any) -> bool:
    if isinstance(value, type) and issubclass(value, BaseException | np.generic):
        return True
    module_name = getattr(value, "__module__", None)
    if module_name in ("builtins", "functools", "_functools"):
        return getattr(value, "__name__", None) in PURE_BUILTINS
    return module_name in PURE_MODULES
