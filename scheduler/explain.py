"""Shows the plans for some nodes without running them."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lazy.graph.node import Node, Origin
from lazy.scheduler import describe
from lazy.scheduler.batches import batches_for
from lazy.scheduler.cache import record_of
from lazy.scheduler.executor import Executable
from lazy.scheduler.placement.choice import Choice, Estimate
from lazy.scheduler.program import Captured
from lazy.scheduler.realize import lock


@dataclass(frozen=True)
class KernelSummary:
    name: str
    device: str
    source: str
    lines: tuple[Origin, ...]
    reads: tuple[str, ...]
    writes: tuple[str, ...]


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
        return f"{count} kernel{'s' * (count > 1)} on {devices}, peak {_size(self.peak_bytes)}"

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
            blocks.append(f"kernel {number} on {kernel.device}: {kernel.name}\n{body}")
        return "\n\n".join(blocks)


def explain_nodes(targets: Sequence[Node]) -> Explanation:
    kernels: list[KernelSummary] = []
    choices: list[Choice] = []
    peak_bytes = 0
    given: set[Node] = set()
    with lock:
        for batch in batches_for(targets):
            captured = batch.capture(given)
            executable, choice = record_of(captured.program).prepare(captured)
            choices.append(choice)
            kernels += _summaries(executable, captured, len(kernels) + 1)
            peak_bytes = max(peak_bytes, executable.peak_bytes)
            given.update(batch.outputs)
    return Explanation(kernels, peak_bytes, choices)


def _summaries(executable: Executable, captured: Captured, first: int) -> Iterator[KernelSummary]:
    labels = [f"{slot.dtype}{list(slot.shape)}" for slot in executable.plan.slots]
    writers: dict[int, int] = {}
    for number, step in enumerate(executable.plan.steps, first):
        reads = [
            labels[slot]
            + (f" from kernel {writers[slot]}" if slot in writers else "")
            + (f", not fused: {step.unfused[slot]}" if slot in step.unfused else "")
            for slot in step.inputs
        ]
        writers.update(dict.fromkeys(step.outputs, number))
        yield KernelSummary(
            describe.name_of(step),
            step.device,
            describe.source_of(step),
            describe.lines_of(step, captured),
            tuple(reads),
            tuple(labels[slot] for slot in step.outputs),
        )


def _told(choice: Choice) -> Iterator[str]:
    yield f"{choice.device} was chosen because {choice.reason}"
    for name, candidate in choice.candidates.items():
        yield f"  {name}: {_estimated(candidate) if isinstance(candidate, Estimate) else candidate}"


def _estimated(estimate: Estimate) -> str:
    once = f", and {1000 * estimate.once:.3g} ms once" if estimate.once else ""
    note = f", with {estimate.note}" if estimate.note else ""
    return f"about {1000 * estimate.each_run:.3g} ms a run{once}{note}"


def _size(nbytes: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if nbytes >= scale:
            return f"{nbytes / scale:.1f} {unit}"
    return f"{nbytes} bytes"
