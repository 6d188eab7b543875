"""Makes the report on a request's plans."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from lazy.devices.registry import device_named, memory_of
from lazy.scheduler.diagnostics import describe
from lazy.scheduler.diagnostics.report.reasons import add_reasons
from lazy.scheduler.diagnostics.report.records import (
    PlanTotals,
    Report,
    ReportedBuffer,
)
from lazy.scheduler.diagnostics.report.walk import Walk
from lazy.scheduler.plan import usage
from lazy.scheduler.plan.workload import workload_of
from lazy.scheduler.schedule import Scheduled


def report_on(plans: Sequence[Scheduled]) -> Report:
    """The report on a request's plans. It keeps no tensor alive."""
    report = Report(min((limit for each in plans for limit in each.limits.values()), default=None))
    made: dict[int, ReportedBuffer] = {}
    inputs = []
    for scheduled in plans:
        (walk := Walk(report, scheduled, made)).whole()
        inputs.append(sum(walk.inputs))
    add_reasons(report)
    lines = {op.line for op in report.ops if op.line}
    report.source_lines = {line: describe.source_line(line) for line in sorted(lines)}
    if report.budget_bytes:
        report.other_bytes = _held_by_others(plans)
        report.unbudgeted = _unbudgeted(plans, inputs)
    _find_peak(report)
    return report


def _held_by_others(plans: Sequence[Scheduled]) -> int:
    home = usage.memories(plans[-1].executable.plan)[0]
    read = {node.buffer for each in plans for node in each.captured.data if node.buffer}
    own = sum(buffer.nbytes for buffer in read if memory_of(buffer.location) == home)
    # A trace's inputs stand in for tensors that are held.
    own += sum(node.nbytes for node in plans[0].captured.data if not node.buffer)
    return max(0, device_named(home).memory.held_bytes() - own)


def _unbudgeted(plans: Sequence[Scheduled], inputs: Sequence[int]) -> PlanTotals | None:
    """What would run with no budget, unless that is what runs. `inputs` has each plan's bytes."""
    fastest = [each.plans.fastest if each.plans else each.executable for each in plans]
    if all(free is each.executable for free, each in zip(fastest, plans, strict=True)):
        return None
    launches = [
        (times, workload_of(plan, step))
        for free, each in zip(fastest, plans, strict=True)
        for plan, step, times in free.plan.launches(each.request.batch.repeats)
    ]
    return PlanTotals(
        max(nbytes + free.extra_bytes for nbytes, free in zip(inputs, fastest, strict=True)),
        sum(times * workload.bytes_moved for times, workload in launches),
        sum(times * workload.flops for times, workload in launches),
        sum(times for times, _ in launches),
    )


def _find_peak(report: Report) -> None:
    """Sets the peak kernel: the one that holds most memory or, in a tie, that uses most of it."""
    changes = [0] * (len(report.kernels) + 1)
    for holding in report.holdings:
        changes[holding.first] += holding.nbytes
        changes[holding.last + 1] -= holding.nbytes
    used = list(itertools.accumulate(changes))
    numbers = range(len(report.kernels))
    report.peak_kernel = max(
        numbers, key=lambda n: (report.kernels[n].held_bytes, used[n]), default=None
    )
