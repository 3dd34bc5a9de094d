"""NumPy's names for keyword arguments, which PyTorch accepts too: `axis=` and `keepdims=`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])
KEYWORD_ALIASES = {"axis": "dim", "keepdims": "keepdim"}


def accept_aliases(function: Function) -> Function:
    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        if not options:
            return function(*args)
        for alias, name in KEYWORD_ALIASES.items():
            if alias in options and name not in options:
                options[name] = options.pop(alias)
        return function(*args, **options)

    return cast(Function, call)
