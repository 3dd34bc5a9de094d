"""`save` and `load`: nested containers of tensors in a `.npz` file, without pickle.

A flat dict of arrays is stored under its own keys. Any other value is stored as numbered arrays,
and as a JSON description in the array STRUCTURE_NAME. In that description a list or a Python
scalar stands for itself, and anything else is {kind: content}.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tinyrnn import npz
from tinyrnn.arrays import Array
from tinyrnn.engine.functions import tensor
from tinyrnn.engine.tensor import Tensor

__all__ = ["load", "save"]

STRUCTURE_NAME = "tinyrnn.structure.1"
MAX_DEPTH = 64
MAX_VALUE_COUNT = 5_000_000  # an array or a tensor counts as one value
MAX_STRUCTURE_BYTES = 64 << 20


def save(obj: Any, f: npz.PathOrFile, *, _use_new_zipfile_serialization: bool = True) -> None:
    """Write tensors, arrays, numbers, strings and None, nested in dicts, lists and tuples.

    `f` is a path, which is replaced atomically, or a binary file object.
    """
    import json

    encoder = Encoder()
    structure = encoder.encode(obj, ())  # validates `obj` before anything is written
    if _is_flat(obj):
        return npz.save_arrays(obj, f)
    text = json.dumps(structure, separators=(",", ":")).encode()
    _check_structure_size(len(text))
    arrays = {str(index): array for index, array in enumerate(encoder.arrays)}
    npz.save_arrays({STRUCTURE_NAME: np.frombuffer(text, np.uint8), **arrays}, f)


def load(f: npz.PathOrFile, map_location: Any = None, *, weights_only: bool | None = None) -> Any:
    """Read what `save` wrote. No code is executed, whatever `weights_only` is.

    A flat dict of arrays, such as a module's `state_dict`, is returned as NumPy arrays. Other
    tensors are put on the default backend, or on the device or backend `map_location`.
    """
    import json

    arrays = npz.load_arrays(f)
    if STRUCTURE_NAME not in arrays:
        return arrays
    decoder = Decoder(arrays, map_location)
    try:
        _check_structure_size(arrays[STRUCTURE_NAME].nbytes)
        return decoder.decode(json.loads(arrays[STRUCTURE_NAME].tobytes()), 0)
    except (KeyError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(f"{npz.get_name(f)} cannot be loaded: {error!r}") from error


def _is_array(value: Any) -> bool:
    return hasattr(type(value), "__array__") and not isinstance(value, np.generic)


def _is_flat(obj: Any) -> bool:
    """Whether `obj` maps names to arrays, perhaps with some numbers and strings among them."""
    return (
        isinstance(obj, Mapping)
        and any(map(_is_array, obj.values()))
        and all(isinstance(key, str) and key != STRUCTURE_NAME for key in obj)
        and all(_is_array(value) or _is_numpy_scalar(value) for value in obj.values())
    )


def _is_numpy_scalar(value: Any) -> bool:
    """Whether `value` converts to an array of shape () that needs no pickle."""
    return np.isscalar(value) and not np.asarray(value).dtype.hasobject


def _check_structure_size(byte_count: int) -> None:
    if byte_count > MAX_STRUCTURE_BYTES:
        raise ValueError(
            f"the Python values take {byte_count:,} bytes, over the limit of "
            f"{MAX_STRUCTURE_BYTES:,}: convert long lists to arrays"
        )


def _check_limits(depth: int, value_count: int) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(f"containers are nested over {MAX_DEPTH} deep, or one contains itself")
    if value_count > MAX_VALUE_COUNT:
        raise ValueError(f"there are over {MAX_VALUE_COUNT:,} values: convert long lists to arrays")


class Encoder:
    def __init__(self) -> None:
        self.arrays: list[Any] = []
        self._indices: dict[int, int] = {}  # by id, so that a repeated array is stored once
        self._value_count = 0

    def encode(self, value: Any, keys: tuple[Any, ...]) -> Any:
        """The description of `value`, which is reached from the saved object through `keys`."""
        self._value_count += 1
        _check_limits(len(keys), self._value_count)
        if isinstance(value, str | int | float | None):
            return value
        if isinstance(value, Tensor):
            return {"leaf" if value.requires_grad else "tensor": self._add_array(value)}
        if isinstance(value, Mapping):
            items = [(key, item, (*keys, key)) for key, item in value.items()]
            return {"dict": [[self.encode(k, path), self.encode(v, path)] for k, v, path in items]}
        if isinstance(value, list | tuple):
            elements = [self.encode(item, (*keys, index)) for index, item in enumerate(value)]
            return elements if isinstance(value, list) else {"tuple": elements}
        if hasattr(type(value), "__array__") and not np.asarray(value).dtype.hasobject:
            return {"array" if _is_array(value) else "scalar": self._add_array(value)}
        hint = (
            "Save its state_dict() instead, and pass the loaded value to load_state_dict"
            if hasattr(value, "state_dict")
            else "Convert it to dicts, lists, tuples, tensors, arrays, numbers, strings or None; "
            "for a simple object, vars(value) does that"
        )
        raise TypeError(
            f"obj{''.join(f'[{key!r}]' for key in keys)} is a {type(value).__name__}, which cannot "
            f"be saved: tinyrnn does not pickle objects. {hint}"
        )

    def _add_array(self, value: Any) -> int:
        if id(value) not in self._indices:
            self._indices[id(value)] = len(self.arrays)
            self.arrays.append(value)
        return self._indices[id(value)]


class Decoder:
    def __init__(self, arrays: Mapping[str, Array], map_location: Any) -> None:
        self._arrays, self._map_location = arrays, map_location
        self._values: dict[tuple[str, str], Any] = {}  # so that references cannot multiply memory
        self._value_count = 0

    def decode(self, description: Any, depth: int) -> Any:
        self._value_count += 1
        _check_limits(depth, self._value_count)
        if isinstance(description, list):
            return [self.decode(item, depth + 1) for item in description]
        if not isinstance(description, dict):
            return description
        ((type_tag, content),) = description.items()
        if type_tag == "dict":
            return {self.decode(k, depth + 1): self.decode(v, depth + 1) for k, v in content}
        if type_tag == "tuple":
            return tuple(self.decode(item, depth + 1) for item in content)
        if (key := (type_tag, str(content))) not in self._values:
            self._values[key] = self._convert_array(type_tag, self._arrays[str(content)])
        return self._values[key]

    def _convert_array(self, type_tag: str, array: Array) -> Any:
        if type_tag in ("array", "scalar"):
            return array if type_tag == "array" else array[()]
        if type_tag not in ("tensor", "leaf"):
            raise ValueError(f"unknown type tag {type_tag!r}")
        location = self._map_location  # a function or a dict is given each tensor as on "cpu"
        if callable(location):
            mapped_tensor = location(tensor(array, device="cpu"), "cpu")
            location = getattr(mapped_tensor, "backend", None)
        elif isinstance(location, Mapping):
            location = location.get("cpu")
        return tensor(array, device=location, requires_grad=type_tag == "leaf")
