"""Keeps what is known of recent programs, and finds the plan for the next run of one."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from lazy.devices.contract import DeviceError
from lazy.devices.registry import HOST, HOST_DEVICES, device_named, memory_of
from lazy.graph.node import Node
from lazy.graph.ops import Op
from lazy.scheduler.capture.program import Captured, Program
from lazy.scheduler.memory.checkpoints import checkpointed
from lazy.scheduler.memory.plans import Plans
from lazy.scheduler.placement.assign import Refused, assign
from lazy.scheduler.placement.choice import TINY_ELEMENTS, Choice, Input, choose, too_little_memory
from lazy.scheduler.placement.demand import Demand, demand_of
from lazy.scheduler.plan.order import with_donated
from lazy.scheduler.plan.planner import make_plan
from lazy.scheduler.plan.records import Plan
from lazy.scheduler.runtime import replicas
from lazy.scheduler.runtime.executable import Executable

_CACHED_PROGRAMS = 256
_PLANS_PER_PROGRAM = 8  # One for each device, each way that its inputs lie, and each set consumed.
# Choosing a device takes longer than a small plan runs. A loop moves this much later, at most.
_RUNS_PER_SKIPPED_CHOICE = 8

# The bytes that a plan may take from a memory, beyond its inputs.
Allowance: TypeAlias = Callable[[str], int | None]
_Memories: TypeAlias = tuple[str, ...]


class Prepared(NamedTuple):
    executable: Executable
    choice: Choice


class Record:
    """A program's runs so far, and its plans."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._runs = self._choose_again_at = 0
        self._usual: Prepared | None = None
        self._usual_donated: frozenset[int] = frozenset()
        self._last_inputs: set[int] = set()
        self._ruled_out: dict[str, str] = {}
        self._plans: dict[tuple[str, _Memories, frozenset[int]], Plans] = {}
        self._last_placed: tuple[tuple[str, _Memories], tuple[Program, Plan]] | None = None

    @functools.cached_property
    def _demand(self) -> Demand:
        return demand_of(self.program)

    def count_run(self, captured: Captured) -> None:
        self._runs += 1
        if self._runs >= self._choose_again_at:
            self._last_inputs = {node.serial for node in captured.data}

    def usual(self, captured: Captured, donated: frozenset[int]) -> Prepared | None:
        """What the last run used, if there is no budget and no reason yet to choose again."""
        if self._runs >= self._choose_again_at or donated != self._usual_donated:
            return None
        for node in captured.data:
            if node.buffer is None or node.buffer.location not in HOST_DEVICES:
                return None
        return self._usual

    def prepare(
        self,
        captured: Captured,
        donated: frozenset[int],
        allowance: Allowance | None = None,
        may_use_disk: bool = False,
    ) -> Prepared:
        """`donated` are the inputs that the plan may consume."""
        if allowance is None and (usual := self.usual(captured, donated)):
            return usual
        inputs = [self._input(node) for node in captured.data]
        try:
            choice = self._choose(inputs, donated, is_budgeted=allowance is not None)
            plans = self._plans_on(choice.device, inputs, donated)
        except Refused as refused:
            raise DeviceError(f"{refused}, at {captured.nodes[refused.position].origin}") from None
        prepared = Prepared(plans.within(allowance and allowance(plans.home), may_use_disk), choice)
        self._choose_again_at = 0
        if allowance is None and {plans.home, *prepared.executable.memories} == {HOST}:
            self._usual, self._usual_donated = prepared, donated
            self._choose_again_at = self._runs + 1 + self._runs // _RUNS_PER_SKIPPED_CHOICE
        return prepared

    def _choose(self, inputs: list[Input], donated: frozenset[int], *, is_budgeted: bool) -> Choice:
        if pinned := self.program.default_device:
            return Choice(pinned, "it is pinned", {})
        while True:
            choice = choose(self._demand, inputs, self._runs + 1, self._ruled_out)
            is_tiny = self._demand.largest_array <= TINY_ELEMENTS
            if is_budgeted and choice.device == "numpy" and not is_tiny:
                return Choice("cpu", "it fuses, which saves memory", {})
            if self.program.will_repeat and choice.device == "numpy":
                return Choice("cpu", "it is replayed, which is worth compiling", {})
            if choice.device in HOST_DEVICES:
                return choice
            if not (why := self._obstacle(choice.device, inputs, donated, is_budgeted)):
                return choice
            self._ruled_out[choice.device] = why

    def _input(self, node: Node) -> Input:
        is_fresh = node.op is Op.DATA and node.serial not in self._last_inputs
        if node.buffer is None:  # The result of an earlier plan that has not run yet.
            return Input(node.nbytes, [memory_of(node.device or "cpu")], is_fresh)
        return Input(node.nbytes, list(replicas.copies_of(node.buffer)), is_fresh)

    def _obstacle(
        self, name: str, inputs: list[Input], donated: frozenset[int], is_budgeted: bool
    ) -> str | None:
        """What only the opened GPU and the finished plan can show. It is asked on moving there."""
        if any(device == name for device, _, _ in self._plans):
            return None
        try:
            needed = self._plans_on(name, inputs, donated).fastest.needs.get(name, 0)
            free = device_named(name).memory.obtainable_bytes()
        except DeviceError as error:
            return str(error)
        return None if free is None or is_budgeted else too_little_memory(needed, free)

    def _plans_on(self, device: str, inputs: list[Input], donated: frozenset[int]) -> Plans:
        near = memory_of(device)
        memories = tuple(near if near in each.memories else each.memories[0] for each in inputs)
        # A replica's memory would not be freed, because it lasts as long as its original.
        donated = frozenset(slot for slot in donated if inputs[slot].memories[0] == memories[slot])
        if (device, memories, donated) not in self._plans:
            if len(self._plans) == _PLANS_PER_PROGRAM:
                del self._plans[next(iter(self._plans))]
            program, plain = self._placed(device, memories)
            plan = checkpointed(program, with_donated(plain, donated))
            self._plans[device, memories, donated] = Plans(program, plan, memories)
        return self._plans[device, memories, donated]

    def _placed(self, device: str, memories: _Memories) -> tuple[Program, Plan]:
        if self._last_placed is None or self._last_placed[0] != (device, memories):
            program = assign(self.program, device, memories)
            self._last_placed = (device, memories), (program, make_plan(program))
        return self._last_placed[1]


record_of = functools.lru_cache(maxsize=_CACHED_PROGRAMS)(Record)
