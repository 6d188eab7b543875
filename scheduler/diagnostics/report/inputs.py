"""Works out the memory that a plan's inputs take while it runs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping

from lazy.devices.host import flattening_bytes
from lazy.graph.node import Node
from lazy.scheduler.diagnostics.report.records import ReportedBuffer, Storage
from lazy.scheduler.requests.donation import is_exclusive
from lazy.scheduler.schedule import Scheduled


def input_bytes(scheduled: Scheduled, made: Mapping[int, ReportedBuffer]) -> list[int]:
    """The bytes that each of a plan's inputs adds to its peak.

    By slot: nothing if it is borrowed, on disk or counted already, and more if it is copied.
    """

    def identity(node: Node) -> int:  # A reference from here would make a buffer look shared.
        return id(node.buffer or made.get(node.serial) or node)

    data, donated = scheduled.captured.data, scheduled.request.donated
    counted, sizes = {identity(aliases[0]) for aliases in scheduled.evicted}, []
    for node in data:
        is_spilled = node.serial in made and made[node.serial].storage is Storage.DISK
        sizes.append(0 if is_spilled or identity(node) in counted else (node.buffer or node).nbytes)
        counted.add(identity(node))
    steps = scheduled.executable.plan.steps
    flattened = {slot for step in steps if step.is_placed or step.loop for slot in step.inputs}
    for slot in flattened.intersection(range(len(data))):
        sizes[slot] += flattening_bytes(data[slot].buffer)
    sharing = defaultdict(list)
    for slot in scheduled.executable.overwritten:
        sharing[identity(data[slot])].append(slot)
    holders = Counter(map(id, made.values()))
    for key, slots in sharing.items():
        aliases = [node for slot in slots for node in donated[slot]]
        # If nothing else has the buffer, the last of them keeps it.
        is_theirs = is_exclusive(aliases) if aliases[0].buffer else holders[key] <= len(slots)
        for slot in slots[is_theirs:]:
            sizes[slot] += data[slot].nbytes
    return sizes
