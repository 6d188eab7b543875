"""Tells which sizes are likely to change, so that one routine can serve many shapes."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

from lazy.fusion.ir.index import loop_weights
from lazy.fusion.ir.kernels import Kernel, Load, Role, Store
from lazy.fusion.ir.terms import Loop, walk
from lazy.graph.sizes import typical

# A size varies once it has had this many values: two may be a model and its test.
_VALUES_TO_VARY = 3
_REMEMBERED_FAMILIES, _REMEMBERED_KERNELS = 2048, 16  # The latter in each family.


def leading_loops(kernel: Kernel) -> frozenset[Loop]:
    """The loops that take the longest stride wherever they address an input or an output."""
    leading: set[Loop] = set()
    trailing: set[Loop] = set()
    for term in walk(kernel.stores):
        if isinstance(term, Load | Store) and term.array.role is not Role.SCRATCH:
            weights = loop_weights(term.offset)
            longest = max(map(abs, map(typical, weights.values())), default=0)
            for loop in term.offset.loops:
                (leading if abs(typical(weights.get(loop, 0))) == longest else trailing).add(loop)
    return frozenset(leading - trailing)


class _Family:
    """The sizes of the kernels that differ in nothing else, by their places."""

    def __init__(self, name: str) -> None:
        self.known: dict[tuple[int, ...], None] = {}
        self.varying: set[int] = set()

    def note(self, sizes: tuple[int, ...]) -> None:
        self.known[sizes] = None
        if len(self.known) > _REMEMBERED_KERNELS:
            self.known.pop(next(iter(self.known)), None)
        for place, column in enumerate(zip(*self.known.copy(), strict=False)):
            if len(set(column)) >= _VALUES_TO_VARY:
                self.varying.add(place)


class SizeHistory:
    """The sizes that one device has compiled kernels for."""

    def __init__(self) -> None:
        self._family = functools.lru_cache(_REMEMBERED_FAMILIES)(_Family)

    def note(self, compiled: Iterable[tuple[str, Sequence[int]]]) -> None:
        """Takes the family and the sizes of each kernel that is compiled in one go."""
        for name, sizes in compiled:
            self._family(name).note(tuple(sizes))

    def varying(self, family: str) -> frozenset[int]:
        return frozenset(self._family(family).varying)
