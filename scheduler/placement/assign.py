"""Gives every instruction a device that can run it."""

from __future__ import annotations

from lazy.devices.contract import DeviceError
from lazy.devices.registry import HOST_DEVICES, device_named
from lazy.graph.calls import routine_of
from lazy.graph.dtypes import COMPLEX
from lazy.graph.library import ArrayRoutine
from lazy.graph.node import Node
from lazy.graph.ops import Op
from lazy.scheduler.capture.program import Instruction, Program
from lazy.scheduler.control.routines import Control, control_of


class Refused(DeviceError):
    """A pinned device cannot do the instruction at `position`."""

    position: int


def assign(program: Program, default: str, memories: tuple[str, ...]) -> Program:
    """The program with a device for every instruction.

    Unpinned work goes to the default device, or to the CPU where that one refuses it.
    """
    assigned: list[Instruction] = []
    for position, each in enumerate(program.instructions):
        if each.op is Op.RESULT:  # The call's own step writes it.
            assigned.append(each._replace(device=assigned[each.inputs[0]].device))
            continue
        device = memories[each.params] if each.op is Op.DATA else each.device or default
        if control := control_of(each):
            assigned.append(_with_bodies_placed(each, control, device, position))
            continue
        node = None if device in HOST_DEVICES else _stand_in(each, program)
        if node and _needs_host(node, device):
            device = "cpu"
        elif node and (why := device_named(device).refusal(node)):
            if each.device:
                refused = Refused(f"{device} cannot compute {each.op} of {each.dtype}: {why}")
                refused.position = position
                raise refused
            device = device if each.op is Op.DATA else "cpu"
        assigned.append(Instruction(*each[:-1], device))
    return program._replace(instructions=tuple(assigned))


def _stand_in(instruction: Instruction, program: Program) -> Node:
    """A node to ask a GPU about, whose inputs have only their types."""
    sources = (program.instructions[source] for source in instruction.inputs)
    inputs = tuple(Node(each.op, (), each.shape, each.dtype, each.params) for each in sources)
    return Node(instruction.op, inputs, instruction.shape, instruction.dtype, instruction.params)


def _with_bodies_placed(
    call: Instruction, control: Control, device: str, position: int
) -> Instruction:
    """A loop's arrays stay on one device: the CPU, if the GPU cannot hold them all."""
    arrays = [each for each in control.bodies[0].instructions if each.op is Op.DATA]
    held = [Node(Op.COPY, (), each.shape, each.dtype) for each in (*arrays, *call.params.results)]
    if device not in HOST_DEVICES and any(
        _needs_host(node, device) or device_named(device).refusal(node) for node in held
    ):
        device = "cpu"
    try:
        bodies = [assign(body, device, (device,) * len(arrays)) for body in control.bodies]
    except Refused as refused:
        refused.position = position
        raise
    params = call.params._replace(routine=control.with_bodies(bodies))
    return call._replace(params=params, device=device)


def _needs_host(node: Node, gpu: str) -> bool:
    """Whether a node must run on the CPU because it takes a library call that the GPU lacks.

    Library calls, which also split and join complex arrays, need a GPU with an array library.
    """
    if node.op is Op.SPECIAL:
        return bool(node.params.is_heavy)
    if node.op is Op.CALL:
        routine = routine_of(node.params)
        if not isinstance(routine, ArrayRoutine) or routine.on_host:
            return True
    calls = node.op is Op.CALL or any(each.dtype in COMPLEX for each in (node, *node.inputs))
    return calls and node.op is not Op.DATA and not device_named(gpu).library
