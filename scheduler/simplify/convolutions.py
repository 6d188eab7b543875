"""Writes a CONVOLVE as products of windows, so that no later pass knows of convolution.

All are done with channels last, where a window is made of long runs and a product's rows are
pixels. The permutations to and from the user's layout cancel between layers.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lazy.graph import build
from lazy.graph.build import permute, reshape, swap_last_axes, with_length
from lazy.graph.node import Node, Shape, literal
from lazy.graph.ops import Op
from lazy.graph.primitives.basics import view
from lazy.graph.primitives.convolutions import INPUT, OUTPUT, Convolution
from lazy.graph.sizes import larger, typical

# With no more, copying the weight into the patches' order costs more than it gains. On Zen 3.
_FEW_PIXELS = 1024
# With no more, the runs in a window are too short to pack, so the windows go on the left.
_FEW_CHANNELS = 16
_LINE_BYTES, _COLLIDING_BYTES = 64, 1024


@dataclass(frozen=True)
class _Sweep:
    """Windows along one axis. Tap `t` of window `p` is at `start + p * stride + t * dilation`."""

    count: int
    taps: int
    start: int
    stride: int
    dilation: int

    @property
    def stop(self) -> int:
        return self.start + (self.count - 1) * self.stride + (self.taps - 1) * self.dilation + 1


@dataclass(frozen=True)
class _Phases:
    """Neighbouring places within a stride, whose gradients read the same windows of the output."""

    count: int
    first_tap: int  # Of the first place. Each later place has the next.
    tap_step: int
    sweep: _Sweep


def as_products(node: Node) -> Node | None:
    if node.op is not Op.CONVOLVE:
        return None
    if not all(each.size for each in (node, *node.inputs)):
        return build.zeros_like(node)
    params: Convolution = node.params
    x, weight, y = params.all_three(node.inputs, node)
    groups = x.shape[1] // weight.shape[1]
    if params.gives == INPUT:
        return _channels_first(_input(_channels_last(y), weight, groups, x.shape[2:], params))
    starts = [-each for each in params.before]
    sweeps = list(map(_Sweep, y.shape[2:], weight.shape[2:], starts, *params[1:3]))
    padded, before = _padded(_channels_last(x), [[each] for each in sweeps])
    if params.gives != OUTPUT:
        patches = _windows(padded, before, sweeps)
        return reshape(_weight(patches, _channels_last(y), groups), weight.shape)
    made, channels, *taps = weight.shape
    keeps_weight = typical(y.size // made) <= _FEW_PIXELS and math.prod(taps) > 1 < channels
    patches = _windows(_spaced(padded) if keeps_weight else padded, before, sweeps)
    filters = reshape(weight, (groups, made // groups, channels, math.prod(taps)))
    sums = _sums(patches, permute(filters, (0, 3, 2, 1)), keeps_weight)
    return _channels_first(reshape(sums, (y.shape[0], *y.shape[2:], y.shape[1])))


def _channels_last(x: Node) -> Node:
    return permute(x, (0, *range(2, len(x.shape)), 1))


def _channels_first(x: Node) -> Node:
    last = len(x.shape) - 1
    return permute(x, (0, last, *range(1, last)))


def _padded(x: Node, sweeps: Sequence[Sequence[_Sweep]]) -> tuple[Node, list[int]]:
    """x with the zeros that these sweeps of each axis read, and how many lie before it."""
    shape, before, starts, sliced = list(x.shape), [], [], []
    for axis, along in enumerate(sweeps, 1):
        before.append(max([0, *(-each.start for each in along)]))
        for each in along:
            shape[axis] = larger(shape[axis], each.stop)
        shape[axis] += before[-1]
        if shape[axis] != x.shape[axis]:
            sliced.append((axis, 1))
            starts.append(literal(before[-1], (), build.index_dtype(shape[axis])))
    if sliced:
        zeros = literal(0, tuple(shape), x.dtype)
        x = Node(Op.UPDATE_SLICE, (zeros, x, *starts), zeros.shape, x.dtype, tuple(sliced))
    return x, before


def _spaced(x: Node) -> Node:
    """The same values, with a gap after each pixel if its neighbours would evict it from L1."""
    axis, channels = len(x.shape) - 1, x.shape[-1]
    if typical(channels) * x.dtype.itemsize % _COLLIDING_BYTES:
        return x
    wider = build.extend(x, axis, channels + _LINE_BYTES // x.dtype.itemsize, 0)
    return build.part(wider, axis, 0, channels)


def _swept(x: Node, axis: int, sweep: _Sweep, before: int = 0) -> Node:
    """The axis becomes two: windows, and taps."""
    x = build.part(x, axis, before + sweep.start, x.shape[axis] - before - sweep.start)
    shape = with_length(x.shape, axis, sweep.count, sweep.taps)
    if sweep.taps == 1 and sweep.count == x.shape[axis]:
        return reshape(x, shape)
    return view(Op.WINDOW, x, shape, (axis, sweep.stride, sweep.dilation))


def _windows(x: Node, before: Sequence[int], sweeps: Sequence[_Sweep]) -> Node:
    """A view of (batch, *space, channels) as (batch, *positions, *taps, channels)."""
    rank = len(sweeps)
    for axis, sweep in enumerate(sweeps):
        x = _swept(x, 1 + 2 * axis, sweep, before[axis])
    return permute(x, (0, *range(1, 2 * rank, 2), *range(2, 2 * rank + 1, 2), 2 * rank + 1))


def _by_group(patches: Node, groups: int) -> Node:
    """As (groups, pixels, taps, channels of a group)."""
    half, channels = len(patches.shape) // 2, patches.shape[-1] // groups
    pixels, taps = math.prod(patches.shape[:half]), math.prod(patches.shape[half:-1])
    return permute(reshape(patches, (pixels, taps, groups, channels)), (2, 0, 1, 3))


def _sums(patches: Node, filters: Node, by_channel: bool = False) -> Node:
    """Gives (*pixels, groups, made), for filters of shape (groups, taps, channels, made).

    The sum runs tap by tap, as the patches lie, or `by_channel`, as a weight does.
    """
    (groups, taps, channels, made), half = filters.shape, len(patches.shape) // 2
    shape = (*patches.shape[:half], groups, made)
    if groups > 1 and channels == 1:  # Too thin for register tiles, so it is a stencil.
        whole = (*patches.shape, made)
        filters = reshape(permute(filters, (1, 2, 0, 3)), (1,) * half + whole[half:])
        products = _repeated(patches, whole) * build.broadcast(filters, whole)
        return reshape(build.reduce(Op.ADD, products, range(half, len(whole) - 2)), shape)
    rows = _by_group(patches, groups)
    if by_channel:
        rows, filters = swap_last_axes(rows), permute(filters, (0, 2, 1, 3))
    rows = reshape(rows, (*rows.shape[:2], taps * channels))
    product = build.matmul(rows, reshape(filters, (groups, taps * channels, made)))
    return reshape(permute(product, (1, 0, 2)), shape)


def _repeated(x: Node, shape: Shape) -> Node:
    return build.broadcast(reshape(x, (*x.shape, 1)), shape)


def _weight(patches: Node, y: Node, groups: int) -> Node:
    """Gives (groups, made, channels, taps)."""
    half, made = len(patches.shape) // 2, y.shape[-1] // groups
    rows = _by_group(patches, groups)
    _, pixels, taps, channels = rows.shape
    if groups > 1 and channels == 1:
        whole = (*patches.shape, made)
        y = reshape(y, (*whole[:half], *[1] * (half - 1), groups, made))
        # A line at a time, which then stays in cache for all the taps.
        lines = build.reduce(
            Op.ADD, _repeated(patches, whole) * build.broadcast(y, whole), [half - 1]
        )
        lines = reshape(lines, (pixels // whole[half - 1], taps, groups, made))
        return permute(build.reduce(Op.ADD, lines, [0]), (2, 3, 0, 1))
    y = permute(reshape(y, (pixels, groups, made)), (1, 2, 0))
    rows = reshape(rows, (groups, pixels, taps * channels))
    if typical(channels) <= _FEW_CHANNELS:
        product = swap_last_axes(build.matmul(swap_last_axes(rows), swap_last_axes(y)))
    else:
        product = build.matmul(y, rows)
    return swap_last_axes(reshape(product, (groups, made, taps, channels)))


def _phases(length: int, taps: int, stride: int, dilation: int, before: int) -> list[_Phases]:
    """Splits one axis of the input's gradient by the taps that reach each place in a stride.

    Each part is then a convolution with a stride of one, which multiplies no zeros.
    """
    common = math.gcd(stride, dilation)
    count = (length + stride - 1) // stride  # No negation, which would hide a varying size's sign.
    found: list[_Phases] = []
    for place in range(stride):
        own = [tap for tap in range(taps) if (place + before - tap * dilation) % stride == 0]
        start = (place + before - own[-1] * dilation) // stride if own else 0
        sweep = _Sweep(count, len(own), start, 1, dilation // common)
        if found and found[-1].sweep == sweep and (dilation == 1 or not own):
            found[-1] = replace(found[-1], count=found[-1].count + 1)
        else:
            found.append(_Phases(1, own[0] if own else 0, stride // common, sweep))
    return found


def _input(y: Node, weight: Node, groups: int, space: Shape, params: Convolution) -> Node:
    rank, (batch, *_), channels = len(space), y.shape, groups * weight.shape[1]
    phases = list(map(_phases, space, weight.shape[2:], *params[1:]))
    padded = _padded(y, [[each.sweep for each in along if each.sweep.taps] for along in phases])

    def part(chosen: Sequence[_Phases]) -> Node:
        """Gives (batch, strides, places, strides, places, ..., channels)."""
        if len(chosen) < rank:
            pieces = [part([*chosen, each]) for each in phases[len(chosen)]]
            return build.concat(pieces, 2 + 2 * len(chosen))
        pairs = [(each.sweep.count, each.count) for each in chosen]
        shape = (batch, *itertools.chain(*pairs), channels)
        if not all(each.sweep.taps for each in chosen):
            return literal(0, shape, y.dtype)
        sums = _sums(
            _windows(*padded, [each.sweep for each in chosen]), _flipped(weight, groups, chosen)
        )
        sums = reshape(sums, (*sums.shape[:-1], *(each.count for each in chosen), weight.shape[1]))
        paired = (n for axis in range(1, rank + 1) for n in (axis, axis + rank + 1))
        return reshape(permute(sums, (0, *paired, rank + 1, 2 * rank + 2)), shape)

    covered = [along[0].sweep.count * n for along, n in zip(phases, params.strides, strict=True)]
    x = reshape(part([]), (batch, *covered, channels))
    for axis, length in enumerate(space, 1):
        x = build.part(x, axis, 0, length)
    return x


def _flipped(weight: Node, groups: int, phases: Sequence[_Phases]) -> Node:
    """The taps of some phases, last first, as (groups, taps, out channels, places x channels)."""
    made, channels, rank = weight.shape[0] // groups, weight.shape[1], len(phases)
    x = reshape(weight, (groups, made, *weight.shape[1:]))
    for number, each in enumerate(phases):
        sweep = _Sweep(each.count, each.sweep.taps, each.first_tap, 1, each.tap_step)
        x = build.flip(_swept(x, 3 + 2 * number, sweep), 4 + 2 * number)
    places, taps = range(3, 3 + 2 * rank, 2), range(4, 4 + 2 * rank, 2)
    count = math.prod(each.count for each in phases)
    shape = (groups, math.prod(each.sweep.taps for each in phases), made, count * channels)
    return reshape(permute(x, (0, *taps, 1, *places, 2)), shape)
