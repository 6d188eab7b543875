"""Views: tensors whose nodes are built from another's, and built again once that one changes.

Nodes never change, so a view belongs to the handle, as in PyTorch's functionalisation. A view
holds its base weakly until the first write: one of a temporary, such as `(a @ b).T`, keeps no
more alive than a copy would.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from itertools import chain, repeat
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lazy.devices.contract import Sized
from lazy.graph import build
from lazy.graph.dtypes import DType
from lazy.graph.node import Claim, Node, Shape, Tracking, literal
from lazy.graph.ops import Op
from lazy.graph.traversal import stamp
from lazy.scheduler.atomic import Action, at_once
from lazy.scheduler.requests import frontier
from lazy.scheduler.requests.backward_passes import Leaf
from lazy.semantics import strides
from lazy.semantics.strides import Order, Strides
from lazy.semantics.views import Path

_RELEASED, _NO_STEPS = Tracking.RELEASED, Path()  # Looking a member up is slow.
_is_alive = partial(operator.is_not, None)


class Gradient(Enum):
    """What becomes of a view's gradient."""

    TO_BASE = auto()
    NONE = auto()  # It is `.data`, or has been told that it needs none.
    UNRECORDED = auto()  # It was taken under `no_grad`, of a tensor that needs one.
    OWN = auto()  # It collects its own, and so is the base of its own views.


_OWN, _TO_BASE = Gradient.OWN, Gradient.TO_BASE


# A view's node, its claim on that, and a reference to the view whose callback, in C, removes this.
_Built: TypeAlias = tuple[Node, Claim, "weakref.ref[Any]"]


class SharedStorage:
    """What a base and its views share. Only the views keep it alive."""

    __slots__ = (
        "__weakref__",
        "base",
        "built",
        "dtype",
        "has_keyed_views",
        "immediate",
        "kept",
        "latest",
        "shape",
    )

    def __init__(self, model: Sized, base: Aliased | None = None) -> None:
        self.shape: Shape = model.shape
        self.dtype: DType = model.dtype
        self.base: Callable[[], Any] = _nothing if base is None else weakref.ref(base)
        self.kept: Aliased | None = None  # The base, once a view has no node without it.
        self.has_keyed_views = False  # Those have no node, and hold the base themselves.
        self.latest: Callable[[], Any] = _nothing  # The view that was taken last.
        # By the id of each view that is up to date. A write clears it, so that no stale node
        # keeps the old array from being donated.
        self.built: dict[int, _Built] = {}
        self.immediate: dict[int, weakref.ref[Any]] = {}  # Likewise, those with a NumPy view.

    def views(self) -> list[Any]:
        """Those that are up to date."""
        return [view for *_, each in self.built.copy().values() if (view := each()) is not None]

    def actions_to_outdate(self, base: Aliased) -> list[Action]:
        actions: list[Action] = [(setattr, self, "kept", base), (self.built.clear,)]
        actions += [(vars(base).pop, "_spare_storage", None)] * self.has_keyed_views
        for view in self.views():
            actions += [frontier.action_to_forget(view), *view._actions_to_outdate_views()]
        return actions

    def actions_to_drop_values(self) -> list[Action]:
        """The views are listed only as it acts, since a signal's handler may yet add one."""
        references = chain.from_iterable([self.immediate.values()])
        living = filter(_is_alive, map(operator.call, references))
        dropping = map(setattr, living, repeat("_value"), repeat(None))
        return [(list, dropping), (self.immediate.clear,)]


def _nothing() -> None:
    return None


class View:
    __slots__ = ("gradient", "path", "storage")
    depth = 1  # How many steps `locate` takes.

    def __init__(self, storage: SharedStorage, path: Path, gradient: Gradient = _TO_BASE) -> None:
        self.storage, self.path, self.gradient = storage, path, gradient

    def locate(self, array: NDArray[Any]) -> NDArray[Any]:
        """Its part of the base's array."""
        return self.path.locate(array)


class _ViewsNode:
    """`_node` of a tensor that has none in its `__dict__`, as a view never has."""

    def __get__(self, tensor: Aliased | None, owner: type) -> Any:
        if tensor is None:
            return None
        if (view := tensor._view) is None:
            return tensor._missing_node()
        built = view.storage.built.get(id(tensor))
        if not built:
            return tensor._rebuild(view)
        node = built[0]
        if node.tracking is _RELEASED and _is_live(view.storage):
            node = tensor._rebuild(view)
            node.hooks = built[0].hooks
        return node


def _is_live(storage: SharedStorage) -> bool:
    """A view of a parameter serves any number of backward passes."""
    return (base := storage.base()) is not None and base._node.tracking is Tracking.LIVE


def apart_from(whole: Node) -> Node:
    """The node for a view of all of a tensor. A hook on the view must see its gradient alone."""
    return build.mark(Op.IDENTITY, whole) if whole.tracking else whole


class Aliased(Leaf):
    """A tensor that may be a view, or have views."""

    __slots__ = ("_view",)  # Python finds a slot five times as fast as any other attribute.

    _node: Node = _ViewsNode()  # type: ignore[assignment]
    _view: View | None
    _storage: Callable[[], SharedStorage | None] = staticmethod(_nothing)  # That of its own views.
    _order: Order = None  # The one in which NumPy would store it, unless it is a view.
    _is_permuted = False  # Whether its strides may be out of C order.

    def _missing_node(self) -> Any:
        """The node of a tensor that is no view, and does not point at one."""

    def _placed(self) -> tuple[Path, Shape]:
        """Its path from an array that NumPy would store, and the shape of that."""
        if view := self._view:
            return view.path, view.storage.shape
        return Path(order=self._order), self._node.shape

    def _strides(self, rank: int) -> Strides:
        shape, view = self._node.shape, self._view
        own = view.path.strides(view.storage.shape) if view else strides.dense(shape, self._order)
        return strides.spread(own, shape, rank)

    @property
    def _memory_order(self) -> Order:
        """That of a copy which NumPy would make."""
        return strides.common_order(self._strides(len(self._node.shape)))

    def _stored_in(self, order: Order) -> Self:
        if order:
            self._order, self._is_permuted = order, True
        return self

    def _ordered_like(self, *operands: Any) -> Self:
        """Gives a new result the order that NumPy would. An operand may be anything."""
        for each in operands:
            if type(each) is np.ndarray or getattr(each, "_is_permuted", False):
                break
        else:
            return self
        rank, found = len(self._node.shape), []
        for each in operands:
            if isinstance(each, Aliased) and len(each._node.shape) <= rank:
                found.append(each._strides(rank))
            elif isinstance(each, np.ndarray) and each.ndim <= rank:
                found.append(strides.spread(each.strides, each.shape, rank))
        return self._stored_in(strides.common_order(*found)) if found and rank > 1 else self

    def _hold(self, node: Node) -> None:
        if self._view or self._storage():
            at_once(self._actions_to_hold(node))
        else:
            frontier.Holder._hold(self, node)

    def _actions_to_hold(self, node: Node) -> list[Action]:
        """A view's base is left as it is."""
        if self._view is None:
            return super()._actions_to_hold(node) + self._actions_to_outdate_views()
        built = self._view.storage.built
        keep = (built.__setitem__, id(self), self._entry(built, node))
        return [keep, *frontier.actions_to_list(self, node), *self._actions_to_outdate_views()]

    def _entry(self, built: dict[int, _Built], node: Node) -> _Built:
        return node, Claim(node), weakref.ref(self, partial(built.pop, id(self)))

    def _actions_to_outdate_views(self) -> list[Action]:
        return storage.actions_to_outdate(self) if (storage := self._storage()) else []

    def _rebuild(self, view: View) -> Node:
        base = view.storage.base()
        while True:
            whole = base._node
            node = view.path.read(whole)
            if view.gradient is Gradient.OWN:
                node = build.variable(build.detach(node), self)
            elif view.gradient is not Gradient.TO_BASE:
                node = build.detach(node)
            elif node is whole:
                node = apart_from(whole)
            node.heat = whole.heat
            self._remember(view.storage, stamp(node, whole.origin, None))
            if base._node is whole:  # Else another thread, or a signal's handler, has written.
                return node

    def _remember(self, storage: SharedStorage, node: Node) -> None:
        storage.built[id(self)] = self._entry(storage.built, node)
        frontier.enlist(self, node)

    def _as_source(self, gradient: Gradient | None = None) -> tuple[SharedStorage, Path, Gradient]:
        """The view from which the path goes on, for a new view with that kind of gradient."""
        if view := self._view:
            # `p.data` stays a view of a flat buffer, even after `p` has left that.
            is_outside = gradient not in (None, _TO_BASE)
            if view.gradient is not _OWN or (is_outside and self._shares_base):
                return view.storage, view.path, view.gradient
        if (storage := self._storage()) is None:
            storage = SharedStorage(self._node, self)
            if view and self._shares_base:
                storage.kept = self  # Their writes go on through it.
            self._storage = weakref.ref(storage)
        return storage, Path(order=self._order) if self._order else _NO_STEPS, _TO_BASE

    def _join(self, view: View, node: Node) -> None:
        """Makes this tensor, which has no aliases, a view with that node."""
        self._remember(view.storage, node)
        actions: list[Action] = [
            (setattr, self, "_view", view),
            (setattr, self, "_is_permuted", True),
        ]
        at_once([*actions, (delattr, self, "_node"), (delattr, self, "_claim")])

    def _leave(self) -> None:
        """Parts this tensor from its aliases. All keep their values."""
        node = self._node
        actions: list[Action] = []
        if storage := self._storage():
            is_needed = storage.kept is not None or storage.has_keyed_views
            heir = self._new_base(storage, build.detach(node)) if is_needed else None
            base = _nothing if heir is None else weakref.ref(heir)
            actions += [(setattr, storage, "base", base), (setattr, storage, "kept", heir)]
            actions.append((delattr, self, "_storage"))
        if view := self._view:
            actions += frontier.Holder._actions_to_hold(self, node)
            actions += [(setattr, self, "_view", None), (view.storage.built.pop, id(self), None)]
        at_once(actions)

    @property
    def _has_aliases(self) -> bool:
        return self._storage() is not None or self._shares_base

    @property
    def _shares_base(self) -> bool:
        """Whether it is a view, and a write to it must reach some other tensor."""
        view = self._view
        return view is not None and (view.storage.base() is not None or len(view.storage.built) > 1)

    def _root(self) -> Any:
        """What all the aliases of this tensor have in common: their base, or else their storage."""
        if self._view is None:
            return self
        base = self._view.storage.base()
        return self._view.storage if base is None else base._root()

    def _base(self) -> Self:
        """That of a view. If nothing holds it any more, its views make up all that can be seen."""
        assert self._view
        storage = self._view.storage
        if (base := storage.base()) is None:
            whole = literal(0, storage.shape, storage.dtype)
            # Where views overlap the last counts, so one of the whole base makes the rest moot.
            for each in sorted(storage.views(), key=_precedence):
                node = each._node
                node = build.detach(node) if each._view.gradient is Gradient.OWN else node
                whole = each._view.path.write_all(whole, node)
            base = self._new_base(storage, stamp(whole, self._node.origin, None))
            storage.kept, storage.base = base, weakref.ref(base)
        return base  # type: ignore[no-any-return]

    def _new_base(self, storage: SharedStorage, node: Node) -> Self:
        base = self.__new__(type(self))
        base._hold(node)
        base._storage = weakref.ref(storage)
        return base


def _precedence(view: Aliased) -> tuple[bool, int]:
    assert view._view
    return view._view.gradient is Gradient.TO_BASE, view._node.size
