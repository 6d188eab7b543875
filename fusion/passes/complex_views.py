"""Lets generated code read and write a complex array where it lies, as pairs of floats."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from lazy.fusion.ir.chains import Chain
from lazy.fusion.ir.kernels import Call, Kernel, Matmul
from lazy.fusion.limits import DeviceLimits
from lazy.fusion.lowering.units import Fused, Unit
from lazy.graph.dtypes import COMPLEX
from lazy.graph.library import Reinterpret
from lazy.graph.node import Node
from lazy.graph.ops import Op


def without_reinterpreting(fused: Fused, limits: DeviceLimits) -> Fused:
    """Drops the Reinterpret calls whose floats only kernels touch, as those accept any buffer."""
    library = [unit for unit in fused.units if not isinstance(unit.work, Kernel | Matmul | Chain)]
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
    if not dropped:
        return fused
    units = list(map(renamed, kept))
    return replace(fused, units=units, stored_like=_sharing_complex_buffers(units, typed_uses))


def _sharing_complex_buffers(units: Sequence[Unit], typed_uses: Counter[Node]) -> dict[Node, Node]:
    """The pairs in a chain of writes that starts or ends complex. One buffer can then hold all."""
    links = [
        (unit.inputs[0], unit.outputs[0])
        for unit in units
        if isinstance(unit.work, Kernel) and unit.work.in_place
    ]
    found: dict[Node, Node] = {}
    for known, other in [*links, *(link[::-1] for link in reversed(links))]:
        model = found.get(known, known)
        is_free = not typed_uses[other] and other.op is not Op.DATA
        if model.dtype in COMPLEX and other.dtype not in COMPLEX and is_free:
            found[other] = model
    return found
