"""Tells a back end which values it can compute at a point in its loops, and in what order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable
from typing import NamedTuple

from lazy.fusion.ir.index import Index, Within
from lazy.fusion.ir.kernels import Reduce, Store
from lazy.fusion.ir.terms import Loop, Term, walk


class Wave(NamedTuple):
    reductions: list[Reduce]  # None waits for another, so those with equal loops can share them.
    values: list[Term]  # To compute after the reductions, in order.


def waves(roots: Iterable[Term], known: Container[Term], bound: frozenset[Loop]) -> list[Wave]:
    """The terms under the roots that the bound loops determine. Indices are left to their users."""
    numbers: dict[Term, int] = {}
    found: defaultdict[int, Wave] = defaultdict(lambda: Wave([], []))
    for term in walk(roots, known.__contains__):
        numbers[term] = max((numbers.get(part, 0) for part in term.parts), default=0)
        if not term.loops <= bound or isinstance(term, Index | Within | Store):
            continue
        if isinstance(term, Reduce):
            numbers[term] += 1
            found[numbers[term]].reductions.append(term)
        else:
            found[numbers[term]].values.append(term)
    return [found[number] for number in sorted(found)]
