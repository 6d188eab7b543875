"""What views mean for a replay, which takes each tensor's value as an input of its own."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence

from lazy.handle.aliases import Gradient, SharedStorage, View
from lazy.semantics.views import Path
from lazy.tensor import Tensor

# What a tensor may have and still be an input like any other.
_MARKS = ("_is_array", "_read_only", "_order", "_is_permuted")
_PLAIN = frozenset({"_node", "_claim", "_storage", "_spare_storage", "_memory", *_MARKS})


def has_own_state(tensor: Tensor) -> bool:
    """Whether it has a gradient, hooks or other attributes."""
    return not _PLAIN.issuperset(tensor.__dict__)


def aliasing_key(tensor: Tensor) -> Hashable:
    """What decides whether a write to it, or to its reshaping, is allowed and reaches it."""
    path, whole = tensor._placed()
    strides = None if path.is_contiguous(whole) else path.strides(whole)
    key = strides, bool(tensor._read_only), not (tensor.shape or tensor._is_scalar)
    return key if any(key) else None


def are_apart(written: Sequence[Tensor], others: Iterable[Tensor | None]) -> bool:
    """Whether each write can be made alone, and changes no other tensor that the call has."""
    if any(each._shares_base for each in written):
        return False
    bases = {id(each._root()): each for each in written}
    return all(bases.get(id(each._root()), each) is each for each in others if each is not None)


def views_any(returned: Iterable[Tensor], outliving: Iterable[Tensor | None]) -> bool:
    roots = {id(each._root()) for each in outliving if each is not None}
    return any(id(each._root()) in roots for each in returned)


def share_a_picked_base(returned: Iterable[Tensor]) -> bool:
    """Whether one has aliases, and lies among them at a position that a tensor gave."""
    views = (each._view for each in returned if each._shares_base)
    return any(view and view.path.without_picks() is not view.path for view in views)


def linker(returned: Sequence[Tensor]) -> Callable[[Sequence[Tensor]], None] | None:
    """What makes a replay's new tensors alias one another as these do, if that takes anything."""
    numbers = {id(each): number for number, each in enumerate(returned)}
    groups: dict[SharedStorage, list[tuple[int, Path, Gradient]]] = {}
    for number, each in enumerate(returned):
        if view := each._view:
            path = view.path.without_picks()
            groups.setdefault(view.storage, []).append((number, path, view.gradient))
    shared = [
        (SharedStorage(old), numbers.get(id(old.base())), views) for old, views in groups.items()
    ]
    marks = [
        (number, name, value)
        for number, each in enumerate(returned)
        for name, value in vars(each).items()
        if name in _MARKS
    ]

    def link(tensors: Sequence[Tensor]) -> None:
        for number, name, value in marks:
            setattr(tensors[number], name, value)
        for model, base, views in shared:
            storage = SharedStorage(model) if base is None else tensors[base]._as_source()[0]
            for number, path, gradient in views:
                tensors[number]._join(View(storage, path, gradient), tensors[number]._node)

    return link if shared or marks else None
