"""The base of every expression in a kernel: interned, so equal terms are the same object."""

from __future__ import annotations

import functools
import hashlib
import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from lazy.graph.sizes import typical
from lazy.graph.traversal import topological

_existing: weakref.WeakValueDictionary[Any, Term] = weakref.WeakValueDictionary()


class _Interned(type):
    def __call__(cls, *fields: Any) -> Any:
        term = _existing.get((cls, fields))
        if term is None:
            term = _existing[cls, fields] = super().__call__(*fields)
            term.fields = fields
            term.parts = tuple([each for each in _members(fields) if isinstance(each, Term)])
            term.loops = term.free_loops()
        return term


def _members(fields: tuple[Any, ...]) -> list[Any]:
    members: list[Any] = []
    for field in fields:
        members += field if type(field) is tuple else (field,)
    return members


class Term(metaclass=_Interned):
    """Subclasses are dataclasses that are built from positional fields and never changed."""

    fields: tuple[Any, ...]
    parts: tuple[Term, ...]  # The terms among the fields.
    loops: frozenset[Loop]  # The counters that the value depends on.
    position: object = None  # Which loop, argument or array of its kernel it stands for.

    def free_loops(self) -> frozenset[Loop]:
        return frozenset().union(*[part.loops for part in self.parts])

    def rebuilt(self, new: Mapping[Term, Any]) -> Term:
        """The same computation on replacements for its parts."""

        def replaced(field: Any) -> Any:
            if isinstance(field, tuple):
                return tuple(map(replaced, field))
            return new[field] if isinstance(field, Term) else field

        return type(self)(*map(replaced, self.fields))


class Atom(Term):
    """An integer from `low` to `high` inclusive, of which indices are weighted sums."""

    low: int
    high: int

    @functools.cached_property
    def rank(self) -> tuple[int, ...]:
        """Orders the atoms of a sum alike in every process, so that its code can be cached.

        Sizes only break ties, so that one routine can serve them all.
        """
        digests: dict[Term, int] = {}
        outline = []
        for term in walk([self]):
            members = _members(term.fields)
            spelled = [digests[each] if isinstance(each, Term) else each for each in members]
            digests[term] = _digest(f"{type(term).__name__}{spelled}")
            outline.append((type(term).__name__, term.position))
        return (1, _digest(str(outline)), digests[self])


def _digest(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest())


@dataclass(eq=False)
class Loop(Atom):
    """A counter over `range(extent)`, named by how deeply it nests.

    Loops at one depth with one extent are the same term, so sibling loops share expressions.
    """

    depth: tuple[int, ...]
    extent: int

    def __post_init__(self) -> None:
        self.low, self.high = 0, self.extent - 1
        self.position = self.depth
        self.rank = (0, *self.depth, typical(self.extent))

    def free_loops(self) -> frozenset[Loop]:
        return frozenset({self})


def walk(roots: Iterable[Term], skip: Callable[[Term], bool] | None = None) -> list[Term]:
    """The roots and their parts, each after its own parts, without entering skipped terms."""
    if skip is None:
        return topological(roots, lambda term: term.parts)
    order = topological(roots, lambda term: () if skip(term) else term.parts)
    return [term for term in order if not skip(term)]
