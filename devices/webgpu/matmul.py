"""A matrix product in tiles: a workgroup stages slices of both operands in shared memory.

The tile sizes follow common practice. None has been measured on a GPU.
"""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace

from lazy.devices.gpu import reach
from lazy.devices.gpu.dialect import Code, Dialect, index_dtype
from lazy.devices.gpu.shaders import Dispatch
from lazy.devices.gpu.values import ThreadScope, Values, whole
from lazy.fusion.ir.index import Index, as_index
from lazy.fusion.ir.kernels import Argument, Array, Clamped, Matmul, Role, Strided
from lazy.fusion.ir.terms import Loop
from lazy.graph.dtypes import DType
from lazy.graph.ops import Op

# A thread computes a square of this side, and a workgroup has up to 16 by 16 threads.
_THREAD_SIDE = 4
_MOST_THREADS_ALONG = 16
# Of each row of an operand, a tile stages this much at a time.
_SLICE_BYTES = 64
# Each dispatch adds this many terms to the result, which bounds a thread's loops and its rounding.
_MOST_DEPTH = 8192


class Product:
    """A matmul's loops, and its arrays' offsets as functions of them."""

    def __init__(self, work: Matmul, dialect: Dialect) -> None:
        self.work, self.dialect = work, dialect
        extents = (*work.batch, work.rows, work.columns, work.depth)
        self.loops = [Loop((axis,), extent) for axis, extent in enumerate(extents)]
        *batch, self.row, self.column, self.term = self.loops
        self.output = Array(Role.OUTPUT, 0, work.dtype, math.prod(extents[:-1]))
        self.output_offset = as_index(0)
        for loop in self.loops[:-1]:
            self.output_offset = self.output_offset * loop.extent + as_index(loop)
        self._layouts = work.left, work.right
        self._offsets = (
            _offset(work.left, [*batch, self.row, self.term]),
            _offset(work.right, [*batch, self.term, self.column]),
        )
        # For each operand, whether it moves with launch arguments.
        self.sliding = [bool(layout.argument_weights) for layout in self._layouts]

    def lowest_offsets(self, starts: Sequence[bytes]) -> list[int]:
        """Where each operand begins, given the matmul's arguments. These are the shaders' own."""
        numbers = (int.from_bytes(bits, sys.byteorder) for bits in starts)
        return [
            offset.low + sum(weight * next(numbers) for weight in layout.argument_weights)
            for offset, layout in zip(self._offsets, self._layouts, strict=True)
        ]

    def dispatches(self, spans: Sequence[range], leeway: int) -> Iterator[Dispatch]:
        """A sliding operand lies in its span, and begins in the first `leeway` elements of it."""
        largest = [self.output.size, *(each.high for each in self._offsets)]
        index = index_dtype(max(*largest, *(span.stop for span in spans)), self.dialect)
        arguments = [Argument(slot, index) for slot in range(2)]
        operands = []
        for argument, offset, span in zip(arguments, self._offsets, spans, strict=True):
            if span:
                room = min(leeway, len(span) - (offset.high - offset.low))
                slide = Clamped(argument, span.start, span.start + max(0, room - 1))
                offset += as_index(slide) - offset.low
            array = Array(Role.INPUT, argument.slot, self.work.dtype, offset.high + 1)
            operands.append((array, offset))

        accesses = [*operands, (self.output, self.output_offset)]
        for box in reach.boxes(accesses, whole(self.loops), self.dialect):
            tile = _Tile(self, operands, box, index)
            dispatch = tile.code.dispatch(tile.count, arguments, reach.reaches(accesses, box))
            yield from (replace(dispatch, phase=first) for first in box[self.term][::_MOST_DEPTH])


def _offset(layout: Strided, loops: Sequence[Loop]) -> Index:
    steps = (as_index(loop) * stride for loop, stride in zip(loops, layout.strides, strict=True))
    return sum(steps, as_index(layout.start))


class _Tile:
    """Writes the shader in which a workgroup computes one tile, over the terms from `phase` on."""

    def __init__(
        self, product: Product, operands: Sequence[reach.Access], box: reach.Box, index: DType
    ) -> None:
        self.operands = operands
        self.product, self.box, self.dtype = product, box, product.work.dtype
        self.sides = (product.row, product.column)
        self.threads = {side: _threads_along(len(box[side])) for side in self.sides}
        self.code = code = Code(product.dialect, math.prod(self.threads.values()), index)
        self.values, self.depth = Values(code), _SLICE_BYTES // self.dtype.itemsize
        self.zero = code.dialect.literal(0, self.dtype)

        tiles = {loop: box[loop] for loop in product.loops[:-3]}
        tiles |= {side: range(-(-len(box[side]) // self._length(side))) for side in self.sides}
        self.count = math.prod(map(len, tiles.values()))
        # A spare workgroup repeats the last tile unseen, so that barriers are reached by all.
        group = code.apply(Op.MINIMUM, code.index, "group", code.number(self.count - 1))
        self.scope = self.values.entering(tiles, group, ThreadScope())
        for array, offset in operands:
            slides = (atom for atom in offset.atoms if isinstance(atom, Clamped))
            self.scope.names.update(dict.fromkeys(slides, f"arg{array.slot}"))
        self.corner = {
            side: self._let(self.scope.names[side], "*", self._length(side), "+", box[side].start)
            for side in self.sides
        }
        across = self.threads[product.column]
        self.place = {
            product.row: self._let("thread /", across),
            product.column: self._let("thread %", across),
        }
        totals = self._sums()
        with code.when(f"group < {code.number(self.count)}"):
            self._store(totals)

    def _length(self, side: Loop) -> int:
        return self.threads[side] * _THREAD_SIDE

    def _let(self, *words: str | int) -> str:
        code = self.code
        spelled = (word if isinstance(word, str) else code.number(word) for word in words)
        return code.let(code.index, " ".join(spelled))

    def _sums(self) -> list[str]:
        code, terms = self.code, self.box[self.product.term]
        end = self._let("min(phase +", _MOST_DEPTH, ",", terms.stop, ")")
        totals = [code.variable(self.dtype, self.zero) for _ in range(_THREAD_SIDE**2)]
        with code.loop("phase", end, self.depth, _MOST_DEPTH // self.depth) as first:
            for side, operand in zip(self.sides, self.operands, strict=True):
                self._stage(side, operand, first, end)
            code.barrier()
            sums = [code.variable(self.dtype, self.zero) for _ in totals]
            with code.loop(code.number(0), code.number(self.depth), 1, self.depth) as term:
                factors = itertools.product(*(self._factors(side, term) for side in self.sides))
                for partial, (left, right) in zip(sums, factors, strict=True):
                    code.assign(partial, f"{partial} + {left} * {right}")
            for total, partial in zip(totals, sums, strict=True):
                code.assign(total, code.apply(Op.ADD, self.dtype, total, partial))
            code.barrier()
        return totals

    def _staged(self, side: Loop, term: str, position: str) -> str:
        # One spare element a line keeps a column of the slice out of a single memory bank.
        line = self._length(side) + 1
        name = self.code.shared(f"slice{self.sides.index(side)}", self.dtype, self.depth * line)
        return f"{name}[{term} * {self.code.number(line)} + {position}]"

    def _stage(self, side: Loop, operand: reach.Access, first: str, end: str) -> None:
        """Copies a slice, with adjacent threads along whichever axis is closer in memory."""
        code, (array, offset), term = self.code, operand, self.product.term
        axes = {side: range(self._length(side)), term: range(self.depth)}
        axes = dict(sorted(axes.items(), key=lambda axis: -abs(offset.weight_of(axis[0]))))
        size = self._length(side) * self.depth
        with code.loop("thread", code.number(size), code.threads, size // code.threads) as flat:
            local = self.values.entering(axes, flat, ThreadScope()).names
            at = {
                side: self._let(self.corner[side], "+", local[side]),
                term: self._let(first, "+", local[term]),
            }
            value = code.variable(self.dtype, self.zero)
            with code.when(f"{self._exists(side, at[side])} && {at[term]} < {end}"):
                code.assign(value, code.load(array, self._offset_at(offset, at))[0])
            code.assign(self._staged(side, local[term], local[side]), value)

    def _positions(self, side: Loop) -> list[str]:
        """A thread's rows or columns of the tile, interleaved with those of its neighbours."""
        steps = range(0, self._length(side), self.threads[side])
        return [self._let(self.place[side], "+", step) for step in steps]

    def _factors(self, side: Loop, term: str) -> list[str]:
        places = (self._staged(side, term, position) for position in self._positions(side))
        return [self.code.let(self.dtype, place) for place in places]

    def _store(self, totals: Sequence[str]) -> None:
        code, product = self.code, self.product
        rows, columns = (
            [self._let(self.corner[side], "+", position) for position in self._positions(side)]
            for side in self.sides
        )
        for total, place in zip(totals, itertools.product(rows, columns), strict=True):
            at = dict(zip(self.sides, place, strict=True))
            with code.when(" && ".join(itertools.starmap(self._exists, at.items()))):
                offset = self._offset_at(product.output_offset, at)
                terms = self.box[product.term]
                if terms.start or len(terms) > _MOST_DEPTH:
                    with code.when(f"phase > {code.number(0)}"):
                        code.assign(total, f"{total} + {code.load(product.output, offset)[0]}")
                code.store(product.output, offset, [total])

    def _exists(self, side: Loop, position: str) -> str:
        return f"{position} < {self.code.number(self.box[side].stop)}"

    def _offset_at(self, offset: Index, at: dict[Loop, str]) -> str:
        scope = ThreadScope(dict(self.scope.names))
        scope.names.update(at.items())
        return self.values.index(offset, scope)


def _threads_along(extent: int) -> int:
    wanted = -(-extent // _THREAD_SIDE)
    return min(_MOST_THREADS_ALONG, max(4, 1 << (wanted - 1).bit_length()))
