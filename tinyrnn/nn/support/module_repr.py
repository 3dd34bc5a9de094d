"""The part of Module that prints it, in PyTorch's format."""

from __future__ import annotations

import reprlib
from collections.abc import Iterable

from tinyrnn.nn.support.module_tree import ModuleTree


class ModuleRepr(ModuleTree):
    def extra_repr(self) -> str:
        """The module's own settings, as its repr shows them."""
        return ""

    def _get_name(self) -> str:
        return type(self).__name__

    def _describe_children(self) -> Iterable[tuple[str, str]]:
        return [(name, repr(child)) for name, child in self.iterate_children()]

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        settings = self.extra_repr().splitlines()
        children = [f"({name}): {text}" for name, text in self._describe_children()]
        if len(settings) <= 1 and not children:
            return f"{self._get_name()}({''.join(settings)})"
        body = "".join(f"\n{line}" for line in settings + children).replace("\n", "\n  ")
        return f"{self._get_name()}({body}\n)"


def format_options(module: object, **defaults: object) -> str:
    """`, name=value` for each of these attributes that differs from its default."""
    values = {name: getattr(module, name) for name in defaults}
    return "".join(f", {name}={value}" for name, value in values.items() if value != defaults[name])
