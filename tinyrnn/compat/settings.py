"""Process-wide settings that PyTorch programs read or change: threads and printing."""

from __future__ import annotations

import os
import re
import sys
from typing import Any

import numpy as np

from tinyrnn import backend
from tinyrnn.engine.tensor import Tensor

__all__ = ["get_num_threads", "set_printoptions"]

PRINT_PROFILES: dict[str, dict[str, Any]] = {
    "default": {},
    "short": {"precision": 2, "edgeitems": 2},
    "full": {"threshold": sys.maxsize},
}
_print_options: dict[str, Any] = {}
_format_with_defaults = Tensor.__repr__


def get_num_threads() -> int:
    """The count that `set_num_threads` set, or else the number of CPUs."""
    return backend.num_threads or os.cpu_count() or 1


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Set how tensors are printed. NumPy's own print options do not change."""
    if profile is not None:
        if profile not in PRINT_PROFILES:
            raise ValueError(f"profile must be one of {list(PRINT_PROFILES)}, not {profile!r}")
        _print_options.clear()
        _print_options.update(PRINT_PROFILES[profile])
    options = {
        "precision": precision,
        "threshold": threshold,
        "edgeitems": edgeitems,
        "max_line_width": linewidth,
        "suppress_small": None if sci_mode is None else not sci_mode,
    }
    _print_options.update({name: value for name, value in options.items() if value is not None})


def format_tensor(input: Tensor) -> str:
    text = _format_with_defaults(input)
    if not _print_options:
        return text
    options = {"precision": 4, "separator": ", ", "prefix": "tensor(", **_print_options}
    if options.get("suppress_small") is False:
        digits = options["precision"]
        options["formatter"] = {"float_kind": lambda value: f"{value:.{digits}e}"}
    notes = "".join(re.findall(r", \w+=.*(?=\))", text))  # such as the dtype
    return f"tensor({np.array2string(input.numpy(), **options)}{notes})"
