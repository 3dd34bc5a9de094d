"""Making `import torch` import tinyrnn, and running a script that way."""

from __future__ import annotations

import importlib
import importlib.machinery
import os
import re
import sys
from types import ModuleType
from typing import Any

from tinyrnn.backend import set_default_backend
from tinyrnn.missing import describe_missing

__all__ = ["replace_torch"]

# Each of our public modules, with a pattern for the PyTorch modules whose names it has.
MODULE_PATTERNS = {
    "": r"|\.functional|\.random",
    ".autograd": r"\.autograd(\.(variable|function|grad_mode))?",
    ".backends": r"\.backends",
    ".backends.cudnn": r"\.backends\.cudnn",
    ".cuda": r"\.cuda",
    ".distributions": r"\.distributions(\.\w+)?",
    ".nn": r"\.nn(\.parameter|\.modules(\.\w+)?)?",
    ".nn.functional": r"\.nn\.functional",
    ".nn.init": r"\.nn\.init",
    ".nn.utils": r"\.nn\.utils(\.clip_grad)?",
    ".nn.utils.rnn": r"\.nn\.utils\.rnn",
    ".optim": r"\.optim(\.(optimizer|sgd|adam|adamw|adagrad|adadelta|rmsprop))?",
    ".optim.lr_scheduler": r"\.optim\.lr_scheduler",
    ".utils": r"\.utils",
    ".utils.data": r"\.utils\.data(\.(dataset|dataloader|sampler))?",
}
PYTORCH_EXTENSIONS = ("torchaudio", "torchtext", "torchvision")


class TorchFinder:
    """An import finder and loader that resolves `torch` and its submodules to ours."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name in PYTORCH_EXTENSIONS:
            raise ModuleNotFoundError(
                f"{name} needs the real PyTorch, and `torch` means tinyrnn here. Load the data "
                "with NumPy or pandas instead",
                name=name,
            )
        if name.partition(".")[0] != "torch":
            return None
        for suffix, pattern in MODULE_PATTERNS.items():
            if re.fullmatch(pattern, name.removeprefix("torch")):
                state: Any = f"tinyrnn{suffix}"
                return importlib.machinery.ModuleSpec(name, self, loader_state=state)  # type: ignore[arg-type]
        available_names = [f"torch{suffix}" for suffix in MODULE_PATTERNS]
        raise ModuleNotFoundError(describe_missing("tinyrnn", name, available_names), name=name)

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        assert placeholder.__spec__ is not None
        module = importlib.import_module(placeholder.__spec__.loader_state)
        vars(module).setdefault("__path__", [])  # so that its submodules reach `find_spec`
        sys.modules[placeholder.__name__] = module


def replace_torch(backend: str = "cpu") -> None:
    """From now on, `import torch` imports tinyrnn, and new tensors are made on `backend`."""
    if sys.modules.get("torch") not in (None, sys.modules["tinyrnn"]):
        raise RuntimeError(
            "PyTorch has already been imported: restart Python (in a notebook, the kernel), and "
            "call tinyrnn.replace_torch() before `import torch`"
        )
    set_default_backend(backend)
    if not any(isinstance(finder, TorchFinder) for finder in sys.meta_path):
        sys.modules.pop("torch", None)
        sys.meta_path.insert(0, TorchFinder())


def run_script(path: str, arguments: list[str]) -> int:
    """Run a script as `python path *arguments` does. Returns its exit status."""
    import runpy

    sys.argv[:] = [path, *arguments]
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    try:
        runpy.run_path(path, run_name="__main__")
    except Exception as error:
        traceback = error.__traceback__
        while traceback and traceback.tb_frame.f_code.co_filename != path:  # omit our own frames
            traceback = traceback.tb_next
        sys.excepthook(type(error), error.with_traceback(traceback), traceback)
        return 1
    return 0
