"""Shows the plans for some nodes without running them."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lazy.fusion.ir import Primitive
from lazy.graph.node import Node, Origin
from lazy.graph.ops import CONSTANTS, VIEWS
from lazy.scheduler import describe
from lazy.scheduler.executor import Executable, executable_for
from lazy.scheduler.program import Captured
from lazy.scheduler.realize import batches_for, lock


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

    def __repr__(self) -> str:
        count = len(self.kernels)
        devices = " and ".join(dict.fromkeys(kernel.device for kernel in self.kernels))
        if not count:
            return "nothing to run"
        return f"{count} kernel{'s' * (count > 1)} on {devices}, peak {_size(self.peak_bytes)}"

    def __str__(self) -> str:
        blocks = [repr(self)]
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
    peak_bytes = 0
    given: set[Node] = set()
    with lock:
        for batch in batches_for(targets):
            captured = batch.capture(given)
            executable = executable_for(captured.program)
            kernels += _summaries(executable, captured, len(kernels) + 1)
            peak_bytes = max(peak_bytes, _peak_bytes(executable, captured))
            given.update(batch.outputs)
    return Explanation(kernels, peak_bytes)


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


def _peak_bytes(executable: Executable, captured: Captured) -> int:
    plan = executable.plan
    # The buffer whose memory each live one uses: an unfused view keeps its source alive.
    owners = {slot: slot for slot in range(len(captured.data))}
    users = dict.fromkeys(owners, 1)
    peak = live = sum(node.nbytes for node in captured.data)
    sizes = [slot.nbytes for slot in plan.slots]
    for step, launcher in zip(plan.steps, executable.launchers, strict=True):
        op = step.work.op if isinstance(step.work, Primitive) else None
        for slot in step.outputs:
            owners[slot] = owner = owners[step.inputs[0]] if op in VIEWS else slot
            users[owner] = users.get(owner, 0) + 1
            if op in VIEWS or op in CONSTANTS:
                sizes[slot] = 0
            live += sizes[slot]
        peak = max(peak, live + launcher.workspace_bytes)
        for slot in step.frees:
            users[owners[slot]] -= 1
            if not users[owners[slot]]:
                live -= sizes[owners[slot]]
    return peak


def _size(nbytes: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if nbytes >= scale:
            return f"{nbytes / scale:.1f} {unit}"
    return f"{nbytes} bytes"
