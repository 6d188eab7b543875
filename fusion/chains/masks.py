"""Finds a chain's masks: values that select its products away, zero them, or sink them in `exp`.

This is only a guess at which columns do not matter. No result depends on its being right.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import NamedTuple

from lazy.fusion.chains.columns import Columns
from lazy.fusion.ir.intervals import FALSE, TRUE, applied, constant
from lazy.fusion.ir.kernels import Apply, Expr, Load, Role
from lazy.fusion.ir.terms import walk
from lazy.graph import dtypes
from lazy.graph.ops import Op
from lazy.graph.traversal import topological

_SUNK = 5000  # A term that lowers an exponent by more is a mask. Models use 10,000 and up.
_MOST_MASKS = 3


class Hiding(NamedTuple):
    """One mask."""

    term: Expr
    hides: Expr
    hidden_value: Expr | None  # What the term is where it hides, if that is always the same.


def masks_of(columns: Columns) -> list[Hiding]:
    """Those that lie between the products and every result. Dropout's does not."""
    order = topological(columns.results, columns.parts)
    raised: list[Expr] = [each for each in order if isinstance(each, Apply) and each.op is Op.EXP]
    exponents = set(topological(raised, columns.parts))
    passed: dict[Expr, frozenset[Hiding]] = {}  # For each term that depends on a product.
    found: dict[Hiding, None] = {}
    for term in order:
        if isinstance(term, Load) and term.array in columns.products:
            passed[term] = frozenset()
        elif behind := [passed[part] for part in columns.parts(term) if part in passed]:
            candidates = _candidates(columns, term, passed, term in exponents)
            own = [x for x in candidates if x.term not in passed and _is_given(columns, x.term)]
            passed[term] = frozenset(own).union(*behind)
            found |= dict.fromkeys(own)
    ends = [passed[each] for each in columns.results if each in passed]
    return [each for each in found if all(each in masks for masks in ends)][:_MOST_MASKS]


def _candidates(
    columns: Columns, term: Expr, of_products: Container[Expr], is_exponent: bool
) -> Iterator[Hiding]:
    if isinstance(term, Apply) and term.op is Op.WHERE:
        condition, chosen, otherwise = term.operands
        if otherwise not in of_products:
            yield Hiding(condition, applied(Op.INVERT, condition), FALSE)
        elif chosen not in of_products:
            yield Hiding(condition, condition, TRUE)
    elif isinstance(term, Apply) and term.dtype in dtypes.FLOATS:
        zero, above, below = (constant(each, term.dtype) for each in (0, _SUNK, -_SUNK))
        for mask in term.operands:
            if term.op is Op.MULTIPLY and columns.domain[-1] in mask.loops:
                yield Hiding(mask, applied(Op.EQUAL, mask, zero), zero)
            elif term.op is Op.ADD and is_exponent:
                yield Hiding(mask, applied(Op.LESS, mask, below), None)
            elif term.op is Op.SUBTRACT and is_exponent and mask is term.operands[1]:
                yield Hiding(mask, applied(Op.LESS, above, mask), None)


def _is_given(columns: Columns, term: Expr) -> bool:
    """Whether it varies by column, and a survey can work it out from the chain's inputs."""
    if columns.loop not in term.loops:
        return False
    value = columns.inlined(term)
    arrays = (each.array for each in walk([value]) if isinstance(each, Load))
    is_placed = value.loops <= {columns.loop, *columns.domain}
    return is_placed and all(array.role is Role.INPUT for array in arrays)
