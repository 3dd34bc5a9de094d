"""`nll_loss` and `cross_entropy`, with PyTorch's options and its [N, C, ...] layout."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tinyrnn.arrays import Array, Namespace, sum_accurately
from tinyrnn.compat.nn.losses import resolve_reduction
from tinyrnn.engine.primitives import Gradients, Primitive
from tinyrnn.engine.tensor import Tensor, apply, wrap
from tinyrnn.nn import functions as core
from tinyrnn.nn.support.validation import as_tensor, check_class_shapes, check_ids


@Primitive
def nll(xp: Namespace, log_p: Array, *, targets: Array, scale: Array, is_summed: bool) -> Array:
    """-scale × log_p[target] for each row of [N, C], or their sum. A scale of 0 ignores a row."""
    losses = xp.where(scale != 0, -log_p[xp.arange(len(targets)), targets], 0) * scale
    return sum_accurately(losses, 0) if is_summed else losses


@nll.derivative
def nll_backward(
    xp: Namespace, grad: Array, y: Array, log_p: Array, *, targets: Array, scale: Array, **_: Any
) -> Gradients:
    grad_log_p = xp.zeros(log_p.shape, log_p.dtype)
    grad_log_p[xp.arange(len(targets)), targets] = -grad * scale
    return grad_log_p


def _check_weight(weight: Any, input: Tensor) -> Tensor:
    tensor = as_tensor(weight, input)
    if tensor.shape != input.shape[1:]:
        raise ValueError(f"weight must have shape {input.shape[1:]}, not {tensor.shape}")
    if tensor.requires_grad:
        raise RuntimeError("a loss's weight can't require a gradient: pass weight.detach()")
    return tensor.convert(input.array_backend, input.dtype)


def _compute_nll(
    log_p: Tensor,
    target: Tensor,
    weight: Any,
    ignore_index: int,
    reduction: str,
    smoothing: float = 0.0,
) -> Tensor:
    """The loss for log-probabilities [N, C] and class indices [N]."""
    check_class_shapes(log_p, target)
    targets, log_p = check_ids(target, log_p.shape[1], "target", log_p, ignore_index)
    is_scored = targets != ignore_index
    targets, scale = targets * is_scored, is_scored.astype(log_p.dtype)
    row_scale = scale
    if weight is not None:
        weight = _check_weight(weight, log_p)
        scale = scale * weight.array[targets]
    if reduction == "mean":  # if every target is ignored, the mean is 0
        total = scale.sum()
        divisor = total + (total == 0)
        scale, row_scale = scale / divisor, row_scale / divisor
    loss = apply(nll, log_p, targets=targets, scale=scale, is_summed=reduction != "none")
    if not smoothing:
        return loss
    uniform = -(log_p if weight is None else log_p * weight).mean(1)
    uniform = uniform * wrap(row_scale, log_p.array_backend)
    return (1 - smoothing) * loss + smoothing * (uniform if reduction == "none" else uniform.sum())


def _apply_to_rows(
    name: str, loss: Callable[[Tensor, Tensor], Tensor], input: Any, target: Any, reduction: str
) -> Tensor:
    """Call `loss` on an input [C], [N, C] or [N, C, ...] that is reshaped to rows of classes."""
    input, target = as_tensor(input), as_tensor(target)
    if input.ndim == 2:
        return loss(input, target)
    if input.ndim == 1:
        target = target.reshape(()) if target.shape == (1,) != input.shape else target
        return loss(input.unsqueeze(0), target.unsqueeze(0)).reshape(())
    if not input.ndim:
        raise ValueError(f"{name} needs an input with a dimension of classes, not a scalar")
    fits_dim_1 = target.shape == (input.shape[0], *input.shape[2:])
    if not fits_dim_1 or target.shape == input.shape[:-1]:
        C, last_size = input.shape[1], input.shape[-1]
        targets = f"targets.reshape(-1{', C' * (target.shape == input.shape)})"
        raise ValueError(
            f"{name}: with logits {input.shape} and targets {target.shape}, the dimension of the "
            "classes is ambiguous or mismatched. With the classes last, write "
            f"{name}(logits.reshape(-1, {last_size}), {targets}). With them in dimension 1, as in "
            f"PyTorch, write {name}(logits.movedim(1, -1).reshape(-1, {C}), {targets})"
        )
    rows = input.permute(0, *range(2, input.ndim), 1).reshape(-1, input.shape[1])
    result = loss(rows, target.reshape(-1))
    return result.reshape(target.shape) if reduction == "none" else result


def nll_loss(
    input: Tensor,
    target: Any,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """-input[target], for log-probabilities [N, C], [C] or [N, C, ...]. `weight` is [C]."""
    reduction = resolve_reduction(size_average, reduce, reduction)

    def compute_loss(log_p: Tensor, target: Tensor) -> Tensor:
        return _compute_nll(log_p, target, weight, ignore_index, reduction)

    return _apply_to_rows("nll_loss", compute_loss, input, target, reduction)


def cross_entropy(
    input: Tensor,
    target: Any,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`nll_loss` of the log-softmax. `target` holds class indices, or probabilities [N, C].

    [N, C, ...] is an error if the shapes would also fit classes in the last dimension.
    """
    reduction = resolve_reduction(size_average, reduce, reduction)
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must be from 0 to 1, got {label_smoothing}")

    def compute_loss(logits: Tensor, target: Tensor) -> Tensor:
        if target.dtype.kind == "f" and target.shape == logits.shape:
            p = target * (1 - label_smoothing) + label_smoothing / logits.shape[1]
            p = p if weight is None else p * _check_weight(weight, logits)
            return core.reduce_losses(-(p * core.log_softmax(logits, 1)).sum(1), reduction)
        if weight is None and not label_smoothing:
            return core.cross_entropy(
                logits, target, ignore_index=ignore_index, reduction=reduction
            )
        log_p = core.log_softmax(logits, 1)
        return _compute_nll(log_p, target, weight, ignore_index, reduction, label_smoothing)

    return _apply_to_rows("cross_entropy", compute_loss, input, target, reduction)
