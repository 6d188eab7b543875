"""Keeps what is known of recent programs, and finds the plan for the next run of one."""

from __future__ import annotations

import functools
from typing import NamedTuple

from lazy.devices.contract import DeviceError
from lazy.devices.registry import HOST_DEVICES, device_named, memory_of
from lazy.graph.node import Node
from lazy.graph.ops import Op
from lazy.scheduler import replicas
from lazy.scheduler.executor import Executable
from lazy.scheduler.placement.assign import Refused, assign
from lazy.scheduler.placement.choice import Choice, Input, choose, too_little_memory
from lazy.scheduler.placement.demand import Demand, demand_of
from lazy.scheduler.planner import make_plan
from lazy.scheduler.program import Captured, Program

_CACHED_PROGRAMS = 256
_PLANS_PER_PROGRAM = 8  # One for each device and each way that its inputs lie.


class Prepared(NamedTuple):
    executable: Executable
    choice: Choice


class Record:
    """A program's runs so far, and its plans."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._runs = 0
        self._last_inputs: set[int] = set()
        self._ruled_out: dict[str, str] = {}
        self._executables: dict[tuple[str, tuple[str, ...]], Executable] = {}

    @functools.cached_property
    def _demand(self) -> Demand:
        return demand_of(self.program)

    def count_run(self, captured: Captured) -> None:
        self._runs += 1
        self._last_inputs = {node.serial for node in captured.data}

    def prepare(self, captured: Captured) -> Prepared:
        inputs = [self._input(node) for node in captured.data]
        if pinned := self.program.default_device:
            try:
                return Prepared(
                    self._executable(pinned, inputs), Choice(pinned, "it is pinned", {})
                )
            except Refused as refused:
                raise DeviceError(
                    f"{refused}, at {captured.nodes[refused.position].origin}"
                ) from None
        while True:
            choice = choose(self._demand, inputs, self._runs + 1, self._ruled_out)
            if choice.device in HOST_DEVICES or not (why := self._obstacle(choice.device, inputs)):
                return Prepared(self._executable(choice.device, inputs), choice)
            self._ruled_out[choice.device] = why

    def _input(self, node: Node) -> Input:
        # With no buffer, it is a result of an earlier plan that is only being explained.
        memories = (
            list(replicas.copies_of(node.buffer))
            if node.buffer
            else [memory_of(node.device or "cpu")]
        )
        return Input(
            node.nbytes, memories, node.op is Op.DATA and node.serial not in self._last_inputs
        )

    def _obstacle(self, name: str, inputs: list[Input]) -> str | None:
        """What only the opened GPU and the finished plan can show. It is asked on moving there."""
        if any(device == name for device, _ in self._executables):
            return None
        try:
            peak_bytes, free = (
                self._executable(name, inputs).peak_bytes,
                device_named(name).free_bytes(),
            )
        except DeviceError as error:
            return str(error)
        there = sum(each.nbytes for each in inputs if name in each.memories)
        return None if free is None else too_little_memory(peak_bytes - there, free)

    def _executable(self, device: str, inputs: list[Input]) -> Executable:
        near = memory_of(device)
        key = device, tuple(near if near in each.memories else each.memories[0] for each in inputs)
        if key not in self._executables:
            if len(self._executables) == _PLANS_PER_PROGRAM:
                del self._executables[next(iter(self._executables))]
            self._executables[key] = Executable(make_plan(assign(self.program, *key)), key[1])
        return self._executables[key]


record_of = functools.lru_cache(maxsize=_CACHED_PROGRAMS)(Record)
