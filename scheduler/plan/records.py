"""The plan: plain data that the executor runs and `explain` shows. It holds no tensor."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple, TypeVar

from lazy.devices.registry import HOST_DEVICES
from lazy.fusion.ir.kernels import Call, Copy, Kernel, Primitive
from lazy.fusion.ir.overwrite import may_overwrite
from lazy.fusion.ir.recurrence import Recurrence
from lazy.fusion.ir.work import Generated, Work
from lazy.fusion.refusals import Refusal
from lazy.graph.build import Bounds
from lazy.graph.dtypes import DType
from lazy.graph.node import Shape
from lazy.graph.ops import Op
from lazy.scheduler.control.bodies import BodyPath

T = TypeVar("T")


class Slot(NamedTuple):
    """A buffer. Steps name it by its place in `Plan.slots`."""

    shape: Shape
    dtype: DType
    position: int  # The instruction that it holds, or is on the way to.

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Start(NamedTuple):
    """A scalar that tells a loop's body where its block begins, at `scale` elements a unit."""

    slot: int
    scale: int
    dtype: DType


class Body(NamedTuple):
    plan: Plan
    blocks: range  # The unit at which each turn begins. A scan's units are its entries.


class Filled(NamedTuple):
    """A loop's output of which each turn gives a block, along an axis."""

    axis: int
    scale: int  # Elements a unit.


class TiledAxis(NamedTuple):
    """The axis along which a loop cuts an instruction's value into blocks."""

    position: int
    shape: Shape  # Before it is cut.
    axis: int
    readers: tuple[int, ...]  # If it is made whole before the loop, those that take its blocks.


class Tiled(NamedTuple):
    """What a loop over blocks has cut, for `explain`."""

    units: int
    axes: tuple[TiledAxis, ...]


class Carried(NamedTuple):
    """A loop's output that each turn takes and replaces. It begins as one of the step's inputs."""

    first: int
    stays: bool = False  # Whether every turn leaves it in the buffer that it was in.


class Flow(Enum):
    """What decides which of a loop's bodies run."""

    COUNTED = auto()  # Each runs for each of its blocks.
    WHILE = auto()  # The one body runs for as long as the first output is true.
    BRANCH = auto()  # The last input picks one, whose results are the outputs.


class Room(NamedTuple):
    """Where the buffers of one body of a native loop are."""

    layout: Layout  # From the start of the loop's workspace.
    registers: dict[int, int]  # By slot, for those whose address changes from turn to turn.
    packed: dict[int, int]  # By step, the offset of a constant that is packed once for its matmul.


class Frame(NamedTuple):
    """The memory of a loop that native code runs. `frames.py` explains its registers."""

    nbytes: int
    rooms: tuple[Room, ...]  # By body. They share their memory.
    targets: tuple[int, ...]  # By output, the register at whose address a turn leaves its result.
    sources: dict[int, int]  # By register, the one whose address it takes after a turn.
    outputs: dict[int, int]  # By register, the output at whose buffer it begins.
    firsts: dict[int, int]  # For other registers, the offset in the workspace at which they begin.


@dataclass(frozen=True)
class LoopPlan:
    """The work of a step that runs other plans: a scan, a while loop, a branch, or tiled work.

    A body gets the step's first `constants` inputs, and then the values so far of the outputs that
    are not filled. It gives the next value of each of those, and the block of each that is filled.
    Its scalars are the step's arguments, and then the starts.
    """

    bodies: tuple[Body, ...]  # A last, smaller block has its own.
    starts: tuple[Start, ...]
    outputs: tuple[bytes | Carried | Filled, ...]  # Bytes are a first value for every element.
    constants: int
    flow: Flow = Flow.COUNTED
    # The position of the user's loop. Its bodies' positions are then in programs of their own.
    position: int | None = None
    frame: Frame | None = None  # Without one, Python drives the loop.
    tiled: Tiled | None = None

    @property
    def carries(self) -> list[int]:
        """The outputs that bodies take, in order."""
        return [n for n, kind in enumerate(self.outputs) if not isinstance(kind, Filled)]

    def turns(self, body: Body) -> int:
        """How often a body runs. Where only the run can tell, it counts once."""
        return len(body.blocks) if self.flow is Flow.COUNTED else 1


@dataclass(frozen=True)
class Step:
    work: Work | Copy | LoopPlan
    device: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    workspace_bytes: int
    arguments: tuple[int, ...] = ()  # The program's scalars, by slot.
    ops: tuple[Op, ...] = ()
    positions: tuple[int, ...] = ()  # The instructions that it computes.
    # For the inputs that an earlier step made, by their order, why the two steps are apart.
    unfused: dict[int, Refusal] = field(default_factory=dict)
    is_repeat: bool = False  # Whether it recomputes what was dropped to save memory.

    @property
    def is_placed(self) -> bool:
        """Whether the step can write its outputs at given addresses in main memory."""
        return self.device in HOST_DEVICES and isinstance(self.work, Generated)

    @property
    def is_write(self) -> bool:
        """Whether it changes a part of its first input: in place if it may, else in a copy."""
        return isinstance(self.work, Kernel | Primitive) and self.work.in_place

    @property
    def updates(self) -> list[tuple[int, int]]:
        """Each output that begins as an input and is changed where it lies, with that input."""
        if isinstance(self.work, Recurrence):
            firsts = self.inputs[len(self.inputs) - self.work.carries :]
            return list(zip(self.outputs, firsts, strict=False))
        if not isinstance(self.work, LoopPlan):
            return [(self.outputs[0], self.inputs[0])] if self.is_write else []
        kinds = zip(self.outputs, self.work.outputs, strict=True)
        return [
            (n, self.inputs[kind.first])
            for n, kind in kinds
            if type(kind) is Carried and kind.stays
        ]

    @property
    def has_effects(self) -> bool:
        return isinstance(self.work, Call) and self.work.routine.has_effects

    @property
    def may_fail(self) -> bool:
        if isinstance(self.work, LoopPlan):
            return any(plan.checks or plan.settled for plan, _ in self.work.bodies)
        return isinstance(self.work, Call) and self.work.routine.may_raise and not self.has_effects

    @property
    def loop(self) -> LoopPlan | None:
        return self.work if isinstance(self.work, LoopPlan) else None


class Check(NamedTuple):
    """Fails the run unless the two buffers' single values are within bounds."""

    least: int
    greatest: int
    bounds: Bounds
    position: int
    path: BodyPath = ()  # To the body that the position is in, if that was unrolled into this one.


class Layout(NamedTuple):
    """Where a plan's temporaries and its steps' workspaces lie in one arena."""

    arena_bytes: int
    offsets: dict[int, int]  # Each packed buffer's offset in the arena, by slot.
    workspaces: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Plan:
    slots: tuple[Slot, ...]  # The inputs come first, in order.
    lent: int  # How many inputs there are.
    steps: tuple[Step, ...]
    checks: tuple[Check, ...]
    results: tuple[int, ...]  # No step writes one that is empty.
    donated: frozenset[int] = frozenset()  # The inputs that nothing else will read again.
    on_disk: frozenset[int] = frozenset()
    keeps_copies: bool = True  # Whether an input's copy on another device stays for the next run.
    layout: Layout | None = None  # Without one, each step allocates for itself.
    # For the body of a user's loop, how many of its results are carries. Its donated inputs are the
    # loop's own, and so no loss if it fails. Its other results are written where they are to stay.
    carries: int | None = None
    # Temporaries that the next run may want in other sizes, and so get blocks with room to spare.
    varying: frozenset[int] = frozenset()

    @functools.cached_property
    def kept(self) -> frozenset[int]:
        """The buffers that are never freed."""
        checked = (slot for check in self.checks for slot in (check.least, check.greatest))
        lent = set(range(self.lent)) - self.donated
        return frozenset([*lent, *self.results, *self.arrivals.values(), *checked])

    @functools.cached_property
    def arrivals(self) -> dict[int, int]:
        """Maps an input's slot to its copy on another device, which is kept for the next run."""
        copies = (step for step in self.steps if isinstance(step.work, Copy) and self.keeps_copies)
        return {step.inputs[0]: step.outputs[0] for step in copies if step.inputs[0] < self.lent}

    @functools.cached_property
    def checked(self) -> int:
        """How many steps must run before the index checks can be made."""
        slots = {slot for check in self.checks for slot in (check.least, check.greatest)}
        ends = (n for n, step in enumerate(self.steps, 1) if not slots.isdisjoint(step.outputs))
        return max(ends, default=0)

    @functools.cached_property
    def settled(self) -> int:
        """How many steps must run before no index check or library call can fail the plan."""
        return max([self.checked, *(n for n, step in enumerate(self.steps, 1) if step.may_fail)])

    @functools.cached_property
    def frees(self) -> list[list[int]]:
        """For each step, the buffers to free after it.

        No input is freed while the plan can fail.
        """
        last = {slot: n for n, step in enumerate(self.steps) for slot in step.outputs + step.inputs}
        frees: list[list[int]] = [[] for _ in range(len(self.steps) + 1)]
        guarded = self.lent if self.carries is None else 0
        for slot in last.keys() - self.kept:
            frees[max(last[slot], self.settled if slot < guarded else 0)].append(slot)
        return frees[:-1]

    @functools.cached_property
    def reuses(self) -> dict[int, int]:
        """Maps each output that is written in place to the buffer that it overwrites."""
        # NumPy and libraries may keep a view of what they read, or give one.
        foreign = (each for each in self.steps if not (each.is_placed or each.loop))
        viewed = {slot for step in foreign for slot in step.inputs + step.outputs}
        allows = functools.cache(may_overwrite)  # The layers of a stack have equal kernels.
        results, reuses = set(self.results[: self.carries]), dict(self._overwritten_bases())
        for step, frees in zip(self.steps, self.frees, strict=True):
            dying = {n for n in frees if step.inputs.count(n) == 1} - viewed - self.on_disk
            for order, new in enumerate(
                step.outputs if step.is_placed and not step.is_write else ()
            ):
                for old in sorted(dying) if new not in self.on_disk else ():
                    first, second = self.slots[old], self.slots[new]
                    if (
                        (first.dtype, first.nbytes) == (second.dtype, second.nbytes)
                        and (old >= self.lent or new in results)
                        and allows(step.work, step.inputs.index(old), order)
                    ):
                        dying.remove(old)
                        reuses[new] = old
                        break
        return reuses

    def copies_base(self, step: Step) -> bool:
        return step.is_write and step.outputs[0] not in self.reuses

    def _overwritten_bases(self) -> Iterator[tuple[int, int]]:
        """The output and the base of each write, or carry of an inner loop, that needs no copy."""
        barred = set(self.on_disk)
        for step in self.steps:
            if isinstance(step.work, Primitive) and not step.is_write:
                barred.update(step.outputs)  # NumPy's results may have any strides.
        living: Counter[int] = Counter()  # The views of each buffer.
        for step, frees in zip(self.steps, self.frees, strict=True):
            # An outermost loop starts again if it is interrupted, so it leaves its inputs alone.
            for new, old in step.updates if step.is_write or self.carries is not None else ():
                is_dead = old in frees and step.inputs.count(old) == 1 and not living[old]
                is_unread = not isinstance(step.work, Kernel) or may_overwrite(step.work, 0, 0)
                fits = self.slots[old].dtype == self.slots[new].dtype and new not in self.on_disk
                if is_dead and is_unread and fits and old not in barred:
                    yield new, old
            living.update(self.views[slot] for slot in step.outputs if slot in self.views)
            living.subtract(self.views[slot] for slot in frees if slot in self.views)

    @functools.cached_property
    def views(self) -> dict[int, int]:
        """Maps each unfused view to the buffer behind it."""
        views: dict[int, int] = {}
        for step in self.steps:
            if isinstance(step.work, Primitive) and step.work.is_view:
                views[step.outputs[0]] = views.get(step.inputs[0], step.inputs[0])
        return views

    def origin_of(self, slot: int) -> int:
        """The buffer that first owned the memory which this slot reuses."""
        return self._origins.get(slot, slot)

    @functools.cached_property
    def _origins(self) -> dict[int, int]:
        origins: dict[int, int] = {}
        for slot in (slot for step in self.steps for slot in step.outputs if slot in self.reuses):
            origins[slot] = origins.get(self.reuses[slot], self.reuses[slot])
        return origins

    def launches(self, times: int = 1) -> Iterator[tuple[Plan, Step, int]]:
        """Every step but the loops, with its own plan and how often it runs."""
        for step in self.steps:
            if isinstance(step.work, LoopPlan):
                for body in step.work.bodies:
                    yield from body.plan.launches(times * step.work.turns(body))
            else:
                yield self, step, times


def changed(record: T, **changes: object) -> T:
    """Like `replace`, but quicker, and it keeps what the record has cached."""
    other = object.__new__(type(record))
    vars(other).update(vars(record), **changes)
    return other
