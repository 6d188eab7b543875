"""Separates a pending graph into its structure, which keys the plan cache, and its data."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from functools import partial
from typing import Any, NamedTuple

from lazy.graph.dtypes import strong
from lazy.graph.node import Node
from lazy.graph.ops import MARKERS, VIEWS, Op
from lazy.graph.threads import ContextVar
from lazy.graph.traversal import topological
from lazy.scheduler.capture.instructions import Instruction as Instruction
from lazy.scheduler.capture.instructions import Instructions as Instructions
from lazy.scheduler.precision import device_for

_PASSING = MARKERS | VIEWS

will_repeat = ContextVar("will_repeat", default=False)


class Program(NamedTuple):
    instructions: tuple[Instruction, ...]
    outputs: tuple[int, ...]
    default_device: str | None  # Unpinned work follows pinned work, if there is any.
    will_repeat: bool = False  # Whether it is known to be worth compiling, however small.
    checkpointed: tuple[frozenset[int], ...] = ()  # The positions inside each checkpoint.
    backward: frozenset[int] = frozenset()  # Listed only if anything is checkpointed.


class Checkpoint(NamedTuple):
    """The `params` of the markers of a checkpointed function's results."""

    began: int  # The nodes that it built have later serials.


class Captured(NamedTuple):
    program: Program
    data: list[Node]  # By slot.
    scalars: list[bytes]  # By slot.
    nodes: Sequence[Node]  # By position; they know their lines of source.
    graph: Sequence[Node] = ()  # Every node that was visited, each after its inputs.

    @property
    def held_bytes(self) -> int:
        """The bytes of the program's inputs, not counting borrowed memory."""
        buffers = {node.buffer for node in self.data if node.buffer}
        coming = sum(node.nbytes for node in self.data if not node.buffer)
        return coming + sum(buffer.nbytes for buffer in buffers)


def identity_of_array(node: Node) -> tuple[int, int]:
    """The key under which realized nodes are one input, as a tensor and its detached alias are.

    Two equal results are not, even though they share a buffer: next time they may differ.
    """
    return node.serial, id(node.buffer or node)


def merged(
    graph: Sequence[Node],
    outputs: Sequence[Node],
    ambient_device: str | None,
    given: Set[Node],
    merges: list[tuple[Node, Node]],
) -> Captured:
    """The program of a graph, which `needed` has listed, taking `given` nodes as realized.

    Common subexpressions merge here, while scalars' values are known. Each use of a scalar still
    gets its own slot, so two that happen to be equal today do not change the program.
    `merges` gets each node that was dropped, with the one that stands for it.
    """
    instructions: list[Instruction] = []
    nodes: list[Node] = []
    data: list[Node] = []
    scalars: list[bytes] = []
    checkpoints: list[Node] = []
    # A node's position or, for a scalar, its value.
    numbers: dict[Node, Any] = {}
    computed: dict[Any, int] = {}

    def emit(node: Node, op: Op, inputs: tuple[int, ...], params: Any, device: str | None) -> int:
        instructions.append(Instruction(op, inputs, node.shape, strong(node.dtype), params, device))
        nodes.append(node)
        return len(nodes) - 1

    def position(node: Node, device: str | None) -> int:
        number = numbers[node]
        if isinstance(number, int):
            return number
        scalars.append(number[0])
        return emit(node, Op.SCALAR, (), len(scalars) - 1, device)

    def shared_starts(write: Node) -> tuple[int, ...]:
        """`a[i:j] += x` reads and writes with the same slots, which shows that it is one place."""
        base, part, *starts = map(numbers.__getitem__, write.inputs)
        for position in instructions[part].inputs if isinstance(part, int) else ():
            read = instructions[position]
            is_alike = (read.op, read.params, read.inputs[:1]) == (Op.SLICE, write.params, (base,))
            if is_alike and [numbers[nodes[each]] for each in read.inputs[1:]] == starts:
                return read.inputs[1:]
        return ()

    for node in graph:
        op, device = node.op, device_for(node, ambient_device)
        if node.buffer is not None or node in given:
            array = identity_of_array(node)
            if array not in computed:
                computed[array] = emit(node, Op.DATA, (), len(data), None)
                data.append(node)
            numbers[node] = computed[array]
        elif op in MARKERS:
            numbers[node] = numbers[node.inputs[0]]
            if type(node.params) is Checkpoint:
                checkpoints.append(node)
        elif op is Op.SCALAR:
            numbers[node] = (node.params, node.shape, node.dtype)
        else:
            sources = [numbers[source] for source in node.inputs]
            key = (op, node.shape, node.dtype, node.params, device, *sources)
            if (known := computed.get(key)) is None:
                shared = shared_starts(node) if op is Op.UPDATE_SLICE else ()
                own = node.inputs[: len(node.inputs) - len(shared)]
                inputs = (*[position(source, device) for source in own], *shared)
                known = computed[key] = emit(node, op, inputs, node.params, device)
            else:
                merges.append((node, nodes[known]))
            numbers[node] = known

    results = tuple(position(node, device_for(node, ambient_device)) for node in outputs)
    pins = (node.device for node in (*outputs, *nodes) if node.buffer is None)
    default_device = ambient_device or next(filter(None, pins), None)
    program = Program(Instructions(instructions), results, default_device, will_repeat.get())
    if checkpoints:
        backward = {n for n, node in enumerate(nodes) if node.origin and node.origin.is_backward}
        # What the forward pass also builds, such as an array of ones, belongs to it.
        backward -= {
            numbers[node]
            for node in graph
            if node.op not in MARKERS and node.origin and not node.origin.is_backward
        }
        inside = _inside(checkpoints, numbers)
        program = program._replace(checkpointed=inside, backward=frozenset(backward))
    return Captured(program, data, scalars, nodes, graph)


def _inside(checkpoints: Sequence[Node], numbers: Mapping[Node, Any]) -> tuple[frozenset[int], ...]:
    """The positions of what each checkpointed function built on the way to its results."""
    by_call: defaultdict[Checkpoint, list[Node]] = defaultdict(list)
    for marker in checkpoints:
        by_call[marker.params].append(marker)
    insides = []
    for (began,), markers in by_call.items():
        built = topological(markers, partial(_pending_inputs_since, began))
        results = topological(markers, lambda n: n.inputs[:1] if n.op in _PASSING else ())
        inside = {numbers.get(n) for n in built} - {numbers.get(n) for n in results}
        insides.append(frozenset(number for number in inside if isinstance(number, int)))
    return tuple(insides)


def _pending_inputs_since(serial: int, node: Node) -> list[Node]:
    return [each for each in node.inputs if each.serial > serial and each.buffer is None]
