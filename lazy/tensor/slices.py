"""Builds the nodes of a basic index from what the same line worked out before."""

from __future__ import annotations

from functools import partial
from math import prod
from typing import Any, NamedTuple, cast
from weakref import ref

from lazy.graph import build
from lazy.graph.node import Claim, Node, Origin, Shape
from lazy.graph.ops import CONSTANTS, Op
from lazy.graph.primitives.slicing import Window, window_of
from lazy.graph.primitives.writes import written_back
from lazy.handle.aliases import Gradient, SharedStorage, View
from lazy.handle.allowance import recent_sizes
from lazy.handle.heat import MOST_GAIN, SMALL_ELEMENTS, floor
from lazy.scheduler.atomic import at_once
from lazy.scheduler.requests.frontier import listed
from lazy.semantics import indexing, views
from lazy.semantics.arithmetic import Operand
from lazy.semantics.views import Path, Select
from lazy.source import user_line
from lazy.tensor.alike import bare_node, plain

_MOST_REMEMBERED = 4096
_BOUNDS = frozenset({int, type(None)})
_TO_BASE, _new = Gradient.TO_BASE, object.__new__
_SLICE, _RESHAPE, _UPDATE = Op.SLICE, Op.RESHAPE, Op.UPDATE_SLICE


class KnownSlice(NamedTuple):
    step: Select
    window: Window
    starts: tuple[Node, ...]  # Every turn of a loop shares these constants.
    shape: Shape  # Before integers drop their axes.
    line: Origin
    # Its view's path from a base, if it is a stencil's: large, with all its axes, and seen before.
    path: Path | None


_known: dict[tuple[Any, ...], KnownSlice] = {}


def known_slice(x: Node, key: Any) -> KnownSlice | None:
    """None unless the key takes a part by integers and slices. No mode may be on."""
    line = user_line(2)
    name: tuple[Any, ...] = (line, x.shape)
    for entry in (entries := key if type(key) is tuple else (key,)):
        if type(entry) is slice:
            start, stop, step = bounds = entry.start, entry.stop, entry.step
            if type(start) not in _BOUNDS or type(stop) not in _BOUNDS or type(step) not in _BOUNDS:
                return None
            name += (bounds,)
        elif type(entry) is int or entry is None or entry is Ellipsis:
            name += (entry,)
        else:
            return None
    if (known := _known.get(name)) is None:
        if len(_known) >= _MOST_REMEMBERED:
            _known.clear()
        select = views.select(x.shape, entries)
        assert select
        window, starts = window_of(x.shape, select.ranges, False)
        for each in starts:
            each.origin = line
        shape = tuple(map(len, select.ranges))
        known = KnownSlice(select, window, tuple(starts), shape, line, None)
        is_stencil = prod(shape) > SMALL_ELEMENTS and shape == select.shape
        _known[name] = known._replace(path=Path((select,))) if is_stencil else known
    return known if known.window else None


def sliced(x: Node, known: KnownSlice) -> Node:
    """What `known.step.read(x)` builds, with its line and its heat."""
    step, window, starts, shape, line, _ = known
    if x.op in CONSTANTS:
        return step.read(x)
    node = Node(_SLICE, (x, *starts), shape, x.dtype, window)
    if shape != step.shape:
        node.origin = line
        node = Node(_RESHAPE, (node,), step.shape, x.dtype)
    node.origin = line
    if x.heat > floor.level:
        built = node.serial - x.serial
        node.heat = x.heat + (built if built < MOST_GAIN else MOST_GAIN)
    return node


def stencil_view(base: Any, x: Node, known: KnownSlice) -> Any:
    """What `_viewed` gives for a slice that has a path, in one call. None if it takes more care."""
    if base._view or base._is_permuted or base._read_only or x.tracking or x.op in CONSTANTS:
        return None
    _, window, starts, shape, line, path = known
    if prod(shape) not in recent_sizes:  # A sweep through shrinking slices may be running again.
        return None
    node = bare_node(_SLICE, (x, *starts), shape, x.dtype, window, line)
    node.device, node.heat = x.device, x.heat
    if (storage := base._storage()) is None:
        base._storage = ref(storage := SharedStorage(x, base))
    tensor, view = _new(plain.tensor), _new(View)
    view.storage, view.path, view.gradient = storage, cast(Path, path), _TO_BASE
    tensor._kind = tensor._value = None
    tensor._view, key, built = view, id(tensor), storage.built
    listed[key] = storage.latest = reference = ref(tensor, partial(built.pop, key))
    built[key] = node, Claim(node), reference
    if base._node is not x:  # Another thread has written.
        at_once(storage.actions_to_outdate(base))
    return tensor


def updated(x: Node, known: KnownSlice, value: Operand) -> Node:
    """What `known.step.write(x, value)` builds, once the value has been fitted."""
    part = build.reshape(indexing.fitted(value, known.step.shape, x.dtype), known.shape)
    return written_back(Node(_UPDATE, (x, part, *known.starts), x.shape, x.dtype, known.window))
