"""Gives each instruction of a program its name, line, phase and module."""

from __future__ import annotations

from collections.abc import Sequence

from lazy.graph.node import Origin, decode
from lazy.graph.ops import CONSTANTS, VIEWS, Op
from lazy.scheduler.capture.program import Captured
from lazy.scheduler.diagnostics.describe import UPDATE, op_name
from lazy.scheduler.diagnostics.report.records import BufferRole, Kind, Operation, Phase
from lazy.scheduler.requests.backward_passes import GRADIENT


def operations(captured: Captured, first: int, loop: Operation | None = None) -> list[Operation]:
    """An Operation for each instruction of a program or of a `loop`'s body, from number `first`."""
    ops: list[Operation] = []
    for each, node in zip(captured.program.instructions, captured.nodes, strict=True):
        origin, name, kind = node.origin, op_name(each), Kind.WORK
        if each.op in CONSTANTS:
            bits = captured.scalars[each.params] if each.op is Op.SCALAR else each.params
            name, kind = f"{decode(bits, each.dtype).item():.4g}", Kind.CONSTANT
        elif each.op is Op.RESULT:
            name, kind = f"{ops[each.inputs[0]].name}[{each.params}]", Kind.VIEW
        elif each.op is Op.DATA or each.op in VIEWS:
            kind = Kind.DATA if each.op is Op.DATA else Kind.VIEW
        phase = _phase(origin, [ops[n] for n in each.inputs]) if each.op is not Op.DATA else None
        module = origin.scope if origin and phase and origin.scope != UPDATE else ()
        line = origin and Origin(origin.file, origin.line)
        ops.append(
            Operation(
                name,
                kind,
                each.shape,
                str(each.dtype),
                each.inputs,
                line,
                module,
                phase or Phase.FORWARD,
                axes=tuple(each.params[1]) if each.op is Op.REDUCE else (),
            )
        )
    if loop:
        for op in ops:  # A gradient's body repeats lines of the forward one.
            op.phase = op.phase if loop.phase is Phase.FORWARD else loop.phase
            op.module = op.module or loop.module
    _describe_data(ops, captured)
    _file_updates_under_their_weights(ops)
    for op in ops:
        op.classes = tuple(getattr(name, "kind", name) for name in op.module)
        op.inputs = tuple(first + source for source in op.inputs)
    return ops


def _phase(origin: Origin | None, inputs: Sequence[Operation]) -> Phase:
    """Whether an op belongs to the forward pass, the backward pass or the update.

    Work on gradients is backward too, and an update once it meets data, as in `w - g`.
    """
    if origin and origin.is_backward:
        return Phase.BACKWARD
    phases = {each.phase for each in inputs if each.kind is not Kind.CONSTANT}
    if Phase.UPDATE in phases or (origin and origin.scope == UPDATE):
        return Phase.UPDATE
    if Phase.BACKWARD in phases:
        return Phase.UPDATE if any(each.kind is Kind.DATA for each in inputs) else Phase.BACKWARD
    return Phase.FORWARD


def _describe_data(ops: Sequence[Operation], captured: Captured) -> None:
    """Gives each input its first reader's phase and module, and a role such as weights."""
    readers: dict[int, list[Operation]] = {
        n: [] for n, op in enumerate(ops) if op.kind is Kind.DATA
    }
    for op in ops:
        for source in readers.keys() & op.inputs:
            readers[source].append(op)
    for position, own in readers.items():
        data, node = ops[position], captured.nodes[position]
        if own:
            earliest = min(own, key=lambda each: list(Phase).index(each.phase))
            data.phase, data.module = earliest.phase, earliest.module
        is_updated = any(each.phase is Phase.UPDATE for each in own)
        is_variable = node.op is Op.VARIABLE
        if (is_variable and data.module) or (
            is_updated and (is_variable or data.phase is Phase.FORWARD)
        ):
            # Its own line is that of the last step.
            data.name, data.line = BufferRole.WEIGHTS, earliest.line
        elif node.params is GRADIENT:
            data.name = BufferRole.GRADIENTS
        else:
            data.name = BufferRole.STATE if data.phase is Phase.UPDATE else BufferRole.INPUTS


def _file_updates_under_their_weights(ops: Sequence[Operation]) -> None:
    """Gives update ops their weight's module, and then ops that feed them, such as moments."""
    updates = [op for op in ops if op.phase is Phase.UPDATE]
    for op in updates:
        sources = (ops[source] for source in op.inputs)
        owners = (s for s in sources if s.name == BufferRole.WEIGHTS or s.phase is Phase.UPDATE)
        op.module = op.module or next((each.module for each in owners if each.module), ())
    for op in reversed(updates):
        for source in (ops[source] for source in op.inputs):
            if source.phase is Phase.UPDATE:
                source.module = source.module or op.module
