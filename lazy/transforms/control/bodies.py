"""The body of a loop or a branch: a graph on stand-ins, which reads nothing from outside."""

from __future__ import annotations

import functools
import operator
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

from lazy.graph import build, dtypes
from lazy.graph.calls import Valueless, call
from lazy.graph.dtypes import DType
from lazy.graph.node import Node, Origin, Shape, Tracking, literal
from lazy.graph.ops import Op
from lazy.graph.traversal import needed, topological
from lazy.scheduler.autodiff import backward, custom
from lazy.scheduler.capture.outlines import capture
from lazy.scheduler.capture.program import Checkpoint, Program

_SLICING = frozenset({Op.SLICE, Op.UPDATE_SLICE, Op.ADD_SLICE})


@dataclass(frozen=True)
class BodyArgument(Valueless):
    """Stands for whatever a body is given."""

    def run(self, xp: Any, *arrays: Any) -> NoReturn:
        raise TypeError(
            "this tensor belongs to the body of a scan, while_loop, fori_loop or cond, so it has "
            "no one value to read, branch on, or use as a length or a mask; use cond() or where(), "
            "make what it indexes a tensor, or return it from the body"
        )


def stand_in(model: Node, shape: Shape | None = None, dtype: DType | None = None) -> Node:
    """An argument like the model. A gradient may come to flow through any that is a float."""
    shape, dtype = model.shape if shape is None else shape, dtype or model.dtype
    source = literal(0, (), dtypes.float32)
    source.tracking = Tracking.LIVE  # Else a sweep of lost history would release the argument's.
    node = call(BodyArgument(), [source], shape, dtype)
    node.device, node.origin = model.device, model.origin
    return node


def entry_of(sequence: Node) -> Node:
    return stand_in(sequence, sequence.shape[1:])


class Compiled(NamedTuple):
    """A body as a routine holds it."""

    program: Program
    scalars: list[Node]  # By slot.
    origins: tuple[Origin | None, ...]  # By position.


@dataclass(frozen=True, eq=False)
class TracedBody:
    arguments: Sequence[Node]
    outputs: Sequence[Node]
    is_reusable: bool = False  # Whether it has nothing of one call's own, such as a hook.

    @functools.cached_property
    def graph(self) -> list[Node]:
        """The nodes between the arguments and the outputs, in order, with custom rules' joints."""
        given = set(self.arguments)
        nodes = topological(self.outputs, lambda n: () if n in given else custom.sources(n))
        return [node for node in nodes if node not in given]

    def copied(self, values: Sequence[Node], *, fixes_starts: bool = False) -> dict[Node, Node]:
        """Each node's counterpart in a new graph on these values."""
        copies = dict(zip(self.arguments, values, strict=True))
        for node in self.graph:
            sources = [copies[each] for each in custom.sources(node)]
            if fixes_starts and node.op in _SLICING:
                sources[-len(node.params) :] = map(_fixed, sources[-len(node.params) :])
            copies[node] = _copy(node, sources)
        return copies

    def __call__(self, values: Sequence[Node]) -> list[Node]:
        copies = self.copied(values)
        return [copies[output] for output in self.outputs]

    @functools.cached_property
    def _dependencies(self) -> list[tuple[int, int]]:
        """For each output, the arguments that it reads and those that get its gradient, as bits."""
        bits = {x: (1 << n, bool(x.tracking) << n) for n, x in enumerate(self.arguments)}
        for node in self.graph:
            reads = flows = 0
            for source in custom.sources(node):
                more_reads, more_flows = bits[source]
                reads, flows = reads | more_reads, flows | more_flows
            bits[node] = reads, flows if node.tracking else 0
        return [bits[output] for output in self.outputs]

    def reached(self, arguments: Iterable[int], *, by_gradients: bool) -> list[int]:
        """The outputs that depend on any of some arguments, by their positions."""
        wanted = sum(1 << n for n in set(arguments))
        return [n for n, bits in enumerate(self._dependencies) if bits[by_gradients] & wanted]

    def behind(self, outputs: Iterable[int]) -> list[int]:
        """The arguments to which a gradient flows from any of some outputs."""
        flows = functools.reduce(operator.or_, (self._dependencies[n][1] for n in outputs), 0)
        return [n for n in range(len(self.arguments)) if flows >> n & 1]

    def pushed(self, values: Sequence[Node], tangents: Mapping[int, Node]) -> list[Node]:
        """The outputs, and then their tangents, given those of some arguments."""
        _, outputs, tape = self.taped(values, tangents)
        transposed, entries = backward.transposed(tape, outputs)
        return [*outputs, *transposed.pull_back(zip(entries, tangents.values(), strict=True))]

    def taped(
        self, values: Sequence[Node], variables: Collection[int]
    ) -> tuple[dict[Node, Node], list[Node], backward.Tape]:
        """Copies the body onto values. Gives the copy, its outputs, and a tape from `variables`."""
        watched = [backward.watch(x) if n in variables else x for n, x in enumerate(values)]
        copies = self.copied(watched)
        history = [copies[node] for node in self.graph]
        tape = backward.trace_along(history, [watched[n] for n in variables])
        return copies, [copies[output] for output in self.outputs], tape

    def compiled(self) -> Compiled:
        program, scalars, origins = self._compiled
        return Compiled(program, [_copy(each, ()) for each in scalars], origins)

    @functools.cached_property
    def _compiled(self) -> Compiled:
        given = set(self.arguments)
        graph = needed([*self.arguments, *self.outputs], given)
        captured = capture(self.outputs, None, given, graph)
        program = captured.program
        if program.checkpointed:
            program = program._replace(checkpointed=(), backward=frozenset())
        slots = (each for each in program.instructions if each.op is Op.SCALAR)
        pairs = zip(slots, captured.scalars, strict=True)
        scalars = [Node(Op.SCALAR, (), (), each.dtype, bits) for each, bits in pairs]
        return Compiled(program, scalars, tuple(node.origin for node in captured.nodes))

    @classmethod
    def of(cls, compiled: Compiled) -> TracedBody:
        """The body that a program was compiled from, without its hooks and custom rules."""
        (program, scalars, origins), nodes = compiled, list[Node]()
        for op, sources, shape, dtype, params, device in program.instructions:
            params = scalars[params].params if op is Op.SCALAR else params
            node = Node(op, tuple(nodes[n] for n in sources), shape, dtype, params)
            node.device, node.origin = device, origins[len(nodes)] if origins else None
            nodes.append(node)
        arguments = [node for node in nodes if node.op is Op.DATA]
        return cls(arguments, [nodes[n] for n in program.outputs])


def _copy(node: Node, sources: Sequence[Node]) -> Node:
    op, params = node.op, node.params
    if type(params) is Node:
        copy = custom.marked_by(sources[0])
    elif op in (Op.VARIABLE, Op.DETACH):
        return build.mark(Op.DETACH, sources[0])
    elif op is Op.IDENTITY and type(params) is not Checkpoint and node.device == sources[0].device:
        copy = build.cast(sources[0], node.dtype)
    else:
        copy = Node(op, tuple(sources), node.shape, node.dtype, params)
        copy.origin, copy.device = node.origin, node.device or copy.device
        if not node.tracking:
            copy.tracking = Tracking.NONE
    if node.hooks:
        copy = build.mark(Op.IDENTITY, copy)
        copy.hooks = node.hooks
    return copy


def _fixed(start: Node) -> Node:
    """A slice begins at the same place in every turn, so the body is compiled for that place."""
    return Node(Op.LITERAL, (), (), start.dtype, start.params) if start.op is Op.SCALAR else start
