"""Builds a graph for one stand-in example, and then the same graph for the whole batch."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

from lazy.graph import build
from lazy.graph.batching import batched_node
from lazy.graph.calls import Signature, Valueless, call
from lazy.graph.node import Clock, Node
from lazy.graph.ops import MARKERS, Op
from lazy.graph.traversal import stamp, topological
from lazy.scheduler.atomic import setting
from lazy.scheduler.autodiff import custom
from lazy.scheduler.autodiff.backward import mapping
from lazy.scheduler.autodiff.hooks import Hook
from lazy.scheduler.control.routines import Control
from lazy.scheduler.realize import building_together
from lazy.transforms.control.bodies import TracedBody
from lazy.transforms.control.constructs import Construct
from lazy.transforms.control.recovery import construct_of
from lazy.transforms.nesting import transforming


@dataclass(frozen=True)
class Example(Valueless):
    """Stands for every example of its input at once, so it has no value."""

    def run(self, xp: Any, *arrays: Any) -> NoReturn:
        raise TypeError(
            "this tensor differs between the examples of a vmap, so it has no one value to read, "
            "branch on or use as a mask; use where(), or return it from the mapped function"
        )


class ExampleBatch:
    def __init__(self, size: int) -> None:
        self.size, self._start = size, Clock.ticks
        self._whole: dict[Node, Node] = {}  # For each node that differs between examples.
        self._results: dict[Node, list[Node]] = {}  # For each loop or branch that does.
        # Those that are equal after all: a loop's count, say, is stacked with its other results.
        self._equal: set[Node] = set()
        self._differing: dict[Node, Collection[int]] = {}  # The other results of each loop.

    def example_of(self, x: Node) -> Node:
        """A stand-in for each slice of x along its first axis."""
        example = call(Example(), [x], x.shape[1:], x.dtype)
        self._whole[example] = x
        return example

    def varies(self, node: Node) -> bool:
        """Whether a node that `stacked` has seen is built from an example."""
        return node in self._whole

    def differs(self, node: Node) -> bool:
        """Whether its value can differ between the examples."""
        return node in self._whole and node not in self._equal

    def stacked(self, outputs: Sequence[Node]) -> list[Node]:
        """The outputs of all the examples, along a new first axis."""
        whole = self._whole
        for node in topological(outputs, self._sources):
            sources = _sources_of(node)
            if node not in whole and any(source in whole for source in sources):
                whole[node] = self._batched(node, [whole.get(each, each) for each in sources])
                if not self._inherits_differences(node):
                    self._equal.add(node)
            if node in whole and node.hooks:
                whole[node] = build.mark(Op.IDENTITY, whole[node])
                whole[node].hooks = _batched_hook(node.hooks)
        return [
            build.broadcast(whole.get(node, node), (self.size, *node.shape)) for node in outputs
        ]

    def _inherits_differences(self, node: Node) -> bool:
        if node.op is Op.RESULT and node.inputs[0] in self._differing:
            return node.params in self._differing[node.inputs[0]]
        return any(map(self.differs, _sources_of(node)))

    def _sources(self, node: Node) -> Sequence[Node]:
        may_vary = node.serial > self._start or node.op in MARKERS  # These take an earlier serial.
        return _sources_of(node) if may_vary and node not in self._whole else ()

    def _batched(self, node: Node, inputs: list[Node]) -> Node:
        if custom.has_rule(node):
            return inputs[0]
        if node.op is Op.RESULT and (results := self._results.get(node.inputs[0])):
            return results[int(node.params)]
        if _construct_in(node) or _is_control(node):
            self._results[node] = self._batched_construct(node, inputs)
            return node
        if node.op is Op.RESULT and isinstance(inputs[0].params, custom.Joint):
            return custom.value_at(inputs[0], node.params)
        if isinstance(node.params, custom.Joint):
            return self._batched_joint(node, inputs)
        batched = batched_node(node, inputs, self.size)
        if batched not in inputs:
            stamp(batched, node.origin, node.device).device = node.device
            if node.op not in MARKERS:
                batched.serial = node.serial  # By which `checkpoint` knows what is inside it.
        return batched

    def _batched_construct(self, node: Node, inputs: list[Node]) -> list[Node]:
        construct = _construct_in(node)
        if construct is None:
            construct, count = construct_of(node)
            inputs = inputs[:count]
        varying = {n for n, each in enumerate(inputs) if self.varies(node.inputs[n])}
        reached = construct.reached(varying, by_gradients=False)
        differing = (n for n in varying if self.differs(node.inputs[n]))
        self._differing[node] = construct.reached(differing, by_gradients=False)
        if not isinstance(node.params, custom.Joint):
            inputs = list(map(build.detach, inputs))
        results = construct.batched(inputs, varying, self._batched_body)
        origin = node.origin or node.inputs[-1].origin
        return [
            stamp(x if n in reached else build.broadcast(x, (self.size, *x.shape)), origin, None)
            for n, x in enumerate(results)
        ]

    def _batched_body(
        self,
        body: TracedBody,
        values: Sequence[Node],
        varying: Collection[int],
        stacked: Collection[int],
    ) -> list[Node]:
        with batch_of(self.size) as batch:
            outputs = body(
                [batch.example_of(x) if n in varying else x for n, x in enumerate(values)]
            )
        stacks = dict(zip(stacked, batch.stacked([outputs[n] for n in stacked]), strict=True))
        return [stacks.get(n, output) for n, output in enumerate(outputs)]

    def _batched_joint(self, joint: Node, inputs: list[Node]) -> Node:
        size, (rule, count) = self.size, joint.params
        varying = list(map(self.varies, joint.inputs[:count]))

        def batched_rule(saved: Sequence[Node], gradients: Sequence[Node]) -> dict[int, Node]:
            with batch_of(size) as batch:
                pairs = zip(saved, varying, strict=True)
                examples = [batch.example_of(x) if varies else x for x, varies in pairs]
                found = rule(examples, list(map(batch.example_of, gradients)))
            return {
                n: each
                if varying[n]
                else build.reshape(build.reduce(Op.ADD, each, [0]), each.shape[1:])
                for n, each in zip(found, batch.stacked([*found.values()]), strict=True)
            }

        pairs = zip(inputs[count:], joint.inputs[count:], strict=True)
        values = [build.broadcast(value, (size, *one.shape)) for value, one in pairs]
        params = custom.Joint(batched_rule, count)
        return Node(Op.CALL, (*inputs[:count], *values), (), joint.dtype, params)


def _construct_in(joint: Node) -> Construct | None:
    rule = joint.params.rule if type(joint.params) is custom.Joint else None
    return rule if isinstance(rule, Construct) else None


def _is_control(node: Node) -> bool:
    return type(node.params) is Signature and isinstance(node.params.routine, Control)


def _sources_of(node: Node) -> Sequence[Node]:
    """The rules of a loop or a branch build its values too."""
    return node.inputs[: node.params.saved_count] if _construct_in(node) else custom.sources(node)


@contextmanager
def batch_of(size: int) -> Iterator[ExampleBatch]:
    """Inside the block, no graph realizes itself."""
    with setting(transforming, True), setting(mapping, True), setting(building_together, True):
        yield ExampleBatch(size)


def _batched_hook(hook: Hook) -> Hook:
    def for_each_example(gradient: Node) -> Node:
        with batch_of(gradient.shape[0]) as batch:
            return batch.stacked([hook(batch.example_of(gradient))])[0]

    return for_each_example
