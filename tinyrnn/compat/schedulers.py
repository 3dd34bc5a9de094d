"""Learning-rate schedulers. Each writes `group["lr"]` in an optimizer's `param_groups`.

`verbose`, which older versions of PyTorch had, is accepted and prints nothing.
"""

from __future__ import annotations

import copy
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from tinyrnn.nn.support.validation import check_sizes
from tinyrnn.optim.algorithms import Optimizer

PerGroup = float | Sequence[float]


def _list_per_group(optimizer: Optimizer, name: str, value: Any) -> list[Any]:
    count = len(optimizer.param_groups)
    if not isinstance(value, list | tuple):
        return [value] * count
    if len(value) != count:
        raise ValueError(f"{name} has {len(value)} values, for {count} parameter groups")
    return list(value)


def _check_choice(name: str, value: str, *choices: str) -> str:
    if value not in choices:
        raise ValueError(f"{name} must be one of {choices}, not {value!r}")
    return value


class LRScheduler:
    """A subclass defines `get_lr`: each group's learning rate at `last_epoch`."""

    _is_recursive = False  # whether `get_lr` is computed from the previous learning rates

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1, verbose: bool = False) -> None:
        self._attach(optimizer)
        for index, group in enumerate(optimizer.param_groups):
            if last_epoch == -1:
                group.setdefault("initial_lr", group["lr"])
            elif "initial_lr" not in group:
                raise KeyError(
                    f"last_epoch={last_epoch} needs 'initial_lr' in param_groups[{index}]: "
                    "load the optimizer's state_dict first"
                )
        self.base_lrs = [group["initial_lr"] for group in optimizer.param_groups]
        self.last_epoch, self._step_count, self._is_initial = last_epoch, 0, True
        self.step()
        self._is_initial = False

    def _attach(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"optimizer must be an Optimizer, not {type(optimizer).__name__}")
        self.optimizer = optimizer
        self._last_lr = self._read_lrs()

    def _read_lrs(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def _write_lrs(self, lrs: Iterable[float]) -> None:
        for group, lr in zip(self.optimizer.param_groups, lrs):
            group["lr"] = lr
        self._last_lr = self._read_lrs()

    def _scale_lrs(self, factor: float) -> list[float]:
        """The next rates of a recursive schedule. A resumed optimizer has them already."""
        is_resuming = self._is_initial and self.last_epoch > 0
        return [lr * (1 if is_resuming else factor) for lr in self._read_lrs()]

    def get_lr(self) -> list[float]:
        raise NotImplementedError(f"{type(self).__name__} needs a get_lr method")

    def get_last_lr(self) -> list[float]:
        return list(self._last_lr)

    def step(self, epoch: Any = None) -> None:
        """Advance by one epoch, or go to `epoch`."""
        if epoch is not None and self._is_recursive:
            if epoch != int(epoch):
                raise ValueError(f"epoch must be an integer, not {epoch}: call step()")
            self._write_lrs(self.base_lrs)
            for earlier_epoch in range(int(epoch)):
                self.last_epoch = earlier_epoch
                self._write_lrs(self.get_lr())
        self._step_count += 1
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._write_lrs(self.get_lr())

    def state_dict(self) -> dict[str, Any]:
        """The attributes, except for the optimizer and the functions of LambdaLR."""
        names = [name for name in vars(self) if name not in ("optimizer", "lr_lambdas")]
        return {name: copy.deepcopy(vars(self)[name]) for name in names}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        vars(self).update(copy.deepcopy(dict(state_dict)))


class LambdaLR(LRScheduler):
    """The initial learning rate times `lr_lambda(epoch)`."""

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.lr_lambdas = _list_per_group(optimizer, "lr_lambda", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [
            lr * function(self.last_epoch) for lr, function in zip(self.base_lrs, self.lr_lambdas)
        ]


class StepLR(LRScheduler):
    """Multiplies the learning rate by `gamma` every `step_size` epochs."""

    _is_recursive = True

    def __init__(
        self,
        optimizer: Optimizer,
        step_size: int,
        gamma: float = 0.1,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        if not step_size > 0:
            raise ValueError(f"step_size must be above 0, not {step_size}")
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        is_due = self.last_epoch > 0 and self.last_epoch % self.step_size == 0
        return [lr * (self.gamma if is_due else 1) for lr in self._read_lrs()]


class MultiStepLR(LRScheduler):
    """Multiplies the learning rate by `gamma` at each epoch in `milestones`."""

    _is_recursive = True

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.milestones, self.gamma = list(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [
            lr * self.gamma ** self.milestones.count(self.last_epoch) for lr in self._read_lrs()
        ]


class ExponentialLR(LRScheduler):
    """Multiplies the learning rate by `gamma` every epoch."""

    _is_recursive = True

    def __init__(
        self, optimizer: Optimizer, gamma: float, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return self._scale_lrs(self.gamma if self.last_epoch else 1)


class LinearLR(LRScheduler):
    """Scales the learning rate by a factor that changes linearly for `total_iters` epochs."""

    _is_recursive = True

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        if not (0 < start_factor <= 1 and 0 <= end_factor <= 1):
            raise ValueError(
                "start_factor must be in (0, 1] and end_factor in [0, 1], "
                f"not {start_factor} and {end_factor}"
            )
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _compute_factor(self, epoch: int) -> float:
        fraction = epoch / self.total_iters
        return (1 - fraction) * self.start_factor + fraction * self.end_factor

    def get_lr(self) -> list[float]:
        epoch = self.last_epoch
        if not 0 < epoch <= self.total_iters:
            return self._scale_lrs(1 if epoch else self.start_factor)
        return self._scale_lrs(self._compute_factor(epoch) / self._compute_factor(epoch - 1))


class CosineAnnealingLR(LRScheduler):
    """Follows a cosine from the initial learning rate to `eta_min` at epoch `T_max`."""

    _is_recursive = True

    def __init__(
        self,
        optimizer: Optimizer,
        T_max: int,
        eta_min: float = 0.0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        if not T_max > 0:
            raise ValueError(f"T_max must be above 0, not {T_max}")
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        epoch, low, lrs = self.last_epoch, self.eta_min, self._read_lrs()
        if epoch == 0 or self._is_initial:
            return lrs
        previous, current = (
            (1 + math.cos(math.pi * t / self.T_max)) / 2 for t in (epoch - 1, epoch)
        )
        if (epoch - 1 - self.T_max) % (2 * self.T_max) == 0:  # `previous` is zero
            return [lr + (base - low) * current for lr, base in zip(lrs, self.base_lrs)]
        return [low + (lr - low) * current / previous for lr in lrs]


class OneCycleLR(LRScheduler):
    """Raises the learning rate to `max_lr` and then lowers it, and momentum inversely.

    Call `step` after each batch.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: PerGroup,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.85,
        max_momentum: PerGroup = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        if total_steps is None:
            if epochs is None or steps_per_epoch is None:
                raise ValueError("OneCycleLR needs total_steps, or epochs and steps_per_epoch")
            total_steps = epochs * steps_per_epoch
        check_sizes(total_steps=total_steps)
        if not 0 <= pct_start <= 1:
            raise ValueError(f"pct_start must be from 0 to 1, not {pct_start}")
        if cycle_momentum and not {"momentum", "betas"} & optimizer.defaults.keys():
            raise ValueError(
                f"{type(optimizer).__name__} has no momentum: pass cycle_momentum=False"
            )
        self.anneal_strategy = _check_choice("anneal_strategy", anneal_strategy, "cos", "linear")
        self.total_steps, self.cycle_momentum = total_steps, cycle_momentum
        # Each phase boundary: its step, and the keys of a group's learning rate and momentum there.
        self._boundaries = [
            (0.0, "initial_lr", "max_momentum"),
            (pct_start * total_steps - 1, "max_lr", "base_momentum"),
            *[(2 * pct_start * total_steps - 2, "initial_lr", "max_momentum")] * three_phase,
            (total_steps - 1, "min_lr", "max_momentum"),
        ]
        if last_epoch == -1:
            limits = {
                "max_lr": max_lr,
                "base_momentum": base_momentum,
                "max_momentum": max_momentum,
            }
            for name, limit in limits.items():
                for group, value in zip(
                    optimizer.param_groups, _list_per_group(optimizer, name, limit)
                ):
                    group[name] = value
            for group in optimizer.param_groups:
                group["initial_lr"] = group["max_lr"] / div_factor
                group["min_lr"] = group["initial_lr"] / final_div_factor
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        step, groups = self.last_epoch, self.optimizer.param_groups
        if step > self.total_steps:
            raise ValueError(f"step was called {step} times, but total_steps is {self.total_steps}")
        phases = list(zip(self._boundaries, self._boundaries[1:]))
        start, end = next((phase for phase in phases if step <= phase[1][0]), phases[-1])
        fraction = (step - start[0]) / (end[0] - start[0]) if end[0] != start[0] else 1
        if self.anneal_strategy == "cos":
            fraction = (1 - math.cos(math.pi * fraction)) / 2

        def interpolate(group: dict[str, Any], start_key: str, end_key: str) -> float:
            return float((1 - fraction) * group[start_key] + fraction * group[end_key])

        for group in groups if self.cycle_momentum else ():
            momentum = interpolate(group, start[2], end[2])
            if "betas" in group:
                group["betas"] = (momentum, *group["betas"][1:])
            else:
                group["momentum"] = momentum
        # A linear schedule extrapolates below zero after its last step.
        return [max(0.0, interpolate(group, start[1], end[1])) for group in groups]


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the learning rate by `factor` after over `patience` epochs with no improvement."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: PerGroup = 0,
        eps: float = 1e-8,
        verbose: bool = False,
    ) -> None:
        if not 0 <= factor < 1:
            raise ValueError(f"factor must be at least 0 and below 1, not {factor}")
        self._attach(optimizer)
        self.mode = _check_choice("mode", mode, "min", "max")
        self.threshold_mode = _check_choice("threshold_mode", threshold_mode, "rel", "abs")
        self.factor, self.patience, self.threshold = factor, patience, threshold
        self.cooldown, self.min_lr, self.eps = cooldown, min_lr, eps
        self.min_lrs = _list_per_group(optimizer, "min_lr", min_lr)
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0

    def _is_improvement(self, value: float) -> bool:
        sign, compare = (-1, operator.lt) if self.mode == "min" else (1, operator.gt)
        margin, is_relative = sign * self.threshold, self.threshold_mode == "rel"
        return bool(compare(value, self.best * (1 + margin) if is_relative else self.best + margin))

    def step(self, metrics: Any, epoch: int | None = None) -> None:  # type: ignore[override]
        """Record one epoch's metric, such as the validation loss."""
        value, lrs = float(metrics), self._read_lrs()
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self.num_bad_epochs += 1
        if self._is_improvement(value):
            self.best, self.num_bad_epochs = value, 0
        if self.cooldown_counter > 0:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            if len(self.min_lrs) != len(lrs):  # a group was added
                self.min_lrs = _list_per_group(self.optimizer, "min_lr", self.min_lr)
            reduced = [max(lr * self.factor, low) for lr, low in zip(lrs, self.min_lrs)]
            lrs = [
                new_lr if old_lr - new_lr > self.eps else old_lr
                for old_lr, new_lr in zip(lrs, reduced)
            ]
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
        self._write_lrs(lrs)
