"""Sums up what a program asks of any device, without planning it for one."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from lazy.fusion.grouping.anchors import cost_of
from lazy.graph.ops import CONSTANTS, PRODUCTS, VIEWS, WRITES, Op
from lazy.graph.primitives.basics import is_small_part
from lazy.graph.primitives.convolutions import multiply_adds
from lazy.scheduler.capture.program import Instruction, Program
from lazy.scheduler.control.routines import control_of
from lazy.scheduler.placement.calibration import Rates

_ENDS_A_KERNEL = {*PRODUCTS, Op.REDUCE, Op.CUMSUM, Op.SCATTER, Op.SEGMENTS, Op.CALL}
_FREE = CONSTANTS | VIEWS | {Op.DATA, Op.CHECKED, Op.COPY, Op.RESULT}
_REARRANGING = {Op.RESHAPE, Op.PERMUTE}
# Machine code is kept on disk and shared among programs, so many runs pay for one compile.
_RUNS_PER_COMPILE = 1000
_SECONDS_PER_SCRIPTED_LAUNCH = 3e-8  # With no Python between them, on Zen 5.
_LINE_BYTES = 64

_dtype_name = functools.cache(str)  # NumPy takes microseconds to spell one.


@dataclass
class Work:
    additions: int = 0
    matmul_flops: int = 0
    nodes: int = 0
    kernels: int = 0
    fused_bytes: int = 0
    looped_kernels: int = 0  # Those of its kernels that loops launch.

    def add_turns(self, body: Work, turns: float) -> None:
        for name, amount in (vars(body) | {"looped_kernels": body.kernels}).items():
            setattr(self, name, getattr(self, name) + int(turns * amount))

    def seconds(self, rates: Rates, *, runs_scripts: bool = False) -> float:
        scripted = self.looped_kernels if runs_scripts else 0
        traffic = self.fused_bytes / rates.memory_bytes
        launch = rates.launch_seconds + rates.compile_seconds / _RUNS_PER_COMPILE
        return (
            max(traffic, self.additions / rates.additions)
            + self.matmul_flops / rates.matmul_flops
            + launch * (self.kernels - scripted)
            + scripted * _SECONDS_PER_SCRIPTED_LAUNCH
        )


@dataclass(frozen=True)
class Demand:
    by_dtypes: dict[frozenset[str], Work]  # Apart, because a device may lack some dtypes.
    largest_array: int  # In elements.
    result_bytes: int
    call_bytes: int  # Read and written by library calls, which some GPUs leave to the host.
    written: frozenset[int] = frozenset()  # The inputs of which it changes small parts, by slot.
    looped_nodes: float = 0  # Those in loops' bodies, times their turns.


def demand_of(program: Program) -> Demand:
    by_dtypes: defaultdict[frozenset[str], Work] = defaultdict(Work)
    instructions, outputs = program.instructions, set(program.outputs)
    written = _written_inputs(instructions)
    sizes = [math.prod(each.shape) for each in instructions]
    nbytes = [size * each.dtype.itemsize for size, each in zip(sizes, instructions, strict=True)]
    names = [_dtype_name(each.dtype) for each in instructions]
    read = [0] * len(instructions)  # A batch that is cut from a large array reads only its part.
    for position, each in reversed(list(enumerate(instructions))):
        # A write reads nothing of its base, and a view of that only what its own readers do.
        for source in each.inputs[position in written and each.op in WRITES :]:
            if instructions[source].op is Op.DATA or source in written:
                passes_on = position in written and each.op in _REARRANGING
                more = read[position] if passes_on else _bytes_read(each, instructions[source])
                read[source] = min(read[source] + more, nbytes[source])
    for position, each in enumerate(instructions):
        op, touched = each.op, [position, *each.inputs]
        work = by_dtypes[frozenset(map(names.__getitem__, touched))]
        work.nodes += op is not Op.DATA
        if position in written and op is not Op.DATA:
            if op in WRITES:
                work.kernels += 1
                work.fused_bytes += sum(nbytes[n] for n in (touched[2], *touched[2:]))
            continue
        if op is Op.GATHER and each.inputs[0] in written:
            touched[1] = position  # It reads only so much.
        if op in PRODUCTS:
            given = [instructions[source].shape for source in each.inputs]
            work.matmul_flops += 2 * multiply_adds(each.params, given, each.shape)
            work.fused_bytes += 2 * sum(nbytes[source] for source in each.inputs)
        elif op not in _FREE:
            work.additions += cost_of(op) * max(map(sizes.__getitem__, touched))
        if each.op is Op.DATA:
            work.fused_bytes += _nbytes(each) if position in outputs else read[position]
        elif each.op in _ENDS_A_KERNEL or position in outputs:
            work.kernels += 1
            work.fused_bytes += _nbytes(each)
    largest = max(sizes)
    looped = 0.0
    for control in filter(None, map(control_of, instructions)):
        for body in map(demand_of, control.bodies):
            largest = max(largest, body.largest_array)
            for dtypes, work in body.by_dtypes.items():
                by_dtypes[dtypes].add_turns(work, control.expected_turns)
                looped += control.expected_turns * work.nodes
    calls = [each for each in instructions if each.op is Op.CALL and not control_of(each)]
    passed = calls + [instructions[source] for each in calls for source in each.inputs]
    results = sum(_nbytes(instructions[each]) for each in outputs if each not in written)
    changed = frozenset(written.values())
    return Demand(dict(by_dtypes), largest, results, sum(map(_nbytes, passed)), changed, looped)


def _written_inputs(instructions: Sequence[Instruction]) -> dict[int, int]:
    """The slot of each input that gets small writes, by the position of each version or view."""
    slots: dict[int, int] = {}
    changed = set()
    for position, each in enumerate(instructions):
        if each.op is Op.DATA:
            slots[position] = each.params
        elif each.inputs and each.inputs[0] in slots:
            part = instructions[each.inputs[1]].shape if each.op in WRITES else (0,)
            if is_small_part(math.prod(part), math.prod(each.shape)):
                changed.add(slots.setdefault(position, slots[each.inputs[0]]))
            elif each.op in _REARRANGING:
                slots[position] = slots[each.inputs[0]]
    return {position: slot for position, slot in slots.items() if slot in changed}


def _bytes_read(reader: Instruction, array: Instruction) -> int:
    """The bytes fetched from an array, including the gaps between a strided row's elements."""
    if reader.op not in (Op.SLICE, Op.GATHER):
        return _nbytes(array)
    step = dict(reader.params).get(len(array.shape) - 1, 1) if reader.op is Op.SLICE else 1
    return math.prod(reader.shape) * min(abs(step) * array.dtype.itemsize, _LINE_BYTES)


def _nbytes(instruction: Instruction) -> int:
    return math.prod(instruction.shape) * instruction.dtype.itemsize
