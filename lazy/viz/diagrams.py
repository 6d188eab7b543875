"""Draws a report as boxes: the ops as they were built, or the kernels that they became."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

from lazy.fusion.ir.kernels import Primitive
from lazy.graph.traversal import topological
from lazy.scheduler.diagnostics.describe import counted, short_line
from lazy.scheduler.diagnostics.report.records import (
    Kind,
    Operation,
    Phase,
    Report,
    ReportedKernel,
    Storage,
)
from lazy.scheduler.memory.budget import format_size
from lazy.viz.boxes import Arrow, Diagram, DiagramBox, fold_long_runs, nested, open_within
from lazy.viz.grouping import FEW_KERNELS, kernel_paths, module_title, op_paths

_MOST_BOXES = 44  # About what a laptop's screen shows legibly.


def diagram_of(report: Report, view: str) -> Diagram:
    diagram = _as_planned(report) if view == "planned" else _as_built(report)
    fold_long_runs(diagram.root, _run_title)
    for box in diagram.root.within():
        if box.children and box.kind != "kernel":
            _sum_up(report, box)
    # A first training step has a plan that only makes the weights.
    plans = [box for box in diagram.root.children if box.kind == "plan"]
    plans.sort(key=lambda box: _traffic(report, box))
    is_large = len(report.kernels) > FEW_KERNELS
    open_within(diagram.root, _MOST_BOXES, plans[:-1] if is_large else ())
    return diagram


def _as_built(report: Report) -> Diagram:
    ops = {n: op for n, op in enumerate(report.ops) if op.kind is not Kind.CONSTANT}
    boxes = {number: _op_box(report, number) for number in ops}
    paths = op_paths(report, list(ops.values()))
    arrows = [
        Arrow(boxes[source], boxes[number])
        for number, op in ops.items()
        for source in dict.fromkeys(op.inputs)
        if source in boxes
    ]
    return Diagram(nested(list(zip(paths, boxes.values(), strict=True))), arrows)


def _as_planned(report: Report) -> Diagram:
    boxes = [_kernel_box(report, number) for number in range(len(report.kernels))]
    for holding in report.at_peak():
        if (writer := report.buffers[holding.buffer].writer) is not None:
            boxes[writer].held_bytes += holding.nbytes
    arrows: list[Arrow] = []
    makers: dict[tuple[int, int], DiagramBox] = {}  # By kernel and buffer.
    for number, (kernel, box) in enumerate(zip(report.kernels, boxes, strict=True)):
        ports = _fill(report, kernel, box, arrows)
        ops = {each.ref: each for each in box.children if each.kind == "op"}
        for buffer in kernel.writes:
            makers[number, buffer] = maker = ops.get(report.buffers[buffer].op, box)
            if maker is not box:
                stored = report.buffers[buffer]
                where = f"{format_size(stored.nbytes)} {stored.storage}"
                # Its buffer may have a view's shape, which would not fit the ops around it.
                is_partial = report.is_partial(stored, kernel.loops)
                maker.notes = [stored.type if is_partial else maker.notes[0], where]
        for buffer, writer in dict.fromkeys(read[:2] for read in kernel.reads):
            if writer is not None:
                size = report.buffers[buffer].nbytes
                arrows.append(
                    Arrow(
                        makers.get((writer, buffer), boxes[writer]),
                        ports.get(buffer, box),
                        buffer,
                        size,
                    )
                )
    return Diagram(nested(list(zip(kernel_paths(report), boxes, strict=True))), arrows)


def _fill(
    report: Report, kernel: ReportedKernel, box: DiagramBox, arrows: list[Arrow]
) -> dict[int, DiagramBox]:
    """Puts a kernel's inputs and ops in its box, and gives the inputs' boxes by buffer."""
    if kernel.is_copy or isinstance(kernel.step.work, Primitive):
        return {}
    ports: dict[int, DiagramBox] = {}
    ports_of: defaultdict[int, list[DiagramBox]] = defaultdict(list)
    for buffer, writer, _, part in {read.buffer: read for read in kernel.reads}.values():
        held = report.buffers[buffer]
        title = str(held.role) if writer is None else f"from kernel {writer + 1}"
        title += f" {held.storage}" * (held.storage is Storage.FILE)
        note = f"{part} of {held.type}" if part else held.type
        ports[buffer] = DiagramBox("input", title, [note], "data", buffer)
        ports_of[held.op].append(ports[buffer])
    stored = {report.buffers[buffer].op for buffer in kernel.writes}
    shown = [n for n in kernel.ops if report.ops[n].kind is Kind.WORK or n in stored]
    ops = {number: _op_box(report, number, kernel) for number in shown}

    def behind(number: int) -> Sequence[int]:
        """Views and constants cost nothing, so arrows pass through them."""
        op = report.ops[number]
        is_drawn = number in ops or number in ports_of
        return op.inputs if op.kind is Kind.VIEW and not is_drawn else ()

    for number, op in ops.items():
        # An op that is split over two kernels reads its own partial results.
        sources = list(ports_of.get(number, ()))
        for source in topological(report.ops[number].inputs, behind):
            sources += [ops[source]] if source in ops else ports_of.get(source, ())
        arrows += [Arrow(source, op) for source in sources]
    box.children = [*ports.values(), *ops.values()]
    return ports


def _op_box(report: Report, number: int, kernel: ReportedKernel | None = None) -> DiagramBox:
    """In a kernel, an op has the shape of the block that the kernel works on."""
    op = report.ops[number]
    style = "data" if op.kind is Kind.DATA else str(op.phase)
    if kernel:
        notes = [f"{op.dtype}{list(report.shape_in(kernel.loops, number))}"]
        style = "recomputed" if number in kernel.recomputed else style
    else:
        notes = [op.type, *([short_line(op.line)] if op.line else [])]
    return DiagramBox("op", _op_title(report, op), notes, style, number)


def _op_title(report: Report, op: Operation) -> str:
    operands = [report.ops[source] for source in op.inputs]
    if op.kind is Kind.CONSTANT:
        return f"fill({op.name})"
    if op.kind is Kind.WORK and any(each.kind is Kind.CONSTANT for each in operands):
        spelled = (each.name if each.kind is Kind.CONSTANT else "·" for each in operands)
        return f"{op.name}({', '.join(spelled)})"
    return str(op.name)


def _kernel_box(report: Report, number: int) -> DiagramBox:
    kernel = report.kernels[number]
    written = sorted((report.buffers[each] for each in kernel.writes), key=lambda b: -b.nbytes)
    kinds = ["recomputed"] if kernel.is_repeat else kernel.phases
    line = kernel.line and short_line(kernel.line)
    place = module_title(kernel.module) if len(kernel.module) > 1 else line
    notes = [
        " · ".join(filter(None, [" + ".join(kinds), kernel.device, place])),
        "".join(each.type for each in written[:1])
        + f" and {len(written) - 1} more" * (len(written) > 1),
    ]
    if kernel.spared_bytes:
        notes.append(
            f"{counted(kernel.matmuls, 'matmul')}, {format_size(kernel.spared_bytes)} never stored"
        )
    style = "copy" if kernel.is_copy else "recomputed" if kernel.is_repeat else str(kernel.phase)
    return DiagramBox(
        "kernel",
        f"{number + 1}. {kernel.source if kernel.is_copy else kernel.name}",
        notes,
        style,
        number,
    )


def _leaves(box: DiagramBox) -> list[DiagramBox]:
    everything = box.within()
    kernels = [each for each in everything if each.kind == "kernel"]
    return kernels or [each for each in everything if not each.children]


def _traffic(report: Report, group: DiagramBox) -> int:
    kernels = (report.kernels[box.ref] for box in _leaves(group) if box.ref is not None)
    return sum(kernel.bytes_moved * kernel.launches for kernel in kernels)


def _run_title(run: DiagramBox) -> str:
    first, last = run.children[0].title, run.children[-1].title
    leaves = _leaves(run)
    if leaves[0].kind == "kernel" and all(each.kind != "module" for each in run.children):
        numbers = [1 + (each.ref or 0) for each in leaves]
        return f"Kernels {min(numbers)} to {max(numbers)}"
    return f"{first.partition(' … ')[0]} … {last.rpartition(' … ')[2]}"


def _sum_up(report: Report, group: DiagramBox) -> None:
    leaves = _leaves(group)
    styles = Counter(leaf.style for leaf in leaves)
    phases = [str(phase) for phase in Phase if styles[phase]] or list(styles)
    group.style = phases[0] if len(phases) == 1 else ""
    group.held_bytes = sum(leaf.held_bytes for leaf in leaves)
    count = counted(len(leaves), "kernel" if leaves[0].kind == "kernel" else "op")
    kernels = [report.kernels[each.ref or 0] for each in leaves if each.kind == "kernel"]
    again = sum(bool(kernel.recomputed) for kernel in kernels)
    group.notes = [count + f", {again} recomputing" * bool(again)]
    if group.kind == "loop" and group.ref is not None and (cut := report.loops[group.ref].cut):
        op, block = report.ops[cut.op], cut.shapes[cut.op]
        group.notes[0] += f" · axis {cut.axis} of {list(op.shape)}, {block[cut.axis]:,} at a time"
    if report.home and kernels:
        group.notes[0] += f" · {' and '.join(dict.fromkeys(each.device for each in kernels))}"
