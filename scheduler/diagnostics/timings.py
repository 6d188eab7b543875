"""Sums measured launches by kernel, line and module, and lays the sums out as tables."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from lazy.graph.node import Origin
from lazy.scheduler.capture.program import Program
from lazy.scheduler.diagnostics.describe import name_of, short_line, shortened, source_line
from lazy.scheduler.plan.records import Plan, Step
from lazy.scheduler.plan.workload import Workload, workload_of

_NAME_WIDTH = 40
_SOURCE_WIDTH = 70


@dataclass(frozen=True)
class TimedLaunch:
    lines: tuple[Origin, ...]
    started: float
    seconds: float
    held_bytes: int  # What the whole engine held as the launch ended.
    program: Program = field(repr=False)
    plan: Plan = field(repr=False)
    step: Step = field(repr=False)
    modules: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return name_of(self.step, self.program)

    @property
    def device(self) -> str:
        return self.step.device

    @property
    def workload(self) -> Workload:
        return workload_of(self.plan, self.step)


@dataclass
class Timing:
    """Totals over some launches."""

    label: str
    launches: int = 0
    seconds: float = 0
    bytes_moved: float = 0
    flops: float = 0

    @property
    def gb_per_second(self) -> float:
        return self.bytes_moved / self.seconds / 1e9 if self.seconds else 0

    @property
    def gflop_per_second(self) -> float:
        return self.flops / self.seconds / 1e9 if self.seconds else 0


def by_step(events: Iterable[TimedLaunch]) -> dict[int, list[TimedLaunch]]:
    """The launches grouped by the `id` of their step."""
    launches = defaultdict(list)
    for event in events:
        launches[id(event.step)].append(event)
    return dict(launches)


def by_kernel(events: Iterable[TimedLaunch]) -> list[Timing]:
    rows: dict[object, Timing] = {}
    for alike in _alike(events):
        first = alike[0]
        written = (first.plan.slots[slot] for slot in first.step.outputs)
        types = [
            f"{slot.dtype}{list(slot.shape)}" for slot in sorted(written, key=lambda s: -s.nbytes)
        ]
        places = [*map(short_line, first.lines[:1]), f"on {first.device}"]
        label = "  ".join([shortened(first.name, _NAME_WIDTH), *types[:1], " ".join(places)])
        _add(rows.setdefault((label, first.lines, first.workload), Timing(label)), alike, 1)
    return sorted(rows.values(), key=lambda row: -row.seconds)


def by_line(events: Iterable[TimedLaunch]) -> list[Timing]:
    rows: dict[Origin | None, Timing] = {}
    for alike in _alike(events):
        for line in (lines := alike[0].lines or (None,)):
            if line not in rows:
                text = line and f"{short_line(line)}  {shortened(source_line(line), _SOURCE_WIDTH)}"
                rows[line] = Timing((text or "no line").rstrip())
            _add(rows[line], alike, 1 / len(lines))
    return sorted(rows.values(), key=lambda row: -row.seconds)


def by_module(events: Iterable[TimedLaunch]) -> list[Timing]:
    rows: dict[str, Timing] = {}
    for alike in _alike(events):
        for module in (modules := alike[0].modules or ("no module",)):
            _add(rows.setdefault(module, Timing(module)), alike, 1 / len(modules))
    return sorted(rows.values(), key=lambda row: -row.seconds)


def _alike(events: Iterable[TimedLaunch]) -> Iterator[list[TimedLaunch]]:
    """Groups the launches that have the same step, source lines and modules.

    Different lines may build the same program, and so share its steps.
    """
    for launches in by_step(events).values():
        by_lines = defaultdict(list)
        for launch in launches:
            by_lines[launch.lines, launch.modules].append(launch)
        yield from by_lines.values()


def _add(row: Timing, alike: Sequence[TimedLaunch], share: float) -> None:
    workload = alike[0].workload
    row.launches += len(alike)
    row.seconds += share * sum(launch.seconds for launch in alike)
    row.bytes_moved += share * len(alike) * workload.bytes_moved
    row.flops += share * len(alike) * workload.flops


def table(subject: str, rows: Sequence[Timing], most: int | None) -> str:
    total = sum(row.seconds for row in rows) or 1
    lines = [f"{'ms':>10} {'share':>6} {'launches':>8} {'GB/s':>7} {'GFLOP/s':>8}  {subject}"]
    for row in rows[:most]:
        lines.append(
            f"{1000 * row.seconds:10.3f} {row.seconds / total:6.1%} {row.launches:8} "
            f"{row.gb_per_second:7.1f} {row.gflop_per_second:8.1f}  {row.label}"
        )
    if rest := rows[len(lines) - 1 :]:
        seconds = sum(row.seconds for row in rest)
        lines.append(f"{1000 * seconds:10.3f} {seconds / total:6.1%} {'':25}  {len(rest)} more")
    return "\n".join(lines)
