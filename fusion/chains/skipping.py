"""Lets a chain skip the columns that a mask hides, and proves at run time that nothing changes.

A mask may be a formula or data, so a survey finds the columns that it leaves in view. After a block
has run on those, a check bounds every value of the others by interval arithmetic. It passes if each
reduction would have got nothing from them, and each matmul only zeros times finite numbers.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial, reduce

from lazy.fusion.chains.columns import Columns, Unskippable, renamed, require
from lazy.fusion.chains.masks import Hiding, masks_of
from lazy.fusion.ir.chains import Chain, Link, Mask, MatmulAxis
from lazy.fusion.ir.index import as_index
from lazy.fusion.ir.intervals import (
    TRUE,
    Interval,
    IntervalArithmetic,
    anything,
    applied,
    constant,
    point,
)
from lazy.fusion.ir.kernels import (
    Apply,
    Argument,
    Array,
    Constant,
    Expr,
    Kernel,
    Load,
    Matmul,
    Position,
    Reduce,
    Role,
    Stage,
    Store,
    flattened,
    trips,
)
from lazy.fusion.ir.terms import Loop, walk
from lazy.graph import dtypes
from lazy.graph.ops import Op
from lazy.graph.traversal import topological


def with_skipping(chain: Chain) -> Chain:
    """The chain, with what it needs to skip columns if it can."""
    try:
        return _Skipper(Columns(chain)).chain()
    except Unskippable:
        return chain


class _Skipper:
    def __init__(self, columns: Columns) -> None:
        self.columns, self.masks = columns, masks_of(columns)
        require(self.masks)
        self.hidden = _joined(Op.OR, (columns.inlined(each.hides) for each in self.masks))
        self.mask_rows = tuple(loop for loop in columns.domain if loop in self.hidden.loops)
        self.arithmetic = IntervalArithmetic()
        self.scratch = list(columns.chain.scratch)
        self.measured: dict[tuple[int, int], Argument] = {}
        self.tables: dict[Expr, Array] = {}  # What the survey works out for each of the mask rows.
        self.exports: dict[Expr, Array] = {}  # The values of a row that its check reads.

    def chain(self) -> Chain:
        columns, chain = self.columns, self.columns.chain
        for mask in self.masks:  # In a hidden column at least one hides, but it may be any.
            self._require_no_effect(mask)
        for each in columns.reductions:  # All are exported, so that they go on sharing loops.
            self._exported(each)
        links = tuple(map(self._narrowed, range(len(chain.links)), chain.links))
        bounds, proof = self._bounds(), _joined(Op.AND, self.arithmetic.conditions)
        check = _link(columns.domain, {self._new_array(proof, columns.domain): proof})
        survey = _link(self.mask_rows, {array: value for value, array in self.tables.items()})
        found = Mask(columns.loop.extent, survey, bounds, check, tuple(self.measured))
        return replace(chain, links=links, scratch=tuple(self.scratch), mask=found)

    def _require_no_effect(self, hiding: Hiding) -> None:
        """Adds the conditions under which a column that this mask hides changes no result."""
        intervals, needs = self._intervals(hiding), self.arithmetic.require
        totals = [*[None] * len(self.columns.multiplied), *self.columns.reductions]
        for interval, total in zip(intervals, totals, strict=True):
            if interval is None:
                raise Unskippable
            if total and total.combine is Op.MAXIMUM:
                needs(Op.LESS_EQUAL, interval.high, self._exported(total))
            elif total and total.combine is Op.MINIMUM:
                needs(Op.LESS_EQUAL, self._exported(total), interval.low)
            else:
                neutral = 1 if total and total.combine is Op.MULTIPLY else 0
                for end in interval:
                    needs(Op.EQUAL, end, constant(neutral, end.dtype))

    def _intervals(self, hiding: Hiding) -> list[Interval | None]:
        """Those of the results, over the columns of a row that one mask hides."""
        columns, masks = self.columns, {each.term: each for each in self.masks}
        found: dict[Expr, Interval | None] = {}

        def parts(term: Expr) -> Sequence[Expr]:
            all_parts = () if term in masks else columns.parts(term)
            if isinstance(term, Apply) and term.op is Op.WHERE and hiding.term in all_parts[:1]:
                return (all_parts[1 if hiding.hidden_value is TRUE else 2],)
            return all_parts

        for term in topological(columns.results, parts):
            behind = [found[part] for part in parts(term)]
            if term in masks:
                found[term] = self._of_mask(term, hiding if term is hiding.term else None)
            elif columns.loop not in term.loops:
                found[term] = point(self._exported(term))
            elif isinstance(term, Apply) and len(behind) == len(term.operands):
                found[term] = self.arithmetic.of(term, behind)
            elif isinstance(term, Load) and term.array in columns.products:
                found[term] = self._of_product(columns.products[term.array])
            else:
                found[term] = behind[0] if behind else anything(term.dtype)
        return [found[each] for each in columns.results]

    def _of_mask(self, term: Expr, hiding: Hiding | None) -> Interval | None:
        if hiding and hiding.hidden_value:
            return point(hiding.hidden_value)
        if term.dtype not in dtypes.FLOATS:
            return anything(term.dtype)
        low = high = self.columns.inlined(term)
        if hiding:
            hides = self.columns.inlined(hiding.hides)
            ends = (constant(each, term.dtype) for each in (math.inf, -math.inf))
            low, high = (applied(Op.WHERE, hides, low, end) for end in ends)
        return Interval(self._surveyed(Op.MINIMUM, low), self._surveyed(Op.MAXIMUM, high))

    def _of_product(self, number: int) -> Interval:
        work = self.columns.chain.links[number].matmul
        # Twice the depth leaves room for rounding.
        terms = Apply(Op.CAST, (Position(as_index(2 * work.depth), dtypes.int32),), work.dtype)
        most = _joined(Op.MULTIPLY, (self._magnitude(number, 0), self._magnitude(number, 1), terms))
        self.arithmetic.require_finite(most)
        return Interval(applied(Op.NEGATIVE, most), most)

    def _magnitude(self, number: int, side: int) -> Expr:
        chain = self.columns.chain
        new = Argument(chain.arguments + len(self.measured), chain.links[number].matmul.dtype)
        return self.measured.setdefault((number, side), new)

    def _surveyed(self, pick: Op, value: Expr) -> Expr:
        total = Reduce(pick, (self.columns.loop,), value)
        if total not in self.tables:
            self.tables[total] = self._new_array(total, self.mask_rows)
        return Load(self.tables[total], flattened(self.mask_rows), None)

    def _exported(self, term: Expr) -> Expr:
        if isinstance(term, Constant | Argument):
            return term
        if term not in self.exports:
            self.exports[term] = self._new_array(term, self.columns.domain)
        return Load(self.exports[term], flattened(self.columns.domain), None)

    def _new_array(self, value: Expr, rows: tuple[Loop, ...]) -> Array:
        self.scratch.append(Array(Role.SCRATCH, len(self.scratch), value.dtype, trips(rows)))
        return self.scratch[-1]

    def _narrowed(self, number: int, link: Link) -> Link:
        columns = self.columns
        if not isinstance(link.work, Matmul):
            return self._exporting(number, link) if number in columns.kernels else link
        require(columns.products.keys().isdisjoint(link.inputs))
        left, right = (each in columns.multiplied for each in link.inputs)
        if link.outputs[0] in columns.products:
            require(not left)
            return replace(link, narrowed=MatmulAxis.COLUMNS)
        if not (left or right):
            return link
        require(left != right)
        self.arithmetic.require_finite(self._magnitude(number, int(left)))
        along = MatmulAxis.ROWS if link.sums_rows else MatmulAxis.DEPTH
        return replace(link, narrowed=along if left else MatmulAxis.COLUMNS)

    def _exporting(self, number: int, link: Link) -> Link:
        """A kernel that stores each of its exported values before the first stage that has it."""
        kernel, stages = link.kernel, list[Stage]()
        origins = ((*self.columns.origins[term], array) for term, array in self.exports.items())
        exports = {term: array for home, term, array in origins if home == number}
        own = {
            term: replace(array, role=Role.OUTPUT, slot=slot)
            for slot, (term, array) in enumerate(exports.items(), len(kernel.outputs))
        }
        outputs, row = (*kernel.outputs, *own.values()), flattened(kernel.domain)
        for stage in kernel.stages:
            terms = [each for each in walk(stage.stores) if isinstance(each, Expr) and each in own]
            stores = tuple(Store(own.pop(term), row, term, False) for term in terms)
            stages += [Stage((), (), stores), stage] if stores else [stage]
        kernel = replace(kernel, stages=tuple(stages), outputs=outputs)
        writes = (*link.outputs, *exports.values())
        return replace(link, work=kernel, outputs=writes, narrowed=self.columns.loop)

    def _bounds(self) -> Link:
        """A row that sees nothing has no peak to sink the rest, so it takes all the columns."""
        loop, domain = self.columns.loop, self.columns.domain
        column, after, nowhere, zero = (
            Position(as_index(each), dtypes.int32)
            for each in (loop, as_index(loop) + 1, loop.extent, 0)
        )
        first = self._surveyed(Op.MINIMUM, applied(Op.WHERE, self.hidden, nowhere, column))
        stop = self._surveyed(Op.MAXIMUM, applied(Op.WHERE, self.hidden, zero, after))
        sees = applied(Op.LESS, first, stop)
        ends = applied(Op.WHERE, sees, first, zero), applied(Op.WHERE, sees, stop, nowhere)
        return _link(domain, {self._new_array(end, domain): end for end in ends})


def _joined(op: Op, values: Iterable[Expr]) -> Expr:
    return reduce(partial(applied, op), values)


def _link(domain: tuple[Loop, ...], values: dict[Array, Expr]) -> Link:
    """The kernel that stores values, which are in terms of the chain's arrays and arguments."""
    terms = walk(values.values())
    reads = tuple(dict.fromkeys(each.array for each in terms if isinstance(each, Load)))
    given = [each for each in terms if isinstance(each, Argument)]
    slots = tuple(each.slot for each in given)
    inputs = {x: replace(x, role=Role.INPUT, slot=slot) for slot, x in enumerate(reads)}
    outputs = tuple(replace(x, role=Role.OUTPUT, slot=slot) for slot, x in enumerate(values))
    new = renamed(list(values.values()), inputs.__getitem__, slots.index, {})
    pairs = zip(outputs, values.values(), strict=True)
    stage = Stage((), (), tuple(Store(x, flattened(domain), new[y], False) for x, y in pairs))
    arguments = tuple(new[each] for each in given)
    kernel = Kernel(domain, (stage,), tuple(inputs.values()), outputs, (), arguments)
    return Link(kernel, reads, tuple(values), slots)
