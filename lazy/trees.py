"""Nested lists, tuples and dicts."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

_BRANCHING = (dict, list, tuple)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same structure with the function applied to each leaf. None is not a leaf."""
    if not isinstance(tree, _BRANCHING):
        return None if tree is None else function(tree)
    if isinstance(tree, dict):
        return {key: map_leaves(function, branch) for key, branch in tree.items()}
    return with_branches(tree, [map_leaves(function, branch) for branch in tree])


def with_branches(model: list[Any] | tuple[Any, ...], branches: list[Any]) -> Any:
    return type(model)(*branches) if hasattr(model, "_fields") else type(model)(branches)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    for branch in tree.values() if isinstance(tree, dict) else _as_branches(tree):
        if isinstance(branch, _BRANCHING):
            found += leaves(branch)
        elif branch is not None:
            found.append(branch)
    return found


def _as_branches(tree: Any) -> Iterable[Any]:
    return tree if isinstance(tree, _BRANCHING) else (tree,)


def with_leaves(tree: Any, new: Iterable[Any]) -> Any:
    remaining = iter(new)
    return map_leaves(lambda _: next(remaining), tree)


def leaves_like(model: Any, tree: Any, spread: tuple[type, ...] = ()) -> list[Any]:
    """The parts of a tree that stand where the model's leaves do.

    A part of one of the `spread` types stands for all the leaves below its place.
    """
    if isinstance(tree, spread):
        return [tree] * len(leaves(model))
    if isinstance(model, dict):
        if not isinstance(tree, dict) or tree.keys() != model.keys():
            raise ValueError(f"expected a dict with the keys {list(model)}")
        return leaves_like(list(model.values()), [tree[key] for key in model], spread)
    if isinstance(model, list | tuple):
        if not isinstance(tree, list | tuple) or len(tree) != len(model):
            raise ValueError(f"expected a list or tuple of {len(model)}")
        pairs = zip(model, tree, strict=True)
        return [leaf for branch, part in pairs for leaf in leaves_like(branch, part, spread)]
    return [] if model is None else [tree]
