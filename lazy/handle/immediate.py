"""Immediate tensors: those of a hot loop, which hold a NumPy value and need no node.

The first code that asks for `_node` gets one on the same memory. Nodes never change, so the array
is then *frozen*: NumPy refuses to write to it. The next write *thaws* it, by a copy unless the
memory is large and nothing else has it. An immediate view holds NumPy's view of its base's array,
which it loses whenever that is frozen, thawed or replaced, and finds again when it is used.
"""

from __future__ import annotations

from math import prod
from typing import Any, Self
from weakref import ref

import numpy as np
from numpy.typing import NDArray

from lazy.devices.host import ArrayBuffer, OwnedBuffer, PooledBuffer
from lazy.devices.registry import HOST_DEVICES
from lazy.graph import build
from lazy.graph.node import Node, Shape
from lazy.graph.ops import Op
from lazy.graph.traversal import stamp
from lazy.handle import heat
from lazy.handle.aliases import Aliased, SharedStorage, View
from lazy.handle.heat import HOT, SMALL_ELEMENTS, WARM, floor
from lazy.handle.kinds import ValueKind, kind_of
from lazy.scheduler.atomic import Action, at_once, is_deferring
from lazy.scheduler.lock import lock
from lazy.scheduler.memory.budget import budget_for
from lazy.scheduler.placement.pins import ambient_device
from lazy.scheduler.reading import files_of
from lazy.scheduler.realize import compute_unasked, realized_if_small
from lazy.scheduler.requests.frontier import Holder
from lazy.scheduler.requests.references import other_references
from lazy.scheduler.runtime import replicas
from lazy.semantics.strides import Order
from lazy.source import user_line

_MOST_UNASKED_BYTES = 128 << 20  # A larger array is neither computed nor copied for being hot.
_MOST_CHEAP_NODES = 64  # A look that finds large work behind a tensor has cost no more.


class Immediate(Aliased):
    __slots__ = ("_kind", "_value")

    _kind: ValueKind | None  # Set while it is immediate.
    _value: Any  # A NumPy scalar, or an array that is stored in this tensor's order.
    _memory: PooledBuffer | None = None  # That of a large array, if it is the engine's own.
    _spare_storage: SharedStorage | None = None  # Kept between one short-lived view and the next.
    _is_array = False  # Whether, with no axes, it is still an array and not a scalar.

    def __new__(cls, *args: Any, **options: Any) -> Self:
        tensor = object.__new__(cls)
        tensor._kind = tensor._value = tensor._view = None
        return tensor

    def _values(self) -> Any:
        """Its value, or None if it needs its node for that."""
        if self._value is None and self._kind is not None and (view := self._view):
            with lock:
                if (whole := (base := view.storage.base())._value) is not None:
                    part, key, reference = view.locate(whole), id(self), ref(self)
                    if base._value is whole:  # Else a signal's handler has frozen it.
                        view.storage.immediate[key], self._value = reference, part
        return self._value

    def _touch(self, warmth: int) -> None:
        """Counts a small op of the user's line, and makes the tensor immediate if either is hot."""
        if heat.warm_line(line := user_line(2), warmth):
            self._heat_up(is_hot=True)
            if self._kind is None:
                heat.cool_line(line)
            return
        base = self._view.storage.base() if self._view else None
        if (own := (self if base is None else base)._node.heat - floor.level) > WARM:
            self._heat_up(is_hot=own > HOT)

    def _heat_up(self, *, is_hot: bool = False) -> None:
        """Makes it immediate if its value is at hand or nearly free, or else if it is hot."""
        if is_hot and self._is_remnant():
            self._leave()
        if view := self._view:
            self._heat_up_view(view, is_hot=is_hot)
        elif self._kind is None:
            node = self._node
            kind = kind_of(node.dtype)
            if kind and (node.shape or not self._is_array) and is_ready(node, is_hot=is_hot):
                self._adopt(node, kind)
                heat.warm_line(node.origin, heat.ADOPTION)
            elif is_hot:
                node.heat = 0

    def _is_remnant(self) -> bool:
        """Whether it is a dense piece of a far larger array, and all that is left of that."""
        if not (view := self._view) or self._has_aliases or is_deferring():
            return False
        whole = view.storage.shape
        is_piece = prod(whole) > max(SMALL_ELEMENTS, 2 * self._node.size)
        return is_piece and not view.path.part and view.path.is_contiguous(whole)

    def _heat_up_view(self, view: View, *, is_hot: bool) -> None:
        node, storage = self._node, view.storage
        is_fit = view.path.can_locate and node.shape and not (node.tracking or node.device)
        base = self._base() if is_fit and is_hot else storage.base()
        if base is not None and is_fit and not base._view:
            base._heat_up(is_hot=is_hot)
            if (whole := base._value) is not None and (kind := kind_of(node.dtype)):
                vars(base).pop("_spare_storage", None)
                storage.kept, self._kind = base, kind.like(view.locate(whole))
        elif is_hot:
            (self if base is None else base)._node.heat = 0

    def _adopt(self, node: Node, kind: ValueKind) -> None:
        assert node.buffer
        value, order = node.buffer.view(node.shape), self._order
        memory = node.buffer if type(node.buffer) is PooledBuffer and not order else None
        if node.shape and not (value.transpose(order) if order else value).flags.c_contiguous:
            if node.nbytes > _MOST_UNASKED_BYTES:
                node.heat = 0
                return
            value, memory = _copied(value, order)
        if node.shape:
            value = value.view()
            value.setflags(write=False)
        with lock:
            if self._node is node:  # Else another thread has assigned to it.
                if memory and (order or value.size > SMALL_ELEMENTS):
                    self._memory = memory
                self._value, self._kind = value if node.shape else value[()], kind.like(value)

    def _freeze(self) -> None:
        if (array := self._value).flags.writeable:
            (frozen := array.view()).setflags(write=False)
            at_once([(array.setflags, False), *self._actions_to_set_value(frozen)])

    def _actions_to_set_value(self, value: Any) -> list[Action]:
        actions = storage.actions_to_drop_values() if (storage := self._storage()) else []
        return [(setattr, self, "_value", value), *actions]

    def _thaw(self) -> None:
        """Makes a base's array writable, and lets go of every node that was built from it."""
        actions = self._actions_to_outdate_views()
        if self._claim is not None:
            actions += [(delattr, self, "_node"), (setattr, self, "_claim", None)]
        at_once(actions)
        # This tensor and its array are the two that may have the memory.
        if self._memory is None or other_references([self._memory]) != [2]:
            value, memory = _copied(self._value, self._order)
        else:
            replicas.forget(memory := self._memory)
            value = _in_order(memory, self._value.shape, self._order)
        at_once([(setattr, self, "_memory", memory), *self._actions_to_set_value(value)])
        if self._claim is not None or ((storage := self._storage()) and storage.built):
            self._thaw()  # A signal's handler has built a node meanwhile.

    def _missing_node(self) -> Any:
        with lock:
            if (kind := self._kind) is None or self._claim is not None:
                return vars(self).get("_node")
            if kind is not kind.scalar:
                self._freeze()
            Holder._hold(self, node := _node_on(self._value, kind, self._memory, self._order))
            return node

    def _rebuild(self, view: View) -> Node:
        """A small part of an immediate array is copied, so that it does not hold up a write."""
        if (kind := self._kind) is not None and kind is not kind.large:
            with lock:
                if (part := self._values()) is not None:
                    view.storage.base()._freeze()
                    self._remember(view.storage, node := _node_on(part.copy(), kind))
                    return node
        return super()._rebuild(view)

    def _hold(self, node: Node) -> None:
        if self._kind is None:
            super()._hold(node)
            if self._kind is not None:  # A signal's handler has just made it immediate.
                self._cool()
        else:
            at_once(self._actions_to_hold(node))

    def _actions_to_hold(self, node: Node) -> list[Action]:
        actions = super()._actions_to_hold(node)
        return actions if self._kind is None else actions + self._actions_to_cool()

    def _actions_to_cool(self) -> list[Action]:
        actions: list[Action] = [
            (vars(self).pop, name, None) for name in ("_memory", "_spare_storage")
        ]
        return [*actions, (setattr, self, "_kind", None), *self._actions_to_set_value(None)]

    def _cool(self) -> None:
        """Leaves the tensor with only its node."""
        if self._kind is not None:
            with lock:
                assert self._node
                at_once(self._actions_to_cool())

    def _leave(self) -> None:
        self._cool()
        if self._view:
            self._view.storage.immediate.pop(id(self), None)
        super()._leave()

    def _stored_in(self, order: Order) -> Self:
        if order:
            self._cool()
        return super()._stored_in(order)

    def _as_array(self) -> Self:
        if not self._node.shape:
            self._cool()
            self._is_array = True
        return self


def is_ready(node: Node, *, is_hot: bool = False) -> bool:
    """Whether the node's values are in main memory, and NumPy may be used on them directly."""
    if node.tracking or node.device or is_deferring() or ambient_device() or budget_for([node]):
        return False
    if node.buffer is None:
        parted = heat.parted_arrays(node)
        if realized_if_small([node], _MOST_CHEAP_NODES):
            heat.count_read(parted)
        elif is_hot and node.nbytes <= _MOST_UNASKED_BYTES:
            compute_unasked(node)
    buffer = node.buffer
    return buffer is not None and buffer.location in HOST_DEVICES and not files_of([node])


def _copied(array: NDArray[Any], order: Order) -> tuple[NDArray[Any], PooledBuffer | None]:
    if array.size <= SMALL_ELEMENTS and not order:
        return array.copy(), None
    memory = PooledBuffer(array.size, array.dtype)
    (copy := _in_order(memory, array.shape, order))[...] = array
    return copy, memory


def _in_order(memory: PooledBuffer, shape: Shape, order: Order) -> NDArray[Any]:
    if not order:
        return memory.view(shape)
    return memory.view(tuple(shape[axis] for axis in order)).transpose(np.argsort(order))


def _node_on(
    value: Any, kind: ValueKind, memory: PooledBuffer | None = None, order: Order = None
) -> Node:
    order = order if memory else None
    node = Node(Op.DATA, (), (value.transpose(order) if order else value).shape, kind.dtype)
    array = np.asarray(value)
    is_plain = kind is not kind.large and array.flags.c_contiguous
    node.buffer = memory or (OwnedBuffer(array) if is_plain else ArrayBuffer(array, "numpy"))
    node.serial = -node.serial  # The value is older than any trace that may be asking for it.
    node = build.permute(node, np.argsort(order).tolist()) if order else node
    node.heat = floor.level + WARM + heat.MOST_GAIN
    return stamp(node, user_line(), None)
