"""Makes one unit of the units that run as a chain."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lazy.fusion.chains.joining import Cluster
from lazy.fusion.ir.chains import Chain, Link
from lazy.fusion.ir.kernels import Array, Kernel, Matmul, Role
from lazy.fusion.lowering.units import Unit
from lazy.graph.node import Node


def chain_unit(cluster: Cluster, units: Sequence[Unit], finish: Callable[[Chain], Chain]) -> Unit:
    """`units` has one for each of the cluster's members."""
    assert cluster.rows
    arrays: dict[Role, dict[Node, Array]] = {role: {} for role in Role}
    arguments: dict[Node, int] = {}
    made = {node for unit in units for node in unit.outputs}

    def array(node: Node) -> Array:
        role = (
            Role.SCRATCH if node in cluster.inner else Role.OUTPUT if node in made else Role.INPUT
        )
        known = arrays[role]
        return known.setdefault(node, Array(role, len(known), node.dtype, node.size))

    links = []
    for member, unit in zip(cluster.members, units, strict=True):
        assert isinstance(unit.work, Kernel | Matmul)
        reads, writes = tuple(map(array, unit.inputs)), tuple(map(array, unit.outputs))
        slots = tuple(arguments.setdefault(node, len(arguments)) for node in unit.arguments)
        links.append(Link(unit.work, reads, writes, slots, member in cluster.summing))
    links.sort(key=lambda link: link.sums_rows)
    inputs, outputs, scratch = (tuple(arrays[role].values()) for role in Role)
    return Unit(
        finish(
            Chain(
                *cluster.rows, cluster.grain, tuple(links), inputs, outputs, scratch, len(arguments)
            )
        ),
        tuple(arrays[Role.INPUT]),
        tuple(arrays[Role.OUTPUT]),
        tuple(arguments),
        tuple(dict.fromkeys(node for unit in units for node in unit.computed)),
    )
