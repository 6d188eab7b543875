"""The units of work that pending tensors become on the cpu device."""

from lazy.scheduler.capture.outlines import capture
from lazy.scheduler.plan.planner import make_plan


def works_of(*tensors):
    program = capture([tensor._node for tensor in tensors], "cpu").program
    placed = tuple(each._replace(device="cpu") for each in program.instructions)
    return [step.work for step in make_plan(program._replace(instructions=placed)).steps]
