"""Walks through a plan in the order in which it would run, and adds it to a report."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence

from lazy.fusion.ir.chains import Chain
from lazy.fusion.ir.kernels import Copy, Matmul, Primitive
from lazy.graph.ops import PRODUCTS
from lazy.graph.sizes import typical
from lazy.scheduler.control.bodies import captured_at
from lazy.scheduler.diagnostics import describe
from lazy.scheduler.diagnostics.report.inputs import input_bytes
from lazy.scheduler.diagnostics.report.loops import (
    argument_names,
    of_body,
    over_blocks,
    parts_taken,
    rolled,
)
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
from lazy.scheduler.diagnostics.report.repeats import RepeatedWork
from lazy.scheduler.plan import usage
from lazy.scheduler.plan.records import Filled, Flow, LoopPlan, Plan, Step, changed
from lazy.scheduler.plan.workload import workload_of
from lazy.scheduler.reading import files_of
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


def _is_total(report: Report, buffer: ReportedBuffer, loops: Sequence[int]) -> bool:
    return bool(report.ops[buffer.op].axes) and not report.is_partial(buffer, loops)


def _entry_of(report: Report, buffer: ReportedBuffer) -> str:
    """A scan's body is given a whole sequence, where the user's function has one entry."""
    op = report.ops[buffer.op]
    is_sequence = op.kind is Kind.DATA and op.loops and len(buffer.shape) == len(op.shape) + 1
    return "an entry" if is_sequence else ""


def _contractions(step: Step) -> tuple[int, int]:
    """How many matmuls a step has, and the bytes of the arrays that it never stores whole."""
    work = step.work
    if isinstance(work, Chain):
        count = sum(isinstance(link.work, Matmul) for link in work.links)
        return count, sum(typical(array.nbytes) for array in work.scratch)
    if isinstance(work, Matmul):
        decoders = filter(None, (work.left.prologue, work.right.prologue))
        return 1, sum(typical(each.outputs[0].nbytes) for each in decoders)
    return int(isinstance(work, Primitive) and work.op in PRODUCTS), 0


class Walk:
    def __init__(
        self, report: Report, scheduled: Scheduled, made: dict[int, ReportedBuffer]
    ) -> None:
        """`made` has the results of the earlier plans by their nodes' serials, and gains these."""
        self.made = made
        self.report, self.scheduled, self.captured = report, scheduled, scheduled.captured
        self.number, self.first_op = len(report.choices), len(report.ops)
        self.inputs = input_bytes(scheduled, made)
        self.repeats = RepeatedWork(report)
        report.choices.append(scheduled.choice)
        report.ops += operations(self.captured, self.first_op)

    def whole(self) -> None:
        report, captured, executable = self.report, self.captured, self.scheduled.executable
        plan, first = executable.plan, len(report.kernels)
        if plan.steps:
            report.peak_bytes = max(report.peak_bytes, sum(self.inputs) + executable.extra_bytes)
        buffers = [self._buffer(plan, slot) for slot in range(len(plan.slots))]
        for buffer, node in zip(buffers, captured.data, strict=False):
            given = report.buffers[buffer]
            for file in files_of([node]):
                given.storage, given.file = Storage.FILE, file.path
            if earlier := self.made.get(node.serial):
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
        assert loop.tiled
        computed = self.repeats.computed
        for body, blocks in loop.bodies:
            self.repeats.computed = dict(computed)  # The last block repeats nothing of the others.
            results = list(zip(body.results, outputs, strict=True))
            outer = dict(itertools.compress(results, summed)) | dict(enumerate(given))
            slots = range(len(body.slots))
            inner = [outer[n] if n in outer else self._buffer(body, n) for n in slots]
            report.loops.append(over_blocks(report, loops, self.first_op, loop.tiled, blocks))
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
        instruction = self.captured.program.instructions[position]
        routine, sources = (
            instruction.params.routine,
            [self.first_op + n for n in instruction.inputs],
        )
        arrays = sources[: routine.array_count(len(sources))]
        # A budget may run it again, and then it has the results of its earlier bodies already.
        earlier = (each for each in call.inputs if each not in sources)
        call.inputs = (*arrays[: loop.flow is Flow.BRANCH], *earlier)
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
        written = [report.buffers[each] for each in writes]
        given = [report.buffers[buffers[slot]] for slot in step.inputs]
        ops = sorted({self.first_op + position for position in step.positions})
        parts = parts_taken(report, loops, ops)
        # A block of an array, or a view of a finished sum, has its position but is not it.
        only_read = {
            each.op for each in given if each.op in parts or _is_total(report, each, loops)
        }
        ops = sorted({*ops} - (only_read - {each.op for each in written})) or ops
        reads = tuple(
            ReportedRead(
                buffers[slot], each.writer, part=parts.get(each.op) or _entry_of(report, each)
            )
            for slot, each in zip(step.inputs, given, strict=True)
        )
        main, phases = _character(report, ops, written)
        # An op that is split over two kernels is not computed twice.
        own = sorted({*ops} - {each.op for each in given})
        recomputed = self.repeats.among(own, loops, main.phase, is_repeat=step.is_repeat)
        for buffer in written:
            buffer.writer = len(report.kernels)
            is_again = step.is_repeat or buffer.op in recomputed
            if is_again and buffer.role is BufferRole.TEMPORARY:
                buffer.role = BufferRole.RECOMPUTED
        for buffer in (report.buffers[each.buffer] for each in reads):
            if buffer.role is BufferRole.TEMPORARY and Phase.BACKWARD in phases:
                buffer.role = BufferRole.SAVED

        workload = workload_of(plan, step)
        again = sum(self.repeats.flops(number, loops) for number in recomputed)
        named = changed(
            step, positions=tuple(n for n in step.positions if self.first_op + n in ops)
        )
        matmuls, spared_bytes = _contractions(step)
        report.kernels.append(
            ReportedKernel(
                name=describe.name_of(named, self.captured.program),
                device=step.device,
                lines=describe.lines_of(named, self.captured),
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
                recomputed=recomputed,
                recomputed_flops=workload.flops if step.is_repeat else min(again, workload.flops),
                is_masked=isinstance(step.work, Chain) and step.work.mask is not None,
                matmuls=matmuls,
                spared_bytes=spared_bytes,
                step=step,
            )
        )
