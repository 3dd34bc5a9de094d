"""The JSON wire format of arguments and results. Decoding never executes code."""

from __future__ import annotations

import base64
from typing import Any

import numpy as np

MAX_MESSAGE_BYTES = 48 << 20  # of JSON, which holds a little over 32 MB of arrays
CONTAINERS = {"list": list, "tuple": tuple, "set": set}


def encode(value: Any) -> Any:
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        value = float(value) if value.dtype.kind == "f" else value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufU":
        return ["array", value.dtype.str, value.shape, base64.b64encode(value.tobytes()).decode()]
    if isinstance(value, dict):
        return ["dict", *([encode(key), encode(item)] for key, item in value.items())]
    for tag, container_type in CONTAINERS.items():
        if isinstance(value, container_type):
            return [tag, *map(encode, value)]
    hint = ": call .numpy() or .item() on it" if type(value).__name__ == "Tensor" else ""
    raise TypeError(
        "only numbers, strings, None, NumPy arrays, and lists, tuples and dicts of those can "
        f"be serialized, got {getattr(value, 'dtype', 'a')} {type(value).__name__}{hint}"
    )


def decode(data: Any) -> Any:
    """Invert `encode`. Malformed `data` raises a built-in exception, such as ValueError."""
    if data is None or isinstance(data, bool | int | float | str):
        return data
    tag, *items = data
    if tag == "array":
        name, shape, content = items
        if (dtype := np.dtype(str(name))).kind not in "biufU":
            raise ValueError(f"unsupported array dtype {dtype}")
        array = np.frombuffer(base64.b64decode(content), dtype).reshape(shape).copy()
        if max(array.shape, default=0) > MAX_MESSAGE_BYTES:
            raise ValueError(f"array shape {array.shape} is too large")
        return array
    if tag == "dict":
        return {decode(key): decode(item) for key, item in items}
    return CONTAINERS[tag](map(decode, items))
