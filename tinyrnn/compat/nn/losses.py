"""The losses that compare two tensors of one shape, element by element."""

from __future__ import annotations

from typing import Any

from tinyrnn.arrays import Array, Namespace
from tinyrnn.compat.nn.activations import logsigmoid
from tinyrnn.engine.functions import exp, log, where
from tinyrnn.engine.primitives import Gradients, Primitive
from tinyrnn.engine.tensor import Tensor, apply
from tinyrnn.nn import functions as core
from tinyrnn.nn.functions import reduce_losses
from tinyrnn.nn.support.validation import check_same_shape


def resolve_reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """`size_average` and `reduce` are PyTorch's older form of `reduction`, and override it."""
    if size_average is not None or reduce is not None:
        if reduce is not None and not reduce:
            return "none"
        return "mean" if size_average is None or size_average else "sum"
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'reduction must be "mean", "sum" or "none", not {reduction!r}')
    return reduction


def _scale_losses(losses: Tensor, weight: Any) -> Tensor:
    if weight is None:
        return losses
    if (scaled := losses * weight).shape != losses.shape:
        raise ValueError(f"a weight can't broadcast losses {losses.shape} to {scaled.shape}")
    result: Tensor = scaled
    return result


def mse_loss(
    input: Tensor,
    target: Any,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The squared difference."""
    reduction = resolve_reduction(size_average, reduce, reduction)
    return core.mse_loss(input, target, reduction=reduction)


def l1_loss(
    input: Tensor,
    target: Any,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The absolute difference."""
    input, target = check_same_shape("l1_loss", input, target)
    return reduce_losses(abs(input - target), resolve_reduction(size_average, reduce, reduction))


def smooth_l1_loss(
    input: Tensor,
    target: Any,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """Quadratic where the difference is less than `beta`, and the absolute difference beyond."""
    if beta < 0:
        raise ValueError(f"beta must be >= 0, got {beta}")
    input, target = check_same_shape("smooth_l1_loss", input, target)
    losses = abs(input - target)
    if beta:
        losses = where(losses < beta, losses * losses * (0.5 / beta), losses - 0.5 * beta)
    return reduce_losses(losses, resolve_reduction(size_average, reduce, reduction))


def huber_loss(input: Tensor, target: Any, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    if delta <= 0:
        raise ValueError(f"delta must be > 0, got {delta}")
    return smooth_l1_loss(input, target, reduction=reduction, beta=delta) * delta


def kl_div(
    input: Tensor,
    target: Any,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """target × (log target - input), where `input` holds log-probabilities.

    The reduction "batchmean" divides the sum by the batch size, which gives the KL divergence.
    """
    input, target = check_same_shape("kl_div", input, target)
    if log_target:
        losses = exp(target) * (target - input)
    else:
        losses = target * (log(where(target == 0, 1, target)) - input)  # 0 log 0 is 0
    if reduction == "batchmean" and size_average is None and reduce is None:
        return reduce_losses(losses, "sum") / (len(input) if input.ndim else 1)
    return reduce_losses(losses, resolve_reduction(size_average, reduce, reduction))


def _compute_clamped_logs(xp: Namespace, p: Array) -> tuple[Array, Array]:
    """log p and log(1 - p), each at least -100 as in PyTorch."""
    log_p = xp.where(p == 0, -100, xp.log(xp.where(p == 0, 1, p)))
    return xp.maximum(log_p, -100), xp.where(p == 1, -100, xp.log1p(xp.where(p == 1, 0, -p)))


@Primitive
def bce(xp: Namespace, p: Array, target: Array) -> Array:
    log_p, log_q = _compute_clamped_logs(xp, p)
    losses: Array = (target - 1) * log_q - target * log_p
    return losses


@bce.derivative
def bce_backward(xp: Namespace, grad: Array, y: Array, p: Array, target: Array) -> Gradients:
    def compute_target_gradient() -> Any:
        log_p, log_q = _compute_clamped_logs(xp, p)
        return grad * (log_q - log_p)

    return lambda: grad * (p - target) / xp.maximum(p * (1 - p), 1e-12), compute_target_gradient


def binary_cross_entropy(
    input: Tensor,
    target: Any,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Cross-entropy for two classes: `input` is the probability of class 1."""
    input, target = check_same_shape("binary_cross_entropy", input, target)
    for name, array in (("input", input.array), ("target", target.array)):
        if not ((array >= 0) & (array <= 1)).all():
            raise ValueError(
                f"binary_cross_entropy: each element of {name} must be from 0 to 1. For logits, "
                "use binary_cross_entropy_with_logits"
            )
    losses = _scale_losses(apply(bce, input, target), weight)
    return reduce_losses(losses, resolve_reduction(size_average, reduce, reduction))


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Any,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of the sigmoid. `pos_weight` multiplies the term of class 1."""
    input, target = check_same_shape("binary_cross_entropy_with_logits", input, target)
    if pos_weight is None:
        losses = core.binary_cross_entropy_with_logits(input, target, reduction="none")
    else:
        positive_term = _scale_losses(target * logsigmoid(input), pos_weight)
        losses = (target - 1) * logsigmoid(-input) - positive_term
    losses = _scale_losses(losses, weight)
    return reduce_losses(losses, resolve_reduction(size_average, reduce, reduction))
