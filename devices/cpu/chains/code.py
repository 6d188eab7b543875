"""What a chain needs at any lengths: its kernels' code, its tiles, and its scratch."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TypeAlias

from lazy.devices.cpu.chains.driver import driver
from lazy.devices.cpu.chains.routines import adding, measuring, multiplying, packing, widening
from lazy.devices.cpu.codegen import formats
from lazy.devices.cpu.kernel_code import KernelCode
from lazy.devices.cpu.llvm.compiler import Source
from lazy.devices.cpu.matmul.registers import TILE_SHAPES
from lazy.devices.cpu.matmul.tile import Tile
from lazy.devices.cpu.schedule.sizes import SizeHistory
from lazy.devices.cpu.target import LINE_BYTES, Target
from lazy.fusion.ir.chains import Chain, Link
from lazy.fusion.ir.kernels import Array, Matmul, Role
from lazy.fusion.ir.overwrite import may_overwrite
from lazy.fusion.ir.terms import Loop
from lazy.graph.sizes import typical, varies

_MOST_WASTE = 0.25  # Of a tile at the edge, as a share of the columns.
_LEAST_PADDED_WIDTH = 128  # A block of shorter rows fills the sets of L1 evenly as it is.

RoutineName: TypeAlias = tuple[str, int, int]  # What it does, and for which link and input.
DRIVER: RoutineName = "driver", 0, 0


class ChainCode:
    """Links are numbered as in `chain.all_links`."""

    def __init__(self, chain: Chain, target: Target) -> None:
        from lazy.devices.cpu.chains.padding import padded  # A stored plan needs no passes.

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
                kernel = padded(link, chain, self.pitches)
                self.kernels[number] = KernelCode(kernel, target, is_link=True, narrowed=narrowed)
        self.overwritten = self._overwritten()
        self.routine_names: list[RoutineName] = [("kernel", n, 0) for n in self.kernels]
        self.routine_names += self._shared_sources()

    def sources(self, history: SizeHistory) -> list[Source]:
        """In the order of their names."""
        own = (each.source(history) for each in self.kernels.values())
        return [*own, *self._shared_sources().values()]

    def _shared_sources(self) -> dict[RoutineName, Source]:
        chain, target, found = self.chain, self.target, {DRIVER: Source.of(driver)}
        for n, tile in self.tiles.items():
            link, vector = chain.links[n], tile.vector
            narrow = left, right = link.matmul.left.narrow, link.matmul.right.narrow
            found["multiplying", n, 0] = Source.of(multiplying, tile)
            if left is not None:
                found["widening", n, 0] = _for_target(target, widening, vector, left)
            if is_packed(link):
                found["packing", n, 0] = _for_target(target, packing, tile, right)
            if link.sums_rows:
                found["adding", n, 0] = Source.of(adding, vector)
            for side in range(2):
                if chain.mask and (n, side) in chain.mask.measured:
                    found["measuring", n, side] = _for_target(
                        target, measuring, vector, narrow[side]
                    )
        return found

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


def _for_target(target: Target, generate: Callable[..., object], *arguments: object) -> Source:
    """The target is in every routine's key already."""
    key = Source.of(generate, *arguments).key
    return Source(key, functools.partial(generate, *arguments, target))
