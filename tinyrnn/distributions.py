"""`torch.distributions`: Categorical, Bernoulli and Normal."""

from __future__ import annotations

import abc
import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tinyrnn import missing
from tinyrnn.compat import random
from tinyrnn.compat.shapes import Size, broadcast_tensors
from tinyrnn.engine.functions import tensor, where
from tinyrnn.engine.support.mode import GradMode
from tinyrnn.engine.tensor import Tensor
from tinyrnn.nn.functions import binary_cross_entropy_with_logits

__all__ = ["Bernoulli", "Categorical", "Distribution", "Normal"]


class Distribution(abc.ABC):
    """A batch of distributions over scalars. Arguments are checked unless validate_args=False."""

    event_shape = Size()

    def __init__(self, batch_shape: Sequence[int] = (), validate_args: bool | None = None) -> None:
        self.batch_shape, self._validates = Size(batch_shape), validate_args is not False

    @abc.abstractmethod
    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Samples [*sample_shape, *batch_shape], which require no gradient."""

    @abc.abstractmethod
    def log_prob(self, value: Tensor) -> Tensor: ...

    def _check(self, is_valid: Tensor, requirement: str) -> None:
        if self._validates and not is_valid.all():
            raise ValueError(f"{type(self).__name__}: {requirement}")

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_shape={self.batch_shape})"


def _as_float_tensor(value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else tensor(value).float()


def _choose_parameter(probs: Any, logits: Any) -> Tensor:
    if (probs is None) == (logits is None):
        raise ValueError("exactly one of probs and logits must be given")
    return _as_float_tensor(logits if probs is None else probs)


def _clamp_probabilities(probs: Tensor) -> Tensor:
    """Keep probabilities away from 0 and 1, so that their logarithms are finite."""
    eps = float(np.finfo(probs.dtype).eps)
    return probs.clamp(eps, 1 - eps)


class Categorical(Distribution):
    """Over the indices of the last dimension of `probs` or `logits`, which are normalized."""

    def __init__(
        self, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        parameter = _choose_parameter(probs, logits)
        if not parameter.ndim:
            raise ValueError("Categorical: probs or logits must have at least one dimension")
        super().__init__(parameter.shape[:-1], validate_args)
        if probs is None:
            self._check(parameter < math.inf, "logits must not be NaN or inf")
            self.logits = parameter.log_softmax(-1)
        else:
            total = parameter.sum(-1, True)
            self._check((parameter >= 0) & (total > 0), "probs must be >= 0, with a sum > 0")
            self.probs = parameter / total

    @functools.cached_property
    def probs(self) -> Tensor:
        return self.logits.exp()

    @functools.cached_property
    def logits(self) -> Tensor:
        return _clamp_probabilities(self.probs).log()

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        rows = self.probs.detach().reshape(-1, self.probs.shape[-1])
        samples = random.multinomial(rows, math.prod(sample_shape), replacement=True)
        return samples.T.reshape(*sample_shape, *self.batch_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        ids, logits = broadcast_tensors(value.long().unsqueeze(-1), self.logits)
        return logits.gather(-1, ids[..., :1]).squeeze(-1)

    def entropy(self) -> Tensor:
        return -(self.probs * where(self.probs > 0, self.logits, 0)).sum(-1)

    def perplexity(self) -> Tensor:
        return self.entropy().exp()


class Bernoulli(Distribution):
    """1 with the probability `probs`, or sigmoid(logits), and otherwise 0."""

    def __init__(
        self, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        parameter = _choose_parameter(probs, logits)
        super().__init__(parameter.shape, validate_args)
        if probs is None:
            self._check(~parameter.isnan(), "logits must not be NaN")
            self.logits = parameter
        else:
            self._check((parameter >= 0) & (parameter <= 1), "probs must be from 0 to 1")
            self.probs = parameter

    @functools.cached_property
    def probs(self) -> Tensor:
        return self.logits.sigmoid()

    @functools.cached_property
    def logits(self) -> Tensor:
        probs = _clamp_probabilities(self.probs)
        return probs.log() - (-probs).log1p()

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    @property
    def stddev(self) -> Tensor:
        return self.variance.sqrt()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return random.bernoulli(self.probs.detach().expand(*sample_shape, *self.batch_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        self._check((value == 0) | (value == 1), "every value must be 0 or 1")
        logits, target = broadcast_tensors(self.logits, value)
        return -binary_cross_entropy_with_logits(logits, target, reduction="none")

    def entropy(self) -> Tensor:
        return binary_cross_entropy_with_logits(self.logits, self.probs, reduction="none")


class Normal(Distribution):
    """With the mean `loc` and the standard deviation `scale`."""

    def __init__(self, loc: Any, scale: Any, validate_args: bool | None = None) -> None:
        reference_tensor = scale if isinstance(scale, Tensor) else _as_float_tensor(loc)
        parameters = [
            x if isinstance(x, Tensor) else reference_tensor.new_tensor(x) for x in (loc, scale)
        ]
        self.loc, self.scale = broadcast_tensors(*parameters)
        super().__init__(self.loc.shape, validate_args)
        self._check(~self.loc.isnan() & (self.scale > 0), "loc must not be NaN, and scale > 0")

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def stddev(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return self.scale * self.scale

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Reparameterized samples, through which gradients reach `loc` and `scale`."""
        shape, loc = (*sample_shape, *self.batch_shape), self.loc
        return loc + self.scale * random.randn(shape, dtype=loc.dtype, backend=loc.backend)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with GradMode(False):
            return self.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        z = (value - self.loc) / self.scale
        return -0.5 * z * z - self.scale.log() - 0.5 * math.log(2 * math.pi)

    def entropy(self) -> Tensor:
        return self.scale.log() + 0.5 * math.log(2 * math.pi * math.e)


if not TYPE_CHECKING:
    __getattr__ = missing.make_module_getattr(__name__)
