"""Batch normalization."""

from __future__ import annotations

import math
from typing import Any

from tinyrnn.arrays import int64
from tinyrnn.engine.functions import ones, sqrt, zeros
from tinyrnn.engine.support.mode import no_grad
from tinyrnn.engine.tensor import Tensor
from tinyrnn.nn.module import Parameter
from tinyrnn.nn.support.layer_bases import NormalizationBase, overwrite
from tinyrnn.nn.support.validation import as_tensor, check_sizes


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalize each channel of [N, C, ...]. In training it uses the batch's mean and variance,
    and updates the running ones in place; otherwise it uses the running ones."""
    for vector in (running_mean, running_var, weight, bias):
        if input.ndim < 2 or (vector is not None and vector.shape != input.shape[1:2]):
            raise ValueError(f"batch_norm needs [N, C, ...] and vectors [C], got {input.shape}")
    axes, shape = (0, *range(2, input.ndim)), (-1, *[1] * (input.ndim - 2))
    if training:
        input.array_backend.check_eager("uses batch normalization, which combines batch elements")
        if (count := math.prod(input.shape[axis] for axis in axes)) < 2:
            raise ValueError(f"training needs more than 1 value per channel, got {input.shape}")
        mean = input.mean(axes)
        centered = input - mean.reshape(shape)
        variance = (centered * centered).mean(axes)
        with no_grad():
            unbiased_variance = variance * (count / (count - 1))
            for running_statistic, value in (
                (running_mean, mean),
                (running_var, unbiased_variance),
            ):
                if running_statistic is not None:
                    running_statistic.write(
                        running_statistic + momentum * (value - running_statistic)
                    )
    elif running_mean is None or running_var is None:
        raise ValueError("batch_norm needs running_mean and running_var unless training=True")
    else:
        centered, variance = input - running_mean.reshape(shape), running_var
    scale = (1 if weight is None else weight) / sqrt(variance + eps)
    output = centered * scale.reshape(shape)
    return output if bias is None else output + bias.reshape(shape)


class BatchNorm1d(NormalizationBase):
    """`batch_norm` on [N, C] or [N, C, L]. `momentum=None` keeps a cumulative average."""

    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        bias: bool = True,
        **options: Any,
    ) -> None:
        check_sizes(num_features=num_features)
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        self.weight = Parameter(ones(num_features)) if affine else None
        self.bias = Parameter(zeros(num_features)) if affine and bias else None
        for name, buffer in (
            ("running_mean", zeros(num_features)),
            ("running_var", ones(num_features)),
            ("num_batches_tracked", zeros((), dtype=int64)),
        ):
            self.register_buffer(name, buffer if track_running_stats else None)
        self.finish_init(**options)

    def reset_running_stats(self) -> None:
        for name, buffer in self.named_buffers(recurse=False):
            overwrite(buffer, name == "running_var")

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        x, C = as_tensor(input, self.weight), self.num_features
        if x.ndim not in (2, 3) or x.shape[1] != C:
            raise ValueError(f"BatchNorm1d takes [N, {C}] or [N, {C}, L], not {x.shape}")
        mean, variance, count = self.running_mean, self.running_var, self.num_batches_tracked
        if self.training and not self.track_running_stats:
            mean = variance = count = None
        momentum = self.momentum
        if momentum is None:
            momentum = 0.0 if count is None else 1 / (int(count) + 1)
        uses_batch = self.training or mean is None
        y = batch_norm(x, mean, variance, self.weight, self.bias, uses_batch, momentum, self.eps)
        if self.training and count is not None:
            count.write(count + 1)
        return y

    def extra_repr(self) -> str:
        return (
            f"{self.num_features}, eps={self.eps}, momentum={self.momentum}, affine={self.affine}, "
            f"bias={self.bias is not None}, track_running_stats={self.track_running_stats}"
        )
