"""Chooses how a product is cut into register tiles, cache blocks and tasks.

Only the cuts along the depth affect the result's bits, and they depend on the shape alone.
"""

from __future__ import annotations

from dataclasses import dataclass

from lazy.devices.cpu.matmul.tile import Tile
from lazy.devices.cpu.target import Target
from lazy.devices.cpu.values import Type

# All measured on two Ice Lake cores (48 KB of L1 and 1.25 MB of L2 each). Costs are counted in
# vector multiply-adds, of which a core does two a cycle.
_BLOCK_DEPTH = 256
_BLOCK_VECTORS = 8192  # The packed right block stays in L2: 512 KB with AVX-512, 256 KB with AVX2.
_SLICE_DEPTH = 1024  # Shallower slices spend too long adding up their partial products.
_MOST_SLICES = 64
_PARTIALS_BYTES = 1 << 20
_FETCH_COST = 24  # Of packing one vector of an operand that comes from beyond L2.
_TASK_COST = 20_000  # The least work worth handing to another thread.
_STRAGGLE = 0.25  # The part of a task for which the last thread keeps the others waiting.
_TASKS_PER_THREAD = 16


@dataclass(frozen=True)
class Blocking:
    """A job is one block of one output matrix, over one slice of the depth; a task runs several."""

    tile: Tile
    block_rows: int
    block_columns: int
    block_depth: int
    slice_depth: int
    slices: int
    jobs: int
    tasks: int


def choose_blocking(
    element: Type, matrices: int, rows: int, columns: int, depth: int, target: Target, threads: int
) -> Blocking:
    """Weighs large blocks, which pack less, against small ones, which share out evenly."""
    tile = _choose_tile(element, columns, target)
    slices = _count_slices(matrices * rows * columns * element.bits // 8, depth)
    slice_depth = _even_part(depth, slices, 1)
    slices = _parts(depth, slice_depth)
    block_depth = _even_part(slice_depth, _parts(slice_depth, _BLOCK_DEPTH), 1)
    lanes = tile.vector.lanes

    def count_jobs(height: int, width: int) -> int:
        return matrices * slices * _parts(rows, height) * _parts(columns, width)

    def job_cost(height: int, width: int) -> float:
        return slice_depth * (height * width + _FETCH_COST * (height + width)) / lanes

    def duration(block: tuple[int, int]) -> float:
        turns = _parts(count_jobs(*block), threads)
        return job_cost(*block) * (turns + (_STRAGGLE if threads > 1 else 0))

    widest = _BLOCK_VECTORS // _BLOCK_DEPTH * lanes
    heights = _candidates(rows, 1, tile.rows, threads)
    widths = _candidates(columns, _parts(columns, widest), tile.columns, threads)
    worthwhile = max(1, int(matrices * slices * job_cost(rows, columns) / _TASK_COST))
    blocks = [(height, width) for width in widths for height in heights]
    block = min(blocks, key=duration) if worthwhile > 1 else blocks[0]
    jobs = count_jobs(*block)
    tasks = min(jobs, worthwhile, _TASKS_PER_THREAD * threads if threads > 1 else 1)
    return Blocking(tile, *block, block_depth, slice_depth, slices, jobs, tasks)


def _choose_tile(element: Type, columns: int, target: Target) -> Tile:
    """The widest tile that leaves few lanes empty, since wider ones load less per multiply-add."""
    vector = element.times(target.vector_bytes * 8 // element.bits)
    # Three quarters of the registers hold sums; the rest hold a row of the right and a left value.
    widest = Tile(vector, 6, target.vector_registers // 8)
    narrower = [Tile(vector, 8, vectors) for vectors in (2, 1) if vectors < widest.vectors]

    def cost(tile: Tile) -> float:
        loads = tile.rows + tile.vectors
        return _parts(columns, tile.columns) * (tile.vectors + loads / tile.rows / 2)

    return min([widest, *narrower], key=cost)


def _count_slices(output_bytes: int, depth: int) -> int:
    """A small output has too few blocks to share out, so threads take slices of the depth."""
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
