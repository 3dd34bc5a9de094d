"""Random tensors and generators. Every number is drawn on the host, by NumPy."""

from __future__ import annotations

import json
import os
from typing import Any

import numpy as np

from tinyrnn.arrays import Array, DType, Shape, float32, float64, int64
from tinyrnn.compat.constructors import make_like, parse_size
from tinyrnn.compat.writes import copy_
from tinyrnn.engine import random as engine_random
from tinyrnn.engine.functions import tensor
from tinyrnn.engine.random import get_generator
from tinyrnn.engine.support.base import copy_to_host
from tinyrnn.engine.tensor import Tensor, wrap

__all__ = [
    "Generator", "bernoulli", "default_generator", "get_rng_state", "initial_seed", "manual_seed",
    "multinomial", "normal", "rand", "rand_like", "randint", "randint_like", "randn", "randn_like",
    "randperm", "seed", "set_rng_state",
]  # fmt: skip

DEFAULT_SEED = 67280421310721  # PyTorch's, for a Generator that was not seeded


class Generator:
    """A stream of random numbers, for the `generator=` argument. It serves every device."""

    def __init__(self, device: Any = "cpu") -> None:
        self._generator = np.random.default_rng(DEFAULT_SEED)

    @property
    def numpy_generator(self) -> np.random.Generator:
        return self._generator

    def _reseed(self, seed: int) -> None:
        self._generator = np.random.default_rng(seed)

    def manual_seed(self, seed: int) -> Generator:
        self._reseed(int(seed) % 2**64 if seed < 0 else int(seed))
        return self

    def seed(self) -> int:
        """Seed from the operating system, and return that seed."""
        return self.manual_seed(int.from_bytes(os.urandom(7), "little")).initial_seed()

    def initial_seed(self) -> int:
        sequence: Any = self.numpy_generator.bit_generator.seed_seq
        return int(sequence.entropy) % 2**64

    def get_state(self) -> Tensor:
        text = json.dumps(self.numpy_generator.bit_generator.state)
        return tensor(np.frombuffer(text.encode(), np.uint8), backend="numpy")

    def set_state(self, new_state: Tensor) -> Generator:
        self.numpy_generator.bit_generator.state = json.loads(new_state.numpy().tobytes())
        return self


class DefaultGenerator(Generator):
    """The calling thread's generator, which also draws initial weights and dropout masks."""

    def __init__(self) -> None:
        pass

    @property
    def numpy_generator(self) -> np.random.Generator:
        return get_generator()

    def _reseed(self, seed: int) -> None:
        engine_random.manual_seed(seed)


default_generator = DefaultGenerator()
manual_seed, seed = default_generator.manual_seed, default_generator.seed
initial_seed = default_generator.initial_seed
get_rng_state, set_rng_state = default_generator.get_state, default_generator.set_state


def resolve_generator(generator: Generator | None) -> np.random.Generator:
    """The NumPy generator for a `generator=` argument."""
    return get_generator() if generator is None else generator.numpy_generator


def _check_float(dtype: Any) -> DType:
    resolved_dtype: DType = np.dtype(dtype or float32)
    if resolved_dtype.kind != "f":
        raise TypeError(f"these samples need dtype float32 or float64, not {resolved_dtype}")
    return resolved_dtype


# ---- Constructors


def rand(
    *shape: Any, size: Any = None, generator: Any = None, dtype: Any = None, **options: Any
) -> Tensor:
    """Samples from the uniform distribution on [0, 1)."""
    sample_dtype: Any = _check_float(dtype)  # rounding a float64 sample could give 1
    values = resolve_generator(generator).random(parse_size(shape, size), sample_dtype)
    return tensor(values, **options)


def randn(
    *shape: Any, size: Any = None, generator: Any = None, dtype: Any = None, **options: Any
) -> Tensor:
    """Samples from the normal distribution with mean 0 and variance 1."""
    values = resolve_generator(generator).standard_normal(parse_size(shape, size))
    return tensor(values, _check_float(dtype), **options)


def randint(
    *args: Any,
    low: Any = None,
    high: Any = None,
    size: Any = None,
    generator: Any = None,
    dtype: Any = None,
    **options: Any,
) -> Tensor:
    """randint(low=0, high, size): integers from `low` to `high - 1`."""
    values = [*args, *(value for value in (low, high, size) if value is not None)]
    if len(values) not in (2, 3) or not isinstance(values[-1], tuple | list):
        raise TypeError("randint takes (high, size) or (low, high, size), where size is a tuple")
    first, end = map(int, [0, *values][-3:-1])
    samples = resolve_generator(generator).integers(first, end, parse_size((), values[-1]))
    return tensor(samples, dtype or int64, **options)


def randperm(n: int, *, generator: Any = None, dtype: Any = None, **options: Any) -> Tensor:
    return tensor(resolve_generator(generator).permutation(int(n)), dtype or int64, **options)


rand_like, randn_like = make_like(rand), make_like(randn)
randint_like = make_like(lambda size, *args, **options: randint(*args, size=size, **options))


def normal(
    mean: Any = 0.0, std: Any = 1.0, size: Any = None, *, generator: Any = None, **options: Any
) -> Tensor:
    """Samples for means and standard deviations that are numbers or tensors."""
    for parameter in (mean, std):
        if isinstance(parameter, Tensor):
            options = {"dtype": parameter.dtype, "device": parameter.backend} | options
    means, stds = copy_to_host(mean, float64), copy_to_host(std, float64)
    values = resolve_generator(generator).normal(means, stds, size)
    return tensor(values, _check_float(options.pop("dtype", None)), **options)


def _wrap_like(values: Array, input: Tensor) -> Tensor:
    return wrap(input.array_backend.from_host(np.asarray(values)), input.array_backend)


def _draw_bernoulli(p: Any, shape: Shape, generator: Any) -> Array:
    probabilities = copy_to_host(p, float64)
    if not ((probabilities >= 0) & (probabilities <= 1)).all():
        raise ValueError("bernoulli: every probability must be from 0 to 1")
    return resolve_generator(generator).random(shape) < probabilities


def bernoulli(input: Tensor, p: float | None = None, *, generator: Any = None) -> Tensor:
    """1 with the probability `input`, or `p` if it is given, and otherwise 0."""
    samples = _draw_bernoulli(input if p is None else p, input.shape, generator)
    return _wrap_like(samples.astype(input.dtype), input)


def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: Any = None
) -> Tensor:
    """Indices drawn in proportion to the weights in a vector, or in each row of a matrix."""
    weights, source = copy_to_host(input, float64), resolve_generator(generator)
    if weights.ndim not in (1, 2) or not weights.shape[-1] or num_samples < 1:
        raise ValueError(
            "multinomial needs a vector or a matrix of weights and num_samples >= 1, "
            f"got shape {input.shape} and num_samples={num_samples}"
        )
    rows = weights.reshape(-1, weights.shape[-1])
    if len(rows) and not (rows.min() >= 0 and rows.max() < np.inf and rows.any(axis=1).all()):
        raise ValueError("multinomial: weights must be finite and >= 0, and not all 0 in any row")
    if replacement or num_samples == 1:
        totals = rows.cumsum(axis=1)
        thresholds = source.random((len(rows), num_samples)) * totals[:, -1:]
        ids = np.array([row.searchsorted(u, "right") for row, u in zip(totals, thresholds)])
    elif num_samples <= rows.shape[1]:  # the first arrivals of independent Poisson processes
        ids = np.argsort(-rows / source.exponential(size=rows.shape), axis=1)[:, :num_samples]
    else:
        raise ValueError(
            f"multinomial: num_samples={num_samples} exceeds the {rows.shape[1]} categories, "
            "so it needs replacement=True"
        )
    return _wrap_like(ids.astype(int64).reshape(*weights.shape[:-1], num_samples), input)


# ---- In-place methods


def _write_samples(input: Tensor, values: Array) -> Tensor:
    return copy_(input, _wrap_like(values.astype(input.dtype), input))


def uniform_(input: Tensor, start: float = 0, to: float = 1, *, generator: Any = None) -> Tensor:
    _check_float(input.dtype)
    values = resolve_generator(generator).uniform(float(start), float(to), input.shape)
    return _write_samples(input, values)


def normal_(input: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Any = None) -> Tensor:
    _check_float(input.dtype)
    values = resolve_generator(generator).normal(float(mean), float(std), input.shape)
    return _write_samples(input, values)


def exponential_(input: Tensor, lambd: float = 1.0, *, generator: Any = None) -> Tensor:
    _check_float(input.dtype)
    return _write_samples(input, resolve_generator(generator).exponential(1 / lambd, input.shape))


def bernoulli_(input: Tensor, p: Any = 0.5, *, generator: Any = None) -> Tensor:
    return _write_samples(input, _draw_bernoulli(p, input.shape, generator))


def random_(input: Tensor, start: Any = None, to: Any = None, *, generator: Any = None) -> Tensor:
    """random_(to) or random_(from, to): integers. By default, all >= 0 that the dtype can hold."""
    if to is None:
        start, to = 0, start
    if to is None and input.dtype.kind == "f":
        to = 2 ** (np.finfo(input.dtype).nmant + 1) + 1
    elif to is None:
        to = 2 if input.dtype.kind == "b" else np.iinfo(input.dtype).max + 1
    values = resolve_generator(generator).integers(int(start or 0), int(to), input.shape)
    return _write_samples(input, values)
