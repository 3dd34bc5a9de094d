"""Modules that hold other modules, or parameters. The items are their attributes."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, TypeVar

from tinyrnn.engine.tensor import Tensor
from tinyrnn.nn.module import Module, Parameter

L = TypeVar("L", bound="ListContainer")


class Container(Module):
    _item_type: ClassVar[type] = Module

    def _get_items(self) -> dict[str, Any]:
        item_type = self._item_type
        return {name: item for name, item in vars(self).items() if isinstance(item, item_type)}

    def _check_item(self, item: Any) -> Any:
        if self._item_type is Parameter and isinstance(item, Tensor) and not item.is_parameter:
            return Parameter(item)
        if not isinstance(item, self._item_type):
            type_name = self._item_type.__name__.lower()
            raise TypeError(f"{type(self).__name__} holds {type_name}s, not {type(item).__name__}")
        return item

    def _set_item(self, name: str, item: Any) -> None:
        register: Any = self.add_module if self._item_type is Module else self.register_parameter
        register(name, self._check_item(item))

    def __len__(self) -> int:
        return len(self._get_items())


class ListContainer(Container):
    """Items that are named "0", "1" and so on."""

    def _renumber(self, items: Iterable[Any]) -> None:
        for name in self._get_items():
            delattr(self, name)
        self.extend(items)

    def append(self: L, item: Any) -> L:
        return self.extend([item])

    def extend(self: L, items: Iterable[Any]) -> L:
        names = (name for name in map(str, itertools.count(len(self))) if name not in vars(self))
        for item, name in zip([self._check_item(item) for item in items], names):
            self._set_item(name, item)
        return self

    def __iadd__(self: L, items: Iterable[Any]) -> L:
        return self.extend(items)

    def __add__(self, items: Iterable[Any]) -> Any:
        return self[:].extend(items)

    def insert(self: L, index: int, item: Any) -> L:
        items = list(self)
        items.insert(index, self._check_item(item))
        self._renumber(items)
        return self

    def pop(self, key: int | slice = -1) -> Any:
        item = self[key]
        del self[key]
        return item

    def _make_slice(self, items: dict[str, Any]) -> ListContainer:
        return (ModuleList if self._item_type is Module else ParameterList)(items.values())

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self._make_slice(dict(list(self._get_items().items())[index]))
        return list(self._get_items().values())[index]

    def __setitem__(self, index: int, item: Any) -> None:
        self._set_item(list(self._get_items())[operator.index(index)], item)

    def __delitem__(self, index: int | slice) -> None:
        items = list(self)
        del items[index]
        self._renumber(items)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._get_items().values())


class DictContainer(Container):
    def update(self, items: Any) -> None:
        for key, item in items.items() if hasattr(items, "items") else items:
            self[key] = item

    def __getitem__(self, key: str) -> Any:
        return self._get_items()[key]

    def __setitem__(self, key: str, item: Any) -> None:
        self._set_item(key, item)

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def __contains__(self, key: object) -> bool:
        return key in self._get_items()

    def __iter__(self) -> Iterator[str]:
        return iter(self._get_items())

    def keys(self) -> Iterable[str]:
        return self._get_items().keys()

    def values(self) -> Iterable[Any]:
        return self._get_items().values()

    def items(self) -> Iterable[tuple[str, Any]]:
        return self._get_items().items()

    def pop(self, key: str) -> Any:
        item = self[key]
        delattr(self, key)
        return item

    def clear(self) -> None:
        for key in self:
            delattr(self, key)


class ModuleList(ListContainer):
    """A list of modules."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        self.extend(() if modules is None else modules)

    def _describe_children(self) -> Iterator[tuple[str, str]]:
        """A run of equal lines is shown once, with its count."""
        for text, group in itertools.groupby(super()._describe_children(), lambda pair: pair[1]):
            names = [name for name, _ in group]
            is_run = len(names) > 1
            yield (
                (f"{names[0]}-{names[-1]}", f"{len(names)} x {text}") if is_run else (*names, text)
            )  # type: ignore[misc]


class Sequential(ListContainer):
    """Modules called one after another. One dict as the argument gives them names."""

    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        if len(modules) == 1 and isinstance(modules[0], Mapping):
            for name, module in modules[0].items():
                self._set_item(name, module)
        else:
            self.extend(modules)

    def _make_slice(self, items: dict[str, Any]) -> Sequential:
        return Sequential(items)

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleDict(DictContainer):
    """A dict of modules."""

    def __init__(self, modules: Any = None) -> None:
        self.update(() if modules is None else modules)


class ParameterContainer(Container):
    _item_type = Parameter

    def _describe_children(self) -> Iterator[tuple[str, str]]:
        for name, p in self._get_items().items():
            yield name, f"Parameter containing: [{p.dtype} of size {'x'.join(map(str, p.shape))}]"


class ParameterList(ParameterContainer, ListContainer):
    """A list of parameters. A plain tensor is converted to one."""

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        self.extend(() if values is None else values)


class ParameterDict(ParameterContainer, DictContainer):
    """A dict of parameters. A plain tensor is converted to one."""

    def __init__(self, parameters: Any = None) -> None:
        self.update(() if parameters is None else parameters)

    def get(self, key: str, default: Any = None) -> Any:
        return self._get_items().get(key, default)
