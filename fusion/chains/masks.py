"""Lets a chain skip the columns that a mask hides, and proves at run time that nothing changes.

A mask is a value that does not depend on the chain's products, and that selects them away, zeroes
them, or sinks them before an `exp`. It may be a formula or data, so a survey finds the columns that
it leaves in view. That is only a guess at what matters. After a block has run on those columns, a
check bounds every value of the others by interval arithmetic. It passes if each reduction would
have got nothing from them, and each matmul only zeros times finite numbers.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from lazy.fusion.ir.chains import Chain, Link, Mask, MatmulAxis
from lazy.fusion.ir.index import as_index
from lazy.fusion.ir.intervals import (
    FALSE,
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
from lazy.fusion.ir.terms import Loop, Term, walk
from lazy.fusion.passes.split import substituted
from lazy.graph import dtypes
from lazy.graph.ops import Op
from lazy.graph.sizes import typical
from lazy.graph.traversal import topological

_SUNK = -5000  # A term below this is taken for a mask. The least that models use is -10,000.
_MOST_MASKS = 3


class _Unskippable(Exception):
    """The hidden columns matter, or nothing can be proved of them."""


class _Hiding(NamedTuple):
    """One mask."""

    term: Expr
    hides: Expr
    hidden_value: Expr | None  # What the term is where it hides, if that is always the same.


def with_mask(chain: Chain) -> Chain:
    """The chain, with what it needs to skip columns if it can."""
    try:
        return _Masker(chain).masked()
    except _Unskippable:
        return chain


def _require(condition: object) -> None:
    if not condition:
        raise _Unskippable


class _Columns:
    """One kernel of a chain, as the work that it does on each column."""

    def __init__(self, link: Link, loop: Loop) -> None:
        kernel = link.kernel
        self.link, self.kernel, self.loop = link, kernel, loop
        self.outer = dict(
            zip(kernel.inputs + kernel.outputs, link.inputs + link.outputs, strict=True)
        )
        self.terms = terms = walk(kernel.stores)
        self.stores = [each for each in kernel.stores if loop in each.loops]
        self.reductions = [x for x in terms if isinstance(x, Reduce) and loop in x.over]
        self.stored = {each.array: each.value for each in self.stores}
        self._own = flattened((*kernel.domain, loop))

    def require_whole(self, wide: Iterable[Array]) -> None:
        """Checks that a column of these arrays, and of those that it stores, meets no other."""
        kernel, loop, wide = self.kernel, self.loop, set(wide)
        stages = (each for each in kernel.stages if loop in each.serial + each.parallel)
        _require(all((each.serial, each.parallel) == ((), (loop,)) for each in stages))
        _require(all(type(each) is Reduce for each in self.terms if isinstance(each, Reduce)))
        _require(all(x.over == (loop,) and x.loops <= {*kernel.domain} for x in self.reductions))
        for term in (each for each in self.terms if isinstance(each, Load | Store)):
            if term.array in self.stored or self.outer.get(term.array) in wide:
                _require(term.offset is self._own and not getattr(term, "guard", None))

    def parts(self, term: Expr) -> Sequence[Expr]:
        """What a column's value is computed from, seen through the arrays that hold it."""
        if self.loop not in term.loops:
            return ()
        if isinstance(term, Load):
            return (self.stored[term.array],) if term.array in self.stored else ()
        return term.operands if isinstance(term, Apply) else ()

    @functools.cached_property
    def results(self) -> list[Expr]:
        """The values of a column that outlast it."""
        kept = (each.value for each in self.stores if each.array.role is Role.OUTPUT)
        return [*kept, *(each.body for each in self.reductions)]

    def inlined(self, root: Expr) -> Expr:
        """The same value, with no read of what the kernel stores."""
        new: dict[Term, Any] = {}
        for term in topological([root], self.parts):
            parts = tuple(new[part] for part in self.parts(term))
            if isinstance(term, Apply) and parts:
                new[term] = Apply(term.op, parts, *term.fields[2:])
            else:
                new[term] = parts[0] if parts else term
        return new[root]  # type: ignore[no-any-return]

    def masks(self, products: set[Array]) -> list[_Hiding]:
        """Those through which the products pass on their way to every result."""
        is_made = functools.cache(self._is_made)
        order = topological(self.results, self.parts)
        raised: list[Expr] = [x for x in order if isinstance(x, Apply) and x.op is Op.EXP]
        exponents = set(topological(raised, self.parts))
        passed: dict[Term, frozenset[_Hiding]] = {}  # For the terms that depend on a product.
        found: dict[_Hiding, None] = {}
        for term in order:
            if isinstance(term, Load) and self.outer.get(term.array) in products:
                passed[term] = frozenset()
            elif behind := [passed[part] for part in self.parts(term) if part in passed]:
                own = list(self._hidings(term, passed.__contains__, term in exponents))
                own = [each for each in own if not is_made(self.inlined(each.term))]
                passed[term] = frozenset(own).union(*behind)
                found |= dict.fromkeys(own)
        ends = [passed[each] for each in self.results if each in passed]
        return [each for each in found if all(each in masks for masks in ends)][:_MOST_MASKS]

    def _hidings(
        self, term: Term, is_product: Callable[[Term], bool], is_exponent: bool
    ) -> Iterator[_Hiding]:
        if not isinstance(term, Apply):
            return
        if term.op is Op.WHERE:
            condition, chosen, otherwise = term.operands
            if self.loop in condition.loops and is_product(chosen) != is_product(otherwise):
                hides = applied(Op.INVERT, condition) if is_product(chosen) else condition
                yield _Hiding(condition, hides, FALSE if is_product(chosen) else TRUE)
        elif term.dtype in dtypes.FLOATS:
            for mask in (each for each in term.operands if self.loop in each.loops):
                if term.op is Op.MULTIPLY and self.kernel.domain[-1] in mask.loops:
                    zero = constant(0, mask.dtype)
                    yield _Hiding(mask, applied(Op.EQUAL, mask, zero), zero)
                elif term.op is Op.ADD and is_exponent:
                    yield _Hiding(mask, applied(Op.LESS, mask, constant(_SUNK, mask.dtype)), None)
                elif term.op is Op.SUBTRACT and is_exponent and mask is term.operands[1]:
                    yield _Hiding(mask, applied(Op.LESS, constant(-_SUNK, mask.dtype), mask), None)

    def _is_made(self, root: Expr) -> bool:
        """Whether a value needs more than the chain's inputs, so that no survey can have it."""
        arrays = (self.outer.get(x.array) for x in walk([root]) if isinstance(x, Load))
        return any(array is None or array.role is not Role.INPUT for array in arrays)


class _Masker:
    def __init__(self, chain: Chain) -> None:
        self.chain, self.scratch = chain, list(chain.scratch)
        self.links = list(chain.links)
        kernels = [n for n, link in enumerate(chain.links) if isinstance(link.work, Kernel)]
        makers = {
            link.outputs[0]: number
            for number, link in enumerate(chain.links)
            if isinstance(link.work, Matmul) and link.outputs[0].role is Role.SCRATCH
        }
        _require(makers and kernels and chain.grain == 1)
        self.loop = Loop((1,), max(map(chain.width_of, makers), key=typical))
        self.makers = {x: n for x, n in makers.items() if chain.width_of(x) == self.loop.extent}
        views = {number: _Columns(chain.links[number], self.loop) for number in kernels}
        self.views = {number: each for number, each in views.items() if each.results}
        _require(self.views)
        self.first = next(iter(self.views.values()))
        self.masks = self.first.masks(set(self.makers))
        _require(self.masks)
        self.zeros = {
            view.outer[store.array]
            for view in self.views.values()
            for store in view.stores
            if store.array.role is Role.OUTPUT
        }
        _require(all(array.role is Role.SCRATCH for array in self.zeros))
        for view in views.values():
            view.require_whole([*self.makers, *self.zeros])

        self.domain = self.first.kernel.domain
        self.arithmetic = IntervalArithmetic()
        self.measured: list[tuple[int, int]] = []
        self.tables: dict[Expr, Array] = {}  # What the survey works out for each row of the masks.
        self.exports: dict[int, dict[Expr, Array]] = {number: {} for number in self.views}
        hides = [self.first.inlined(each.hides) for each in self.masks]
        self.hidden = functools.reduce(functools.partial(applied, Op.OR), hides)
        self.surveyed = tuple(loop for loop in self.domain if loop in self.hidden.loops)

    def masked(self) -> Chain:
        for number, link in enumerate(self.chain.links):
            if isinstance(link.work, Matmul):
                self._narrow_matmul(number, link)
        for number in self.views:
            # In a hidden column at least one of the masks hides, but it is not known which.
            for hiding in self.masks if self.views[number] is self.first else [None]:
                self._require_no_effect(number, hiding)
            self.links[number] = self._exporting(number)
        bounds, passes = self._bounds(), self._new_array(dtypes.bool_, trips(self.domain))
        proof = functools.reduce(functools.partial(applied, Op.AND), self.arithmetic.conditions)
        check = _link(self.domain, {passes: proof})
        tables = {array: self._in_chain(value) for value, array in self.tables.items()}
        survey = _link(self.surveyed, tables)
        mask = Mask(self.loop.extent, survey, bounds, check, tuple(self.measured))
        return replace(self.chain, links=tuple(self.links), scratch=tuple(self.scratch), mask=mask)

    def _narrow_matmul(self, number: int, link: Link) -> None:
        _require(self.makers.keys().isdisjoint(link.inputs))
        left, right = (each in self.zeros for each in link.inputs)
        if link.outputs[0] in self.makers:
            _require(not left)
            self.links[number] = replace(link, narrowed=MatmulAxis.COLUMNS)
        elif left or right:
            _require(left != right)
            along = MatmulAxis.ROWS if link.sums_rows else MatmulAxis.DEPTH
            self.links[number] = replace(link, narrowed=along if left else MatmulAxis.COLUMNS)
            self.arithmetic.require_finite(self._magnitude(number, int(left)))

    def _magnitude(self, number: int, side: int) -> Expr:
        if (number, side) not in self.measured:
            self.measured.append((number, side))
        slot = self.chain.arguments + self.measured.index((number, side))
        return Argument(slot, self.chain.links[number].outputs[0].dtype)

    def _product(self, array: Array) -> Interval:
        number = self.makers[array]
        work = self.chain.links[number].matmul
        # Twice the depth leaves room for rounding.
        terms = Apply(Op.CAST, (Position(as_index(2 * work.depth), dtypes.int32),), work.dtype)
        largest = applied(Op.MULTIPLY, self._magnitude(number, 0), self._magnitude(number, 1))
        self.arithmetic.require_finite(most := applied(Op.MULTIPLY, largest, terms))
        return Interval(applied(Op.NEGATIVE, most), most)

    def _require_no_effect(self, number: int, hiding: _Hiding | None) -> None:
        """Adds the conditions under which a column that this mask hides changes no result."""
        view, arithmetic = self.views[number], self.arithmetic
        given = {each.term: each for each in self.masks if hiding}
        found: dict[Term, Interval | None] = {}

        def parts(term: Expr) -> Sequence[Expr]:
            if term in given:
                return ()
            found = view.parts(term)
            if hiding and len(found) == 3 and found[0] is hiding.term:  # It selects.
                return (found[1 if hiding.hidden_value is TRUE else 2],)
            return found

        for term in topological(view.results, parts):
            behind = [found[part] for part in parts(term)]
            if term in given:
                found[term] = self._of_mask(given[term], given[term] is hiding)
            elif self.loop not in term.loops:
                found[term] = point(self._exported(number, term))
            elif isinstance(term, Apply) and len(behind) == len(term.operands):
                found[term] = arithmetic.of(term, behind)
            elif behind:
                found[term] = behind[0]
            else:
                found[term] = self._of_input(view, term)

        kept = [None] * (len(view.results) - len(view.reductions))
        for value, total in zip(view.results, [*kept, *view.reductions], strict=True):
            _require(interval := found[value])
            assert interval
            if total and total.combine is Op.MAXIMUM:
                arithmetic.require(Op.LESS_EQUAL, interval.high, self._exported(number, total))
            elif total and total.combine is Op.MINIMUM:
                arithmetic.require(Op.LESS_EQUAL, self._exported(number, total), interval.low)
            else:
                neutral = int(bool(total and total.combine is Op.MULTIPLY))
                for end in interval:
                    arithmetic.require(Op.EQUAL, end, constant(neutral, end.dtype))

    def _of_input(self, view: _Columns, term: Expr) -> Interval | None:
        array = view.outer.get(term.array) if isinstance(term, Load) else None
        if array in self.zeros:
            return point(constant(0, term.dtype))
        return self._product(array) if array and array in self.makers else anything(term.dtype)

    def _of_mask(self, mask: _Hiding, hides: bool) -> Interval | None:
        if hides and mask.hidden_value:
            return point(mask.hidden_value)
        if mask.term.dtype == dtypes.bool_:
            return anything(dtypes.bool_)
        value, ends = self.first.inlined(mask.term), []
        for pick, neutral in ((Op.MINIMUM, math.inf), (Op.MAXIMUM, -math.inf)):
            counted = applied(
                Op.WHERE, self.first.inlined(mask.hides), value, constant(neutral, value.dtype)
            )
            ends.append(self._surveyed(pick, counted if hides else value))
        return Interval(*ends)

    def _surveyed(self, pick: Op, value: Expr) -> Expr:
        total = Reduce(pick, (self.loop,), value)
        if total not in self.tables:
            self.tables[total] = self._new_array(value.dtype, trips(self.surveyed))
        return Load(self.tables[total], flattened(self.surveyed), None)

    def _exported(self, number: int, term: Expr) -> Expr:
        """A value of a kernel's row, as the check reads it."""
        if isinstance(term, Constant):
            return term
        if isinstance(term, Argument):
            return Argument(self.links[number].arguments[term.slot], term.dtype)
        if term not in (exports := self.exports[number]):
            exports[term] = self._new_array(term.dtype, trips(self.domain))
        return Load(exports[term], flattened(self.domain), None)

    def _exporting(self, number: int) -> Link:
        """The kernel, which stores each exported value before the first stage that has it."""
        view, exports = self.views[number], self.exports[number]
        kernel, stages = view.kernel, []
        for each in view.reductions:  # All go first, so that those that share a loop still do.
            self._exported(number, each)
        own = {
            term: replace(array, role=Role.OUTPUT, slot=slot)
            for slot, (term, array) in enumerate(exports.items(), len(kernel.outputs))
        }
        outputs, row = (*kernel.outputs, *own.values()), flattened(kernel.domain)
        for stage in kernel.stages:
            terms = [x for x in walk(stage.stores) if isinstance(x, Expr) and x in own]
            stores = tuple(Store(own.pop(term), row, term, False) for term in terms)
            stages += [Stage((), (), stores), stage] if stores else [stage]
        kernel = replace(kernel, stages=tuple(stages), outputs=outputs)
        writes = (*view.link.outputs, *exports.values())
        return replace(view.link, work=kernel, outputs=writes, narrowed=self.loop)

    def _bounds(self) -> Link:
        """A row that sees nothing has no peak to sink the rest, so it takes all the columns."""
        column, after, nowhere, zero = (
            Position(as_index(each), dtypes.int32)
            for each in (self.loop, as_index(self.loop) + 1, self.loop.extent, 0)
        )
        first = self._surveyed(Op.MINIMUM, applied(Op.WHERE, self.hidden, nowhere, column))
        stop = self._surveyed(Op.MAXIMUM, applied(Op.WHERE, self.hidden, zero, after))
        sees = applied(Op.LESS, first, stop)
        ends = applied(Op.WHERE, sees, first, zero), applied(Op.WHERE, sees, stop, nowhere)
        arrays = [self._new_array(dtypes.int32, trips(self.domain)) for _ in ends]
        return _link(self.domain, dict(zip(arrays, ends, strict=True)))

    def _new_array(self, dtype: dtypes.DType, size: int) -> Array:
        self.scratch.append(Array(Role.SCRATCH, len(self.scratch), dtype, size))
        return self.scratch[-1]

    def _in_chain(self, value: Expr) -> Expr:
        """A value of the first kernel, in terms of the chain's arrays and arguments."""
        slots = self.first.link.arguments
        return _renamed(value, self.first.outer.__getitem__, slots.__getitem__)


def _link(domain: tuple[Loop, ...], values: dict[Array, Expr]) -> Link:
    """The kernel that stores values, which are in terms of the chain's arrays and arguments."""
    terms = walk(values.values())
    reads = tuple(dict.fromkeys(each.array for each in terms if isinstance(each, Load)))
    given = sorted((each for each in terms if isinstance(each, Argument)), key=lambda x: x.slot)
    slots = tuple(each.slot for each in given)
    inputs = {x: replace(x, role=Role.INPUT, slot=slot) for slot, x in enumerate(reads)}
    outputs = tuple(replace(x, role=Role.OUTPUT, slot=slot) for slot, x in enumerate(values))
    stores = tuple(
        Store(array, flattened(domain), _renamed(value, inputs.__getitem__, slots.index), False)
        for array, value in zip(outputs, values.values(), strict=True)
    )
    arguments = tuple(Argument(slot, each.dtype) for slot, each in enumerate(given))
    kernel = Kernel(
        domain, (Stage((), (), stores),), tuple(inputs.values()), outputs, (), arguments
    )
    return Link(kernel, reads, tuple(values), slots)


def _renamed(value: Expr, array: Callable[[Array], Array], slot: Callable[[int], int]) -> Expr:
    def adjusted(term: Term) -> Term:
        if isinstance(term, Load):
            return Load(array(term.array), term.offset, term.guard)
        return Argument(slot(term.slot), term.dtype) if isinstance(term, Argument) else term

    holder = Store(Array(Role.OUTPUT, 0, value.dtype, 1), as_index(0), value, False)
    return substituted(Stage((), (), (holder,)), {}, adjusted).stores[0].value
