"""Writes a report as text."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterator

from lazy.scheduler.diagnostics.describe import counted
from lazy.scheduler.diagnostics.report.records import Phase, Report, ReportedKernel, Storage
from lazy.scheduler.memory.budget import format_size
from lazy.scheduler.placement.choice import Choice, Estimate

_BUFFERS_NAMED = 3


def summary(report: Report) -> str:
    if not report.kernels:
        return "nothing to run"
    devices = " and ".join(dict.fromkeys(kernel.device for kernel in report.kernels))
    budget = f" of {format_size(report.budget_bytes)}" if report.budget_bytes else ""
    if report.home:
        budget = f", with {format_size(max(report.home_bytes))}{budget} on {report.home}"
    peak = format_size(report.peak_bytes)
    return f"{counted(len(report.kernels), 'kernel')} on {devices}, peak {peak}{budget}"


def in_full(report: Report) -> str:
    choices = dict.fromkeys("\n".join(_choice(choice)) for choice in report.choices)
    blocks = ["\n".join([summary(report), *choices, *_peak(report), *_remedies(report)])]
    for number, kernel in enumerate(report.kernels, 1):
        body = textwrap.indent("\n".join(_facts(report, kernel)), "  ")
        looped = "".join(f", {report.loops[loop].phrase}" for loop in kernel.loops)
        again = ", recomputed" if kernel.is_repeat else ""
        phases = "" if kernel.phases == (Phase.FORWARD,) else f", {' and '.join(kernel.phases)}"
        title = f"kernel {number} on {kernel.device}{phases}{looped}{again}: {kernel.name}"
        blocks.append(f"{title}\n{body}")
    return "\n\n".join(blocks)


def candidates(choice: Choice) -> dict[str, str]:
    """What the planner expected of each device, or why it ruled it out."""
    return {
        name: _estimated(each) if isinstance(each, Estimate) else each
        for name, each in choice.candidates.items()
    }


def _choice(choice: Choice) -> Iterator[str]:
    yield f"{choice.device} was chosen because {choice.reason}"
    yield from (f"  {name}: {verdict}" for name, verdict in candidates(choice).items())


def _estimated(estimate: Estimate) -> str:
    once = f", and {1000 * estimate.once:.3g} ms once" if estimate.once else ""
    note = f", with {estimate.note}" if estimate.note else ""
    return f"about {1000 * estimate.each_run:.3g} ms a run{once}{note}"


def _peak(report: Report) -> Iterator[str]:
    if report.peak_kernel is None:
        return
    alive = report.at_peak()
    by_role: Counter[str] = Counter()
    for holding in alive:
        by_role[report.buffers[holding.buffer].role] += holding.nbytes
    by_role["scratch and spare"] = report.peak_bytes - by_role.total()
    shares = (f"{format_size(size)} {role}" for role, size in by_role.most_common() if size > 0)
    yield f"the peak is at kernel {report.peak_kernel + 1}: {', '.join(shares) or 'nothing'}"
    for holding in filter(lambda each: each.nbytes, alive[:_BUFFERS_NAMED]):
        buffer = report.buffers[holding.buffer]
        op = report.ops[buffer.op]
        yield f"  {format_size(holding.nbytes):>10}  {buffer.type}  {op.name}  {op.line or ''}"


def _remedies(report: Report) -> Iterator[str]:
    yield from (f"{loop.title}. {loop.purpose}" for loop in report.loops if loop.cut)
    if again := sum(kernel.recomputed_flops * kernel.launches for kernel in report.kernels):
        share = again / sum(kernel.flops * kernel.launches for kernel in report.kernels)
        yield f"{share:.1%} of the arithmetic computes values again, so that they need not be kept"
    if report.unbudgeted:
        yield f"with no budget the peak would be {format_size(report.unbudgeted.peak_bytes)}"


def _facts(report: Report, kernel: ReportedKernel) -> Iterator[str]:
    yield from (f"from   {line}  {report.source_lines[line]}".rstrip() for line in kernel.lines)
    if kernel.module:
        yield f"in     {'.'.join(kernel.module)}"
    for buffer, writer, unfused, part in kernel.reads:
        source = "" if writer is None else f" from kernel {writer + 1}, not fused: {unfused}"
        read = report.buffers[buffer]
        source += f" from the file {read.file}" * bool(read.file)
        yield f"reads  {part and f'{part} of '}{read.type}{source}"
    for written in (report.buffers[buffer] for buffer in kernel.writes):
        yield f"writes {written.type}" + f" {written.storage}" * (written.storage != Storage.NEW)
    yield f"moves  {format_size(kernel.bytes_moved)} for {counted(kernel.flops, 'FLOP', 'FLOP')}"
    yield textwrap.indent(kernel.source, "| ")
