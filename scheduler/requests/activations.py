"""Keeps the activations of a loss that is read before its `backward()`, so none is repeated."""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterable, Sequence

from lazy.devices.host import SURELY_AVAILABLE_BYTES
from lazy.devices.registry import device_named, memory_of
from lazy.graph.calls import Signature
from lazy.graph.node import Node, Tracking
from lazy.graph.ops import MARKERS, PRODUCTS, VIEWS, Op
from lazy.graph.primitives.writes import behind_rearranging, is_small_write
from lazy.graph.traversal import topological
from lazy.scheduler.autodiff import custom
from lazy.scheduler.memory.budget import budget_for
from lazy.scheduler.placement.pins import ambient_device
from lazy.scheduler.requests.frontier import keeps_history

# The gradient of these reads neither their inputs nor their result.
_LINEAR = {Op.ADD, Op.SUBTRACT, Op.NEGATIVE, Op.CAST, Op.COPY, Op.CONCAT, Op.UPDATE_SLICE}
_LINEAR |= {Op.ADD_SLICE, Op.CUMSUM, *MARKERS, *VIEWS}
_BY_RESULT = {Op.EXP, Op.TANH, Op.SIGMOID, Op.SQRT, Op.RECIPROCAL}  # It reads only the result.
# The gradient of these reads only their conditions or indices.
_SELECTING = {Op.WHERE: slice(1), Op.GATHER: slice(1, None), Op.SCATTER: slice(2, None)}
# Cheaper to store than to compute again. Elementwise work fuses into the gradient's kernels.
_COSTLY = {*PRODUCTS, Op.CALL, Op.REDUCE, Op.CUMSUM, Op.SCATTER, Op.SEGMENTS, Op.COPY}
# Activations and weights may take this share of the free memory. The rest is for their gradients.
_SHARE_OF_ROOM = 1 / 3

_saved: list[weakref.ref[Node]] = []  # Those of the latest such loss.


def worth_saving(targets: Sequence[Node], graph: Sequence[Node]) -> list[Node]:
    """The nodes that the targets' gradients will read, if all are losses and there is room."""
    for node in targets:
        if not (node.tracking and keeps_history(node) and node.size == 1):
            return []
    read, operands = _read_by_gradients(graph)
    loops = _loops_behind(targets) if any(map(custom.has_rule, graph)) else {}
    operands.update(_base(x) for joint in loops for x in joint.inputs[: joint.params.saved_count])
    saved: list[Node] = []
    costly: set[Node] = set()  # What the backward pass could not cheaply make from those saved.
    for node in graph:
        if node.buffer is not None or not node.inputs:
            continue
        is_costly = node.op in _COSTLY or not costly.isdisjoint(node.inputs)
        # A matmul's operands are stored anyway, and a reduction is small.
        if type(node.params) is Signature:  # It is no array; its results may be saved.
            costly.add(node)
        elif node in operands or node.op is Op.REDUCE or (is_costly and node in read):
            saved.append(node)
        elif is_costly:
            costly.add(node)
    for joint, used in loops.items():
        saved += joint.params.rule.worth_saving(joint, used)
    saved = list(dict.fromkeys(saved))
    nbytes = sum(node.nbytes for node in (*saved, *(n for n in graph if n.op is Op.VARIABLE)))
    return saved if nbytes <= _SHARE_OF_ROOM * _room(targets, nbytes) else []


def _loops_behind(losses: Sequence[Node]) -> dict[Node, list[int]]:
    """The joint of each pending loop or branch on their history, with the results that are."""
    used: dict[Node, list[int]] = {}
    for node in topological(losses, custom.live_sources):
        if node.buffer is None and custom.has_rule(node):
            (joint,), position = node.params.inputs, node.params.params
            if isinstance(joint.params.rule, custom.Derivatives):
                used.setdefault(joint, []).append(position)
    return used


def _read_by_gradients(graph: Iterable[Node]) -> tuple[set[Node], set[Node]]:
    """The arrays behind any views that gradients read, and those of them that matmuls do."""
    read: set[Node] = set()
    operands: set[Node] = set()
    for node in graph:
        op = node.op
        if node.tracking is not Tracking.LIVE or node.buffer is not None or op in _LINEAR:
            continue
        if op in _SELECTING:
            read.update(node.inputs[_SELECTING[op]])
        elif op in _BY_RESULT:
            read.add(node)
        elif op in PRODUCTS or op is Op.MULTIPLY:  # Each factor's gradient reads the other.
            pairs = zip(node.inputs, reversed(node.inputs), strict=True)
            (operands if op in PRODUCTS else read).update(a for a, b in pairs if b.tracking)
        elif op is not Op.REDUCE or node.params[0] is not Op.ADD:
            read.update(node.inputs, [node])
    return set(map(_base, read)), set(map(_base, operands))


def _base(node: Node) -> Node:
    while node.buffer is None and (node.op in VIEWS or node.op in MARKERS):
        if node.op is Op.VARIABLE or _is_read_between_writes(node):
            break
        node = node.inputs[0]
    return node


def _is_read_between_writes(node: Node) -> bool:
    """Such a slice is saved itself. Each version of the array behind it would take a copy."""
    return node.op is Op.SLICE and is_small_write(behind_rearranging(node.inputs[0]))


def _room(losses: Sequence[Node], nbytes: int) -> float:
    if not (budget := budget_for(losses)) and nbytes < SURELY_AVAILABLE_BYTES:
        return math.inf
    memory = device_named(memory_of(losses[0].device or ambient_device() or "cpu")).memory
    room = budget.limit - memory.held_bytes() if budget else memory.obtainable_bytes()
    return math.inf if room is None else room


def remember(saved: Iterable[Node], inputs: Iterable[Node]) -> None:
    """Notes what a plan has saved. Unless it read the earlier activations, they are dropped."""
    if {each() for each in _saved}.isdisjoint(inputs):
        drop()
    _saved.extend(weakref.ref(node) for node in saved if node.inputs)


def drop() -> None:
    """Frees the saved activations, whose history can make them again."""
    nodes = [each() for each in _saved]
    _saved.clear()
    for node in nodes:
        if node and node.inputs and not node.handles:
            node.buffer = None


def hand_over(forward: Iterable[Node]) -> None:
    """A backward pass takes the activations as ordinary inputs, which it may donate."""
    for node in forward:
        node.was_computed = False  # What it repeats of the forward pass is meant to be repeated.
    saved = [found for each in _saved if (found := each())]
    _saved[:] = [weakref.ref(node) for node in saved if node.tracking is Tracking.LIVE]
    for node in saved:
        node.shed_history()
