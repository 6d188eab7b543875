"""Says why a kernel is apart from each kernel whose result it reads.

The fuser's own refusal may be older than later merges, tiling or recomputing. So whatever the
finished plan shows comes first, and a reason never contradicts the picture.
"""

from __future__ import annotations

from dataclasses import replace

from lazy.fusion.ir.chains import Chain
from lazy.fusion.ir.kernels import Call, Matmul, Primitive
from lazy.fusion.refusals import Refusal
from lazy.graph.ops import Op
from lazy.scheduler.diagnostics.report.records import BufferRole, Phase, Report, ReportedKernel

_SOLITARY = frozenset([Op.CUMSUM, Op.SCATTER, Op.SEGMENTS, Op.CONCAT])
_CHAIN = (
    "{chain} is a chain of matmuls, which takes in a neighbour such as {other} only if that works "
    "on the same rows and spares storing a wide array"
)


def add_reasons(report: Report) -> None:
    kernels = report.kernels
    behind: list[int] = []  # For each kernel, a bit for each that it depends on.
    for number, kernel in enumerate(kernels):
        writers = {read.writer for read in kernel.reads if read.writer is not None}
        writers = {each for each in writers if kernels[each].plan == kernel.plan}
        bits = 0
        for writer in () if isinstance(kernel.step.work, Primitive) else writers:
            bits |= behind[writer] | 1 << writer
        behind.append(bits)
        reads = list(kernel.reads)
        for order, read in enumerate(reads):
            if read.writer is not None:
                between = max((n for n in writers if behind[n] >> read.writer & 1), default=None)
                why = _Pair(report, read.writer, number, order).reason(between)
                reads[order] = read._replace(unfused=why)
        kernels[number] = replace(kernel, reads=tuple(reads))


class _Pair:
    """A kernel that writes a buffer, and one that has it as its input number `order`."""

    def __init__(self, report: Report, writer: int, reader: int, order: int) -> None:
        self.report, self.order = report, order
        self.first, self.second = report.kernels[writer], report.kernels[reader]
        self.writer, self.reader = f"kernel {writer + 1}", f"kernel {reader + 1}"
        self.buffer = report.buffers[self.second.reads[order].buffer]
        self.refusal = self.second.step.unfused.get(order)
        self.span = range(writer + 1, reader)

    def reason(self, between: int | None) -> str:
        """`between` is a kernel that the reader reads, and that depends on the writer."""
        return (
            self._boundary()
            or self._never_fused(self.first, self.writer)
            or self._never_fused(self.second, self.reader)
            or (between is not None and self._waits_for(f"kernel {between + 1}"))
            or self._reading_matmul()
            or self._writing_matmul()
            or self._refused()
            or self._planned_apart()
        )

    def _boundary(self) -> str | None:
        first, second, writer, reader = self.first, self.second, self.writer, self.reader
        if first.plan != second.plan:
            return f"{writer} is in an earlier plan, which ends before that of {reader} begins"
        left = [self.report.loops[n].phrase for n in first.loops if n not in second.loops]
        entered = [self.report.loops[n].phrase for n in second.loops if n not in first.loops]
        if left:
            return f"{writer} runs {left[0]}, and {reader} only when that is over"
        if entered:
            return f"{writer} runs first, and then {reader} runs {entered[0]}"
        return None

    def _never_fused(self, kernel: ReportedKernel, name: str) -> str | None:
        other = self.reader if kernel is self.first else self.writer
        if kernel.is_copy:
            return f"{name} is a copy to {kernel.device}, which can do none of the work of {other}"
        if isinstance(kernel.step.work, Call):
            return f"{name} calls a library for {kernel.name}, which cannot take in {other}"
        if isinstance(kernel.step.work, Primitive):
            return f"{kernel.device} runs one op at a time, so {name} cannot take in {other}"
        return None

    def _waits_for(self, third: str) -> str:
        if self.buffer.role is BufferRole.SAVED and self.first.phase is Phase.FORWARD:
            return f"{self.writer} saves it for {self.reader}, which has to wait for {third}"
        return f"{third} has to run after {self.writer} and before {self.reader}"

    def _reading_matmul(self) -> str | None:
        work, writer, reader = self.second.step.work, self.writer, self.reader
        if isinstance(work, Chain):
            products = (link for link in work.links if isinstance(link.work, Matmul))
            is_operand = any(work.inputs[self.order] in link.inputs[:2] for link in products)
        elif isinstance(work, Matmul):
            # What a prologue decodes takes the operand's place, or else comes last.
            is_operand = self.order < 2 or self.order > (
                len(work.epilogue.inputs) if work.epilogue else 0
            )
        else:
            return None
        if is_operand:
            return f"a matmul in {reader} reads it many times over, so {writer} stores it first"
        if isinstance(work, Chain):
            return _CHAIN.format(chain=reader, other=writer)
        return f"{reader} finishes a matmul of its own, and so cannot take in {writer} too"

    def _writing_matmul(self) -> str | None:
        work, writer, reader = self.first.step.work, self.writer, self.reader
        if isinstance(work, Chain):
            totals = {each for link in work.links if link.sums_rows for each in link.outputs}
            outputs = dict(zip(self.first.writes, work.outputs, strict=True))
            if outputs.get(self.second.reads[self.order].buffer) in totals:
                return f"{writer} adds it up a few rows at a time, and {reader} needs the total"
            return _CHAIN.format(chain=writer, other=reader)
        if not isinstance(work, Matmul):
            return None
        if work.epilogue:
            return f"the matmul in {writer} has taken on other work, and cannot take {reader} too"
        if self.refusal in (Refusal.ALONE, None):
            plain = f"on {self.first.device}, the matmul in {writer} cannot take on {reader}"
            return self._alone() or plain
        return None

    def _refused(self) -> str | None:
        writer, reader, op = self.writer, self.reader, self.report.ops[self.buffer.op]
        if op.axes and self.refusal in (Refusal.FEW_ROWS, Refusal.CACHE, Refusal.SCRATCH):
            if self.report.is_partial(self.buffer, self.first.loops):
                return f"{writer} does the {op.name} in parts, and {reader} needs all of them"
            if self.refusal is Refusal.FEW_ROWS:
                axes = f"ax{'es' if op.axes[1:] else 'is'} {', '.join(map(str, op.axes))}"
                return f"{reader} needs the finished {op.name} over {axes} from {writer}"
        if self.refusal is Refusal.ALONE and (why := self._alone()):
            return why
        return self.refusal and self.refusal.format(writer=writer, reader=reader)

    def _alone(self) -> str | None:
        sides = (self.first, self.writer, self.reader), (self.second, self.reader, self.writer)
        for kernel, name, other in sides:
            if kernel.step.is_write:
                return f"{name} writes only a part of an array, so it cannot take in {other}"
            if ops := _SOLITARY.intersection(kernel.step.ops):
                return f"the {min(ops)} in {name} needs loops of its own, unlike those of {other}"
        return None

    def _planned_apart(self) -> str:
        writer, reader = self.writer, self.reader
        kernels = (self.report.kernels[number] for number in self.span)
        if any(each.loops != self.second.loops for each in kernels):
            return f"{writer} runs before a loop, and {reader} after it"
        return f"{writer} and {reader} are in parts of the work that were planned separately"
