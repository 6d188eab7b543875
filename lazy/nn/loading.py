"""Takes saved state in: a bad entry is named and changes nothing, and the rest is owned."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

from lazy.devices.host import ArrayBuffer, flattening_bytes
from lazy.functions.creation import asarray
from lazy.graph import dtypes
from lazy.graph.dtypes import DType
from lazy.graph.node import Node, Shape
from lazy.graph.traversal import needed
from lazy.handle import assign_together
from lazy.modes import no_grad
from lazy.scheduler.atomic import Action
from lazy.scheduler.ownership import has_room_for, move_into_memory
from lazy.scheduler.realize import realize
from lazy.semantics.conversion import from_host, read
from lazy.tensor import Tensor

_MOST_KEYS_NAMED = 20
# A value that is made of more than so many times its bytes is computed, and its sources not copied.
_MOST_SOURCE_RATIO = 4


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def compare_keys(
    owner: str, saved: Any, expected: Collection[str], *, strict: bool = True
) -> IncompatibleKeys:
    if not isinstance(saved, Mapping):
        raise TypeError(f"the state of {owner} must be a dict, not {type(saved).__name__}")
    keys = IncompatibleKeys(
        [key for key in expected if key not in saved], [key for key in saved if key not in expected]
    )
    problems = [
        f"{kind} {_listed(names)}"
        for kind, names in zip(("is missing", "has the unexpected"), keys, strict=True)
        if names
    ]
    if strict and problems:
        raise ValueError(f"the state of {owner} {' and '.join(problems)}")
    return keys


def _listed(keys: list[str]) -> str:
    more = f" and {len(keys) - _MOST_KEYS_NAMED} more" if len(keys) > _MOST_KEYS_NAMED else ""
    return f"key{'s' * (len(keys) > 1)} {', '.join(map(repr, keys[:_MOST_KEYS_NAMED]))}{more}"


def fitted(key: str, saved: Any, shape: Shape, dtype: DType) -> Tensor:
    """A saved array, which must have this shape, in this dtype."""
    try:
        value = asarray(saved).detach()
    except (TypeError, ValueError) as error:
        raise ValueError(f"{key!r} is not an array of numbers: {error}") from None
    if value.shape != shape:
        raise ValueError(f"{key!r} has the shape {value.shape}, but {shape} is needed")
    if value.dtype in dtypes.FLOATS and dtype not in dtypes.INEXACT:
        raise ValueError(f"{key!r} holds {value.dtype}, but {dtype} is needed")
    return asarray(value, dtype)


def own(values: Iterable[Tensor], *, are_assigned: bool = False) -> None:
    """Makes tensors independent of the files and the lent arrays behind them, if all fit."""
    values = list(values)
    nodes = [value._node for value in values]
    extracts = {
        node: None
        for node in nodes
        if _bytes_of(_borrowed_by([node])) > _MOST_SOURCE_RATIO * node.nbytes
    }
    sources = _borrowed_by([node for node in nodes if node not in extracts])
    if has_room_for(_bytes_of(sources) + sum(node.nbytes for node in extracts)):
        if extracts:
            realize(list(extracts))
        if not are_assigned:  # Else other tensors have their nodes, and would keep them.
            _copy_for_good(values)
        move_into_memory(_borrowed_by([value._node for value in values]))
    else:  # Many files' tensors are not aligned. Borrowed, they would be copied for every request.
        unaligned = [each for each in sources if flattening_bytes(each)]
        move_into_memory(unaligned if has_room_for(_bytes_of(unaligned)) else ())


def _copy_for_good(values: Iterable[Tensor]) -> None:
    """What is not flat in its file never goes back there, so a step may overwrite its copy."""
    copies: dict[object, Node] = {}
    for value in values:
        node = value._node
        if node.buffer and _borrowed_by([node]) and flattening_bytes(node.buffer):
            if (key := (node.buffer, node.shape)) not in copies:
                copies[key] = read(node, partial(from_host, dtype=node.dtype, copy=True))
                copies[key].device = node.device
            value._hold(copies[key])


def _borrowed_by(nodes: list[Node]) -> list[ArrayBuffer]:
    buffers = dict.fromkeys(node.buffer for node in needed(nodes))
    return [each for each in buffers if isinstance(each, ArrayBuffer) and each.is_borrowed]


def _bytes_of(buffers: list[ArrayBuffer]) -> int:
    return sum(each.elements().nbytes for each in buffers)


def count_from(key: str, saved: Any, least: int = 0) -> int:
    """A saved count, which PyTorch keeps as a float tensor in places."""
    try:
        if (count := int(saved)) == float(saved) and count >= least:
            return count
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"{key!r} must be a whole number of at least {least}, not {saved!r}")


def number_from(key: str, saved: Any) -> float:
    if not isinstance(saved, Real):
        raise ValueError(f"{key!r} must be a number, not {saved!r}")
    return float(saved)


def overwrite(values: Mapping[Tensor, Tensor], also: Iterable[Action] = ()) -> None:
    """Gives tensors other values, all at once. Each keeps its device and its need of gradients."""
    own(values.values())
    with no_grad():
        pairs = values.items()
        nodes = [
            (t, (value if t.device == "auto" else value.to(t.device))._node) for t, value in pairs
        ]
    assign_together(nodes, also)
    # What did not fit beside the old values may fit in their place.
    own(values.values(), are_assigned=True)
