"""PyTorch's less common optimizers, in the form of those in optim/algorithms.py."""

from __future__ import annotations

from typing import Any

from tinyrnn.arrays import Array, Namespace
from tinyrnn.optim.algorithms import Optimizer
from tinyrnn.optim.state import Params

__all__ = ["Adadelta", "Adamax"]


class Adadelta(Optimizer):
    """RMSprop, with each step scaled by the root mean square of the earlier steps."""

    rho: float
    eps: float
    slots = ("square_avg", "acc_delta")

    def __init__(
        self,
        params: Params,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        **options: Any,
    ) -> None:
        super().__init__(params, None, options, lr=lr, rho=rho, eps=eps, weight_decay=weight_decay)

    def update(self, xp: Namespace, step: int, p: Array, grad: Array, *slots: Array) -> Any:
        grad = self._add_weight_decay(p, grad)
        squares = self.rho * slots[0] + (1 - self.rho) * grad * grad
        delta = xp.sqrt(slots[1] + self.eps) / xp.sqrt(squares + self.eps) * grad
        return p - self.lr * delta, squares, self.rho * slots[1] + (1 - self.rho) * delta * delta


class Adamax(Optimizer):
    """Adam, with a decaying maximum of the gradient's magnitude as the denominator."""

    betas: tuple[float, float]
    eps: float
    slots = ("exp_avg", "exp_inf")

    def __init__(
        self,
        params: Params,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        **options: Any,
    ) -> None:
        super().__init__(
            params, None, options, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay
        )

    def update(self, xp: Namespace, step: int, p: Array, grad: Array, *slots: Array) -> Any:
        (beta1, beta2), grad = self.betas, self._add_weight_decay(p, grad)
        m = beta1 * slots[0] + (1 - beta1) * grad
        maximum = xp.maximum(beta2 * slots[1], xp.abs(grad) + self.eps)
        return p - self.lr / (1 - beta1**step) * m / maximum, m, maximum
