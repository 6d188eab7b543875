"""Finds the record of a recent program, among its family's members or on its own."""

from __future__ import annotations

import functools

from lazy.scheduler.capture.instructions import kept_of_one_skeleton
from lazy.scheduler.capture.program import Program
from lazy.scheduler.records import Placed, Record, keep
from lazy.scheduler.sizes.families import family_of, forget_families
from lazy.scheduler.sizes.members import MemberRecord, made_plan

_CACHED_PROGRAMS = 256


class _Records:
    """A family keeps its own members' records, so that a thousand lengths evict nothing else."""

    def __init__(self) -> None:
        self._own = functools.lru_cache(maxsize=_CACHED_PROGRAMS)(Record)
        self.cache_info = self._own.cache_info

    def __call__(self, program: Program) -> Record:
        family = family_of(program)
        if (record := family.records.get(program)) is None:
            if not (member := family.member(program)):
                return self._own(program)
            record = MemberRecord(program, family, member)
            keep(family.records, program, record, kept_of_one_skeleton(len(program.instructions)))
        return record

    def cache_clear(self) -> None:
        self._own.cache_clear()
        forget_families()


record_of = _Records()


def generalised(placed: Placed) -> Placed:
    """A program that needs a plan gets one for all lengths, if its own have been seen to vary."""
    request, placement, *_ = placed
    program = request.captured.program
    if placement.plan or not family_of(program).generalise(program, placement.program, made_plan):
        return placed
    record = record_of(program)
    return record.place(request._replace(record=record), {}, is_budgeted=False)
