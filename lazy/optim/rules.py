"""The update rules, with PyTorch's arguments and defaults."""

from __future__ import annotations

import math
from collections.abc import Iterable

from lazy.functions.elementwise import sqrt
from lazy.optim.optimizer import Group, Optimizer
from lazy.tensor import Tensor


class SGD(Optimizer):
    def __init__(
        self,
        params: Iterable[Tensor] | Iterable[Group],
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
    ) -> None:
        settings = {"lr": lr, "momentum": momentum, "dampening": dampening}
        super().__init__(params, settings | {"weight_decay": weight_decay, "nesterov": nesterov})

    def _check(self, group: Group) -> None:
        super()._check(group)
        if group["nesterov"] and (not group["momentum"] or group["dampening"]):
            raise ValueError("Nesterov's method needs momentum and no dampening")

    def _moments(self, group: Group) -> list[str]:
        return ["momentum_buffer"] if group["momentum"] else []

    def _rule(
        self, value: Tensor, gradient: Tensor, moments: dict[str, Tensor], step: int, group: Group
    ) -> tuple[Tensor, dict[str, Tensor]]:
        if group["weight_decay"]:
            gradient = gradient + group["weight_decay"] * value
        if not moments:
            return value - group["lr"] * gradient, {}
        share = 1 if step == 1 else 1 - group["dampening"]
        velocity = group["momentum"] * moments["momentum_buffer"] + share * gradient
        direction = gradient + group["momentum"] * velocity if group["nesterov"] else velocity
        return value - group["lr"] * direction, {"momentum_buffer": velocity}


class AdamW(Optimizer):
    def __init__(
        self,
        params: Iterable[Tensor] | Iterable[Group],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
    ) -> None:
        super().__init__(
            params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        )

    def _check(self, group: Group) -> None:
        super()._check(group)
        if len(group["betas"]) != 2 or not all(0 <= beta < 1 for beta in group["betas"]):
            raise ValueError(f"betas must be two numbers in [0, 1), not {group['betas']}")

    def _moments(self, group: Group) -> list[str]:
        return ["exp_avg", "exp_avg_sq"]

    def _rule(
        self, value: Tensor, gradient: Tensor, moments: dict[str, Tensor], step: int, group: Group
    ) -> tuple[Tensor, dict[str, Tensor]]:
        rate, (first, second) = group["lr"], group["betas"]
        mean = first * moments["exp_avg"] + (1 - first) * gradient
        mean_square = second * moments["exp_avg_sq"] + (1 - second) * gradient * gradient
        spread = sqrt(mean_square) * (1 / math.sqrt(1 - second**step)) + group["eps"]
        decayed = value * (1 - rate * group["weight_decay"])
        moved = decayed - rate / (1 - first**step) * (mean / spread)
        return moved, {"exp_avg": mean, "exp_avg_sq": mean_square}
