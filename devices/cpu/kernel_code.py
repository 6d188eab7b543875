"""What a launcher needs of one kernel: how its work divides, and which routine serves it."""

from __future__ import annotations

import functools
from typing import NamedTuple

from lazy.devices.cpu.llvm.compiler import Source
from lazy.devices.cpu.schedule.forms import Form
from lazy.devices.cpu.schedule.records import KernelSchedule
from lazy.devices.cpu.schedule.sizes import SizeHistory
from lazy.devices.cpu.schedule.sums import with_wide_totals
from lazy.devices.cpu.schedule.vectorise import schedule, schedule_epilogue
from lazy.devices.cpu.target import Target
from lazy.fusion.ir.kernels import Kernel
from lazy.graph.sizes import Lengths


class _Chosen(NamedTuple):
    key: str
    words: list[int]
    varying: frozenset[int]


class KernelCode:
    def __init__(self, kernel: Kernel, target: Target, *, is_epilogue: bool = False) -> None:
        self._kernel, self._target, self._is_epilogue = kernel, target, is_epilogue
        plan = self._schedule
        self.cost, self.positions, self.grain = plan.cost, plan.positions, plan.grain
        self.scratch_bytes = plan.scratch[1]
        self._chosen: list[_Chosen] = []  # The first counts: a signal handler may add another.
        if kernel.varies:  # Its guards must be known before any length is allowed.
            self._choose(frozenset())

    def cost_at(self, lengths: Lengths) -> float:
        return self._schedule.cost_at(lengths)

    @property
    def words(self) -> list[int]:
        """They follow the inputs, outputs and arguments in the argument block."""
        return self._chosen[0].words

    def sizes_to_note(self) -> list[tuple[str, list[int]]]:
        return [] if self._chosen else [(self._form.family, self._form.sizes)]

    def source(self, history: SizeHistory) -> Source:
        """The first call decides which sizes are read at launch."""
        if not self._chosen:
            self._choose(history.varying(self._form.family))
        return Source(self._chosen[0].key, self._generate)

    def _choose(self, varying: frozenset[int]) -> None:
        signature = self._form.signature(varying)
        self._chosen.append(_Chosen(signature.key, signature.words, varying))

    def _generate(self) -> str:
        # Imported here, since a process that finds all its code on disk has no use for it.
        from lazy.devices.cpu.codegen.generator import generate

        signature = self._form.signature(self._chosen[0].varying)
        return generate(self._form, signature, self._target)

    @functools.cached_property
    def _schedule(self) -> KernelSchedule:
        if self._is_epilogue:
            return schedule_epilogue(self._kernel, self._target)
        return schedule(with_wide_totals(self._kernel), self._target)

    @functools.cached_property
    def _form(self) -> Form:
        return Form(self._schedule)
