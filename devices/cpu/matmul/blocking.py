"""Chooses how a product is cut into register tiles, cache blocks and tasks.

Only the cuts along the depth affect the result's bits, and they depend on the shape alone.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from lazy.devices.cpu.llvm.values import Type
from lazy.devices.cpu.matmul.arguments import LeftIs
from lazy.devices.cpu.matmul.reading import Reading
from lazy.devices.cpu.matmul.registers import TILE_SHAPES, Dot
from lazy.devices.cpu.matmul.tile import MOST_ROWS, Tile
from lazy.devices.cpu.runtime.tasks import most_tasks
from lazy.devices.cpu.target import Target

# Measured on Ice Lake (48 KB of L1 and 1.25 MB of L2 a core), Zen 3 (32 KB and 512 KB) and Zen 5
# (48 KB and 1 MB). Costs are counted in vector multiply-adds, of which a core does two a cycle.
BLOCK_DEPTH = 256
_BLOCK_VECTORS = 8192  # The packed right block stays in L2: 512 KB with AVX-512, 256 KB with AVX2.
_FEW_ROWS = 48  # With no more, reading the right takes as long as multiplying by it.
_FEW_ROWS_BLOCK_DEPTH = 64
_SLICE_DEPTH = 1024  # Shallower slices spend too long adding up their partial products.
_MOST_SLICES = 64
_PARTIALS_BYTES = 1 << 20
_HELD_BYTES = 512 << 10  # Of unfinished sums that wait for an epilogue.
_L1_WAY_BYTES = 4096  # Rows this far apart compete for one set of the cache.
_NEAR_STEP_BYTES = 256  # A left with steps in depth up to this long is read where it lies.
_FEW_PANELS = 4  # So is one that is read no more often than this.
_MASKED_VECTOR_BYTES = 64  # With AVX-512, masked loads make it cheap to copy such a left by strips.
_FETCH_COST = 24  # Of packing one vector of an operand that comes from beyond L2.
_TASK_COST = 20_000  # The least work worth handing to another thread.
_STRAGGLE = 0.25  # The part of a task for which the last thread keeps the others waiting.
_OTHER_TILE_COST = 1.05  # Another tile is another routine to compile.


class Problem(NamedTuple):
    element: Type
    matrices: int
    rows: int
    columns: int
    depth: int
    left_row_stride: int
    left_depth_stride: int
    right_depth_stride: int
    right_column_stride: int
    finish_cost: float  # Of the epilogue, for each element. Zero if there is none.
    left: Reading
    dot: Dot | None  # With one, the depth and its strides count pairs.

    @property
    def itemsize(self) -> int:
        return self.element.bits // 8

    @property
    def left_steps_are_far(self) -> bool:
        """Whether each step in depth jumps over several lines, as in a large transposed left."""
        down, along = abs(self.left_row_stride), abs(self.left_depth_stride)
        return along > down and along * self.itemsize > _NEAR_STEP_BYTES


@dataclass(frozen=True)
class Blocking:
    """How a matmul is cut into jobs.

    A job is one block of one output matrix, over one slice of the depth; a task runs several.
    """

    tile: Tile
    left_is: LeftIs
    block_rows: int
    block_columns: int
    block_depth: int  # What a tile sums in its registers.
    packed_depth: int  # Whole blocks, which are packed at once.
    slice_depth: int
    slices: int
    held_elements: int
    jobs: int
    tasks: int

    @property
    def packed_left_elements(self) -> int:
        tile = self.tile
        rows = {LeftIs.IN_PLACE: 0, LeftIs.COPIED: MOST_ROWS, LeftIs.PACKED: tile.band_rows}
        return rows[self.left_is] * (self.block_depth + tile.steps_per_turn)


def choose_blocking(
    problem: Problem, target: Target, threads: int, tile: Tile | None = None
) -> Blocking:
    """Weighs large blocks, which pack less, against small ones, which share out evenly."""
    _, matrices, rows, columns, depth, *_ = problem
    tile = tile or _choose_tile(problem, target)
    left_is, lanes = _choose_left(problem, tile, target), tile.vector.lanes
    slices = _count_slices(matrices * rows * columns * problem.itemsize, depth)
    slice_depth = _even_part(depth, slices, 1)
    slices = _parts(depth, slice_depth)
    deepest = _FEW_ROWS_BLOCK_DEPTH if rows <= _FEW_ROWS < columns else BLOCK_DEPTH
    block_depth = _even_part(slice_depth, _parts(slice_depth, deepest), 1)
    packed_elements = _BLOCK_VECTORS * lanes

    def packed_depth(width: int) -> int:
        """The depth packed at once: more for a narrow block, so that reads are long runs."""
        by_bands = left_is is LeftIs.PACKED or problem.left_steps_are_far
        blocks = 1 if by_bands else max(1, packed_elements // width // block_depth)
        return min(blocks, _parts(slice_depth, block_depth)) * block_depth

    def held_elements(height: int, width: int) -> int:
        if not problem.finish_cost or slices > 1:
            return 0
        return width * (tile.rows if packed_depth(width) >= depth else height)

    def count_jobs(height: int, width: int) -> int:
        return matrices * slices * _parts(rows, height) * _parts(columns, width)

    def job_cost(height: int, width: int) -> float:
        multiplying = slice_depth * (height * width + _FETCH_COST * (height + width)) / lanes
        return multiplying + height * width * problem.finish_cost

    def duration(block: tuple[int, int]) -> float:
        turns = _parts(count_jobs(*block), threads)
        return job_cost(*block) * (turns + (_STRAGGLE if threads > 1 else 0))

    widest = packed_elements // deepest
    if left_is is LeftIs.PACKED:  # It is packed again for each block, so a wider one pays.
        widest += widest // 2
    if rows <= _FEW_ROWS and abs(problem.right_column_stride) > abs(problem.right_depth_stride):
        widest = max(tile.columns, packed_elements // slice_depth)
    blocks = []
    for width in _candidates(columns, _parts(columns, widest), tile.columns, threads):
        fewest = max(1, _parts(held_elements(rows, width) * problem.itemsize, _HELD_BYTES))
        blocks += [(height, width) for height in _candidates(rows, fewest, tile.rows, threads)]
    worthwhile = max(1, int(matrices * slices * job_cost(rows, columns) / _TASK_COST))
    block = min(blocks, key=duration) if worthwhile > 1 else blocks[0]
    jobs = count_jobs(*block)
    tasks = min(jobs, worthwhile, most_tasks(threads))
    depths = block_depth, packed_depth(block[1]), slice_depth
    return Blocking(tile, left_is, *block, *depths, slices, held_elements(*block), jobs, tasks)


def _choose_tile(problem: Problem, target: Target) -> Tile:
    """The tile that wastes least on the edges. Large ones load less for each multiply-add."""
    vector = problem.element.times(target.vector_bytes // problem.itemsize)
    usual, *others = (Tile(vector, *n, problem.dot) for n in TILE_SHAPES[target.vector_registers])

    def cost(tile: Tile) -> float:
        tiles = _parts(problem.rows, tile.rows) * _parts(problem.columns, tile.columns)
        step = tile.rows * tile.vectors + (tile.rows + tile.vectors) / 2
        return tiles * step * (1 if tile is usual else _OTHER_TILE_COST)

    return min([usual, *others], key=cost)


def _choose_left(problem: Problem, tile: Tile, target: Target) -> LeftIs:
    down, along = problem.left_row_stride, problem.left_depth_stride
    if problem.left.is_nested:
        return LeftIs.IN_PLACE
    if problem.left.is_converted:
        return LeftIs.COPIED if along == 1 else LeftIs.PACKED
    collide = max(abs(down), abs(along)) * problem.itemsize % _L1_WAY_BYTES == 0
    if problem.left_steps_are_far:
        if down != 1:
            return LeftIs.PACKED
        if target.vector_bytes == _MASKED_VECTOR_BYTES:
            # Copying a strip that is read again gains a fifth on Ice Lake, and loses 5% on Zen 4.
            pays = problem.columns > tile.columns and not target.is_zen
            return LeftIs.COPIED if collide or pays else LeftIs.IN_PLACE
        return LeftIs.IN_PLACE if problem.columns <= _FEW_PANELS * tile.columns else LeftIs.PACKED
    is_copied = along == 1 and collide and problem.columns > 2 * tile.columns
    return LeftIs.COPIED if is_copied else LeftIs.IN_PLACE


def _count_slices(output_bytes: int, depth: int) -> int:
    """How many slices to cut the depth into.

    A small output has too few blocks to share out, so threads take slices of the depth.
    """
    most = max(1, min(depth // _SLICE_DEPTH, _PARTIALS_BYTES // output_bytes, _MOST_SLICES))
    return 1 << (most.bit_length() - 1)


def _candidates(size: int, fewest: int, unit: int, threads: int) -> list[int]:
    """Block sizes worth comparing along one axis, largest first."""
    counts = {fewest << shift for shift in range(threads.bit_length() + 2)}
    counts |= {_parts(fewest, threads) * threads, 2 * threads * fewest}
    return sorted({_even_part(size, count, unit) for count in counts}, reverse=True)


def _even_part(size: int, count: int, unit: int) -> int:
    """The least multiple of `unit` of which `count` cover `size`."""
    return _parts(size, count * unit) * unit


def _parts(size: int, part: int) -> int:
    return -(-size // part)
