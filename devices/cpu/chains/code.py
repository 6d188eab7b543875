"""What a chain needs at any lengths: its kernels' code, its tiles, and its scratch."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from lazy.devices.cpu.codegen import formats
from lazy.devices.cpu.kernel_code import KernelCode
from lazy.devices.cpu.llvm.compiler import Source
from lazy.devices.cpu.matmul.matrix import LINE_BYTES
from lazy.devices.cpu.matmul.registers import TILE_SHAPES
from lazy.devices.cpu.matmul.tile import Tile
from lazy.devices.cpu.target import Target
from lazy.fusion.ir.chains import Chain, Link
from lazy.fusion.ir.kernels import Array, Kernel, Load, Matmul, Role, Store
from lazy.fusion.ir.overwrite import may_overwrite
from lazy.fusion.ir.terms import Loop, Term
from lazy.fusion.passes.split import split_loops, substituted
from lazy.graph.sizes import typical, varies

_MOST_WASTE = 0.25  # Of a tile at the edge, as a share of the columns.
_LEAST_PADDED_WIDTH = 128  # A block of shorter rows fills the sets of L1 evenly as it is.


class ChainCode:
    """Links are numbered as in `chain.all_links`."""

    def __init__(self, chain: Chain, target: Target) -> None:
        self.chain, self.target, links = chain, target, chain.all_links
        self.tables = chain.mask.survey.outputs if chain.mask else ()
        self.pitches = {
            array: pitch_of(chain.width_of(array), array.dtype.itemsize)
            for array in chain.scratch
            if array not in self.tables
        }
        self.kernels: dict[int, KernelCode] = {}
        self.tiles: dict[int, Tile] = {}
        for number, link in enumerate(links):
            if isinstance(link.work, Matmul):
                self.tiles[number] = _tile_for(link.work, target)
            else:
                narrowed = link.narrowed if isinstance(link.narrowed, Loop) else None
                kernel = self._padded(link)
                self.kernels[number] = KernelCode(kernel, target, is_link=True, narrowed=narrowed)
        self.overwritten = self._overwritten()
        self.routine_names = [*self.kernels, *self.shared_sources()]

    def shared_sources(self) -> dict[tuple[str, int, int], Source]:
        """The routines that are not its kernels, by what they do, and for which link and input."""
        chain, target, found = self.chain, self.target, {}
        found["driver", 0, 0] = Source("chain driver", _driver)
        measured = chain.mask.measured if chain.mask else ()
        for number, tile in self.tiles.items():
            link = chain.all_links[number]
            work = link.matmul
            found["multiplying", number, 0] = _source("multiplying", tile)
            if work.left.narrow is not None:
                found["widening", number, 0] = _source(
                    "widening", tile.vector, work.left.narrow, target
                )
            if is_packed(link):
                found["packing", number, 0] = _source("packing", tile, work.right.narrow, target)
            if link.sums_rows:
                found["adding", number, 0] = _source("adding", tile.vector)
            for side, half in enumerate((work.left.narrow, work.right.narrow)):
                if (number - _MASK_LINKS, side) in measured:
                    found["measuring", number, side] = _source(
                        "measuring", tile.vector, half, target
                    )
        return found

    def _padded(self, link: Link) -> Kernel:
        """A link's kernel, with the pitch of its rows in the chain's scratch."""
        kernel = link.kernel
        pairs = zip(kernel.inputs + kernel.outputs, link.inputs + link.outputs, strict=True)
        rows = {
            own: (self.chain.width_of(array), self.pitches[array])
            for own, array in pairs
            if array in self.pitches and self.pitches[array] != self.chain.width_of(array)
        }
        grown = {x: replace(x, size=x.size // width * pitch) for x, (width, pitch) in rows.items()}

        def moved(term: Term) -> Term:
            if not (isinstance(term, Load | Store) and term.array in rows):
                return term
            width, pitch = rows[term.array]
            offset = term.offset + term.offset // width * (pitch - width)
            return type(term)(grown[term.array], offset, *term.fields[2:])

        if not rows:
            return kernel
        inputs, outputs = (
            tuple(grown.get(x, x) for x in each) for each in (kernel.inputs, kernel.outputs)
        )
        stages = tuple(substituted(stage, {}, moved) for stage in kernel.stages)
        return split_loops(replace(kernel, stages=stages, inputs=inputs, outputs=outputs))

    def _overwritten(self) -> dict[Array, Array]:
        """Each array of the scratch that takes the place of one that its kernel reads last."""
        chain, found = self.chain, dict[Array, Array]()
        last = {array: link for link in chain.links for array in link.inputs}
        for number, side in chain.mask.measured if chain.mask else ():
            last.pop(chain.links[number].inputs[side], None)
        for link in chain.links:
            for order, new in enumerate(link.outputs):
                for which, old in enumerate(link.inputs):
                    is_free = last.get(old) is link and old not in found.values()
                    is_alike = old.role is new.role is Role.SCRATCH and new not in found
                    if is_free and is_alike and may_overwrite(link.work, which, order):
                        found[new] = old
        return found


_MASK_LINKS = 2  # Those that come before the chain's own.


def is_packed(link: Link) -> bool:
    """Whether a matmul's right is. Tiles can read one that lies in the chain's scratch as it is."""
    return link.inputs[1].role is not Role.SCRATCH or link.matmul.right.narrow is not None


def pitch_of(width: int, itemsize: int) -> int:
    """An odd number of lines, so that a column of a block does not fall into one set of L1."""
    line = LINE_BYTES // itemsize
    if typical(width) < _LEAST_PADDED_WIDTH:
        return width
    return width + line if varies(width) else (-(-width // line) | 1) * line


def _tile_for(work: Matmul, target: Target) -> Tile:
    vector = formats.register_type(work.dtype).times(target.vector_bytes // work.dtype.itemsize)
    tiles = [Tile(vector, *shape) for shape in TILE_SHAPES[target.vector_registers]]
    # The columns in view start at a multiple of the widest tile, which the others must divide.
    tiles = [each for each in tiles if each.vectors.bit_count() == 1]
    columns = typical(work.columns)
    fitting = (each for each in tiles if -columns % each.columns < _MOST_WASTE * columns)
    return next(fitting, min(tiles, key=lambda each: each.columns))


def _driver() -> object:
    from lazy.devices.cpu.chains.driver import driver  # As for a kernel's generator.

    return driver()


def _source(name: str, *arguments: Any) -> Source:
    from lazy.devices.cpu.chains import routines

    generate: Callable[..., object] = getattr(routines, name)
    key = [each for each in arguments if not isinstance(each, Target)]
    return Source(f"chain {name} {key}", lambda: generate(*arguments))
