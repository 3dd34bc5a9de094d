"""The part of Module that registers and lists its children, parameters and buffers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from tinyrnn import missing
from tinyrnn.engine.tensor import Tensor

M = TypeVar("M", bound="ModuleTree")


class BufferSlot(NamedTuple):
    """A buffer's name in `state_dict`, and the attribute that holds it."""

    name: str
    owner: ModuleTree
    attribute: str
    is_persistent: bool

    @property
    def value(self) -> Tensor:
        value: Tensor = vars(self.owner)[self.attribute]
        return value


class ModuleTree:
    _buffer_persistence: Mapping[str, bool] = {}  # replaced, never modified: copies may share it

    def iterate_members(self) -> Iterator[tuple[str, Any]]:
        raise NotImplementedError

    def iterate_parameters(self) -> Iterator[tuple[str, Any]]:
        raise NotImplementedError

    def _join_names(self, member_name: str, parameter_name: str) -> str:
        return f"{member_name}.{parameter_name}"

    def _is_internal(self, member_name: str, module: Any) -> bool:
        """Whether PyTorch has no such child, so that its parameters count as this module's own."""
        return False

    # ---- Attributes

    def __setattr__(self, name: str, value: Any) -> None:
        if value is not None and not is_parameter(value) and is_parameter(vars(self).get(name)):
            raise TypeError(
                f"{name} is a parameter, and would no longer be trained. Assign an nn.Parameter, "
                f"or write {name}[...] = values inside `with tr.no_grad():`. To replace it with "
                "a computed tensor, `del` it first"
            )
        if name in self._buffer_persistence and not isinstance(value, Tensor | None):
            raise TypeError(f"{name} is a buffer: assign a tensor, not {type(value).__name__}")
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        if name in self._buffer_persistence:
            self._buffer_persistence = {
                key: value for key, value in self._buffer_persistence.items() if key != name
            }

    def _find_attribute(self, name: str) -> Any:
        """An attribute that normal look-up did not find."""
        if name in MEMBER_ITERATORS:
            return MemberView(self, MEMBER_ITERATORS[name])
        if hasattr(type(self), name):  # a property raised AttributeError, so show that error
            return object.__getattribute__(self, name)
        raise missing.make_attribute_error(type(self).__name__, name, self)

    if not TYPE_CHECKING:  # or type checkers would accept any attribute

        def __getattr__(self, name):
            return self._find_attribute(name)

    # ---- Registration

    def _register(
        self, name: str, value: Any, is_expected_type: Callable[[Any], bool], description: str
    ) -> None:
        if not isinstance(name, str):
            raise TypeError(
                f"the name of {description} must be a string, not {type(name).__name__}"
            )
        if value is not None and not is_expected_type(value):
            raise TypeError(f"{name} must be {description} or None, not {type(value).__name__}")
        if not name or "." in name:
            raise KeyError(f"the name of {description} can't be empty or contain '.', got {name!r}")
        old_value = vars(self).get(name)
        if hasattr(type(self), name) or not (old_value is None or is_expected_type(old_value)):
            raise KeyError(f"attribute {name!r} already exists")
        setattr(self, name, value)

    def add_module(self, name: str, module: ModuleTree | None) -> None:
        self._register(name, module, is_module, "a module")

    register_module = add_module

    def register_parameter(self, name: str, param: Tensor | None) -> None:
        self._register(name, param, is_parameter, "an nn.Parameter")

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Keep a tensor that is not trained, but moves with the module and is in `state_dict`."""
        self._register(name, tensor, lambda value: isinstance(value, Tensor), "a tensor")
        self._buffer_persistence = {**self._buffer_persistence, name: persistent}

    # ---- Traversal. A user's attribute may shadow a public method, so these call none.

    def iterate_children(self) -> Iterator[tuple[str, Any]]:
        for name, member in self.iterate_members():
            if is_module(member) and not self._is_internal(name, member):
                yield name, member

    def iterate_own_parameters(self) -> Iterator[tuple[str, Any]]:
        for name, member in self.iterate_members():
            if not is_module(member):
                yield name, member
            elif self._is_internal(name, member):
                for inner_name, parameter in member.iterate_parameters():
                    yield self._join_names(name, inner_name), parameter

    def iterate_modules(self, name: str, *ancestors: ModuleTree) -> Iterator[tuple[str, Any]]:
        """This module and its descendants, each under each of its names."""
        yield name, self
        for child_name, child in self.iterate_children():
            if child is not self and child not in ancestors:
                yield from child.iterate_modules(add_prefix(name, child_name), self, *ancestors)

    def iterate_buffers(self, recurse: bool = True, *ancestors: ModuleTree) -> Iterator[BufferSlot]:
        for name, is_persistent in self._buffer_persistence.items():
            if (value := vars(self).get(name)) is not None and not is_parameter(value):
                yield BufferSlot(name, self, name, is_persistent)
        for name, member in self.iterate_members() if recurse else ():
            if is_module(member) and member is not self and member not in ancestors:
                for slot in member.iterate_buffers(True, self, *ancestors):
                    yield slot._replace(name=self._join_names(name, slot.name))

    def named_children(self) -> Iterator[tuple[str, Any]]:
        return select_members(self.iterate_children())

    def children(self) -> Iterator[Any]:
        return (child for _, child in select_members(self.iterate_children()))

    def named_modules(
        self, *, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Any]]:
        return select_members(self.iterate_modules(prefix), "", remove_duplicate)

    def modules(self) -> Iterator[Any]:
        return (module for _, module in select_members(self.iterate_modules("")))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        buffers = ((slot.name, slot.value) for slot in self.iterate_buffers(recurse))
        return select_members(buffers, prefix, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in ModuleTree.named_buffers(self, "", recurse))

    def get_submodule(self, target: str) -> Any:
        return self._get_member(self.iterate_modules(""), target, "submodule")

    def get_parameter(self, target: str) -> Any:
        return self._get_member(self.iterate_parameters(), target, "parameter")

    def get_buffer(self, target: str) -> Any:
        return self._get_member(ModuleTree.named_buffers(self, "", True, False), target, "buffer")

    def _get_member(self, members: Iterable[tuple[str, Any]], target: str, description: str) -> Any:
        if (member := dict(members).get(target)) is None:
            raise AttributeError(f"{type(self).__name__} has no {description} {target!r}")
        return member

    def apply(self: M, fn: Callable[[Any], object]) -> M:
        """Call `fn` on every descendant, children before their parent, and then on this module."""

        def visit(module: ModuleTree, *ancestors: ModuleTree) -> None:
            for _, child in select_members(module.iterate_children()):
                if child is not module and child not in ancestors:
                    visit(child, module, *ancestors)
            fn(module)

        visit(self)
        return self

    def requires_grad_(self: M, requires_grad: bool = True) -> M:
        for _, parameter in self.iterate_parameters():
            parameter.requires_grad = requires_grad
        return self


class MemberView(MutableMapping[str, Any]):
    """PyTorch's `_parameters`, `_modules` or `_buffers`. A write reaches the module."""

    def __init__(self, module: ModuleTree, iterate: Callable[[Any], Any]) -> None:
        self._module, self._iterate = module, iterate

    def __getitem__(self, name: str) -> Any:
        return dict(self._iterate(self._module))[name]

    def __setitem__(self, name: str, value: Any) -> None:
        if self._iterate is MEMBER_ITERATORS["_buffers"] and name not in self:
            self._module.register_buffer(name, value)
        if is_parameter(self.get(name)):
            setattr(self._module, name, None)  # so that a computed tensor may replace it
        setattr(self._module, name, value)

    def __delitem__(self, name: str) -> None:
        delattr(self._module, name)

    def __iter__(self) -> Iterator[str]:
        return iter(dict(self._iterate(self._module)))

    def __len__(self) -> int:
        return len(dict(self._iterate(self._module)))

    def __repr__(self) -> str:
        return repr(dict(self))


MEMBER_ITERATORS: dict[str, Callable[[Any], Iterator[tuple[str, Any]]]] = {
    "_parameters": lambda module: module.iterate_own_parameters(),
    "_modules": lambda module: module.iterate_children(),
    "_buffers": lambda module: ModuleTree.named_buffers(module, "", False, False),
}


def select_members(
    members: Iterable[tuple[str, Any]], prefix: str = "", remove_duplicate: bool = True
) -> Iterator[tuple[str, Any]]:
    """The members with prefixed names. One that is shared keeps only its first name."""
    selected_members: dict[Any, tuple[str, Any]] = {}
    for name, member in members:
        key = id(member) if remove_duplicate else name
        selected_members.setdefault(key, (f"{prefix}.{name}" if prefix else name, member))
    return iter(selected_members.values())


def add_prefix(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def is_module(value: Any) -> bool:
    return isinstance(value, ModuleTree)


def is_parameter(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_parameter
