"""Puts each kind of loop in the user's terms."""

from __future__ import annotations

from collections.abc import Sequence

from lazy.scheduler.control.routines import Branch, Control, Scan, While
from lazy.scheduler.diagnostics.describe import counted, short_line
from lazy.scheduler.diagnostics.report.records import Operation, ReportedLoop


def over_blocks(blocks: int) -> ReportedLoop:
    title = f"Loop over {blocks:,} blocks" if blocks > 1 else "The last block"
    purpose = "To keep the budget, this work runs on one block of an axis at a time."
    return ReportedLoop(blocks, title, f"for each of {counted(blocks, 'block')}", purpose)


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
