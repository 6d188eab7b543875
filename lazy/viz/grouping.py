"""Says in which groups each kernel or op is drawn: plans, loops, phases and modules."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from lazy.graph.node import Origin
from lazy.scheduler.diagnostics.describe import short_line
from lazy.scheduler.diagnostics.report.records import Operation, Phase, Report
from lazy.viz.boxes import Level

# Up to here everything is drawn together, and not sorted into phases and modules.
FEW_KERNELS = 14
_FEW_OPS = 40


class _Place(NamedTuple):
    phase: Phase
    module: tuple[str, ...]
    line: Origin | None


def module_title(module: Sequence[str]) -> str:
    """A member of a list needs the list's name too."""
    return ".".join(module[-2:] if module and module[-1].isdigit() else module[-1:])


def op_paths(report: Report, ops: Sequence[Operation]) -> list[list[Level]]:
    paths = _paths([_Place(op.phase, op.module, op.line) for op in ops], _FEW_OPS)
    _insert_loops(report, paths, [op.loops for op in ops])
    return paths


def kernel_paths(report: Report) -> list[list[Level]]:
    kernels = report.kernels
    phases = [kernel.phase for kernel in kernels]
    for number, kernel in reversed(list(enumerate(kernels))):
        for read in kernel.reads:  # What is recomputed belongs to the pass that needs it.
            if read.writer is not None and kernels[read.writer].is_repeat:
                phases[read.writer] = phases[number]
    places = [_Place(phase, k.module, k.line) for phase, k in zip(phases, kernels, strict=True)]
    paths = _paths(places, FEW_KERNELS)
    _insert_loops(report, paths, [kernel.loops for kernel in kernels])
    by_plan = defaultdict(list)
    for kernel, path in zip(kernels, paths, strict=True):
        by_plan[kernel.plan].append(path)
    for number, own in enumerate(by_plan.values(), 1):
        if len(kernels) > FEW_KERNELS:
            _part_at_loops(own)
        for path in own if len(by_plan) > 1 else ():
            path.insert(0, Level("plan", f"Plan {number} of {len(by_plan)}"))
    return paths


def _insert_loops(
    report: Report, paths: Sequence[list[Level]], loops: Sequence[Sequence[int]]
) -> None:
    """A loop goes just inside the innermost phase or module that holds all that is in it."""
    members = defaultdict(list)
    for around, path in zip(loops, paths, strict=True):
        for loop in around:
            members[loop].append(path)
    depths = {loop: _shared_depth(inside) for loop, inside in members.items()}
    for around, path in zip(loops, paths, strict=True):
        for loop in reversed(around):
            path.insert(depths[loop], Level("loop", report.loops[loop].title, loop))


def _shared_depth(paths: Sequence[Sequence[Level]]) -> int:
    levels = zip(*paths, strict=False)
    return sum(1 for _ in itertools.takewhile(lambda level: len(set(level)) == 1, levels))


def _paths(places: Sequence[_Place], few: int) -> list[list[Level]]:
    """A lone model needs no box. What is in none of its parts, such as a loss, goes by line."""
    if len(places) <= few:
        return [[] for _ in places]
    models = {place.module[0] for place in places if place.module}
    outermost = 2 if len(models) == 1 else 1
    paths = []
    for phase, module, line in places:
        titles = [module_title(module[:depth]) for depth in range(outermost, len(module) + 1)]
        if models and line and not titles:
            titles = [short_line(line)]
        paths.append([Level("phase", phase.capitalize()), *(Level("module", t) for t in titles)])
    return paths


def _part_at_loops(paths: Sequence[list[Level]]) -> None:
    """Where a loop spans phases, the work on each side of it is a group."""
    loops = {path[0] for path in paths if path[0].kind == "loop"}
    passed: set[Level] = set()
    noun = "the loop" if len(loops) == 1 else "the loops"
    for path in paths if loops else ():
        if path[0] in loops:
            passed.add(path[0])
        else:
            side = "After" if passed == loops else "Between" if passed else "Before"
            path.insert(0, Level("stretch", f"{side} {noun}", len(passed)))
