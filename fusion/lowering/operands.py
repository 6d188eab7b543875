"""Finds the strides with which a matmul can read an operand through its views."""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from lazy.fusion.ir.index import Index, as_index
from lazy.fusion.ir.kernels import Argument, Clamped, Strided
from lazy.fusion.ir.terms import Atom, Loop
from lazy.fusion.lowering import views
from lazy.graph import dtypes
from lazy.graph.node import Node, decode
from lazy.graph.ops import VIEWS, Op


class Operand(NamedTuple):
    array: Node
    layout: Strided
    arguments: tuple[Node, ...]


def strided_operand(node: Node, widens: bool, stored: Container[Node]) -> Operand:
    """Reads from the array furthest behind the operand in which it is still evenly strided.

    It looks no further than a node that is `stored`.
    If the matmul `widens`, that may be an array of halves, so no float32 copy of it is kept.
    """
    loops = [Loop((axis,), length) for axis, length in enumerate(node.shape)]
    starts: dict[Atom, Node] = {}

    def start_index(start: Node, low: int, high: int) -> Index:
        if start.op is Op.LITERAL:
            return as_index(int(decode(start.params, start.dtype)))
        atom = Clamped(Argument(len(starts), start.dtype), low, high)
        starts[atom] = start
        return as_index(atom)

    offset = as_index(0)
    for loop in loops:
        offset = offset * loop.extent + as_index(loop)
    array = node
    while array.device == node.device and array not in stored:
        if widens and _widens_half(array):
            array = array.inputs[0]
            continue
        if array.op not in VIEWS:
            break
        behind = views.source_offset(array, offset, start_index)
        if not all(isinstance(atom, Loop | Clamped) for atom in behind.atoms):
            break
        array, offset = array.inputs[0], behind

    strides = tuple(map(offset.weight_of, loops))
    half = None if array.dtype == node.dtype else array.dtype
    layout = Strided(strides, offset.constant, tuple(map(offset.weight_of, starts)), half)
    return Operand(array, layout, tuple(starts.values()))


def _widens_half(node: Node) -> bool:
    is_cast = node.op is Op.CAST and node.dtype == dtypes.float32
    return is_cast and node.inputs[0].dtype in dtypes.HALVES
