"""Lets generated code read and write a complex array where it lies, as pairs of floats."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from lazy.fusion.ir.kernels import Call, Kernel, Matmul
from lazy.fusion.limits import DeviceLimits
from lazy.fusion.lowering.units import Fused, Unit
from lazy.graph.dtypes import COMPLEX
from lazy.graph.library import Reinterpret
from lazy.graph.node import Node
from lazy.graph.ops import Op


def without_reinterpreting(fused: Fused, limits: DeviceLimits) -> Fused:
    """Drops the Reinterpret calls whose floats only kernels touch, as those accept any buffer."""
    library = [unit for unit in fused.units if not isinstance(unit.work, Kernel | Matmul)]
    typed_uses = Counter(node for unit in library for node in unit.inputs + unit.outputs)
    typed_uses.update(fused.results)
    whole_of: dict[Node, Node] = {}
    dropped: set[Node] = set()
    for unit in library:
        if isinstance(unit.work, Call) and isinstance(unit.work.routine, Reinterpret):
            pairs, whole = sorted(unit.inputs + unit.outputs, key=lambda n: n.dtype in COMPLEX)
            fitting = limits[pairs.device]
            if (
                fitting
                and fitting.is_untyped
                and typed_uses[pairs] == 1
                and pairs.op is not Op.DATA
            ):
                whole_of[pairs] = whole
                dropped.add(unit.outputs[0])

    def renamed(unit: Unit) -> Unit:
        inputs, outputs = (
            tuple(whole_of.get(node, node) for node in nodes)
            for nodes in (unit.inputs, unit.outputs)
        )
        return replace(unit, inputs=inputs, outputs=outputs)

    kept = [unit for unit in fused.units if unit.outputs[0] not in dropped]
    return replace(fused, units=list(map(renamed, kept))) if dropped else fused
