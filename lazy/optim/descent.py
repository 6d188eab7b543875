"""Gradient descent, plain or scaled by past gradients, with PyTorch's arguments and defaults."""

from __future__ import annotations

from lazy.functions.elementwise import sqrt
from lazy.optim.optimizer import Count, Group, Moments, Optimizer, Params
from lazy.tensor import Tensor


def with_decay(gradient: Tensor, value: Tensor, group: Group) -> Tensor:
    """Adds the gradient of an L2 penalty."""
    return gradient + value * group["weight_decay"] if group["weight_decay"] != 0 else gradient


def average(earlier: Tensor, latest: Tensor, kept: float) -> Tensor:
    return earlier * kept + latest * (1 - kept)


class SGD(Optimizer):
    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        settings = {"lr": lr, "momentum": momentum, "dampening": dampening, "nesterov": nesterov}
        super().__init__(params, settings | {"weight_decay": weight_decay, "maximize": maximize})

    def _check(self, group: Group) -> None:
        super()._check(group)
        if group["nesterov"] and (not group["momentum"] or group["dampening"]):
            raise ValueError("Nesterov's method needs momentum and no dampening")

    def _moments(self, group: Group) -> dict[str, float]:
        return {"momentum_buffer": 0} if group["momentum"] != 0 else {}

    def _spares_other_rows(self, group: Group) -> bool:
        return bool(group["momentum"] == 0 and group["weight_decay"] == 0)

    def _rule(
        self, value: Tensor, gradient: Tensor, moments: Moments, step: Count, group: Group
    ) -> tuple[Tensor, Moments]:
        gradient = with_decay(gradient, value, group)
        if not moments:
            return value - gradient * group["lr"], {}
        push = gradient
        if group["dampening"] != 0:
            push = gradient - gradient * (step > 1) * group["dampening"]
        velocity = moments["momentum_buffer"] * group["momentum"] + push
        direction = gradient + velocity * group["momentum"] if group["nesterov"] else velocity
        return value - direction * group["lr"], {"momentum_buffer": velocity}


class Adagrad(Optimizer):
    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
    ) -> None:
        settings = {"lr": lr, "lr_decay": lr_decay, "weight_decay": weight_decay, "eps": eps}
        settings |= {"initial_accumulator_value": initial_accumulator_value, "maximize": maximize}
        super().__init__(params, settings)

    def _moments(self, group: Group) -> dict[str, float]:
        return {"sum": group["initial_accumulator_value"]}

    def _spares_other_rows(self, group: Group) -> bool:
        return bool(group["weight_decay"] == 0)

    def _rule(
        self, value: Tensor, gradient: Tensor, moments: Moments, step: Count, group: Group
    ) -> tuple[Tensor, Moments]:
        gradient = with_decay(gradient, value, group)
        total = moments["sum"] + gradient * gradient
        rate = group["lr"] / (1 + (step - 1) * group["lr_decay"])
        return value - gradient / (sqrt(total) + group["eps"]) * rate, {"sum": total}


class RMSprop(Optimizer):
    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        settings = {"lr": lr, "alpha": alpha, "eps": eps, "weight_decay": weight_decay}
        settings |= {"momentum": momentum, "centered": centered, "maximize": maximize}
        super().__init__(params, settings)

    def _moments(self, group: Group) -> dict[str, float]:
        kept = {"momentum_buffer": group["momentum"] != 0, "grad_avg": group["centered"]}
        return dict.fromkeys(["square_avg", *filter(kept.get, kept)], 0)

    def _rule(
        self, value: Tensor, gradient: Tensor, moments: Moments, step: Count, group: Group
    ) -> tuple[Tensor, Moments]:
        gradient = with_decay(gradient, value, group)
        spread = average(moments["square_avg"], gradient * gradient, group["alpha"])
        after = {"square_avg": spread}
        if "grad_avg" in moments:
            after["grad_avg"] = mean = average(moments["grad_avg"], gradient, group["alpha"])
            spread = spread - mean * mean
        direction = gradient / (sqrt(spread) + group["eps"])
        if "momentum_buffer" in moments:
            direction = moments["momentum_buffer"] * group["momentum"] + direction
            after["momentum_buffer"] = direction
        return value - direction * group["lr"], after
