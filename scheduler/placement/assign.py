"""Gives every instruction a device that can run it."""

from __future__ import annotations

from lazy.devices.contract import DeviceError
from lazy.devices.registry import HOST_DEVICES, device_named
from lazy.graph.node import Node
from lazy.graph.ops import Op
from lazy.scheduler.program import Program


class Refused(DeviceError):
    """A pinned device cannot do the instruction at `position`."""

    position: int


def assign(program: Program, default: str, memories: tuple[str, ...]) -> Program:
    """Unpinned work goes to the default device, or to the CPU where that one refuses it."""
    nodes: list[Node] = []
    assigned = []
    for position, each in enumerate(program.instructions):
        inputs = tuple(nodes[source] for source in each.inputs)
        nodes.append(Node(each.op, inputs, each.shape, each.dtype, each.params))
        device = memories[each.params] if each.op is Op.DATA else each.device or default
        if each.op is Op.CALL and device not in HOST_DEVICES:
            device = "cpu"
        if device not in HOST_DEVICES and (why := device_named(device).refusal(nodes[-1])):
            if each.device:
                refused = Refused(f"{device} cannot compute {each.op} of {each.dtype}: {why}")
                refused.position = position
                raise refused
            device = device if each.op is Op.DATA else "cpu"
        assigned.append(each._replace(device=device))
    return program._replace(instructions=tuple(assigned))
