"""Puts a plan's steps in the user's terms."""

from __future__ import annotations

import linecache

from lazy.fusion.ir import Call, Copy, Kernel, Matmul, Primitive
from lazy.fusion.text import kernel_text
from lazy.graph.node import Origin
from lazy.graph.ops import CONSTANTS, VIEWS, Op
from lazy.scheduler.plan import Step
from lazy.scheduler.program import Captured, Instruction

_FREE = CONSTANTS | VIEWS
_REDUCTIONS = {Op.ADD: "sum", Op.MULTIPLY: "prod", Op.MAXIMUM: "max", Op.MINIMUM: "min"}

# The scope in which an optimizer builds its step.
UPDATE = ("update",)


def op_name(instruction: Instruction) -> str:
    if instruction.op is Op.REDUCE:
        return _REDUCTIONS[instruction.params[0]]
    return str(instruction.params.name if instruction.op is Op.CALL else instruction.op)


def source_line(origin: Origin) -> str:
    return linecache.getline(origin.file, origin.line).strip()


def name_of(step: Step) -> str:
    """The ops that the step computes, each named once."""
    working = [op for op in step.ops if op not in _FREE]
    return " ".join(dict.fromkeys(working or step.ops))


def lines_of(step: Step, captured: Captured) -> tuple[Origin, ...]:
    origins = (captured.nodes[position].origin for position in step.positions)
    return tuple(dict.fromkeys(Origin(*origin[:2]) for origin in origins if origin))


def source_of(step: Step) -> str:
    work = step.work
    if isinstance(work, Kernel):
        return kernel_text(work)
    if isinstance(work, Matmul):
        left, right = (*work.batch, work.rows, work.depth), (*work.batch, work.depth, work.columns)
        return (
            f"matmul of {work.dtype}{list(left)} with strides {work.left.strides}"
            f" and {work.dtype}{list(right)} with strides {work.right.strides}"
        )
    if isinstance(work, Copy):
        return f"copy to {step.device}"
    if isinstance(work, Call):
        return f"call {work.routine}"
    assert isinstance(work, Primitive)
    return f"{work.op} of {', '.join(map(str, work.input_shapes)) or 'nothing'}"
