"""Keeps what is known of recent programs, and finds the plan for the next run of one."""

from __future__ import annotations

import functools
from collections import OrderedDict
from typing import NamedTuple

from lazy.devices.contract import DeviceError
from lazy.devices.registry import HOST_DEVICES, device_named, memory_of
from lazy.graph.node import Node
from lazy.graph.ops import Op
from lazy.scheduler import replicas
from lazy.scheduler.executor import Executable
from lazy.scheduler.memory.fit import fitted
from lazy.scheduler.placement.assign import Refused, assign
from lazy.scheduler.placement.choice import TINY_ELEMENTS, Choice, Input, choose, too_little_memory
from lazy.scheduler.placement.demand import Demand, demand_of
from lazy.scheduler.planner import make_plan
from lazy.scheduler.program import Captured, Program

_CACHED_PROGRAMS = 256
_PLANS_PER_PROGRAM = 8  # One for each device and each way that its inputs lie.
_BUDGETED_PLANS = 8
# A plan leaves this share of its allowance free, to fit again when a little more is held.
_HEADROOM = 0.01
# No plan takes less than its results, and the last few percent above that are slow to plan and run.
_ABOVE_RESULTS = 1.03
_NO_BUDGETS_ON_GPUS = "a memory budget can be kept only on numpy and cpu"


class Prepared(NamedTuple):
    executable: Executable
    choice: Choice


class Plans:
    """The plans of a placed program: the plain one, and those made for less memory."""

    def __init__(self, program: Program, memories: tuple[str, ...]) -> None:
        self._program, self._memories = program, memories
        self.plain = Executable(make_plan(program), memories)
        self._budgeted: OrderedDict[int, Executable] = OrderedDict()  # By their allowance.

    def within(self, allowance: int | None) -> Executable:
        """The plan to use with this many bytes beyond its inputs. If none fits, the leanest."""
        if allowance is None or self.plain.extra_bytes <= allowance:
            return self.plain
        for made_for, known in self._budgeted.items():
            if known.extra_bytes <= allowance <= made_for * (1 + 5 * _HEADROOM):
                return known
        target = int(allowance * (1 - _HEADROOM))
        if target <= self._least_allowance:
            return self._leanest
        found = self._fitted(target)
        if found.extra_bytes > allowance:
            found = min(found, self._leanest, key=lambda each: each.extra_bytes)
        self._budgeted[allowance] = found
        if len(self._budgeted) > _BUDGETED_PLANS:
            self._budgeted.popitem(last=False)
        return found if found.extra_bytes <= allowance else self._leanest

    @functools.cached_property
    def _least_allowance(self) -> int:
        plan = self.plain.plan
        return int(_ABOVE_RESULTS * sum(plan.slots[slot].nbytes for slot in set(plan.results)))

    @functools.cached_property
    def _leanest(self) -> Executable:
        return self._fitted(self._least_allowance)

    def _fitted(self, allowance: int) -> Executable:
        return Executable(fitted(self._program, self.plain.plan, allowance), self._memories)


class Record:
    """A program's runs so far, and its plans."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._runs = 0
        self._last_inputs: set[int] = set()
        self._ruled_out: dict[str, str] = {}
        self._plans: dict[tuple[str, tuple[str, ...]], Plans] = {}

    @functools.cached_property
    def _demand(self) -> Demand:
        return demand_of(self.program)

    def count_run(self, captured: Captured) -> None:
        self._runs += 1
        self._last_inputs = {node.serial for node in captured.data}

    def prepare(self, captured: Captured, allowance: int | None) -> Prepared:
        inputs = [self._input(node) for node in captured.data]
        try:
            choice = self._choose(inputs, is_budgeted=allowance is not None)
            plans = self._plans_on(choice.device, inputs)
        except Refused as refused:
            raise DeviceError(f"{refused}, at {captured.nodes[refused.position].origin}") from None
        if allowance is not None and (gpus := plans.plain.devices.difference(HOST_DEVICES)):
            raise DeviceError(f"{_NO_BUDGETS_ON_GPUS}, and this work is pinned to {min(gpus)}")
        return Prepared(plans.within(allowance), choice)

    def _choose(self, inputs: list[Input], *, is_budgeted: bool) -> Choice:
        if pinned := self.program.default_device:
            return Choice(pinned, "it is pinned", {})
        if is_budgeted and self._demand.largest_array > TINY_ELEMENTS:
            return Choice("cpu", "it fuses, and can keep a memory budget", {})
        while True:
            choice = choose(self._demand, inputs, self._runs + 1, self._ruled_out)
            if is_budgeted and choice.device not in HOST_DEVICES:
                return Choice("cpu", "it can keep a memory budget", {})
            if choice.device in HOST_DEVICES or not (why := self._obstacle(choice.device, inputs)):
                return choice
            self._ruled_out[choice.device] = why

    def _input(self, node: Node) -> Input:
        is_fresh = node.op is Op.DATA and node.serial not in self._last_inputs
        if node.buffer is None:  # The result of an earlier plan that has not run yet.
            return Input(node.nbytes, [memory_of(node.device or "cpu")], is_fresh)
        return Input(node.nbytes, list(replicas.copies_of(node.buffer)), is_fresh)

    def _obstacle(self, name: str, inputs: list[Input]) -> str | None:
        """What only the opened GPU and the finished plan can show. It is asked on moving there."""
        if any(device == name for device, _ in self._plans):
            return None
        try:
            needed = self._plans_on(name, inputs).plain.extra_bytes
            free = device_named(name).free_bytes()
        except DeviceError as error:
            return str(error)
        return None if free is None else too_little_memory(needed, free)

    def _plans_on(self, device: str, inputs: list[Input]) -> Plans:
        near = memory_of(device)
        memories = tuple(near if near in each.memories else each.memories[0] for each in inputs)
        if (device, memories) not in self._plans:
            if len(self._plans) == _PLANS_PER_PROGRAM:
                del self._plans[next(iter(self._plans))]
            self._plans[device, memories] = Plans(assign(self.program, device, memories), memories)
        return self._plans[device, memories]


record_of = functools.lru_cache(maxsize=_CACHED_PROGRAMS)(Record)
