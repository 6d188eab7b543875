"""What is known of one program: its runs, where it has been placed, and its plans there."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from lazy.devices.contract import DeviceError
from lazy.devices.registry import HOST, HOST_DEVICES, device_named, memory_of
from lazy.graph.node import Node
from lazy.graph.ops import Op
from lazy.scheduler.capture.program import Captured, Program
from lazy.scheduler.control.pruning import pruned
from lazy.scheduler.control.routines import control_of
from lazy.scheduler.memory.plans import Plans
from lazy.scheduler.placement.assign import Refused, assign
from lazy.scheduler.placement.choice import Choice, Input, choose, too_little_memory
from lazy.scheduler.placement.demand import Demand, demand_of
from lazy.scheduler.plan.records import Plan
from lazy.scheduler.requests.batches import Batch
from lazy.scheduler.requests.donation import Donations
from lazy.scheduler.runtime import replicas
from lazy.scheduler.runtime.executable import Executable
from lazy.scheduler.storage.plans import PlanStore

_PLACEMENTS_PER_PROGRAM = 4  # One for each device, and each way that its inputs lie.
DONATIONS_PER_PLACEMENT = 4
# Choosing a device takes longer than a small plan runs. A loop moves this much later, at most.
_RUNS_PER_SKIPPED_CHOICE = 8

_Memories: TypeAlias = tuple[str, ...]


class Reconsider(Exception):
    """The GPU that was chosen has been ruled out, so the program must be placed again."""


class Request(NamedTuple):
    """One batch of a request, captured."""

    captured: Captured
    record: Record
    donated: Donations
    batch: Batch


class Placement:
    """A program whose instructions have devices, and its plans."""

    def __init__(self, program: Program, memories: _Memories) -> None:
        self.program, self.memories = program, memories
        self.plan: Plan | None = None  # With no input donated, and no budget.
        self._plans: dict[frozenset[int], Plans] = {}

    @functools.cached_property
    def store(self) -> PlanStore:
        return PlanStore(self.program)

    def plans(self, donated: frozenset[int]) -> Plans:
        if (known := self._plans.get(donated)) is None:
            assert self.plan
            known = Plans(self.store, self.plan, donated, self.memories)
            keep(self._plans, donated, known, DONATIONS_PER_PLACEMENT)
        return known


class Placed(NamedTuple):
    request: Request
    placement: Placement
    choice: Choice
    # Inputs that are read from a replica. One lasts as long as its original, so it is not donated.
    replicated: frozenset[int] = frozenset()

    @property
    def donated(self) -> frozenset[int]:
        return frozenset(self.request.donated) - self.replicated

    def result_memories(self) -> dict[Node, str]:
        """Where each output's instruction runs. A rewrite or a budget may leave it elsewhere."""
        program = self.placement.program
        return {
            node: memory_of(str(program.instructions[position].device)) if node.size else HOST
            for node, position in zip(self.request.batch.outputs, program.outputs, strict=True)
        }

    @contextlib.contextmanager
    def on_trial(self, *, is_budgeted: bool) -> Iterator[None]:
        """Rules out a GPU that nobody pinned, if planning for it fails or the plan is too large."""
        record, name = self.request.record, self.choice.device
        if name in HOST_DEVICES or record.program.default_device:
            yield
            return
        try:
            yield
            needed = self.placement.plans(self.donated).fastest.needs.get(name, 0)
            free = device_named(name).memory.obtainable_bytes()
        except DeviceError as error:
            record.ruled_out[name] = str(error)
        else:
            if free is None or is_budgeted or not (why := too_little_memory(needed, free)):
                return
            record.ruled_out[name] = why
        raise Reconsider


class Record:
    """A program's runs so far, and its placements."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.ruled_out: dict[str, str] = {}  # Why each of some GPUs cannot run it.
        self.simple: Executable | None = None  # What last ran, if that is simple and small.
        self._runs = self._choose_again_at = 0
        self._usual: tuple[Placement, Choice] | None = None
        self._last_inputs: set[int] = set()
        self._placements: dict[tuple[str, _Memories], Placement] = {}

    @functools.cached_property
    def has_loops(self) -> bool:
        return any(map(control_of, self.program.instructions))

    @functools.cached_property
    def _demand(self) -> Demand:
        return demand_of(self.program)

    def count_run(self, captured: Captured) -> None:
        self._runs += 1
        if self._runs >= self._choose_again_at:
            self._last_inputs = {node.serial for node in captured.data}

    def simple_plan(self, data: Sequence[Node]) -> Executable | None:
        """The plan of the last run, if that needs no stage again: there is nothing to decide."""
        return self.simple if self.simple and self._usual_for(data) else None

    def _usual_for(self, data: Sequence[Node]) -> tuple[Placement, Choice] | None:
        if self._runs >= self._choose_again_at:
            return None
        for node in data:
            if node.buffer is None or node.buffer.location not in HOST_DEVICES:
                return None
        return self._usual

    def place(self, request: Request, expected: Mapping[Node, str], *, is_budgeted: bool) -> Placed:
        """`expected` has the memories for the results of earlier plans that have not run yet."""
        data = request.captured.data
        if not is_budgeted and (usual := self._usual_for(data)):
            return Placed(request, *usual)
        inputs = [self._input(node, expected) for node in data]
        choice = self._choose(inputs)
        near = memory_of(choice.device)
        memories = tuple(near if near in each.memories else each.memories[0] for each in inputs)
        placement = self._placement(request.captured, choice.device, memories)
        if not is_budgeted and {near, *memories} == {HOST}:
            self._usual = placement, choice
            self._choose_again_at = self._runs + 1 + self._runs // _RUNS_PER_SKIPPED_CHOICE
        replicated = (n for n in request.donated if inputs[n].memories[0] != memories[n])
        return Placed(request, placement, choice, frozenset(replicated))

    def place_on(self, request: Request, choice: Choice) -> Placed:
        """For a choice that has been made already, with all inputs in main memory."""
        memories = (HOST,) * len(request.captured.data)
        return Placed(request, self._placement(request.captured, choice.device, memories), choice)

    def _placement(self, captured: Captured, device: str, memories: _Memories) -> Placement:
        if (placement := self._placements.get((device, memories))) is None:
            placement = Placement(self._assigned(captured, device, memories), memories)
            keep(self._placements, (device, memories), placement, _PLACEMENTS_PER_PROGRAM)
        self._choose_again_at, self.simple = 0, None
        return placement

    def _assigned(self, captured: Captured, device: str, memories: _Memories) -> Program:
        try:
            return assign(pruned(self.program), device, memories)
        except Refused as refused:
            raise DeviceError(f"{refused}, at {captured.nodes[refused.position].origin}") from None
        except DeviceError as error:
            if device in HOST_DEVICES or self.program.default_device:
                raise
            self.ruled_out[device] = str(error)
            raise Reconsider from None

    def _choose(self, inputs: list[Input]) -> Choice:
        if pinned := self.program.default_device:
            return Choice(pinned, "it is pinned", {})
        choice = choose(self._demand, inputs, self._runs + 1, self.ruled_out)
        if choice.device == "numpy" and self.program.will_repeat:
            return Choice("cpu", "it is replayed, which is worth compiling", {})
        return choice

    def _input(self, node: Node, expected: Mapping[Node, str]) -> Input:
        is_fresh = node.op is Op.DATA and node.serial not in self._last_inputs
        if node.buffer is None:  # An earlier plan's result, or a stand-in that `explain` was given.
            memory = expected.get(node) or memory_of(node.device or "cpu")
            return Input(node.nbytes, [memory], is_fresh)
        return Input(node.nbytes, list(replicas.copies_of(node.buffer)), is_fresh)


def keep(cache: dict[Any, Any], key: object, value: object, most: int) -> None:
    if len(cache) >= most:
        cache.pop(next(iter(cache)), None)
    cache[key] = value


def place(requests: Sequence[Request], *, is_budgeted: bool) -> list[Placed]:
    """The stage that gives each instruction a device."""
    placed: list[Placed] = []
    expected: dict[Node, str] = {}
    for each in requests:
        if placed:
            expected |= placed[-1].result_memories()
        placed.append(each.record.place(each, expected, is_budgeted=is_budgeted))
    return placed
