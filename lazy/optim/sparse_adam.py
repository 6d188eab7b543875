"""Adam for embeddings, with PyTorch's arguments and defaults."""

from __future__ import annotations

from lazy.functions.creation import zeros
from lazy.functions.elementwise import sqrt
from lazy.functions.views import broadcast_to
from lazy.graph import build
from lazy.graph.node import literal
from lazy.optim.adam import TwoMoments, bias_correction
from lazy.optim.optimizer import Count, Group, Moments, Params
from lazy.tensor import Tensor


class SparseAdam(TwoMoments):
    """Adam in which only the rows that were looked up move, and only their moments decay."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "maximize": maximize})

    def _spares_other_rows(self, group: Group) -> bool:
        return True

    def _moving(self, gradient: Tensor) -> Tensor:
        """A row that was looked up counts even if its gradient is zero."""
        looked_up = zeros(gradient.shape[:1], bool)._node
        for indices in gradient._looked_up:
            flags = literal(1, indices.shape, looked_up.dtype)
            looked_up = build.scatter(looked_up, flags, [indices], None)
        rest = tuple(range(1, gradient.ndim))
        rows = Tensor._of(looked_up) | (gradient != 0).any(rest)
        return broadcast_to(rows.reshape(*gradient.shape[:1], *(1,) * len(rest)), gradient.shape)

    def _rule(
        self, value: Tensor, gradient: Tensor, moments: Moments, step: Count, group: Group
    ) -> tuple[Tensor, Moments]:
        after, (first, second) = self._averaged(moments, gradient, group), group["betas"]
        rate = group["lr"] * bias_correction(second, step) ** 0.5 / bias_correction(first, step)
        return value - after["exp_avg"] / (sqrt(after["exp_avg_sq"]) + group["eps"]) * rate, after
