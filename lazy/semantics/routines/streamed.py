"""Sorting and selecting in a row that is larger than memory.

Each function goes through its arrays in long runs, so the pages of a file come and go, and holds
only a chunk at a time. It gives exactly what its routine gives for the whole row.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lazy.devices.streaming import keep_up
from lazy.graph import dtypes
from lazy.graph.dtypes import DType
from lazy.semantics.routines.bits import bits_of

Row: TypeAlias = NDArray[Any]

CHUNK = 1 << 16  # Elements. A chunk's temporaries stay in the second-level cache.
MAPPED_AT_ONCE = 2 << 20  # Reading one element of a file may make this much of it resident.
_DIGIT_BITS, _LEAST_DIGIT_BITS = 16, 4
_PLACE_BITS = 41  # With a 64-bit key, a position then fills the mantissas of two floats.
_LOW_KEY_BITS = 12


def chunks(row: Row, length: int = CHUNK) -> Iterator[tuple[int, Row]]:
    """Each chunk's start, and a view of it."""
    for start in range(0, len(row), length):
        yield start, row[start : start + length]
        keep_up()


def fill(result: Row, parts: Iterator[Row]) -> None:
    start = 0
    for part in parts:
        result[start : (start := start + len(part))] = part


def _unsigned_keys(x: Row) -> Row:
    """Integers that compare as the values sort: zeros are equal, and NaNs are equal and last."""
    unsigned, top = np.dtype(f"u{x.itemsize}"), 8 * x.itemsize - 1
    if x.dtype not in dtypes.FLOATS:
        return (
            x.view(unsigned) ^ unsigned.type(1 << top) if x.dtype.kind == "i" else x.view(unsigned)
        )
    bits = bits_of(x + 0)  # That turns -0 into 0.
    keys: Row = (bits >> top).view(unsigned)
    keys |= 1 << top
    keys ^= bits.view(unsigned)
    keys[np.isnan(x)] = np.iinfo(unsigned).max
    return keys


def _from_keys(keys: Row, dtype: DType) -> Row:
    """The inverse, in which every zero is positive."""
    if dtype.kind in "ub":
        return keys.view(dtype)
    flipped: Row = keys ^ keys.dtype.type(1 << 8 * dtype.itemsize - 1)
    if dtype in dtypes.FLOATS:
        flipped = np.where(flipped < keys, flipped, ~keys)
    return flipped.view(dtype)


def _zeros(x: Row) -> Iterator[Row]:
    """In their order, which shows in their signs."""
    return (chunk[chunk == 0] for _, chunk in chunks(x))


def sort(result: Row, x: Row, descending: bool) -> None:
    """Quicksort in place, whose partitions are sequential passes over ever shorter runs."""
    fill(result, (chunk for _, chunk in chunks(x)))
    result.sort()
    if x.dtype in dtypes.FLOATS:
        zero = x.dtype.type(0)
        first, stop = result.searchsorted(zero, "left"), result.searchsorted(zero, "right")
        if first < stop:
            fill(result[first:stop][:: -1 if descending else 1], _zeros(x))
    for start, front in chunks(result[: len(x) // 2]) if descending else ():
        back = result[::-1][start : start + len(front)]
        front[...], back[...] = back.copy(), front.copy()


def pair_dtype(x: Row | Any) -> DType:
    """The dtype that holds a key with its position, and sorts by the first and then the second."""
    is_narrow = x.dtype.itemsize <= 4 and x.shape[-1] <= 1 << 32
    return dtypes.uint64 if is_narrow else dtypes.complex128


def argsort(result: Row, pairs: Row, x: Row, descending: bool) -> None:
    """Sorts pairs of a key and a position in place. They are distinct, so the order is stable."""
    is_narrow = pairs.dtype == dtypes.uint64
    for start, chunk in chunks(x):
        keys, stop = _unsigned_keys(chunk), start + len(chunk)
        keys = (~keys if descending else keys).astype(dtypes.uint64)
        places, own = np.arange(start, stop, dtype=dtypes.uint64), pairs[start:stop]
        if is_narrow:
            own[...] = keys << 32 | places
        else:
            own.real = keys >> _LOW_KEY_BITS
            own.imag = keys % (1 << _LOW_KEY_BITS) << _PLACE_BITS | places
    pairs.sort()
    mask = (1 << (32 if is_narrow else _PLACE_BITS)) - 1
    ends = (chunk if is_narrow else chunk.imag.astype(dtypes.uint64) for _, chunk in chunks(pairs))
    fill(result, (each & mask for each in ends))


def top(x: Row, k: int, largest: bool, best_of: Callable[[Row], Row]) -> Row:
    """The positions of the best k. `best_of` gives them for a short row."""
    values, places = x[:0], np.empty(0, dtypes.int64)
    for start, chunk in chunks(x, max(CHUNK, k)):
        if start:  # No comparison with NaN holds, so that is left to `best_of`.
            own = np.flatnonzero(~(chunk <= values[-1] if largest else chunk >= values[-1]))
        else:
            own = np.arange(len(chunk))
        if own.size:
            values = np.concatenate([values, chunk[own]])
            order = best_of(values)
            values, places = values[order], np.concatenate([places, own + start])[order]
    return places


def pick(result: Row, x: Row, places: Row) -> None:
    """`x[places]`, in the order of the row, so that few of its pages are mapped at once."""
    order = places.argsort()
    ordered = places[order].astype(dtypes.int64)
    for start, chunk in chunks(x, MAPPED_AT_ONCE // x.itemsize):
        own = slice(*ordered.searchsorted(np.array([start, start + len(chunk)], dtypes.int64)))
        result[order[own]] = x[ordered[own]]


def select(x: Row, ranks: Row) -> Row:
    """The values that a sort would put at some places, by radix selection.

    Each pass counts the next digit of the keys that begin as a wanted one does. So the number of
    passes does not depend on the values: for a median, one for each 16 bits.
    """
    left = width = 8 * x.itemsize  # The bits that are not known yet.
    prefixes, ranks = np.zeros(len(ranks), f"u{x.itemsize}"), ranks.astype(dtypes.int64)
    while left:
        wanted, groups = np.unique(prefixes, return_inverse=True)
        bits = min(left, max(_LEAST_DIGIT_BITS, _DIGIT_BITS - (len(wanted) - 1).bit_length()))
        counts = _digit_counts(x, wanted, width - left, bits)
        totals = np.concatenate([[0], counts.cumsum()])
        ranks += totals[groups << bits]
        cells = np.searchsorted(totals, ranks, "right") - 1
        ranks -= totals[cells]  # Each now counts from the first key with its prefix.
        digits = (cells % (1 << bits)).astype(prefixes.dtype)
        prefixes, left = prefixes << bits | digits, left - bits
    values = _from_keys(prefixes, x.dtype)
    if x.dtype in dtypes.FLOATS and (is_zero := values == 0).any():
        for zeros in _zeros(x):
            is_here = is_zero & (ranks >= 0) & (ranks < len(zeros))
            values[is_here] = zeros[ranks[is_here]]
            ranks -= len(zeros)
    return values


def _digit_counts(x: Row, prefixes: Row, known: int, bits: int) -> Row:
    """For each of the sorted prefixes of `known` bits, how often each digit comes next."""
    counts, width = np.zeros(len(prefixes) << bits, dtypes.int64), 8 * x.itemsize
    head = min(known, _DIGIT_BITS)
    is_wanted = np.zeros(1 << head, bool)  # By a key's first bits. Few keys pass this quick test.
    is_wanted[prefixes >> known - head] = True
    for _, chunk in chunks(x):
        keys = _unsigned_keys(chunk)
        if known:
            keys = keys[is_wanted.take(keys >> width - head)]
            starts = keys >> width - known
            groups = np.searchsorted(prefixes[:-1], starts)
            digits = (keys >> width - known - bits).astype(dtypes.int64) & (1 << bits) - 1
            cells = (groups << bits | digits)[prefixes[groups] == starts]
        else:
            cells = (keys >> width - bits).astype(dtypes.int64)
        np.add.at(counts, cells, 1)
    return counts
