"""Walks through a plan in the order in which it would run, and adds it to a report."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence

from lazy.fusion.ir.kernels import Copy, Primitive
from lazy.graph.ops import PRODUCTS
from lazy.scheduler.control.bodies import captured_at
from lazy.scheduler.diagnostics import describe
from lazy.scheduler.diagnostics.report.inputs import input_bytes
from lazy.scheduler.diagnostics.report.loops import argument_names, of_body, over_blocks, rolled
from lazy.scheduler.diagnostics.report.operations import operations
from lazy.scheduler.diagnostics.report.records import (
    BufferRole,
    Holding,
    Kind,
    Operation,
    Phase,
    Report,
    ReportedBuffer,
    ReportedKernel,
    ReportedRead,
    Storage,
)
from lazy.scheduler.plan import usage
from lazy.scheduler.plan.records import Filled, Flow, LoopPlan, Plan, Step
from lazy.scheduler.plan.workload import workload_of
from lazy.scheduler.schedule import Scheduled

_ROLE_OF_PHASE = {
    Phase.FORWARD: BufferRole.TEMPORARY,
    Phase.BACKWARD: BufferRole.GRADIENTS,
    Phase.UPDATE: BufferRole.UPDATED,
}


def _character(
    report: Report, ops: Sequence[int], written: Sequence[ReportedBuffer]
) -> tuple[Operation, tuple[Phase, ...]]:
    """A kernel's main op, which is its matmul or its latest and largest result, and its phases.

    Forward work that a backward kernel or chain repeats does not make it a forward one.
    """
    products = [report.ops[number] for number in ops if report.ops[number].name in PRODUCTS]
    latest = max((op.phase for op in products), key=list(Phase).index, default=None)
    products = [op for op in products if op.phase is latest]
    results = [report.ops[each.op] for each in sorted(written, key=lambda b: (-b.nbytes, -b.op))]
    phases = tuple(phase for phase in Phase if any(op.phase is phase for op in products + results))
    return [*products, *(op for op in results if op.phase is phases[-1])][0], phases


class Walk:
    def __init__(
        self, report: Report, scheduled: Scheduled, made: dict[int, ReportedBuffer]
    ) -> None:
        """`made` has the results of the earlier plans by their nodes' serials, and gains these."""
        self.made = made
        self.report, self.scheduled, self.captured = report, scheduled, scheduled.captured
        self.number, self.first_op = len(report.choices), len(report.ops)
        self.inputs = input_bytes(scheduled, made)
        report.choices.append(scheduled.choice)
        report.ops += operations(self.captured, self.first_op)

    def whole(self) -> None:
        report, captured, executable = self.report, self.captured, self.scheduled.executable
        plan, first = executable.plan, len(report.kernels)
        if plan.steps:
            report.peak_bytes = max(report.peak_bytes, sum(self.inputs) + executable.extra_bytes)
        buffers = [self._buffer(plan, slot) for slot in range(len(plan.slots))]
        for buffer, node in zip(buffers, captured.data, strict=False):
            if earlier := self.made.get(node.serial):
                given = report.buffers[buffer]
                given.writer = earlier.writer
                earlier.role = (
                    given.role
                    if given.role in (BufferRole.WEIGHTS, BufferRole.STATE)
                    else earlier.role
                )
        loops: tuple[int, ...] = ()
        if (turns := self.scheduled.request.batch.repeats) > 1:  # Of a Python loop.
            loops, report.loops = (len(report.loops),), [*report.loops, rolled(turns)]
        ends = self._steps(plan, buffers, range(len(plan.slots)), loops, None)
        self._note_home(ends)
        freed = {slot: end for end, slots in zip(ends, plan.frees, strict=True) for slot in slots}
        overwritten = set(plan.reuses.values())
        for slot, nbytes in enumerate(self.inputs if ends else ()):
            last = ends[-1] if slot in overwritten else freed.get(slot, ends[-1])
            report.holdings.append(Holding(buffers[slot], nbytes, first, last))

        results = [report.buffers[buffers[slot]] for slot in plan.results]
        serials = (node.serial for node in self.scheduled.request.batch.outputs)
        self.made.update(zip(serials, results, strict=False))
        for result in results:
            if result.role in (BufferRole.TEMPORARY, BufferRole.SAVED):
                result.role = BufferRole.RESULTS

    def _note_home(self, ends: Sequence[int]) -> None:
        """Records the bytes held on the plan's main device during each kernel.

        A budget is for each device, so a plan on several is judged on its main one.
        """
        report, executable = self.report, self.scheduled.executable
        home, *others = usage.memories(executable.plan)
        pairs = zip(self.inputs, executable.memories, strict=True)
        lent = sum(nbytes for nbytes, memory in pairs if memory == home)
        for end, (total, _) in zip(ends, usage.history(executable.plan, home), strict=True):
            report.home_bytes += [lent + total] * (end + 1 - len(report.home_bytes))
        if others or lent < sum(self.inputs):
            report.home = home

    def _buffer(self, plan: Plan, slot: int) -> int:
        shape, dtype, position = plan.slots[slot]
        op = self.report.ops[number := self.first_op + position]
        role = BufferRole(op.name) if op.kind is Kind.DATA else _ROLE_OF_PHASE[op.phase]
        storage = Storage.IN_PLACE if slot in plan.reuses else Storage.NEW
        storage = Storage.DISK if slot in plan.on_disk else storage
        nbytes = plan.slots[slot].nbytes
        self.report.buffers.append(ReportedBuffer(shape, str(dtype), nbytes, number, role, storage))
        return len(self.report.buffers) - 1

    def _steps(
        self,
        plan: Plan,
        buffers: Sequence[int],
        own: Iterable[int],
        loops: tuple[int, ...],
        reserved: int | None,
    ) -> list[int]:
        """Reports a plan's steps, and returns the last kernel of each.

        No outer plan counts `own` slots.
        """
        kernels, own, ends = self.report.kernels, set(own), []
        lent = sum(self.inputs)
        since: dict[int, tuple[int, int]] = {}  # The bytes and first kernel of each live slot.

        def close(slots: Iterable[int]) -> None:
            for slot in sorted(slots):
                holding = Holding(buffers[slot], *since.pop(slot), len(kernels) - 1)
                self.report.holdings.append(holding)

        # Only what the last step freed or this one overwrites can have ended, unless it is the
        # buffer behind an unfused view, which ends with the last of its views.
        owners = usage.owners(plan)
        freed: Sequence[int] = ()
        for step, frees, (total, live) in zip(
            plan.steps, plan.frees, usage.history(plan), strict=True
        ):
            ended = {*freed, *(owners.get(n, n) for n in freed), *step.inputs}
            close(n for n in ended if n in since and n not in live)
            since |= {n: (live[n], len(kernels)) for n in step.outputs if n in live and n in own}
            freed = frees
            held = lent + total if reserved is None else reserved
            if step.loop and step.loop.position is not None:
                self._control(step, step.loop, step.loop.position, buffers, loops, held)
            elif isinstance(step.work, LoopPlan):
                self._loop(step, step.work, buffers, loops, held)
            else:
                self._kernel(plan, step, buffers, loops, held)
            ends.append(len(kernels) - 1)
        close(since)
        return ends

    def _loop(
        self, step: Step, loop: LoopPlan, buffers: Sequence[int], loops: tuple[int, ...], held: int
    ) -> None:
        """Reports the bodies of a loop over blocks, once each.

        All their kernels hold the memory that the loop reserves.
        """
        report, outputs = self.report, [buffers[slot] for slot in step.outputs]
        summed = [not isinstance(kind, Filled) for kind in loop.outputs]
        given = [buffers[slot] for slot in step.inputs[: loop.constants]]
        given += itertools.compress(outputs, summed)
        for body, blocks in loop.bodies:
            results = list(zip(body.results, outputs, strict=True))
            outer = dict(itertools.compress(results, summed)) | dict(enumerate(given))
            slots = range(len(body.slots))
            inner = [outer[n] if n in outer else self._buffer(body, n) for n in slots]
            report.loops.append(over_blocks(len(blocks)))
            self._steps(body, inner, slots - outer.keys(), (*loops, len(report.loops) - 1), held)
            for slot, whole in results:
                report.buffers[whole].writer = report.buffers[inner[slot]].writer

    def _control(
        self,
        step: Step,
        loop: LoopPlan,
        position: int,
        buffers: Sequence[int],
        loops: tuple[int, ...],
        held: int,
    ) -> None:
        """Reports the bodies of a user's loop, whose ops come between the call and its inputs."""
        report, around = self.report, (self.captured, self.first_op)
        call = report.ops[self.first_op + position]
        routine = self.captured.program.instructions[position].params.routine
        arrays = call.inputs[: routine.array_count(len(call.inputs))]
        call.inputs = arrays[: loop.flow is Flow.BRANCH]
        given = [report.buffers[buffers[slot]] for slot in step.inputs]
        for number, each in enumerate(loop.bodies):
            self.captured, self.first_op = (
                captured_at(around[0], [(position, number)]),
                len(report.ops),
            )
            report.ops += (ops := operations(self.captured, self.first_op, call))
            report.loops.append(of_body(routine, number, call, loop.turns(each)))
            for op in ops:
                op.loops = (*call.loops, len(report.loops) - 1)
            body = each.plan
            inner = [self._buffer(body, slot) for slot in range(len(body.slots))]
            arguments = [report.buffers[buffer] for buffer in inner[: body.lent]]
            for argument, outer in zip(arguments, given, strict=False):
                argument.role, argument.writer = outer.role, outer.writer
            # A result that is not carried is written into the loop's output.
            own = {*range(body.lent, len(body.slots))} - {*body.results[body.carries :]}
            self._steps(body, inner, own, (*loops, len(report.loops) - 1), held)
            for argument, outer in zip(arguments, given, strict=False):
                outer.role = argument.role
            # A stack of a carry's values holds what the turns before it gave.
            nexts = {n: body.results[k] for n, k in enumerate(loop.carries, loop.constants)}
            for result, slot in zip(body.results, step.outputs, strict=True):
                made = report.buffers[inner[nexts.get(result, result)]]
                report.buffers[buffers[slot]].writer = made.writer
            data = [op for op in ops if op.kind is Kind.DATA]
            names = argument_names(routine, len(data))
            for op, name, source in zip(
                data, names, arrays[len(arrays) - len(data) :], strict=True
            ):
                op.name, op.inputs = name, (source,)
            call.inputs += tuple(self.first_op + n for n in self.captured.program.outputs)
        self.captured, self.first_op = around

    def _kernel(
        self, plan: Plan, step: Step, buffers: Sequence[int], loops: tuple[int, ...], held: int
    ) -> None:
        report = self.report
        writes = tuple(buffers[slot] for slot in step.outputs)
        reads = tuple(
            ReportedRead(
                buffer, writer, None if writer is None else self._why_apart(step, n, writer, loops)
            )
            for n, buffer in enumerate(buffers[slot] for slot in step.inputs)
            for writer in [report.buffers[buffer].writer]
        )
        written = [report.buffers[each] for each in writes]
        ops = sorted({self.first_op + position for position in step.positions})
        main, phases = _character(report, ops, written)
        for buffer in written:
            buffer.writer = len(report.kernels)
            if step.is_repeat and buffer.role is BufferRole.TEMPORARY:
                buffer.role = BufferRole.RECOMPUTED
        for buffer in (report.buffers[each.buffer] for each in reads):
            if buffer.role is BufferRole.TEMPORARY and Phase.BACKWARD in phases:
                buffer.role = BufferRole.SAVED

        workload = workload_of(plan, step)
        report.kernels.append(
            ReportedKernel(
                name=describe.name_of(step, self.captured.program),
                device=step.device,
                lines=describe.lines_of(step, self.captured),
                phases=phases,
                phase=main.phase,
                module=main.module,
                line=main.line,
                launches=math.prod(report.loops[loop].blocks for loop in loops),
                is_repeat=step.is_repeat,
                is_copy=isinstance(step.work, Copy),
                bytes_moved=workload.bytes_moved,
                flops=workload.flops,
                held_bytes=held,
                source=describe.source_of(step),
                plan=self.number,
                loops=loops,
                ops=tuple(ops),
                reads=reads,
                writes=writes,
                step=step,
            )
        )

    def _why_apart(self, step: Step, order: int, number: int, loops: tuple[int, ...]) -> str:
        writer = self.report.kernels[number]
        if writer.plan != self.number:
            return "they are in different plans"
        if writer.loops != loops:
            return "a loop begins or ends between them"
        if writer.is_copy or isinstance(step.work, Copy):
            return "a copy runs by itself"
        if isinstance(step.work, Primitive):
            return f"{step.device} runs one op at a time"
        return step.unfused.get(order, "they were planned apart to keep the memory budget")
