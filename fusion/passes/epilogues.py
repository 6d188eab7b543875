"""Gives a matmul the elementwise kernel that reads its product, to run while that is in cache."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from lazy.fusion.ir.index import loop_weights
from lazy.fusion.ir.kernels import Array, Kernel, Load, Matmul, Reduce, Role, Stage, Store, Strided
from lazy.fusion.ir.terms import Term, walk
from lazy.fusion.limits import DeviceLimits
from lazy.fusion.lowering import views
from lazy.fusion.lowering.units import Fused, Unit
from lazy.fusion.passes.split import substituted
from lazy.fusion.refusals import Refusal
from lazy.graph.node import Node
from lazy.graph.sizes import typical

_SHORTEST_ROW = 8  # An epilogue has its last loop in lanes, and a shorter one would not fill them.


def with_epilogues(fused: Fused, limits: DeviceLimits) -> Fused:
    units: dict[int, Unit] = dict(enumerate(fused.units))
    writer = {node: number for number, unit in units.items() for node in unit.outputs}
    uses = Counter(node for unit in fused.units for node in unit.inputs)
    first_reader = {node: n for n, unit in reversed(units.items()) for node in unit.inputs}
    finished = functools.cache(_finished)  # The layers of a stack have equal kernels.
    refusals, results = dict(fused.refusals), set(fused.results)

    for number, unit in enumerate(fused.units):
        fitting = limits[unit.outputs[0].device]
        if not isinstance(unit.work, Kernel) or not fitting or not fitting.has_epilogues:
            continue
        products = [
            node for node in unit.inputs if node in writer and _is_bare(units, writer, node)
        ]
        for product in sorted(products, key=writer.__getitem__, reverse=True):
            made, is_first = writer[product], first_reader[product] == number
            is_kept = product in results or uses[product] > 1
            joined = _joined(units[made], unit, is_kept, finished)
            if not is_first and any(writer.get(node, 0) > made for node in unit.inputs):
                joined = Refusal.SHARED
            if isinstance(joined, Unit) and len(joined.inputs + joined.outputs) > fitting.bindings:
                joined = Refusal.BUFFERS
            if isinstance(joined, Refusal):
                refusals |= {
                    (product, n): joined for n in unit.computed if (product, n) in refusals
                }
                continue
            place = number if is_first else made
            del units[made], units[number]
            units[place] = joined
            writer |= dict.fromkeys(joined.outputs, place)
            for node in joined.inputs:
                first_reader[node] = min(first_reader[node], place)
            break
    return Fused([units[number] for number in sorted(units)], fused.results, refusals)


def _is_bare(units: dict[int, Unit], writer: dict[Node, int], node: Node) -> bool:
    work = units[writer[node]].work
    return isinstance(work, Matmul) and work.epilogue is None


def _joined(
    first: Unit, second: Unit, is_kept: bool, finished: Callable[..., tuple[Matmul, bool] | Refusal]
) -> Unit | Refusal:
    """Joins a matmul and the elementwise kernel that reads it.

    The two as one launch, or why they cannot be. A product that is kept is an output too.
    """
    (product,), operands, starts = first.outputs, first.inputs, first.arguments
    found = finished(first.work, second.work, second.inputs.index(product), is_kept)
    if isinstance(found, Refusal):
        return found
    matmul, is_flipped = found
    if is_flipped:
        count = len(matmul.right.argument_weights)
        operands, starts = operands[::-1], starts[count:] + starts[:count]
    rest = tuple(node for node in second.inputs if node is not product)
    return Unit(
        matmul,
        operands + rest,
        second.outputs + first.outputs * is_kept,
        starts + second.arguments,
        first.computed + second.computed,
    )


def _finished(
    matmul: Matmul, kernel: Kernel, which: int, is_kept: bool
) -> tuple[Matmul, bool] | Refusal:
    """The matmul with the kernel as its epilogue, and whether its operands have changed places."""
    terms = walk(kernel.stores)
    if not kernel.has_a_row_per_element or any(isinstance(t, Reduce) for t in terms):
        return Refusal.NOT_ELEMENTWISE
    source, own = kernel.inputs[which], kernel.stores[0].offset
    loads = [term for term in terms if isinstance(term, Load)]
    offsets = {load.offset for load in loads if load.array == source}
    sides = (source.size // matmul.rows // matmul.columns, matmul.columns, matmul.rows)
    flipped = views.restride(own, sides, (matmul.rows * matmul.columns, 1, matmul.columns))
    is_nested = matmul.left.is_nested or matmul.right.is_nested  # Each suits its own side.
    is_flipped = offsets == {flipped} != {own} and not (is_kept or is_nested)
    if kernel.rows != source.size or not (is_flipped or offsets == {own}):
        return Refusal.OUT_OF_ORDER
    if not runs_along_rows(kernel, [load for load in loads if load.array != source]):
        return Refusal.OTHER_LOOPS
    matmul = _transposed(matmul) if is_flipped else matmul
    return replace(matmul, epilogue=_epilogue(kernel, source, is_kept)), is_flipped


def runs_along_rows(kernel: Kernel, loads: Sequence[Load]) -> bool:
    """Whether its last loop suits vector lanes, as it must for a matmul to call it."""
    last = kernel.domain[-1]
    steps = {loop_weights(load.offset).get(last) for load in loads if last in load.offset.loops}
    return typical(last.extent) >= _SHORTEST_ROW and steps <= {1}


def _epilogue(kernel: Kernel, product: Array, is_kept: bool) -> Kernel:
    """The kernel with the product as its last input, read at the offset that it writes."""
    order: Sequence[Array] = sorted(kernel.inputs, key=lambda array: array == product)
    inputs = {array: replace(array, slot=slot) for slot, array in enumerate(order)}
    own = kernel.stores[0].offset
    element = Load(inputs[product], own, None)

    def renumbered(term: Term) -> Term:
        if not isinstance(term, Load):
            return term
        return element if term.array == product else Load(inputs[term.array], *term.fields[1:])

    stores, outputs = substituted(kernel.stages[0], {}, renumbered).stores, kernel.outputs
    if is_kept:
        outputs += (Array(Role.OUTPUT, len(outputs), product.dtype, product.size),)
        stores += (Store(outputs[-1], own, element, False),)
    stages = (Stage((), (), stores),)
    return replace(kernel, stages=stages, inputs=tuple(inputs.values()), outputs=outputs)


def _transposed(matmul: Matmul) -> Matmul:
    def swapped(operand: Strided) -> Strided:
        *batch, down, across = operand.strides
        return replace(operand, strides=(*batch, across, down))

    left, right = swapped(matmul.right), swapped(matmul.left)
    return replace(matmul, rows=matmul.columns, columns=matmul.rows, left=left, right=right)
