"""The fusion pass: from a simplified graph to units of work, in an order in which they can run."""

from __future__ import annotations

import operator
from collections.abc import Sequence, Set
from dataclasses import replace
from functools import cache, partial
from itertools import accumulate

from lazy.fusion.chains.joining import Cluster, in_chains
from lazy.fusion.chains.linking import chain_unit
from lazy.fusion.chains.recomputing import Recomputed, Recomputer
from lazy.fusion.chains.skipping import with_skipping
from lazy.fusion.grouping.anchors import Formula, concat_parts, find_anchors
from lazy.fusion.grouping.groups import Group, group
from lazy.fusion.grouping.writes import behind_reshapes, find_writes
from lazy.fusion.ir.kernels import Copy, Matmul, Primitive, Role
from lazy.fusion.limits import DeviceLimits, Limits
from lazy.fusion.lowering.calls import call_unit, with_calls_joined
from lazy.fusion.lowering.lower import Lowering
from lazy.fusion.lowering.operands import strided_operand
from lazy.fusion.lowering.repeats import Repeats
from lazy.fusion.lowering.units import Fused, Unit
from lazy.fusion.passes.complex_views import without_reinterpreting
from lazy.fusion.passes.epilogues import with_epilogues
from lazy.fusion.passes.prologues import with_prologues
from lazy.fusion.passes.split import split_loops
from lazy.fusion.passes.stencils import in_tiles
from lazy.graph.node import Node
from lazy.graph.ops import VIEWS, Op
from lazy.graph.primitives.indexing import is_by_rows
from lazy.graph.primitives.record import Access
from lazy.graph.sizes import gcd
from lazy.graph.traversal import topological


def fuse(outputs: Sequence[Node], limits: DeviceLimits) -> Fused:
    """Starts again, with less hope, if an array that was to stay in a chain has not."""
    recomputer = Recomputer(outputs, limits)
    while True:
        graph = recomputer.graph()
        fused = _fused(graph, limits)
        if not recomputer.learns_from(node for unit in fused.units for node in unit.outputs):
            return replace(fused, originals=graph.originals)


def _fused(graph: Recomputed, limits: DeviceLimits) -> Fused:
    results = [behind_reshapes(node) for node in graph.outputs]
    in_place, reads = find_writes(results, limits)
    calls: dict[Node, Unit] = {}
    repeats = Repeats()

    def is_read_through(node: Node) -> bool:
        return (node.op in VIEWS or node.op is Op.CAST) and node not in reads

    def sources(node: Node) -> Sequence[Node]:
        if _is_given(node):
            return ()
        if node.op is Op.COPY:
            calls[node] = _copy(node)
        elif node.op in (Op.CALL, Op.RESULT):
            calls[node] = call_unit([node])
        elif limits[node.device] is None:
            calls[node] = _primitive(node, in_place.get(node))
        elif node.op is Op.MATMUL:
            lower = partial(_matmul, node, limits[node.device], reads)
            calls[node] = repeats.unit([node], is_read_through, None, lower)
        return calls[node].inputs if node in calls else node.inputs

    nodes = topological(results, sources)
    opaque = {node for node in nodes if _is_given(node) or node in calls}
    alone = {*calls, *concat_parts(nodes), *in_place, *reads, *graph.totals}
    stored = {*results, *alone, *in_place.values()}
    stored.update(source for call in calls.values() for source in call.inputs)
    formulas = find_anchors(nodes, stored, opaque, graph.cached, limits)
    for node, call in calls.items():
        formulas[node] = Formula(0, 0, dict.fromkeys(call.inputs, Access(1, False)))
    anchors = {node: formulas[node] for node in nodes if node in formulas}

    def limits_for(node: Node) -> Limits | None:
        fitting = limits[node.device]
        if node.op is Op.SEGMENTS and fitting and fitting.splits_segments:
            return None  # A thread that took several segments might loop for too long.
        return None if node in alone or node.op in (Op.CUMSUM, Op.SCATTER) else fitting

    grouping = group(anchors, stored, limits_for)

    def is_inlined(node: Node) -> bool:
        return node.op is not Op.DATA and node not in anchors

    def kernel(each: Group) -> Unit:
        base = in_place.get(first := each.members[0])
        if first.op is Op.SCATTER and not base and _has_parallel_rows(first, limits):
            each = replace(each, rows=first.shape[0])
        roles = [(node in grouping.stored, node in grouping.nested) for node in each.members]
        return repeats.unit(
            each.members,
            is_inlined,
            (each.rows, *roles),
            lambda: _kernel(Lowering(each, grouping, anchors, base)),
            base,
        )

    masked = cache(with_skipping)  # The layers of a stack have equal chains.

    def launch(cluster: Cluster) -> Unit:
        groups = [each.group for each in cluster.members]
        if cluster.rows:
            groups = [replace(each, rows=gcd(each.rows, cluster.rows.total)) for each in groups]
        parts = [calls.get(each.members[0]) or kernel(each) for each in groups]
        return chain_unit(cluster, parts, masked) if cluster.rows else parts[0]

    clusters = in_chains(grouping, anchors, calls, set(results), limits)
    units = with_calls_joined(list(map(launch, clusters)))
    fused = with_epilogues(in_tiles(Fused(units, results, grouping.refusals), limits), limits)
    return without_reinterpreting(with_prologues(fused, limits), limits)


def _has_parallel_rows(scatter: Node, limits: DeviceLimits) -> bool:
    fitting = limits[scatter.device]
    return fitting is not None and not fitting.splits_segments and is_by_rows(scatter)


def _is_given(node: Node) -> bool:
    """Data, or an empty result: there is nothing to compute."""
    return node.op is Op.DATA or node.size == 0


def _kernel(lowering: Lowering) -> Unit:
    inputs, outputs = (tuple(lowering.arrays[role]) for role in (Role.INPUT, Role.OUTPUT))
    kernel = split_loops(lowering.kernel)
    return Unit(kernel, inputs, outputs, tuple(lowering.arguments), tuple(lowering.computed))


def _matmul(node: Node, limits: Limits | None, stored: Set[Node]) -> Unit:
    assert limits
    left, right = (strided_operand(node, which, limits, stored) for which in range(2))
    *batch, rows, columns = node.shape
    depth = node.inputs[0].shape[-1]
    work = Matmul(node.dtype, tuple(batch), rows, columns, depth, left.layout, right.layout)
    return Unit(work, (left.array, right.array), (node,), left.arguments + right.arguments, (node,))


def _copy(node: Node) -> Unit:
    return Unit(Copy(node.shape), node.inputs, (node,), (), (node,))


def _primitive(node: Node, base: Node | None) -> Unit:
    shapes = tuple(source.shape for source in node.inputs)
    if base:
        work = Primitive(node.op, node.params, shapes, node.shape, node.dtype, in_place=True)
        return Unit(work, (base, *node.inputs[1:]), (node,), (), (node,))
    if node.op is Op.SCALAR:
        work, arguments = Primitive(node.op, None, shapes, node.shape, node.dtype), [node]
    else:
        work, arguments = Primitive(node.op, node.params, shapes, node.shape, node.dtype), []
    if node.op is Op.RESHAPE and _merges_strided_axes(node):
        work = replace(work, copies=True)
    return Unit(work, node.inputs, (node,), tuple(arguments), (node,))


def _merges_strided_axes(reshape: Node) -> bool:
    """Only a view can have other strides than C's, and strides can split any axis."""
    if behind_reshapes(reshape).op not in VIEWS:
        return False
    old, new = (set(accumulate(x.shape, operator.mul)) for x in (reshape.inputs[0], reshape))
    return not old - {1} <= new
