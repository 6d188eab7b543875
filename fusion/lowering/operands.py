"""Finds the strides with which a matmul can read an operand through its views."""

from __future__ import annotations

import itertools
from collections.abc import Container, Sequence
from typing import NamedTuple

from lazy.fusion.ir.index import Index, as_index, best_split
from lazy.fusion.ir.kernels import Argument, Clamped, Jump, Strided, flattened, trips
from lazy.fusion.ir.terms import Atom, Loop
from lazy.fusion.limits import Limits
from lazy.fusion.lowering import views
from lazy.graph import dtypes
from lazy.graph.node import Node, decode
from lazy.graph.ops import VIEWS, Op


class Operand(NamedTuple):
    array: Node
    layout: Strided
    arguments: tuple[Node, ...]


def strided_operand(product: Node, which: int, limits: Limits, stored: Container[Node]) -> Operand:
    """Reads from the array furthest behind an operand that the matmul can read in place.

    It looks no further than a node that is `stored`. That may be an array of halves, so that no
    float32 copy of it is kept, or the array under some windows, so that they are not copied.
    """
    chain = [node := product.inputs[which]]
    while chain[-1].device == node.device and chain[-1] not in stored:
        if chain[-1].op not in VIEWS and not _widens(chain[-1], limits):
            break
        chain.append(chain[-1].inputs[0])
    is_behind_windows = limits.multiplies_windows and Op.WINDOW in (n.op for n in chain[:-1])
    return (is_behind_windows and _in_windows(chain, which)) or _through(chain, nests=False)


def _in_windows(chain: Sequence[Node], which: int) -> Operand | None:
    """Reads from the furthest array in which the operand's rows are made of contiguous runs.

    A right is packed by such runs. A left is only quicker for them.
    """
    first = 1 + [each.op for each in chain].index(Op.WINDOW)
    chain = [each for each in chain if each.dtype == chain[0].dtype]
    found = [_through(chain[:stop], nests=True) for stop in range(len(chain), first, -1)]
    found = [each for each in found if each.layout.is_nested and each.array in chain[first:]]
    usable = [each for each in found if each.layout.strides[-1] == 1] + found * (which == 0)
    return usable[0] if usable else None


def _through(chain: Sequence[Node], nests: bool, loops: tuple[Loop, ...] = ()) -> Operand:
    """Goes down a chain of views while the offset is linear.

    If it `nests`, it splits the rows or the columns into several loops to keep it so.
    """
    shape = chain[0].shape
    loops = loops or tuple(Loop((axis,), length) for axis, length in enumerate(shape))
    starts: dict[Atom, Node] = {}

    def start_index(start: Node, low: int, high: int) -> Index:
        if start.op is Op.LITERAL:
            return as_index(int(decode(start.params, start.dtype)))
        atom = Clamped(Argument(len(starts), start.dtype), low, high)
        starts[atom] = start
        return as_index(atom)

    array, offset = chain[0], flattened(loops)
    for source in chain[1:]:
        behind = offset if array.op is Op.CAST else views.source_offset(array, offset, start_index)
        if not all(isinstance(atom, Loop | Clamped) for atom in behind.atoms):
            split = best_split([behind]) if nests else None
            if split is None or split[0].depth[0] < len(shape) - 2:
                break
            (loop, inner), place = split, loops.index(split[0])
            halves = Loop((*loop.depth, 0), loop.extent // inner), Loop((*loop.depth, 1), inner)
            return _through(chain, nests, loops[:place] + halves + loops[place + 1 :])
        array, offset = source, behind

    axes = [tuple(each) for _, each in itertools.groupby(loops, lambda loop: loop.depth[0])]
    layout = Strided(
        tuple(offset.weight_of(axis[-1]) for axis in axes),
        offset.constant,
        tuple(map(offset.weight_of, starts)),
        None if array.dtype == chain[0].dtype else array.dtype,
        tuple(_jumps(axis, offset) for axis in axes[-2:]),
    )
    return Operand(array, layout, tuple(starts.values()))


def _jumps(loops: tuple[Loop, ...], offset: Index) -> tuple[Jump, ...]:
    jumps = []
    for place, (outer, inner) in enumerate(itertools.pairwise(loops), 1):
        distance = offset.weight_of(outer) - offset.weight_of(inner) * inner.extent
        if distance != 0:
            jumps.append(Jump(trips(loops[place:]), distance))
    return tuple(jumps)


def _widens(node: Node, limits: Limits) -> bool:
    """Whether a node is a cast that the matmul can make as it reads."""
    if node.op is not Op.CAST or not limits.multiplies_halves:
        return False
    if node.dtype == dtypes.int32:
        return node.inputs[0].dtype in dtypes.SHORT_INTEGERS
    return node.dtype == dtypes.float32 and node.inputs[0].dtype in dtypes.HALVES
