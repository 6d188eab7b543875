"""Chooses how a chain's rows are cut into blocks, and its blocks into jobs.

The cuts decide how sums over the rows are grouped, so they depend on the shapes alone.
"""

from __future__ import annotations

import math
from typing import NamedTuple

# Measured on Zen 3, with 512 KB of L2 a core.
_BLOCK_BYTES = 384 << 10  # Of the arrays that a block's links pass to each other.
_MOST_BLOCK_BYTES = 8 << 20
_TILE_ROWS = 24  # A multiple of every register tile's height.
_USUAL_ROWS, _MOST_ROWS = 48, 96  # With fewer, each right operand is fetched too often.
_MASKED_BLOCKS = 8  # A matrix with fewer blocks than this skips too little of a triangle.
_FEWEST_JOBS, _ENOUGH_MATRICES, _MOST_JOBS = 8, 16, 64
_BLOCKS_PER_JOB = 4
_CHEAP_PARTIALS_BYTES = 4 << 20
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


def choose_cuts(extent: Extent) -> Cuts:
    height = _block_rows(extent)
    blocks = -(-extent.rows // height)
    slices = _slices(extent, blocks)
    count = math.ceil(extent.multiply_adds / (extent.matrices * slices) / _MULTIPLY_ADDS_PER_ROUND)
    step = slices * -(-blocks // (slices * count))
    rounds = [range(first, min(first + step, blocks)) for first in range(0, blocks, step)]
    return Cuts(height, slices, rounds)


def _block_rows(extent: Extent) -> int:
    row_bytes = max(1, extent.row_bytes)
    wanted = min(
        max(_USUAL_ROWS, _BLOCK_BYTES // row_bytes),
        _MOST_ROWS,
        _MOST_BLOCK_BYTES // row_bytes,
        extent.matrices * extent.rows // _FEWEST_JOBS,
        max(_TILE_ROWS, extent.rows // _MASKED_BLOCKS) if extent.is_masked else extent.rows,
    )
    units = (math.lcm(extent.grain, each) for each in (_TILE_ROWS, 6, 1))
    unit = next((each for each in units if each <= wanted), extent.grain)
    return max(1, wanted // unit) * unit


def _slices(extent: Extent, blocks: int) -> int:
    """A power of two, so that the jobs share out evenly. Each has its own sums over the rows."""
    slices = 1
    while extent.matrices < _ENOUGH_MATRICES and 2 * slices <= blocks:
        jobs, is_long = extent.matrices * slices, blocks >= 2 * slices * _BLOCKS_PER_JOB
        is_cheap = is_long and 2 * slices * extent.sum_bytes <= _CHEAP_PARTIALS_BYTES
        if jobs >= (_MOST_JOBS if is_cheap else _FEWEST_JOBS):
            break
        slices *= 2
    return slices
