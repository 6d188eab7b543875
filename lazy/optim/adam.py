"""Adam and its relatives, with PyTorch's arguments and defaults."""

from __future__ import annotations

from numbers import Real

from lazy.functions.creation import full_like
from lazy.functions.elementwise import expm1, isfinite, log1p, maximum, sqrt, where
from lazy.graph import dtypes
from lazy.graph.calls import ArrayType
from lazy.optim import eight_bits
from lazy.optim.descent import average, with_decay
from lazy.optim.optimizer import Count, Group, Moments, Optimizer, Params
from lazy.tensor import Tensor

_SCALES = "_scales"  # After the name of a moment of 8 bits.


class TwoMoments(Optimizer):
    """Keeps running means of the gradient and of its square, from which subclasses find a move."""

    def _check(self, group: Group) -> None:
        super()._check(group)
        betas = group["betas"] if isinstance(group["betas"], tuple | list) else ()
        if len(betas) != 2 or not all(isinstance(b, Real) and 0 <= float(b) < 1 for b in betas):
            raise ValueError(f"betas must be two numbers in [0, 1), not {group['betas']}")

    def _moments(self, group: Group) -> dict[str, float]:
        return {"exp_avg": 0, "exp_avg_sq": 0}

    def _averaged(self, moments: Moments, gradient: Tensor, group: Group) -> Moments:
        first, second = group["betas"]
        return {
            "exp_avg": average(moments["exp_avg"], gradient, first),
            "exp_avg_sq": average(moments["exp_avg_sq"], gradient * gradient, second),
        }


def _decayed(value: Tensor, gradient: Tensor, group: Group) -> tuple[Tensor, Tensor]:
    if group["decoupled_weight_decay"]:
        return value * (1 - group["lr"] * group["weight_decay"]), gradient
    return value, with_decay(gradient, value, group)


def bias_correction(beta: float, step: Count) -> Count:
    """`1 - beta ** step`, which for a count in float32 would lose most of its digits."""
    if isinstance(step, Tensor):
        return -expm1(step * log1p(full_like(step, beta - 1)))
    return 1 - beta**step


def _spread(mean_square: Tensor, step: Count, group: Group) -> Tensor:
    unbiased = sqrt(mean_square) * (1 / bias_correction(group["betas"][1], step) ** 0.5)
    spread: Tensor = unbiased + group["eps"]
    return spread


class Adam(TwoMoments):
    """With `state_bits=8`, its moments take a quarter of the memory."""

    state_bits = 32

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
        state_bits: int = 32,
    ) -> None:
        if state_bits not in (8, 32):
            raise ValueError(f"state_bits must be 32 or 8, not {state_bits!r}")
        self.state_bits = state_bits
        settings = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        settings |= {"amsgrad": amsgrad, "maximize": maximize}
        super().__init__(params, settings | {"decoupled_weight_decay": decoupled_weight_decay})

    def _moments(self, group: Group) -> dict[str, float]:
        moments = super()._moments(group) | ({"max_exp_avg_sq": 0} if group["amsgrad"] else {})
        return moments | {name + _SCALES: 0 for name in moments if self.state_bits == 8}

    def _type_of(self, name: str, parameter: Tensor) -> ArrayType:
        shape, wide = super()._type_of(name, parameter)
        if self.state_bits == 32 or name == "master":
            return ArrayType(shape, wide)
        if self._share is not Optimizer._share:
            raise ValueError("moments of 8 bits cannot be sharded")
        if wide in dtypes.COMPLEX:
            raise TypeError(f"moments of 8 bits need real parameters, not {wide}")
        if name.endswith(_SCALES):
            return ArrayType((eight_bits.block_count(parameter.size),), wide)
        return ArrayType(shape, dtypes.int8 if name == "exp_avg" else dtypes.uint8)

    def _rule(
        self, value: Tensor, gradient: Tensor, moments: Moments, step: Count, group: Group
    ) -> tuple[Tensor, Moments]:
        if self.state_bits == 32:
            return self._exact_rule(value, gradient, moments, step, group)
        names = [name for name in moments if not name.endswith(_SCALES)]
        wide = {name: eight_bits.decoded(moments[name], moments[name + _SCALES]) for name in names}
        value, wide = self._exact_rule(value, gradient, wide, step, group)
        # An element that overflows starts again, since it would spoil the scale of its whole block.
        after, is_kept = {}, isfinite(wide["exp_avg_sq"])
        for name in names:
            after[name], after[name + _SCALES] = eight_bits.encoded(
                where(is_kept, wide[name], 0), moments[name].dtype, step
            )
        return value, after

    def _exact_rule(
        self, value: Tensor, gradient: Tensor, moments: Moments, step: Count, group: Group
    ) -> tuple[Tensor, Moments]:
        value, gradient = _decayed(value, gradient, group)
        after = self._averaged(moments, gradient, group)
        mean_square = after["exp_avg_sq"]
        if group["amsgrad"]:
            after["max_exp_avg_sq"] = mean_square = maximum(moments["max_exp_avg_sq"], mean_square)
        rate = group["lr"] / bias_correction(group["betas"][0], step)
        return value - after["exp_avg"] / _spread(mean_square, step, group) * rate, after


class AdamW(Adam):
    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        state_bits: int = 32,
    ) -> None:
        settings = (lr, betas, eps, weight_decay, amsgrad)
        super().__init__(
            params, *settings, maximize=maximize, decoupled_weight_decay=True, state_bits=state_bits
        )


class RAdam(TwoMoments):
    """Rectified Adam (Liu et al., 2020): plain momentum until the variance can be trusted."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        settings = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        settings |= {"decoupled_weight_decay": decoupled_weight_decay, "maximize": maximize}
        super().__init__(params, settings)

    def _rule(
        self, value: Tensor, gradient: Tensor, moments: Moments, step: Count, group: Group
    ) -> tuple[Tensor, Moments]:
        value, gradient = _decayed(value, gradient, group)
        after, (first, second) = self._averaged(moments, gradient, group), group["betas"]
        correction = bias_correction(second, step)
        longest = 2 / (1 - second) - 1
        length = longest - 2 * step * (1 - correction) / correction
        # Both phases are one formula, so that the switch compiles nothing: at first, rise is zero.
        is_trusted = (length > 5) * 1.0
        rise = (length - 4) * (length - 2) * longest * is_trusted
        run = (longest - 4) * (longest - 2) * length * is_trusted + (1 - is_trusted)
        scale = (rise / run * correction) ** 0.5 / (sqrt(after["exp_avg_sq"]) + group["eps"])
        rate = group["lr"] / bias_correction(first, step)
        return value - after["exp_avg"] * (scale + (1 - is_trusted)) * rate, after


class LAMB(TwoMoments):
    """Adam with each tensor's move scaled to that tensor's norm (You et al., 2020)."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 1e-2,
        *,
        maximize: bool = False,
    ) -> None:
        settings = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, settings | {"maximize": maximize})

    def _rule(
        self, value: Tensor, gradient: Tensor, moments: Moments, step: Count, group: Group
    ) -> tuple[Tensor, Moments]:
        after = self._averaged(moments, gradient, group)
        mean = after["exp_avg"] * (1 / bias_correction(group["betas"][0], step))
        move = with_decay(mean / _spread(after["exp_avg_sq"], step, group), value, group)
        size, distance = (sqrt(self._share.sum(each * each)) for each in (value, move))
        trust = where((size > 0) & (distance > 0), size / distance, 1)
        return value - move * (trust * group["lr"]), after
