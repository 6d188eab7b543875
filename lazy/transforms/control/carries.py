"""Traces the body of a loop, again if that changes what the loop must carry."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence, Set
from functools import partial
from typing import Any, NamedTuple

from lazy import random, trees
from lazy.graph import build, dtypes
from lazy.graph.dtypes import DType
from lazy.graph.node import Clock, Node, Tracking, literal
from lazy.graph.ops import CONSTANTS, ELEMENTWISE, MARKERS, Op
from lazy.graph.traversal import topological
from lazy.modes import recording
from lazy.scheduler.atomic import setting
from lazy.scheduler.autodiff import custom
from lazy.semantics.promotion import common_dtype
from lazy.tensor import Tensor, node_of, operands_of
from lazy.transforms.control.bodies import stand_in
from lazy.transforms.control.outer_writes import OuterWrites
from lazy.transforms.stand_ins import stand_in_for

# Spreads the turns of an outer loop evenly over the uint32s: 2³² over the golden ratio.
_SPREAD = 0x9E3779B1
_FORMULAS = ELEMENTWISE | MARKERS | {Op.BROADCAST, Op.RESHAPE}


def value_of(leaf: Any) -> Node:
    """A leaf as a node. A Python number is a run-time argument, which `jit` can follow."""
    if not is_number(leaf):
        node = node_of(leaf)
        return node if recording.get() else build.detach(node)
    return build.number(leaf, (), common_dtype(operands_of(leaf)))


def value_as(leaf: Any, node: Node, dtype: DType) -> Node:
    """A leaf's node in a dtype. A Python integer that does not fit raises, as in arithmetic."""
    return build.number(leaf, (), dtype) if is_number(leaf) else build.cast(node, dtype)


def is_number(leaf: Any) -> bool:
    return isinstance(leaf, int | float | complex)


def number_or_none(leaf: Any) -> Any:
    """It keeps no tensor alive, which would then seem to be from outside the body."""
    return leaf if is_number(leaf) else None


def argument_like(model: Node, *, is_entry: bool = False) -> Node:
    argument = stand_in(model, model.shape[1:] if is_entry else None)
    if not recording.get():
        argument.tracking = argument.inputs[0].tracking = Tracking.NONE
    return argument


def tensor_for(leaf: Any, argument: Node) -> Tensor:
    """What a body gets. It has a node of its own, which may take hooks."""
    return stand_in_for(leaf, build.mark(Op.IDENTITY, argument))


def leaves_like(model: Any, tree: Any, demand: str) -> list[Any]:
    try:
        leaves = trees.leaves_like(model, tree)
    except ValueError as error:
        raise TypeError(f"{demand}: {error}") from None
    if len(leaves) != len(found := trees.leaves(tree)) or any(each is None for each in leaves):
        raise TypeError(f"{demand}: expected {len(leaves)} tensor(s), but got {len(found)}")
    return leaves


class TracedTurn(NamedTuple):
    """A traced body. Its carries are the caller's, and then the outer tensors that it writes."""

    start: int
    carries: dict[Node, Node]  # The first value of each stand-in.
    nexts: list[Node]
    others: list[Node]
    writes: OuterWrites
    counter: Node  # The stand-in for the number of turns so far.
    number: Node  # What makes this turn's draws its own, also among those of enclosing loops.

    def counted(self, others: Sequence[Node]) -> tuple[dict[Node, Node], list[Node]]:
        """The carries and their next values, with the count if those or other nodes need it."""
        graph = topological(
            [*self.nexts, *others], lambda n: custom.sources(n) if n.serial > self.start else ()
        )
        if self.counter not in graph:
            return self.carries, self.nexts
        carries = {**self.carries, self.counter: build.zeros_like(self.counter)}
        return carries, [*self.nexts, self.counter + 1]

    def finish(self, init: Any, lasts: Sequence[Node]) -> Any:
        """The caller's last carry. The outer tensors that the body wrote get their last values."""
        given = trees.leaves(init)
        self.writes.assign(lasts[len(given) :][: len(self.writes.tensors)])
        return trees.with_leaves(init, map(stand_in_for, given, lasts))


def traced_turn(step: Callable[[Any], tuple[Any, list[Node]]], init: Any, name: str) -> TracedTurn:
    """`step` takes a carry. It gives the next, and any other nodes that a turn computes."""
    given, writes = trees.leaves(init), OuterWrites()
    firsts = list(map(value_of, given))
    # Nobody chose the dtype of these, so they take the one that the body gives them.
    is_free = [
        is_number(x) or dtypes.is_weak(first.dtype) for x, first in zip(given, firsts, strict=True)
    ]

    def outputs_for(arguments: Sequence[Node]) -> tuple[list[Node], list[Any], list[Node]]:
        carry, others = step(trees.with_leaves(init, map(tensor_for, given, arguments)))
        leaves = leaves_like(init, carry, f"{name} must return a carry like the first")
        return list(map(value_of, leaves)), list(map(number_or_none, leaves)), others

    while True:  # A dtype only ever widens or becomes fixed, so this ends.
        start, values = Clock.ticks, [*firsts, *writes.nodes()]
        arguments, count = list(map(argument_like, values)), stand_in(literal(0, (), dtypes.uint32))
        number = count if (outer := random.example.get()) is None else outer * _SPREAD + count
        with setting(random.example, number):
            found = writes.call(partial(outputs_for, arguments), arguments[len(firsts) :])
        if found is None:
            continue
        (nexts, numbers, others), written = found
        are_numbers = map(is_number, numbers)
        counts = set(itertools.compress(arguments, is_free))
        nexts = [
            _narrowed(new, first.dtype, counts) for new, first in zip(nexts, firsts, strict=True)
        ]
        kinds = list(map(_carried_dtype, firsts, is_free, nexts, are_numbers, [name] * len(nexts)))
        if any(dtype is not first.dtype for dtype, first in zip(kinds, firsts, strict=True)):
            pairs = zip(is_free, kinds, firsts, strict=True)
            is_free = [free and (d is x.dtype or dtypes.is_weak(d)) for free, d, x in pairs]
            firsts = list(map(value_as, given, firsts, kinds))
            continue
        carries = dict(zip(arguments, values, strict=True))
        nexts = [*map(value_as, numbers, nexts, kinds), *written]
        return TracedTurn(start, carries, nexts, others, writes, count, number)


def _narrowed(new: Node, dtype: DType, counts: Set[Node]) -> Node:
    """A carry's next value in its own integer dtype, if only `counts` have made it an `int64`.

    Those stand for Python's integers, such as the `i` of a `fori_loop`, which would have yielded.
    """
    if new.dtype != dtypes.int64 or dtype not in dtypes.INTEGERS - {dtypes.int64}:
        return new

    def operands(node: Node) -> Sequence[Node]:
        return node.inputs if node.dtype == dtypes.int64 and node.op in _FORMULAS else ()

    graph = topological([new], operands)
    sources = {node for node in graph if not operands(node) and node.op not in CONSTANTS}
    fits = all(dtypes.promote(dtype, each.dtype) == dtype for each in sources - counts)
    return build.cast(new, dtype) if fits and sources & counts else new


def _carried_dtype(first: Node, is_free: bool, new: Node, is_number: bool, name: str) -> DType:
    """The dtype of a carry that began as `first`, now that a turn has made it `new`."""
    dtype = first.dtype
    if new.shape == first.shape:
        yields = is_number or dtypes.is_weak(new.dtype)
        both = dtypes.promote(dtype, new.dtype)
        if is_number and new.dtype not in dtypes.INEXACT and dtype != dtypes.bool_:
            return dtype
        if is_free:
            is_kept = yields or dtype in dtypes.INEXACT or new.dtype == dtypes.bool_
            return both if is_kept else new.dtype
        if new.dtype == dtype or (yields and both == dtype):
            return dtype
    raise TypeError(
        f"{name} was given a carry of {dtype}{list(first.shape)}, and returned "
        f"{new.dtype}{list(new.shape)}; give the first value the shape and dtype of the later ones"
    )
