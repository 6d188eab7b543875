"""Programs that differ only in their lengths, and when they are worth a template."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Hashable
from typing import Any

from lazy.devices.registry import HOST
from lazy.graph.ops import Op
from lazy.graph.sizes import Varies
from lazy.scheduler.capture.instructions import Measures, measured
from lazy.scheduler.capture.program import Program
from lazy.scheduler.plan.records import Plan
from lazy.scheduler.sizes.templates import Member, Template

_CACHED_FAMILIES = 256
# Two lengths may only be an epoch's batches and its last one. A third confirms a line through them.
_LEAST_SEEN, _MOST_SEEN = 3, 8
_MOST_TEMPLATES = 4  # Their guards and ranges may each let other lengths through.
# Tries at a template that may go unrepaid. A program that one serves repays a try.
_TRIES, _COST_OF_FAILURE = 4, 2


class ProgramFamily:
    def __init__(self, _: Hashable) -> None:
        self.records: dict[Program, Any] = {}  # Of the latest programs that a template serves.
        self.latest: object = None  # The record that ran last.
        self._seen: deque[Measures] = deque(maxlen=_MOST_SEEN)  # Those that none served.
        self._planned: deque[Measures] = deque(maxlen=_MOST_SEEN)  # They keep their own plans.
        self._templates: deque[Template] = deque(maxlen=_MOST_TEMPLATES)
        self._tries = _TRIES

    def member(self, program: Program) -> Member | None:
        """Notes a program's lengths if no template serves it."""
        measures = measured(program.instructions).measures
        for template in () if measures in self._planned else tuple(self._templates):
            if member := template.member(measures):
                self._tries = min(_TRIES, self._tries + (measures not in self._seen))
                return member
        if measures not in self._seen:
            self._seen.append(measures)
        return None

    def generalise(
        self, program: Program, placed: Program, plan: Callable[[Program], Plan]
    ) -> bool:
        """Whether a program that needs a plan has been given a template instead."""
        own = measured(program.instructions).measures
        if own not in self._planned and not self._is_served(program, placed, plan):
            self._planned.append(own)
        return own not in self._planned

    def history(self, program: Program) -> list[Measures] | None:
        """The measures of its like and then its own, if there are enough to guess a rule from."""
        if len(self._seen) < _LEAST_SEEN:
            return None
        own = measured(program.instructions).measures
        others = [each for each in self._seen if each.shapes != own.shapes and _is_like(each, own)]
        return [*others, own] if len({each.shapes for each in others}) + 1 >= _LEAST_SEEN else None

    def _is_served(
        self, program: Program, placed: Program, plan: Callable[[Program], Plan]
    ) -> bool:
        if self._tries <= 0 or not (seen := self.history(program)) or not _is_resizable(placed):
            return False
        own = seen[-1]
        if any(template.member(own) for template in self._templates):
            return False  # It has asked for a plan of its own.
        self._tries -= 1
        try:
            template = Template(program, seen, plan)
        except Varies:
            self._tries -= _COST_OF_FAILURE - 1
            return False
        self._templates.appendleft(template)
        return template.member(own) is not None


_families = functools.lru_cache(maxsize=_CACHED_FAMILIES)(ProgramFamily)
forget_families = _families.cache_clear


def family_of(program: Program) -> ProgramFamily:
    return _families(
        (
            measured(program.instructions).skeleton,
            program._replace(instructions=(), will_repeat=False),
        )
    )


def _is_resizable(placed: Program) -> bool:
    """GPUs compile each size into their kernels."""
    return all(
        each.device == (HOST if each.op is Op.DATA else "cpu") for each in placed.instructions
    )


def _is_like(first: Measures, second: Measures) -> bool:
    """Whether the same axes have no elements, or one."""
    return all(
        x == y or min(x, y) > 1
        for shapes in {*zip(first.shapes, second.shapes, strict=True)}
        for x, y in zip(*shapes, strict=True)
    )
