"""The error for a PyTorch name that tinyrnn lacks. It names the nearest thing that exists."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, NoReturn

OUT_OF_SCOPE = {  # a pattern of names, and what to use instead
    r"conv|pool": "tinyrnn has no convolutions; for a sequence, use nn.GRU or nn.LSTM",
    r"transformer|multihead|multi_head|scaled_dot_product": (
        "tinyrnn has no transformers; attention can be written with bmm and softmax"
    ),
    r"lbfgs": "use optim.Adam",
    r"onnx": "tinyrnn has no ONNX export; save the weights with tr.save(model.state_dict(), path)",
    r"tensorboard|summarywriter": "tinyrnn has no TensorBoard writer; use views.plot_losses",
    r"half|float16|autocast|gradscaler|^amp$": "floats are float32 or float64",
    r"distributed": "tinyrnn trains on one device",
    r"^jit$|^compile$": "recurrent layers are compiled already, so call the module directly",
}


class UnsupportedAttributeError(AttributeError):
    """A name that PyTorch may have, and tinyrnn does not.

    The message is composed only when it is shown, since `hasattr` must stay cheap.
    """

    def __init__(self, owner: str, missing_name: str, namespace: Any) -> None:
        super().__init__(owner, missing_name)
        self._namespace = namespace

    def __str__(self) -> str:
        namespace = self._namespace
        is_module = isinstance(namespace, ModuleType) and "__all__" in vars(namespace)
        owner, missing_name = self.args
        return describe_missing(
            owner, missing_name, namespace.__all__ if is_module else dir(namespace)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return AttributeError, (str(self),)


def describe_missing(owner: str, name: str, available_names: Iterable[str]) -> str:
    import difflib

    message = f"{owner} has no {name!r}"
    for pattern, hint in OUT_OF_SCOPE.items():
        if re.search(pattern, name, re.IGNORECASE):
            return f"{message}, which is out of scope: {hint}"
    public_names = [candidate for candidate in available_names if not candidate.startswith("_")]
    close_matches = difflib.get_close_matches(name, public_names, 1, cutoff=0)
    return (
        f"{message}. If it is a PyTorch name, tinyrnn does not implement it"
        + "".join(f"; the nearest name is {candidate!r}" for candidate in close_matches)
        + " (see docs/pytorch.md)"
    )


def make_attribute_error(owner: str, name: str, namespace: Any) -> AttributeError:
    if name.startswith("_"):  # a protocol that a library is probing for
        return AttributeError(f"{owner} has no attribute {name!r}")
    return UnsupportedAttributeError(owner, name, namespace)


def make_module_getattr(module_name: str) -> Callable[[str], NoReturn]:
    """A module's `__getattr__`, for the names that it does not define."""

    def raise_missing(name: str) -> NoReturn:
        import dis

        module, caller = sys.modules[module_name], sys._getframe(1)
        error = make_attribute_error(module_name, name, module)
        # `from module import name` would replace an AttributeError's message with its own.
        is_import = dis.opname[caller.f_code.co_code[caller.f_lasti]] == "IMPORT_FROM"
        if is_import and f"{module_name}.{name}" not in sys.modules:
            raise ImportError(str(error), name=module_name)
        raise error

    return raise_missing
