"""Optimizers. Each is one pointwise formula, `update`, which a backend may compile."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tinyrnn.arrays import Array, Namespace
from tinyrnn.backend import Backend
from tinyrnn.engine.tensor import Tensor
from tinyrnn.optim.state import OptimizerState, Params


class Optimizer(OptimizerState):
    """Holds the parameters and their running averages. Settings, such as `lr`, are attributes."""

    lr: float
    weight_decay: float

    def update(self, xp: Namespace, step: int, p: Array, grad: Array, *slots: Array) -> Any:
        """The parameter and its slots after one step. `step` counts from 1."""
        raise NotImplementedError

    def _update_parameters(self, params: list[Tensor]) -> None:
        """`step` for one parameter group. A backend gets similar parameters together."""
        names = self.slots
        batches: dict[tuple[Backend, Any, int], dict[Tensor, Sequence[Array]]] = {}
        for p in params:
            if (grad := p.grad) is not None:
                array, backend, step = p.array, p.array_backend, self.state[p].get("step", 0) + 1
                record = [array, grad.get_array_on(backend), *self._get_slots(p, names)]
                batches.setdefault((backend, array.dtype, step), {})[p] = record
        for (backend, _, step), records in batches.items():
            results = backend.apply_updates(self.update, step, list(records.values()))
            for p, (array, *slots) in zip(records, results):
                p.rebind(array)
                self._set_slots(p, names, slots, step)

    def _add_weight_decay(self, p: Array, grad: Array) -> Array:
        return grad + self.weight_decay * p if self.weight_decay else grad


class SGD(Optimizer):
    """Gradient descent. With momentum, it follows a decaying sum of the gradients."""

    momentum: float
    dampening: float
    nesterov: bool

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        **options: Any,
    ) -> None:
        if nesterov and (dampening or not momentum):
            raise ValueError("nesterov=True needs a momentum above 0, and dampening=0")
        settings = {"momentum": momentum, "dampening": dampening, "nesterov": bool(nesterov)}
        super().__init__(params, None, options, lr=lr, weight_decay=weight_decay, **settings)

    @property
    def slots(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("momentum_buffer",) if self.momentum else ()

    def update(self, xp: Namespace, step: int, p: Array, grad: Array, *slots: Array) -> Any:
        grad = self._add_weight_decay(p, grad)
        if not self.momentum:
            return (p - self.lr * grad,)
        grad = (1 - self.dampening) * grad if self.dampening and step > 1 else grad
        velocity = self.momentum * slots[0] + grad
        direction = grad + self.momentum * velocity if self.nesterov else velocity
        return p - self.lr * direction, velocity


class Adagrad(Optimizer):
    """Each element's steps shrink with the sum of its squared gradients so far."""

    lr_decay: float
    eps: float
    slots = ("sum",)

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        **options: Any,
    ) -> None:
        settings = {"lr_decay": lr_decay, "initial_accumulator_value": initial_accumulator_value}
        super().__init__(
            params, None, options, lr=lr, weight_decay=weight_decay, eps=eps, **settings
        )

    def update(self, xp: Namespace, step: int, p: Array, grad: Array, *slots: Array) -> Any:
        grad = self._add_weight_decay(p, grad)
        squares = slots[0] + grad * grad
        lr = self.lr / (1 + (step - 1) * self.lr_decay)
        return p - lr * grad / (xp.sqrt(squares) + self.eps), squares


class RMSprop(Optimizer):
    """Adagrad with a running average in place of the sum, so that steps don't decay to zero."""

    alpha: float
    eps: float
    momentum: float
    centered: bool

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        **options: Any,
    ) -> None:
        settings = {"alpha": alpha, "eps": eps, "momentum": momentum, "centered": bool(centered)}
        super().__init__(params, None, options, lr=lr, weight_decay=weight_decay, **settings)

    @property
    def slots(self) -> tuple[str, ...]:  # type: ignore[override]
        return (
            ("square_avg",)
            + ("grad_avg",) * self.centered
            + ("momentum_buffer",) * (self.momentum > 0)
        )

    def update(self, xp: Namespace, step: int, p: Array, grad: Array, *slots: Array) -> Any:
        grad = self._add_weight_decay(p, grad)
        squares = self.alpha * slots[0] + (1 - self.alpha) * grad * grad
        mean = [self.alpha * slots[1] + (1 - self.alpha) * grad] if self.centered else []
        denominator = xp.sqrt(squares - mean[0] * mean[0] if mean else squares) + self.eps
        if not self.momentum:
            return p - self.lr * grad / denominator, squares, *mean
        velocity = self.momentum * slots[-1] + grad / denominator
        return p - self.lr * velocity, squares, *mean, velocity


class Adam(Optimizer):
    """RMSprop with momentum. Both averages start at zero, so they get a bias correction."""

    betas: tuple[float, float]
    eps: float
    amsgrad: bool  # divide by the largest `v` so far

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        **options: Any,
    ) -> None:
        settings = {"betas": betas, "eps": eps, "amsgrad": bool(amsgrad)}
        super().__init__(params, None, options, lr=lr, weight_decay=weight_decay, **settings)

    @property
    def slots(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("exp_avg", "exp_avg_sq") + ("max_exp_avg_sq",) * self.amsgrad

    def update(self, xp: Namespace, step: int, p: Array, grad: Array, *slots: Array) -> Any:
        (m, v), (beta1, beta2) = slots[:2], self.betas
        grad = self._add_weight_decay(p, grad)
        m = beta1 * m + (1 - beta1) * grad
        v = beta2 * v + (1 - beta2) * grad * grad
        v_max = [xp.maximum(slots[2], v)] if self.amsgrad else []
        denominator = xp.sqrt((v_max[0] if v_max else v) / (1 - beta2**step)) + self.eps
        return p - self.lr / (1 - beta1**step) * m / denominator, m, v, *v_max


class AdamW(Adam):
    """Adam, with the weight decay applied to the weights and not mixed into the gradient."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, **options)

    def _add_weight_decay(self, p: Array, grad: Array) -> Array:
        return grad

    def update(self, xp: Namespace, step: int, p: Array, grad: Array, *slots: Array) -> Any:
        return super().update(xp, step, p * (1 - self.lr * self.weight_decay), grad, *slots)
