"""Estimates NumPy's time for a node, apart from the cost of calling it, and a plan's saving."""

from __future__ import annotations

from collections.abc import Callable
from math import inf, prod

import numpy as np

from lazy.devices.registry import opened
from lazy.graph import dtypes
from lazy.graph.calls import routine_of
from lazy.graph.library import ArrayRoutine
from lazy.graph.node import Node, Shape
from lazy.graph.ops import CONSTANTS, ELEMENTWISE, MARKERS, TRANSCENDENTAL, VIEWS, WRITES, Op
from lazy.graph.primitives.convolutions import multiply_adds

# Seconds, measured on Zen 3 with 10⁴ to 10⁶ floats.
SECONDS_PER_BYTE = 0.08e-9
_SECONDS_PER_PRODUCT = 0.03e-9
_SECONDS_PER_FACTOR_BYTE = 0.02e-9  # BLAS only reads them, and no plan is much faster.
_SECONDS_PER_INTEGER_PRODUCT = 0.5e-9  # BLAS has none.
# To start an inner loop, which is nearly all of the time where the last axis is short.
_SECONDS_PER_ROW, _SECONDS_PER_REDUCED_ROW, _SECONDS_PER_MATRIX = 4e-9, 12e-9, 50e-9
_SECONDS_PER_TAP = 10e-6  # The calls of a convolution's loop.
_FEW_ELEMENTS = 1024  # Their rows are not worth counting.
# The bytes that an element counts as, by its dtype's code. NumPy converts halves in software.
WIDTHS = {each.char: each.itemsize for each in (*dtypes.ALL, *dtypes.COMPLEX, *map(np.dtype, "qQ"))}
WIDTHS |= {each.char: 48 for each in dtypes.HALVES}
# These take no memory, and no time of their own.
WEIGHTLESS = (CONSTANTS | MARKERS | VIEWS | {Op.COPY, Op.CHECKED}) - {Op.RESHAPE}
# For each byte of the result, of the ops whose time depends on that alone.
RATES = {
    **dict.fromkeys([*WEIGHTLESS - {Op.BROADCAST}, Op.RESULT], 0.0),
    **dict.fromkeys([*ELEMENTWISE - {Op.SPECIAL}, Op.IOTA, Op.CONCAT], SECONDS_PER_BYTE),
    **dict.fromkeys([Op.WHERE, Op.CUMSUM, Op.GATHER], 0.3e-9),
    **dict.fromkeys(TRANSCENDENTAL, 0.5e-9),
    **dict.fromkeys([Op.FLOOR_DIVIDE, Op.REMAINDER, Op.SIGMOID], 1.5e-9),
    Op.THREEFRY: 10e-9,
    Op.ERF: 15e-9,
}
# OpenBLAS shares a product of this size among its threads. They then spin for tens of milliseconds,
# against those of `cpu` if that is in use. Several products share one such spell.
_LEAST_THREADED_PRODUCTS, _SPINNING_SECONDS = 450_000, 1e-3
_SCATTER_RATE, _SEGMENTS_RATE = 1.5e-9, 0.3e-9
_SPECIAL_SECONDS = 25e-9, 200e-9  # SciPy's, on Zen 5, for a light and a heavy function's element.

_SAVED_SHARE = 3 / 4  # Of NumPy's time, by fusing and by threads.
_RUN_SECONDS = 75e-6  # What a cached plan costs beyond interpreting.
_TURN_SECONDS_PER_NODE = 3e-6  # Saved too by a rolled loop, which goes to its plan with no survey.
BREAK_EVEN_SECONDS = _RUN_SECONDS / _SAVED_SHARE  # No plan beats so little of NumPy's time.


def saving_of(numpy_seconds: float, nodes: int, *, is_turn: bool = False) -> float:
    """The seconds by which a cached plan would beat the interpreter."""
    return _SAVED_SHARE * numpy_seconds - _RUN_SECONDS + is_turn * nodes * _TURN_SECONDS_PER_NODE


def _reshape_seconds(node: Node) -> float:
    """It may copy if it merges or splits a view's axes, which strides cannot always express."""
    (source,) = node.inputs
    if source.op not in VIEWS or source.buffer or len(old := source.shape) - old.count(1) < 2:
        return 0
    is_same = [n for n in old if n != 1] == [n for n in node.shape if n != 1]
    return 0 if is_same else node.nbytes * SECONDS_PER_BYTE


def _write_seconds(node: Node) -> float:
    base, part = node.inputs[:2]
    is_copied = base.handles if base.buffer else base.op in CONSTANTS or base.op is Op.BROADCAST
    rate = _SCATTER_RATE if node.op is Op.SCATTER else SECONDS_PER_BYTE
    return part.nbytes * rate + (node.nbytes * SECONDS_PER_BYTE if is_copied else 0)


def _rows(whole: Shape, part: Shape) -> int:
    """How many inner loops NumPy runs over an array, beside one whose axes are its own or 1."""
    axes = [(length, length == own) for length, own in zip(whole, part, strict=True) if length > 1]
    last = axes and axes[-1][1]
    while axes and axes[-1][1] == last:
        axes.pop()
    return prod([length for length, _ in axes])


def _broadcast_seconds(node: Node) -> float:
    """What it adds to the op that reads it."""
    if prod(shape := node.shape) <= _FEW_ELEMENTS:
        return 0
    return _rows(shape, node.inputs[0].shape) * _SECONDS_PER_ROW


def _reduce_seconds(node: Node) -> float:
    size = prod(whole := node.inputs[0].shape)
    rows = _rows(whole, node.shape) if size > _FEW_ELEMENTS else 0
    return size * node.dtype.itemsize * SECONDS_PER_BYTE + rows * _SECONDS_PER_REDUCED_ROW


def _segments_seconds(node: Node) -> float:
    return node.inputs[0].nbytes * _SEGMENTS_RATE + node.size * _SECONDS_PER_REDUCED_ROW


def _matmul_seconds(node: Node) -> float:
    left, right, size = node.inputs[0].shape, node.inputs[1].shape, prod(node.shape)
    moving = size * SECONDS_PER_BYTE + (prod(left) + prod(right)) * _SECONDS_PER_FACTOR_BYTE
    seconds = moving * node.dtype.itemsize + prod(left[:-2]) * _SECONDS_PER_MATRIX
    if node.dtype.kind in "iub":
        return seconds + size * left[-1] * _SECONDS_PER_INTEGER_PRODUCT
    seconds += size * left[-1] * _SECONDS_PER_PRODUCT
    wakes_threads = left[-2] * left[-1] * right[-1] >= _LEAST_THREADED_PRODUCTS
    return seconds + _SPINNING_SECONDS if wakes_threads and "cpu" in opened else seconds


def _convolution_seconds(node: Node) -> float:
    """Each tap copies what it reads, and adds to what it writes."""
    given = [each.shape for each in node.inputs]
    _, weight, output = node.params.all_three(given, node.shape)
    each_tap = _SECONDS_PER_TAP + 4 * prod(output) * node.dtype.itemsize * SECONDS_PER_BYTE
    multiplying = multiply_adds(node.params, given, node.shape) * _SECONDS_PER_PRODUCT
    return prod(weight[2:]) * each_tap + multiplying


def _call_seconds(node: Node) -> float:
    """Infinite for loops and for calls with effects, which only a plan can run."""
    if not isinstance(routine_of(node.params), ArrayRoutine):
        return inf
    return sum([each.nbytes for each in (node, *node.inputs)]) * SECONDS_PER_BYTE


# The seconds of the ops that have no rate.
UNEVEN: dict[Op, Callable[[Node], float]] = {
    **dict.fromkeys(WRITES, _write_seconds),
    Op.DATA: lambda _: inf,  # One with no buffer stands for an argument of a trace.
    Op.RESHAPE: _reshape_seconds,
    Op.BROADCAST: _broadcast_seconds,
    Op.REDUCE: _reduce_seconds,
    Op.SEGMENTS: _segments_seconds,
    Op.MATMUL: _matmul_seconds,
    Op.CONVOLVE: _convolution_seconds,
    Op.CALL: _call_seconds,
    Op.SPECIAL: lambda node: node.size * _SPECIAL_SECONDS[node.params.is_heavy],
}
