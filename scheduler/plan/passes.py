"""Cuts a graph that has gradients into its forward and backward passes, and fuses each by itself.

The backward pass gets its own copy of each forward value that is not saved. Such a copy fuses into
the kernels that read it, where repeating a finished step would cost a launch and a buffer.

Nothing marks a gradient. The passes meet at the matmul on the graph's longest path at which the
most bytes are waiting for later readers.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from lazy.fusion.fuse import fuse
from lazy.fusion.limits import DeviceLimits
from lazy.fusion.lowering.units import Fused
from lazy.fusion.refusals import Refusal
from lazy.graph import dtypes
from lazy.graph.extremes import sums_behind, way_to_own_extreme
from lazy.graph.node import Node
from lazy.graph.ops import Op
from lazy.graph.traversal import ancestry, topological
from lazy.scheduler.plan.saving import (
    Saving,
    base_of,
    bytes_of,
    decoded_inputs,
    is_repeatable,
    work_of,
)

# With no budget: the bytes that a cut must spare, and the share of the time that it may add.
_LEAST_SPARED_BYTES = 16 << 20
_FREE_SHARE = 0.02
_TRIPS = 4  # Through memory, that a product and the work on it take.


class Passes(NamedTuple):
    turn: Node  # The last matmul of the forward pass.
    forward: list[Node]
    readers: dict[Node, list[Node]]  # The backward pass's, of each forward value.
    times: dict[Node, int]  # For each node, the place on the longest path by which it is computed.


class Cut(NamedTuple):
    fused: Fused
    repeats: frozenset[int] = frozenset()  # The units that need nothing but saved values.


def fused_in_passes(outputs: Sequence[Node], limits: DeviceLimits, shed: int | None) -> Cut | None:
    """None if a cut is not worth it. It drops `shed` saved bytes beyond the free ones.

    With None there is no budget, and only a large graph is cut.
    """
    nodes = ancestry(outputs)
    products = sum(bytes_of(node) for node in nodes if node.op is Op.MATMUL)
    least = _LEAST_SPARED_BYTES if shed is None else 0
    if products <= least or not all(_can_be_cut(node, limits) for node in nodes):
        return None
    if not (passes := passes_of(nodes, outputs)):
        return None
    saving = Saving(passes.forward, passes.readers, outputs, limits)
    _drop(saving, nodes, shed or 0)
    # The backward pass needs room for what it computes again.
    gain = saving.spared_bytes - 2 * saving.largest_spared
    return _apart(passes, saving, outputs, limits) if shed or gain > least else None


def _can_be_cut(node: Node, limits: DeviceLimits) -> bool:
    is_fused = not node.inputs or (node.op is not Op.COPY and limits[node.device] is not None)
    return is_fused and node.dtype not in dtypes.COMPLEX


def passes_of(nodes: Sequence[Node], outputs: Sequence[Node]) -> Passes | None:
    """None if the graph has no matmul to turn at."""
    path = _longest_path(nodes)
    if not any(node.op is Op.MATMUL for node in path):
        return None
    times = _times(nodes, outputs, path)
    lasts: dict[Node, int] = {}
    for node in nodes:
        for source in node.inputs:
            if (time := times[node]) > times[source] and (base := base_of(source)).inputs:
                lasts[base] = max(lasts.get(base, 0), time)
    changes = [0] * (len(path) + 1)
    for node in lasts.keys() - decoded_inputs(nodes):
        changes[times[node]] += bytes_of(node)
        changes[lasts[node]] -= bytes_of(node)
    waiting = list(itertools.accumulate(changes))
    # A wide product stays with its readers, with which it may form a chain.
    turns = (place for place, node in enumerate(path) if node.op is Op.MATMUL)
    when = max(turns, key=lambda place: waiting[place] - 2 * bytes_of(path[place]))
    readers: dict[Node, list[Node]] = {node: [] for node in nodes if times[node] <= when}
    for node in nodes:
        for source in node.inputs if times[node] > when else ():
            if source in readers:
                readers[source].append(node)
    return Passes(
        path[when], list(readers), {n: each for n, each in readers.items() if each}, times
    )


def _longest_path(nodes: Sequence[Node]) -> list[Node]:
    depths: dict[Node, int] = {}
    for node in nodes:
        depths[node] = 1 + max(map(depths.__getitem__, node.inputs)) if node.inputs else 0
    path = [max(nodes, key=depths.__getitem__)] if nodes else []
    while path and path[-1].inputs:
        path.append(max(path[-1].inputs, key=depths.__getitem__))
    return path[::-1]


def _times(nodes: Sequence[Node], outputs: Sequence[Node], path: Sequence[Node]) -> dict[Node, int]:
    """Outputs and shrinking products are computed as soon as they can be, and all else as late."""
    places = {node: place for place, node in enumerate(path)}
    soonest: dict[Node, int] = {}
    for node in nodes:
        soonest[node] = places.get(node) or max(map(soonest.__getitem__, node.inputs), default=0)
    times = {node: soonest[node] for node in (*outputs, *path, *filter(_shrinks, nodes))}
    for node in reversed(nodes):
        time = times[node]
        for source in node.inputs:
            if time < times.get(source, len(path)):
                times[source] = time
    return times | {node: times[node.inputs[0]] for node in nodes if node.op is Op.RESULT}


def _shrinks(node: Node) -> bool:
    """Whether a product is far smaller than an operand, as a tied weight's gradient is."""
    if node.op is not Op.MATMUL:
        return False
    operands = (each for each in map(base_of, node.inputs) if each.inputs)
    return any(bytes_of(each) >= 2 * bytes_of(node) for each in operands)


def _drop(saving: Saving, nodes: Sequence[Node], shed: int) -> None:
    products = (node for node in nodes if node.op is Op.MATMUL)
    free = _FREE_SHARE * sum(work_of(node) + _TRIPS * bytes_of(node) for node in products)
    for drop in saving.drops():
        if (free := free - drop.cost) < 0:
            if shed <= 0:
                return
            shed -= bytes_of(drop.node)
        saving.take(drop)


def _apart(passes: Passes, saving: Saving, outputs: Sequence[Node], limits: DeviceLimits) -> Cut:
    forward, extremes = set(passes.forward), set[Node]()

    def is_saved(node: Node) -> bool:
        is_kept = node in saving.saved or (node in forward and not is_repeatable(node))
        return is_kept and bool(node.inputs) and bool(node.size) and node not in extremes

    # In this order, fusion meets the layers as they will run.
    late = sorted(
        (n for n in dict.fromkeys(outputs) if n not in forward), key=passes.times.__getitem__
    )
    # An array that is computed again is compared with the extreme of that copy.
    for node in topological(late, lambda node: () if is_saved(node) else node.inputs):
        if not is_saved(node) and (way := way_to_own_extreme(node)) and sums_behind(node, is_saved):
            extremes.update(way)
    copies: dict[Node, Node] = {}
    gradients = {passes.turn}  # And all that waits for it.
    for node in topological(late, lambda node: () if is_saved(node) else node.inputs):
        if node.op is Op.DATA:
            copies[node] = node
            continue
        if is_saved(node):
            copies[node] = Node(Op.DATA, (), node.shape, node.dtype)
        else:
            inputs = tuple(map(copies.__getitem__, node.inputs))
            copies[node] = Node(node.op, inputs, node.shape, node.dtype, node.params)
        copies[node].device = node.device
        if not gradients.isdisjoint(node.inputs):
            gradients.add(node)

    saved = list(filter(is_saved, copies))
    early = list(dict.fromkeys([*filter(forward.__contains__, outputs), *saved]))
    first, second = fuse(early, limits), fuse([copies[node] for node in late], limits)
    results = dict(zip(early, first.results, strict=True))
    buffers = {copies[node]: results[node] for node in saved}
    results |= {n: buffers.get(each, each) for n, each in zip(late, second.results, strict=True)}
    originals = {copy: node for node, copy in copies.items() if copy.op is not Op.DATA}
    originals |= {new: originals[old] for new, old in second.originals.items() if old in originals}

    units, refusals, repeats = list(first.units), first.refusals | second.refusals, set()
    for unit in second.units:
        made = [originals[node] for node in (*unit.outputs, *unit.computed) if node.inputs]
        if gradients.isdisjoint(made) and not forward.isdisjoint(made):
            repeats.add(len(units))
        refusals |= {
            (buffers[n], unit.outputs[0]): Refusal.HALVES for n in unit.inputs if n in buffers
        }
        units.append(replace(unit, inputs=tuple(buffers.get(n, n) for n in unit.inputs)))
    ordered = [results[node] for node in outputs]
    fused = Fused(units, ordered, refusals, originals=first.originals | originals)
    return Cut(fused, frozenset(repeats))
