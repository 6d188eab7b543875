"""Views a chain as the work that it does on one column of its widest product."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from lazy.fusion.ir.chains import Chain
from lazy.fusion.ir.index import as_index
from lazy.fusion.ir.kernels import (
    Apply,
    Argument,
    Array,
    Expr,
    Kernel,
    Load,
    Matmul,
    Reduce,
    Role,
    Store,
    flattened,
)
from lazy.fusion.ir.terms import Atom, Loop, Term, walk
from lazy.graph.sizes import typical
from lazy.graph.traversal import topological


class Unskippable(Exception):
    """A chain's hidden columns matter, or nothing can be proved of them."""


def require(condition: object) -> None:
    if not condition:
        raise Unskippable


class Columns:
    """Its terms have the chain's arrays and arguments, so that all its kernels form one graph."""

    def __init__(self, chain: Chain) -> None:
        links = list(enumerate(chain.links))
        products = {x.outputs[0]: n for n, x in links if isinstance(x.work, Matmul)}
        widths = {x: chain.width_of(x) for x in products if x.role is Role.SCRATCH}
        require(widths)
        self.chain, self.loop = chain, Loop((1,), max(widths.values(), key=typical))
        # The products that have these columns, each with its link.
        self.products = {x: products[x] for x, width in widths.items() if width == self.loop.extent}
        self.domain: tuple[Loop, ...] = ()  # That of the first kernel that has the loop.
        self.kernels: list[int] = []  # The links that have it.
        self.stored: dict[Array, Expr] = {}  # The value of each array that they store it in.
        self.reductions: list[Reduce] = []
        self.origins: dict[Term, tuple[int, Expr]] = {}  # Each value's link, and its term there.
        for number, link in links:
            if isinstance(link.work, Kernel):
                self._add(number, link.work)
        require(self.kernels)
        operands = (array for n in products.values() for array in chain.links[n].inputs)
        self.multiplied = {array: self.stored[array] for array in operands if array in self.stored}
        # The values of a column that outlast it.
        self.results = [*self.multiplied.values(), *(each.body for each in self.reductions)]

    def _add(self, number: int, kernel: Kernel) -> None:
        link, loop, terms = self.chain.links[number], self.loop, walk(kernel.stores)
        own = kernel.inputs + kernel.outputs
        arrays = dict(zip(own, link.inputs + link.outputs, strict=True))
        # No other link has these slots.
        arrays |= {
            x: replace(x, slot=~(x.slot * len(self.chain.links) + number)) for x in kernel.scratch
        }
        stores = [each for each in kernel.stores if loop in each.loops]
        wide = {*self.products, *self.stored, *(arrays[each.array] for each in stores)}
        accesses = [x for x in terms if isinstance(x, Load | Store) and arrays[x.array] in wide]
        if not accesses:
            return

        # Each column of a row must meet no other, but in reductions over the whole row.
        require(kernel.rows == self.chain.matrices * self.chain.rows)
        offset, reductions = (
            flattened((*kernel.domain, loop)),
            [x for x in terms if isinstance(x, Reduce)],
        )
        require(all(x.offset is offset and not getattr(x, "guard", None) for x in accesses))
        require(all(arrays[each.array].role is Role.SCRATCH for each in stores))
        require(all(type(each) is Reduce for each in reductions))
        reductions = [each for each in reductions if loop in each.over]
        require(all(x.over == (loop,) and x.loops <= {*kernel.domain} for x in reductions))
        stages = (each for each in kernel.stages if loop in each.serial + each.parallel)
        require(all((each.serial, each.parallel) == ((), (loop,)) for each in stages))

        self.domain = self.domain or kernel.domain
        loops = {x: Loop((0, -number, *x.depth), x.extent) for x in kernel.domain}  # Likewise.
        loops = {} if kernel.domain == self.domain else loops
        new = renamed(kernel.stores, arrays.__getitem__, link.arguments.__getitem__, loops)
        self.kernels.append(number)
        self.stored |= {arrays[each.array]: new[each.value] for each in stores}
        self.reductions += (new[each] for each in reductions)
        for term in terms:
            if isinstance(term, Expr):
                self.origins.setdefault(new[term], (number, term))

    def parts(self, term: Expr) -> Sequence[Expr]:
        """What a column's value is computed from, seen through the arrays that hold it."""
        if self.loop not in term.loops:
            return ()
        if isinstance(term, Load):
            return (self.stored[term.array],) if term.array in self.stored else ()
        return term.operands if isinstance(term, Apply) else ()

    def inlined(self, root: Expr) -> Expr:
        """The same value, with no read of a column that a kernel stores."""
        new: dict[Expr, Expr] = {}
        for term in topological([root], self.parts):
            parts = tuple(new[part] for part in self.parts(term))
            if isinstance(term, Apply) and parts:
                new[term] = Apply(term.op, parts, *term.fields[2:])
            else:
                new[term] = parts[0] if parts else term
        return new[root]


def renamed(
    roots: Sequence[Term],
    array: Callable[[Array], Array],
    slot: Callable[[int], int],
    loops: Mapping[Loop, Loop],
) -> dict[Term, Any]:
    """Each term under the roots, with other arrays, arguments and loops."""
    new: dict[Term, Any] = {}
    for term in walk(roots):
        made = loops.get(term, term) if isinstance(term, Loop) else term.rebuilt(new)
        if isinstance(made, Load):
            made = Load(array(made.array), made.offset, made.guard)
        elif isinstance(made, Argument):
            made = Argument(slot(made.slot), made.dtype)
        new[term] = as_index(made) if isinstance(made, Atom) else made
    return new
