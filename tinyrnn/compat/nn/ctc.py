"""Connectionist temporal classification (CTC): a loss for sequences that are not aligned.

A path is one class for each time step. Merging its repeats and then removing its blanks gives a
label sequence, and the loss is -log of the total probability of the paths that give the target.
It is computed on the host, in float64.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tinyrnn.arrays import Array, Namespace, float64, int64
from tinyrnn.backend import get_backend
from tinyrnn.engine.primitives import Gradients, Primitive, WithSaved
from tinyrnn.engine.support.base import copy_to_host
from tinyrnn.engine.tensor import Tensor, apply
from tinyrnn.nn.functions import reduce_losses


def _shift_right(log_p: Array, count: int) -> Array:
    shifted = np.full_like(log_p, -np.inf)
    shifted[:, count:] = log_p[:, :-count]
    return shifted


def _sum_prefixes(emissions: Array, labels: Array) -> Array:
    """The forward algorithm: [T, N, S], the log-probability of the path prefixes that reach state
    s at time t, without that step's own emission. A blank between distinct labels is optional."""
    can_skip = np.zeros(labels.shape, bool)
    can_skip[:, 2:] = labels[:, 2:] != labels[:, :-2]
    prefixes = np.full(emissions.shape, -np.inf)
    prefixes[:1, :, :2] = 0
    for t in range(1, len(emissions)):
        previous = prefixes[t - 1] + emissions[t - 1]
        skipped = np.where(can_skip, _shift_right(previous, 2), -np.inf)
        prefixes[t] = np.logaddexp(np.logaddexp(previous, _shift_right(previous, 1)), skipped)
    return prefixes


@Primitive
def ctc(
    xp: Namespace,
    log_probs: Array,
    *,
    labels: Array,
    input_lengths: Array,
    state_counts: Array,
    zero_infinity: bool,
) -> Any:
    """Losses [N], and their gradient. `labels` [N, S] has a blank before and after each label."""
    T, (N, S) = len(log_probs), labels.shape
    time, batch, state = np.ogrid[:T, :N, :S]
    is_valid = (time < input_lengths[:, None]) & (state < state_counts[:, None])
    emissions = np.where(is_valid, log_probs[time, batch, labels].astype(float64), -np.inf)
    # The suffixes are the prefixes of the reversed problem.
    reversed_states = (state_counts[:, None] - 1 - state) % S
    reversal = (input_lengths[:, None] - 1 - time) % T, batch, reversed_states
    with np.errstate(invalid="ignore"):  # an impossible target has a NaN gradient, as in PyTorch
        suffixes = _sum_prefixes(emissions[reversal], labels[batch, reversed_states][0])[reversal]
        paths = _sum_prefixes(emissions, labels) + emissions + suffixes
        log_total = np.logaddexp.reduce(paths[0], axis=1)
        log_total = np.where((input_lengths == 0) & (state_counts == 1), 0, log_total)
        is_zeroed = np.isinf(log_total) & zero_infinity
        posterior = np.exp(paths - log_total[:, None])
    gradient = np.zeros(log_probs.shape)
    is_counted = is_valid & ~is_zeroed[:, None]
    np.subtract.at(gradient, (time, batch, labels), np.where(is_counted, posterior, 0))
    return WithSaved(np.where(is_zeroed, 0, -log_total), gradient)


@ctc.derivative
def ctc_backward(
    xp: Namespace, grad: Array, y: Array, log_probs: Array, *, saved: Array, **_: Any
) -> Gradients:
    gradient: Array = saved * grad[:, None]
    return gradient


def _check_lengths(name: str, lengths: Any, batch_size: int, limit: int) -> Array:
    is_list = isinstance(lengths, list | tuple)
    array = copy_to_host([int(n) for n in lengths] if is_list else lengths, int64).reshape(-1)
    if len(array) != batch_size or (array < 0).any() or (array > limit).any():
        raise ValueError(f"{name} must be {batch_size} integers from 0 to {limit}, got {array}")
    return array


def ctc_loss(
    log_probs: Tensor,
    targets: Any,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """The loss for log-probabilities [T, N, C] or [T, C], and targets [N, S] or concatenated.

    The mean divides each loss by its target's length. `zero_infinity` gives a loss of 0 to a
    target that is too long for its input.
    """
    if log_probs.ndim == 2:
        arguments = targets, input_lengths, target_lengths, blank, reduction, zero_infinity
        return ctc_loss(log_probs.unsqueeze(1), *arguments).reshape(())
    if log_probs.ndim != 3 or 0 in log_probs.shape:
        raise ValueError(f"log_probs must be [T, N, C] and not empty, got shape {log_probs.shape}")
    (T, N, C), targets = log_probs.shape, copy_to_host(targets, int64)
    input_lengths = _check_lengths("input_lengths", input_lengths, N, T)
    target_lengths = _check_lengths("target_lengths", target_lengths, N, targets.shape[-1])
    is_label = np.arange(target_lengths.max()) < target_lengths[:, None]
    if targets.ndim == 2 and len(targets) == N:
        targets = targets[:, : is_label.shape[1]][is_label]
    if targets.shape != (target_lengths.sum(),):
        raise ValueError(f"targets must be [{N}, S] or [{is_label.sum()}], not {targets.shape}")
    if not 0 <= blank < C or ((targets < 0) | (targets >= C)).any():
        raise IndexError(f"blank and each target must be from 0 to {C - 1}")
    labels = np.full((N, 2 * is_label.shape[1] + 1), blank)
    labels[:, 1::2][is_label] = targets
    losses = apply(
        ctc,
        log_probs.convert(get_backend("numpy"), log_probs.dtype),
        labels=labels,
        input_lengths=input_lengths,
        state_counts=2 * target_lengths + 1,
        zero_infinity=bool(zero_infinity),
    )
    losses = losses / np.maximum(target_lengths, 1) if reduction == "mean" else losses
    return reduce_losses(losses, reduction).convert(log_probs.array_backend, log_probs.dtype)
