"""What a launcher needs of one kernel: how its work divides, and which routine serves it."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, NamedTuple

from lazy.devices.cpu.llvm.compiler import Source
from lazy.devices.cpu.schedule.sizes import SizeHistory
from lazy.devices.cpu.target import Target
from lazy.fusion.ir.kernels import Array, Kernel
from lazy.fusion.ir.terms import Loop
from lazy.graph.dtypes import DType
from lazy.graph.sizes import Lengths

if TYPE_CHECKING:
    from lazy.devices.cpu.schedule.forms import Form
    from lazy.devices.cpu.schedule.records import KernelSchedule


class _Routine(NamedTuple):
    key: str
    words: list[int]
    varying: frozenset[int]


class _Summary(NamedTuple):
    """As much of a form as it takes to find the kernel's usual routine."""

    family: str
    sizes: list[int]
    usual: _Routine


class KernelCode:
    """It is stored with its plan, without its schedule and its form.

    So a process that finds its plans and its code on disk imports nothing that would make them.
    """

    def __init__(
        self,
        kernel: Kernel,
        target: Target,
        *,
        held: Array | None = None,
        totals: DType | None = None,
        is_link: bool = False,
        narrowed: Loop | None = None,
    ) -> None:
        """A link of a chain may have a loop whose range is `narrowed` by its last two words."""
        self._totals, self._is_link, self._narrowed = totals, is_link, narrowed
        self._kernel, self._target, self._held = kernel, target, held
        plan = self._schedule
        self.cost, self.positions, self.grain = plan.cost, plan.positions, plan.grain
        self.scratch_bytes = plan.scratch[1]
        # The first counts: a signal handler may add another. The guards of a kernel whose lengths
        # vary must be known before any length is allowed.
        self._chosen = [self._summary.usual] if kernel.varies else []

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self) | {"_summary": self._summary, "_chosen": []}
        return {name: each for name, each in state.items() if name not in ("_schedule", "_form")}

    def cost_at(self, lengths: Lengths) -> float:
        return self._schedule.cost_at(lengths)

    @property
    def words(self) -> list[int]:
        """They follow the inputs, outputs and arguments in the argument block."""
        return self._chosen[0].words

    def sizes_to_note(self) -> list[tuple[str, list[int]]]:
        return [] if self._chosen else [self._summary[:2]]

    def source(self, history: SizeHistory) -> Source:
        """The first call decides which sizes are read at launch."""
        if not self._chosen:
            varying = history.varying(self._summary.family)
            self._chosen.append(self._routine(varying) if varying else self._summary.usual)
        return Source(self._chosen[0].key, self._generate)

    def _routine(self, varying: frozenset[int]) -> _Routine:
        variant = self._form.variant(varying)
        return _Routine(variant.key, variant.words, varying)

    def _generate(self) -> str:
        from lazy.devices.cpu.codegen.generator import generate

        return generate(self._form, self._form.variant(self._chosen[0].varying), self._target)

    @functools.cached_property
    def _schedule(self) -> KernelSchedule:
        from lazy.devices.cpu.schedule.sums import with_wide_totals
        from lazy.devices.cpu.schedule.vectorise import schedule, schedule_in_matmul, schedule_link

        if self._is_link:
            return schedule_link(self._kernel, self._target, self._narrowed)
        if self._held:
            return schedule_in_matmul(self._kernel, self._target, self._held)
        return schedule(with_wide_totals(self._kernel, self._totals), self._target)

    @functools.cached_property
    def _form(self) -> Form:
        from lazy.devices.cpu.schedule.forms import Form

        return Form(self._schedule)

    @functools.cached_property
    def _summary(self) -> _Summary:
        return _Summary(self._form.family, self._form.sizes, self._routine(frozenset()))
