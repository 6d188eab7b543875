"""Shows the plans for some nodes without running them."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lazy.graph.node import Node, Origin
from lazy.scheduler import describe
from lazy.scheduler.batches import batches_for
from lazy.scheduler.budget import format_size
from lazy.scheduler.placement.choice import Choice, Estimate
from lazy.scheduler.plan import Plan
from lazy.scheduler.program import Captured
from lazy.scheduler.realize import lock
from lazy.scheduler.schedule import schedule


@dataclass(frozen=True)
class KernelSummary:
    name: str
    device: str
    source: str
    lines: tuple[Origin, ...]
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    launches: int  # More than one in a loop over blocks.
    is_repeat: bool  # Whether it recomputes what was dropped to save memory.


@dataclass(frozen=True, repr=False)
class Explanation:
    kernels: list[KernelSummary]
    peak_bytes: int  # The most held at once, inputs included.
    choices: list[Choice]  # Of a device, for each plan.

    def __repr__(self) -> str:
        count = len(self.kernels)
        devices = " and ".join(dict.fromkeys(kernel.device for kernel in self.kernels))
        if not count:
            return "nothing to run"
        return (
            f"{count} kernel{'s' * (count > 1)} on {devices}, peak {format_size(self.peak_bytes)}"
        )

    def __str__(self) -> str:
        blocks = ["\n".join([repr(self), *(line for each in self.choices for line in _told(each))])]
        for number, kernel in enumerate(self.kernels, 1):
            facts = [
                *(f"from   {line}" for line in kernel.lines),
                *(f"reads  {each}" for each in kernel.reads),
                *(f"writes {each}" for each in kernel.writes),
                textwrap.indent(kernel.source, "| "),
            ]
            body = textwrap.indent("\n".join(facts), "  ")
            again = ", recomputed" if kernel.is_repeat else ""
            looped = f", for each of {kernel.launches} blocks" if kernel.launches > 1 else ""
            blocks.append(
                f"kernel {number} on {kernel.device}{looped}{again}: {kernel.name}\n{body}"
            )
        return "\n\n".join(blocks)


def explain_nodes(targets: Sequence[Node]) -> Explanation:
    kernels: list[KernelSummary] = []
    with lock:
        scheduled, _ = schedule(batches_for(targets))
    for (captured, *_), executable, *_ in scheduled:
        kernels += _summaries(executable.plan, captured, len(kernels) + 1)
    peaks = (each.captured.held_bytes + each.executable.extra_bytes for each in scheduled)
    return Explanation(kernels, max(peaks, default=0), [each.choice for each in scheduled])


def _summaries(whole: Plan, captured: Captured, first: int) -> Iterator[KernelSummary]:
    writers: dict[tuple[int, int], int] = {}
    for number, (plan, step, times) in enumerate(whole.launches(), first):
        labels = {
            n: f"{plan.slots[n].dtype}{list(plan.slots[n].shape)}"
            for n in step.inputs + step.outputs
        }
        reads = [
            labels[slot]
            + (f" from kernel {writers[id(plan), slot]}" if (id(plan), slot) in writers else "")
            + (f", not fused: {step.unfused[order]}" if order in step.unfused else "")
            for order, slot in enumerate(step.inputs)
        ]
        writers.update({(id(plan), slot): number for slot in step.outputs})
        yield KernelSummary(
            describe.name_of(step),
            step.device,
            describe.source_of(step),
            describe.lines_of(step, captured),
            tuple(reads),
            tuple(labels[slot] for slot in step.outputs),
            times,
            step.is_repeat,
        )


def _told(choice: Choice) -> Iterator[str]:
    yield f"{choice.device} was chosen because {choice.reason}"
    for name, candidate in choice.candidates.items():
        yield f"  {name}: {_estimated(candidate) if isinstance(candidate, Estimate) else candidate}"


def _estimated(estimate: Estimate) -> str:
    once = f", and {1000 * estimate.once:.3g} ms once" if estimate.once else ""
    note = f", with {estimate.note}" if estimate.note else ""
    return f"about {1000 * estimate.each_run:.3g} ms a run{once}{note}"
