"""Rearranges lanes among several vectors."""

from __future__ import annotations

from collections.abc import Sequence

from lazy.devices.cpu.llvm.values import Value

_SEGMENT_BITS = 128  # x86 interleaves lanes only within segments of this size.


def transposed(square: Sequence[Value]) -> list[Value]:
    """Transposes the small squares within segments, and then swaps them into place."""
    rows, lanes = list(square), len(square)
    side = min(lanes, _SEGMENT_BITS // rows[0].type.bits)
    lows = [lane // side * side + lane % side // 2 + lane % 2 * lanes for lane in range(lanes)]
    highs = [lane + side // 2 for lane in lows]
    for _ in range(side.bit_length() - 1):
        rows = [
            rows[top + row].shuffle(order, rows[top + row + side // 2])
            for top in range(0, lanes, side)
            for row in range(side // 2)
            for order in (lows, highs)
        ]
    for half in (side << level for level in range((lanes // side).bit_length() - 1)):
        lefts = [lanes + lane - half if lane & half else lane for lane in range(lanes)]
        rights = [lane + half for lane in lefts]
        for top in (row for row in range(lanes) if not row & half):
            upper, lower = rows[top], rows[top + half]
            rows[top], rows[top + half] = upper.shuffle(lefts, lower), upper.shuffle(rights, lower)
    return rows


def interleaved(columns: Sequence[Value]) -> Value:
    """The first lane of each, then the second of each, and so on."""
    lanes, joined = columns[0].type.lanes, list(columns)
    while len(joined) > 1:
        pairs = zip(joined[::2], [*joined[1::2], joined[-1]], strict=False)
        joined = [left.shuffle(range(2 * left.type.lanes), right) for left, right in pairs]
    places = [column * lanes + lane for lane in range(lanes) for column in range(len(columns))]
    return joined[0].shuffle(places)
