"""Turns a report into data for other programs: JSON's types, or a NetworkX graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lazy.scheduler.diagnostics.profiler import Profile
from lazy.scheduler.diagnostics.report.records import BlockSummary, Report, ReportedKernel
from lazy.scheduler.diagnostics.timings import by_step
from lazy.viz.text import candidates

FORMAT_VERSION = 1

Times = Sequence[float | None]


def measured(report: Report, profile: Profile) -> Times:
    """For each kernel, the mean seconds that its launches took in one run of the plan."""
    if not isinstance(profile, Profile):
        raise TypeError(
            f"expected the value of `with lazy.profile()`, not {type(profile).__name__}"
        )
    launches = by_step(profile.events)
    times = [
        kernel.launches * sum(each.seconds for each in own) / len(own)
        if (own := launches.get(id(kernel.step)))
        else None
        for kernel in report.kernels
    ]
    if times and all(each is None for each in times):
        raise ValueError(
            "the profile holds no run of this plan; explain some tensors, and then realize the "
            "same ones inside `with lazy.profile()`"
        )
    return times


def as_data(report: Report, times: Times | None) -> dict[str, Any]:
    """Records name one another, and lines, by their places in these lists."""
    lines = {line: number for number, line in enumerate(report.source_lines)}
    return {
        "format": "lazy plan",
        "version": FORMAT_VERSION,
        "peak_bytes": report.peak_bytes,
        "peak_kernel": report.peak_kernel,
        "budget_bytes": report.budget_bytes,
        "unbudgeted": report.unbudgeted and report.unbudgeted._asdict(),
        "other_bytes": report.other_bytes,
        "home": report.home,
        "home_bytes": report.home_bytes,
        "choices": [
            {"device": each.device, "reason": each.reason, "candidates": candidates(each)}
            for each in report.choices
        ],
        "lines": [
            {"file": line.file, "line": line.line, "text": text}
            for line, text in report.source_lines.items()
        ],
        "ops": [vars(op) | {"line": lines[op.line] if op.line else None} for op in report.ops],
        "buffers": [vars(buffer) for buffer in report.buffers],
        "holdings": [holding._asdict() for holding in report.holdings],
        "loops": [loop._asdict() | {"cut": _cut(loop.cut)} for loop in report.loops],
        "kernels": [
            _fields(kernel)
            | {
                "lines": [lines[line] for line in kernel.lines],
                "line": lines[kernel.line] if kernel.line else None,
                "reads": [read._asdict() for read in kernel.reads],
                "seconds": times[number] if times else None,
            }
            for number, kernel in enumerate(report.kernels)
        ],
    }


def _cut(blocks: BlockSummary | None) -> dict[str, Any] | None:
    return blocks and {"op": blocks.op, "axis": blocks.axis, "shapes": blocks.shapes}


def _fields(kernel: ReportedKernel) -> dict[str, Any]:
    return {name: value for name, value in vars(kernel).items() if name != "step"}


def as_networkx(report: Report, view: str) -> Any:
    import networkx

    graph = networkx.DiGraph()
    if view == "built":
        for number, op in enumerate(report.ops):
            facts = {"name": str(op.name), "kind": str(op.kind), "phase": str(op.phase)}
            place = {"line": str(op.line or ""), "module": ".".join(op.module)}
            graph.add_node(f"op {number}", **facts, type=op.type, **place)
            graph.add_edges_from((f"op {source}", f"op {number}") for source in op.inputs)
        return graph

    for number, kernel in enumerate(report.kernels, 1):
        graph.add_node(
            name := f"kernel {number}",
            kind="kernel",
            name=kernel.name,
            device=kernel.device,
            phase=" and ".join(kernel.phases),
            module=".".join(kernel.module),
            lines=", ".join(map(str, kernel.lines)),
            launches=kernel.launches,
            is_repeat=kernel.is_repeat,
            bytes_moved=kernel.bytes_moved,
            flops=kernel.flops,
        )
        for read in {each.buffer: each for each in kernel.reads}.values():
            buffer = report.buffers[read.buffer]
            if read.writer is not None:
                source = f"kernel {read.writer + 1}"
            elif buffer.writer is None:
                source = f"input {read.buffer}"
                graph.add_node(source, kind="input", name=str(buffer.role), type=buffer.type)
            else:  # A loop's running total, before its first block.
                continue
            earlier = graph.get_edge_data(source, name, {}).get("nbytes", 0)
            graph.add_edge(source, name, nbytes=earlier + buffer.nbytes, unfused=read.unfused or "")
    return graph
