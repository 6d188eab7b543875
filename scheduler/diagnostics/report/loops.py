"""Puts each kind of loop in the user's terms."""

from __future__ import annotations

from collections.abc import Sequence

from lazy.graph.build import with_length
from lazy.graph.node import Shape
from lazy.graph.traversal import topological
from lazy.scheduler.control.routines import Branch, Control, Scan, While
from lazy.scheduler.diagnostics.describe import counted, short_line
from lazy.scheduler.diagnostics.report.records import (
    BlockSummary,
    Kind,
    Operation,
    Report,
    ReportedLoop,
)
from lazy.scheduler.plan.records import Tiled


def over_blocks(
    report: Report, around: Sequence[int], first_op: int, tiled: Tiled, blocks: range
) -> ReportedLoop:
    """One body of a tiled loop, inside the loops `around`. Its positions count from `first_op`."""
    units = min(blocks.step if blocks.start == 0 else tiled.units, tiled.units - blocks.start)
    shapes: dict[int, Shape] = {}
    takers: dict[int, set[int]] = {}
    axes: dict[int, int] = {}
    for position, shape, axis, readers in tiled.axes:
        # A node that the planner has added shares the position of one of the user's.
        if shape == report.shape_in(around, number := first_op + position):
            shapes[number] = with_length(shape, axis, shape[axis] // tiled.units * units)
            axes[number] = axis
            takers.setdefault(number, set()).update(first_op + each for each in readers)
    title, phrase = f"Loop over {len(blocks):,} blocks", f"for each of {len(blocks):,} blocks"
    if len(blocks) == 1:
        which = "last" if blocks.start else "first"
        title, phrase = f"The {which} block", f"for the {which} block"
    purpose = "To save memory, this work runs on one block at a time"
    if not shapes:
        return ReportedLoop(len(blocks), title, phrase, f"{purpose}.")

    def obscurity(number: int) -> tuple[int, bool, bool, int]:
        """An input is best, and an axis that has not been merged with others."""
        op = report.ops[number]
        return (
            shapes[number][axes[number]],
            op.kind is not Kind.DATA,
            op.kind is not Kind.WORK,
            number,
        )

    op = report.ops[number := min(shapes, key=obscurity)]
    axis, whole = axes[number], report.shape_in(around, number)
    place = f" at {short_line(op.line)}" if op.line else ""
    purpose += (
        f": {shapes[number][axis]:,} of the {whole[axis]:,} along axis {axis} "
        f"of {op.dtype}{list(whole)}{place}."
    )
    return ReportedLoop(
        len(blocks), title, phrase, purpose, BlockSummary(number, axis, shapes, takers)
    )


def parts_taken(report: Report, loops: Sequence[int], ops: Sequence[int]) -> dict[int, str]:
    """What a kernel's ops take in each launch of the arrays that were made before their loop."""
    cuts = [cut for loop in loops if (cut := report.loops[loop].cut)]

    def operands(number: int, *, in_blocks: bool) -> list[int]:
        return [
            source
            for source in report.ops[number].inputs
            if in_blocks == any(number in cut.takers.get(source, ()) for cut in cuts)
        ]

    def behind(number: int) -> Sequence[int]:
        return report.ops[number].inputs if report.ops[number].kind is Kind.VIEW else ()

    def whole_behind(number: int) -> Sequence[int]:
        return operands(number, in_blocks=False) if behind(number) else ()

    sources = (source for number in (ops if cuts else ()) for source in report.ops[number].inputs)
    readers = [*ops, *topological(sources, behind)]
    blocks = set(topological((s for n in readers for s in operands(n, in_blocks=True)), behind))
    own = (number for number in ops if blocks and number not in blocks)
    whole = set(topological((s for n in own for s in operands(n, in_blocks=False)), whole_behind))
    return {number: "all, and a block," if number in whole else "a block" for number in blocks}


def rolled(turns: int) -> ReportedLoop:
    purpose = "These turns of a Python loop do the same work, and share one plan."
    return ReportedLoop(turns, f"Loop of {turns:,} turns", f"for each of {turns:,} turns", purpose)


def of_body(routine: Control, number: int, call: Operation, runs: int) -> ReportedLoop:
    """`runs` is how often the body's kernels are launched, as far as the plan can tell."""
    place = f" at {short_line(call.line)}" if call.line else ""
    if isinstance(routine, Branch):
        title = f"Branch {number} of {len(routine.bodies)}{place}"
        return ReportedLoop(runs, title, f"if branch {number} is taken", "One branch runs.")
    if not isinstance(routine, Scan):
        purpose = "Only the run can tell how many turns it takes, so one is counted."
        return ReportedLoop(runs, f"While loop{place}", "while its condition holds", purpose)
    turns, name = (
        counted(routine.length, "turn"),
        "Reversed scan" if routine.is_reversed else "Scan",
    )
    title = f"{name} of {turns}{place}"
    if runs < routine.length:
        purpose = "Its body is so small that one kernel runs every turn."
        return ReportedLoop(runs, title, f"for all {turns}", purpose)
    return ReportedLoop(runs, title, f"for each of {turns}", "Every turn runs these kernels.")


def argument_names(routine: Control, count: int) -> Sequence[str]:
    if not isinstance(routine, Scan | While):
        return ["operand"] * count
    constants = routine.constants
    carries = routine.carries if isinstance(routine, Scan) else count - constants
    return (
        ["constant"] * constants + ["carry"] * carries + ["entry"] * (count - constants - carries)
    )
