"""Gives a matmul the elementwise kernel that decodes an operand, to run as that is packed."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from lazy.fusion.grouping.anchors import cost_of
from lazy.fusion.ir.kernels import Apply, Kernel, Load, Matmul, Reduce
from lazy.fusion.ir.terms import walk
from lazy.fusion.limits import DeviceLimits
from lazy.fusion.lowering.units import Fused, Unit
from lazy.fusion.passes.epilogues import runs_along_rows
from lazy.graph.node import Node

_MOST_COST = 24  # In additions. A matmul evaluates it again for each of its few blocks.
LEAST_GROWTH = 1.5  # As from a byte and its share of a scale to a half.
_LEAST_BYTES = 64 << 10  # A smaller operand is not worth a routine of its own.


def with_prologues(fused: Fused, limits: DeviceLimits) -> Fused:
    """The kernel's first input takes the operand's place, and its others go last."""
    readers: defaultdict[Node, list[tuple[Unit, int]]] = defaultdict(list)
    for unit in fused.units:
        for which, node in enumerate(unit.inputs):
            readers[node].append((unit, which))
    results, decoders = set(fused.results), {}
    for unit in fused.units:
        node, fitting = unit.outputs[0], limits[unit.outputs[0].device]
        if not (fitting and fitting.has_epilogues) or node in results or not readers[node]:
            continue
        if all(_can_compute(*each) for each in readers[node]) and _decodes(unit):
            counts = (len(each.inputs + each.outputs) for each, _ in readers[node])
            if max(counts) + 2 * len(unit.inputs) <= fitting.bindings:
                decoders[node] = unit
    if not decoders:
        return fused
    kept = (unit for unit in fused.units if unit.outputs[0] not in decoders)
    return replace(fused, units=[_joined(unit, decoders) for unit in kept])


def _can_compute(reader: Unit, which: int) -> bool:
    """A left is computed by its rows, as a tile reads it. A right is packed afterwards."""
    if not isinstance(reader.work, Matmul) or which > 1:
        return False
    operand = (reader.work.left, reader.work.right)[which]
    is_plain = not operand.is_nested and (which == 1 or operand.narrow is None)
    return is_plain and 1 in operand.strides[-1 - which :]


def _decodes(unit: Unit) -> bool:
    """Whether a kernel is cheap and elementwise, and writes much more than it reads."""
    kernel = unit.work
    if not isinstance(kernel, Kernel) or len(unit.outputs) > 1 or not unit.inputs:
        return False
    if kernel.varies or not kernel.has_a_row_per_element:
        return False
    written, terms = kernel.outputs[0].nbytes, walk(kernel.stores)
    return (
        written >= max(_LEAST_BYTES, LEAST_GROWTH * sum(each.nbytes for each in kernel.inputs))
        and not any(isinstance(term, Reduce) for term in terms)
        and not any(isinstance(term, Apply) and term.function for term in terms)
        and sum(cost_of(term.op) for term in terms if isinstance(term, Apply)) <= _MOST_COST
        and runs_along_rows(kernel, [term for term in terms if isinstance(term, Load)])
    )


def _joined(unit: Unit, decoders: dict[Node, Unit]) -> Unit:
    for which, side in enumerate(("left", "right")):
        if isinstance(unit.work, Matmul) and (decoder := decoders.get(unit.inputs[which])):
            operand = replace(getattr(unit.work, side), prologue=decoder.work)
            first, *others = decoder.inputs
            unit = Unit(
                replace(unit.work, **{side: operand}),
                (*unit.inputs[:which], first, *unit.inputs[which + 1 :], *others),
                unit.outputs,
                unit.arguments + decoder.arguments,
                tuple(dict.fromkeys(decoder.computed + unit.computed)),
            )
    return unit
