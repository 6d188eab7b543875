"""Puts a plan's steps in the user's terms."""

from __future__ import annotations

import linecache
import os

from lazy.devices.contract import GeneratedLauncher
from lazy.fusion.ir.chains import Chain
from lazy.fusion.ir.kernels import Call, Copy, Kernel, Matmul, Primitive
from lazy.fusion.ir.recurrence import Recurrence
from lazy.fusion.ir.text import chain_text, kernel_text, matmul_text
from lazy.fusion.ir.work import Generated
from lazy.graph.calls import routine_of
from lazy.graph.node import Origin
from lazy.graph.ops import CONSTANTS, VIEWS, Op
from lazy.scheduler.capture.program import Captured, Instruction, Program
from lazy.scheduler.plan.launchers import launcher_for
from lazy.scheduler.plan.records import Step

FREE_OPS = CONSTANTS | VIEWS | {Op.RESULT}
_REDUCTIONS = {Op.ADD: "sum", Op.MULTIPLY: "prod", Op.MAXIMUM: "max", Op.MINIMUM: "min"}
_PLAINER = {
    Op.CHECKED: "check indices",
    Op.THREEFRY: "random",
    Op.IOTA: "arange",
    Op.LITERAL: "fill",
    Op.SCALAR: "fill",
}

# The scope in which an optimizer builds its step.
UPDATE = ("update",)


def op_name(instruction: Instruction) -> str:
    op = instruction.op
    if op is Op.REDUCE:
        return _REDUCTIONS[instruction.params[0]]
    if op in (Op.CALL, Op.SPECIAL):
        return routine_of(instruction.params).name
    return str(_PLAINER.get(op, op))


def name_of(step: Step, program: Program) -> str:
    """The user's ops that the step computes, each named once."""
    if isinstance(step.work, Copy):
        return "copy"
    computed = [program.instructions[position] for position in step.positions]
    computed = [each for each in computed if each.op is not Op.DATA]
    working = [each for each in computed if each.op not in FREE_OPS]
    return ", ".join(dict.fromkeys(map(op_name, working or computed) if computed else step.ops))


def lines_of(step: Step, captured: Captured) -> tuple[Origin, ...]:
    origins = (captured.nodes[position].origin for position in step.positions)
    places = dict.fromkeys(origin[:2] for origin in origins if origin)
    return tuple(Origin(*place) for place in places)


def modules_of(step: Step, captured: Captured) -> tuple[str, ...]:
    origins = (captured.nodes[position].origin for position in step.positions)
    return tuple(dict.fromkeys(".".join(each.scope) for each in origins if each and each.scope))


def source_of(step: Step) -> str:
    work = step.work
    if isinstance(work, Kernel):
        return kernel_text(work)
    if isinstance(work, Matmul):
        return matmul_text(work)
    if isinstance(work, Chain):
        return chain_text(work)
    if isinstance(work, Recurrence):
        return str(work)
    if isinstance(work, Primitive):
        return f"{work.op} of {', '.join(map(str, work.input_shapes)) or 'nothing'}"
    if isinstance(work, Call):
        return f"call {work.routine}"
    return f"copy to {step.device}"


def code_of(step: Step) -> str | None:
    """What the device would compile for the step, if it generates any code."""
    if not isinstance(step.work, Generated):
        return None
    launcher = launcher_for(step.device, step.work)
    return launcher.code() if isinstance(launcher, GeneratedLauncher) else None


def source_line(origin: Origin) -> str:
    return linecache.getline(origin.file, origin.line).strip()


def short_line(origin: Origin) -> str:
    return f"{os.path.basename(origin.file)}:{origin.line}"


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
