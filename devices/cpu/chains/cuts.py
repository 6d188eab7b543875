"""Chooses how a chain's rows are cut into blocks, and its blocks into jobs.

Where the cuts decide how sums are grouped, or which columns are skipped, they depend on the shapes
alone. Otherwise they follow the number of threads.
"""

from __future__ import annotations

import math
from typing import NamedTuple

# Measured on Zen 3. Each block fetches every right operand again, so a tall one is quicker even if
# it outgrows L2: by 5% from 96 rows to 192. Its bytes are those that its links pass to each other.
_MOST_ROWS, _BLOCK_BYTES = 192, 3 << 20
_FEW_ROWS, _MOST_BLOCK_BYTES = 48, 8 << 20
_TILE_ROWS = 6  # Of the usual register tile, on every target.
# Fewer or taller blocks would skip too little of a triangle. These heights end on whole vectors.
_MASKED_BLOCKS, _MASKED_ROWS = 20, (24, 48, 96)
_FEWEST_JOBS, _MOST_JOBS = 8, 64
_LONG_JOB_ROWS = 384  # What a job does once, such as measuring its operands, then takes about 1%.
_CHEAP_PARTIALS_BYTES = 2 << 20  # More would crowd a tight budget.
_MULTIPLY_ADDS_PER_ROUND = 2e9  # Of one job. Ctrl-C is handled only between rounds.


class Cuts(NamedTuple):
    block_rows: int
    slices: int  # The jobs of each matrix.
    rounds: list[range]  # The blocks of each turn of the thread pool.


class Extent(NamedTuple):
    """What the cuts depend on."""

    matrices: int
    rows: int
    grain: int
    row_bytes: int  # In scratch.
    sum_bytes: int  # Of the sums over the rows, for all the matrices.
    multiply_adds: int
    is_masked: bool


def choose_cuts(extent: Extent, threads: int) -> Cuts:
    cuts_matter = extent.is_masked or extent.sum_bytes
    jobs = _FEWEST_JOBS if cuts_matter else max(_FEWEST_JOBS, 2 * threads)
    height = _most_rows(extent, jobs)
    slices = _slices(extent, _parts(extent.rows, max(extent.grain, height)), jobs)
    if not extent.is_masked:  # Each job gets as many blocks.
        height = _parts(extent.rows, _parts(extent.rows, height * slices) * slices)
    whole_tiles = math.lcm(extent.grain, _TILE_ROWS)
    unit = whole_tiles if whole_tiles <= 2 * height else extent.grain
    height = _parts(height, unit) * unit
    blocks = _parts(extent.rows, height)
    count = math.ceil(extent.multiply_adds / (extent.matrices * slices) / _MULTIPLY_ADDS_PER_ROUND)
    step = slices * _parts(blocks, slices * count)
    rounds = [range(first, min(first + step, blocks)) for first in range(0, blocks, step)]
    return Cuts(height, slices, rounds)


def _most_rows(extent: Extent, fewest_jobs: int) -> int:
    row_bytes, rows = max(1, extent.row_bytes), extent.rows
    most = min(
        _MOST_ROWS,
        max(_FEW_ROWS, _BLOCK_BYTES // row_bytes),
        _MOST_BLOCK_BYTES // row_bytes + 1,
        max(2 * _TILE_ROWS, extent.matrices * rows // fewest_jobs),
        rows,
    )
    if not extent.is_masked:
        return most
    fitting = (each for each in _MASKED_ROWS if each <= min(most, rows // _MASKED_BLOCKS))
    return max(fitting, default=min(most, _MASKED_ROWS[0]))


def _slices(extent: Extent, blocks: int, fewest_jobs: int) -> int:
    """A power of two, so that the jobs share out evenly. Each has its own sums over the rows."""
    slices = 1
    while extent.matrices < 2 * fewest_jobs and 2 * slices <= blocks:
        is_long = extent.rows >= 2 * slices * _LONG_JOB_ROWS
        is_cheap = is_long and 2 * slices * extent.sum_bytes <= _CHEAP_PARTIALS_BYTES
        if extent.matrices * slices >= max(fewest_jobs, _MOST_JOBS * is_cheap):
            break
        slices *= 2
    return slices


def _parts(size: int, part: int) -> int:
    return -(-size // part)
