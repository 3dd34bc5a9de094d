"""The Backend class, and look-up by name.

A backend says where arrays are stored. The core is written against `backend.xp`, a namespace with
NumPy's functions, and never tests which backend it is on.
"""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from tinyrnn import scan
from tinyrnn.arrays import Array, Index, Namespace, float64

BUILT_IN_BACKENDS = {  # fastest first, which is the order in which "auto" tries them
    "cupy": "tinyrnn_backends.cuda:CupyBackend",
    "numba": "tinyrnn_backends.cpu:NumbaBackend",
    "numpy": "tinyrnn_backends.reference:NumpyBackend",
}
NONFINITE_GRADIENT_MESSAGE = (
    "gradient clipping: a gradient is not finite (NaN or inf); no gradient was modified. Lower "
    "the learning rate, or use tr.detect_anomaly() to locate the operation"
)

num_threads: int | None = None  # None leaves the choice to the backend


class BackendUnavailable(RuntimeError):
    """A backend can't run on this machine. The message says what is missing."""


class TokenModel(NamedTuple):
    """The arrays of a standard language model, for `Backend.generate_tokens`."""

    embedding: Array  # [V, D]
    layers: Sequence[tuple[scan.Step, Sequence[Array]]]  # with W_ih, W_hh, b_ih, b_hh and the rest
    output_weight: Array  # [V, H]
    output_bias: Array
    state: Sequence[Array]  # [layers, 1, H] for each state


class Backend:
    """An array namespace, and the operations that a subclass may replace with faster ones.

    Every method takes and returns arrays, and its default here is the definition.
    """

    name: str
    xp: Namespace = cast(Namespace, np)
    on_host = True  # whether its arrays are NumPy's
    operations: Mapping[Any, Any] = {}  # from a built-in primitive to its replacement
    compiles_cells = False  # whether its scan methods are faster even for one time step
    gathers_inputs = False  # whether the scan methods support `ScanInputs.ids`
    saved_floats_per_unit = 25  # about how many training keeps for one hidden unit and time step

    def __init_subclass__(cls) -> None:
        for name, value in vars(cls).items():
            is_inherited = any(hasattr(base, name) for base in cls.__bases__)
            is_method = hasattr(getattr(value, "__func__", value), "__code__")  # static ones too
            if is_method and not name.startswith("_") and not is_inherited:
                raise TypeError(
                    f"{cls.__name__}.{name} overrides no method of Backend, so it would never be "
                    "called: correct its spelling, or start a helper's name with an underscore"
                )

    def __reduce__(self) -> tuple[Any, ...]:
        return get_backend, (self.name,)  # a copy of a model shares its backend

    def describe(self) -> str:
        """A few words on the hardware and the libraries."""
        return self.name

    def self_test(self) -> None:
        """Raise BackendUnavailable if the backend computes wrong results on this machine."""

    def check_eager(self, cause: str) -> None:
        """Raise FusionError(cause) if this backend's arrays are a tracer's symbols."""

    def from_host(self, array: Array) -> Array:
        """Transfer a NumPy array. Neither array will be written, so they may share memory."""
        return array

    def to_host(self, array: Array) -> Array:
        return array

    # ---- Recurrent layers

    def matmul(self, a: Array, b: Array) -> Array:
        return self.xp.matmul(a, b)

    def multiply_by_weight(self, x: Array, W: Array) -> Array:
        """x @ W, where W is the array of a tensor, so a backend may cache another form of it."""
        return self.matmul(x, W)

    def project_inputs(self, x: Array, W_ih: Array, b_ih: Array) -> Array:
        """x W_ihᵀ + b_ih for x [N, D], in the memory layout that `scan_forward` prefers."""
        projection: Array = self.matmul(x, W_ih.T) + b_ih
        return projection

    def clear_padding(self, x: Array, lengths: Array) -> Array:
        """x [T, B, D] with finite values in its padding, where the caller may have left NaN."""
        return self.xp.where(scan.make_length_mask(self.xp, lengths, len(x)), x, 0)

    def scan_forward(self, inputs: scan.ScanInputs) -> scan.ScanOutputs:
        """Run a cell over a sequence. Raise FusionError to have the layer run unrolled."""
        return scan.scan_forward(self, inputs)

    def scan_backward(
        self,
        saved: Any,
        grad_output: Array | None,
        grad_final_state: Sequence[Array | None],
        sum_by_id: bool,
    ) -> scan.ScanGradients:
        """With `sum_by_id`, the input projection's gradient has one row for each id."""
        return scan.scan_backward(self.xp, saved, grad_output, grad_final_state)

    def generate_tokens(
        self, model: TokenModel, token: int, uniforms: Array, options: tuple[float, int, float]
    ) -> tuple[list[int], Sequence[Array]]:
        """The tokens and the final state of lm/sampling.py's loop, which runs on FusionError."""
        raise scan.FusionError(f"the {self.name!r} backend has no sampling loop")

    # ---- Gradients and optimizers

    def scatter_add(self, total: Array, index: Index, values: Array) -> None:
        """total[index] += values, where a repeated index adds each of its values."""
        if any(hasattr(component, "shape") for component in index):
            cast(Any, self.xp.add).at(total, index, values)
        else:
            total[index] += values

    def sum_squares(self, arrays: Sequence[Array]) -> Array:
        """The sum of the squares of every element, as a float64 scalar."""
        float64_arrays = (array.astype(float64) for array in arrays)
        return cast(Array, sum((double * double).sum() for double in float64_arrays))

    def scale_arrays(self, arrays: Sequence[Array], factor: Array) -> list[Array]:
        """Multiply each array by a float64 scalar, and keep its dtype."""
        return [(array.astype(float64) * factor).astype(array.dtype) for array in arrays]

    def apply_updates(
        self, update: Callable[..., Sequence[Array]], step: int, records: Sequence[Sequence[Array]]
    ) -> list[Sequence[Array]]:
        """Apply an optimizer's `update` to each record of (parameter, gradient, *slots)."""
        return [update(self.xp, step, *record) for record in records]

    # ---- Checks on values. A GPU may raise their errors later, so that the host need not wait.

    def check_range(self, ids: Array, count: int, what: str, ignore: int | None) -> Array:
        """Return `ids` if each is from 0 to count - 1 or is `ignore`, or raise IndexError."""
        candidate_ids = ids if ids.size <= 32 else ids[(ids < 0) | (ids >= count)]
        for value in candidate_ids.reshape(-1).tolist():
            if not 0 <= value < count and value != ignore:
                raise IndexError(f"{what} {value} is out of range: it must be 0 to {count - 1}")
        return ids

    def check_finite(self, grad: Array) -> None:
        if not self.xp.isfinite(grad).all():
            raise FloatingPointError(NONFINITE_GRADIENT_MESSAGE)


_loaded_backends: dict[str, Backend] = {}


def get_backend(name: str) -> Backend:
    """The backend of that name, loaded on first use. "auto" is the fastest that works here."""
    if name not in _loaded_backends:
        _loaded_backends.setdefault(name, _load_backend(name))  # racing threads get one instance
    return _loaded_backends[name]


def list_backends() -> dict[str, str]:
    """Each backend's class path: the built-in ones, and those of installed packages."""
    from importlib.metadata import entry_points  # slow to import, and rarely needed

    plugins = {entry.name: entry.value for entry in entry_points(group="tinyrnn.backends")}
    return BUILT_IN_BACKENDS | plugins | BUILT_IN_BACKENDS


def _load_backend(name: str) -> Backend:
    if not isinstance(name, str):
        raise TypeError(f"{name!r} is not the name of a backend or a device")
    if name == "default":
        return get_backend("numpy")
    if name in ("cuda", "cuda:0"):  # PyTorch's device names
        return get_backend("cupy")
    if name in ("auto", "cpu", "cpu:0"):
        for candidate in list(BUILT_IN_BACKENDS)[name != "auto" :]:
            with contextlib.suppress(BackendUnavailable):
                return get_backend(candidate)
    if name.startswith("cuda:"):
        raise ValueError(f"{name!r}: one GPU is used; choose it with CUDA_VISIBLE_DEVICES")
    paths = BUILT_IN_BACKENDS if name in BUILT_IN_BACKENDS else list_backends()
    if name not in paths:
        raise ValueError(
            f"unknown backend {name!r}: choose from auto, cpu, cuda, {', '.join(paths)}"
        )
    module_name, _, class_name = paths[name].partition(":")
    return cast(Backend, getattr(importlib.import_module(module_name), class_name)())


def set_default_backend(name: str | None) -> None:
    """Choose the backend of new tensors. If it is on the host, "cpu" then means it too."""
    for alias in ("default", "cpu"):
        _loaded_backends.pop(alias, None)
    if name is not None:
        backend = _loaded_backends["default"] = get_backend(name)
        if backend.on_host:
            _loaded_backends["cpu"] = backend


def set_num_threads(count: int) -> None:
    """Set the number of CPU threads for arithmetic. docs/speed.md gives the default."""
    global num_threads
    if not isinstance(count, int | np.integer) or count < 1:
        raise ValueError(f"set_num_threads: count must be an integer >= 1, got {count!r}")
    num_threads = int(count)
    with contextlib.suppress(ImportError):  # NumPy has no call of its own for its BLAS threads
        import threadpoolctl

        threadpoolctl.threadpool_limits(num_threads, user_api="blas")
