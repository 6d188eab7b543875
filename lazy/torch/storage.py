"""What stands behind a PyTorch storage: one node, which all the views of that storage share.

A view holds no node of its own, so it always sees the latest write, and keeps no array alive.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from lazy.graph import build, dtypes
from lazy.graph.dtypes import DType
from lazy.graph.node import Node
from lazy.handle.state import stamped
from lazy.scheduler.atomic import Action, at_once
from lazy.scheduler.requests.references import other_references
from lazy.scheduler.requests.transactions import Writable
from lazy.semantics.conversion import from_host, realized, to_host
from lazy.torch import host, layouts
from lazy.torch.layouts import StridedLayout
from lazy.torch.sharing import PlainMemory


class Contents(Writable):
    """The elements of one storage. Its node has the shape of `layout`, which is dense.

    It may share them with plain memory, of whose uses no hook tells. So for as long as anything
    else has that memory, `catch_up` precedes each use, and `publish` follows each write.
    """

    is_parameter = False  # Whether autograd has recorded a use of it as a leaf.
    as_gradient: object = None  # Its place in a backward pass, if it is a result of one.
    is_accumulated = False  # Whether autograd has made it a leaf's `.grad`.
    plain: PlainMemory | None = None
    _is_exported = False  # Whether the plain memory is the node's own.
    _references: list[int]  # To the node and its buffer, when they were exported.

    def __init__(self, value: Node, layout: StridedLayout) -> None:
        if layouts.is_dense(layout):
            self.layout = layout
        else:
            self.layout = layouts.flat(layout.extent)
            blank = build.number(0, self.layout.shape, value.dtype)
            value = layouts.written(blank, layout, value) if value.size else blank
        self._hold(value if value.origin else stamped(value))

    def _actions_to_hold(self, node: Node) -> list[Action]:
        actions = super()._actions_to_hold(node)
        if self._is_exported:
            actions.append((vars(self).update, {"plain": None, "_is_exported": False}))
        return actions

    def point_at(self, node: Node) -> None:
        at_once(self._actions_to_hold(node if node.origin else stamped(node)))

    def can_view_as(self, dtype: DType) -> bool:
        """Kernels cannot reinterpret bits, but complex numbers are pairs of floats."""
        own = self._node.dtype
        is_paired = dtype in dtypes.COMPLEX and self._node.size % 2 == 0
        return (
            dtypes.real_of(own) == dtype
            or own == dtype
            or (is_paired and dtypes.real_of(dtype) == own)
        )

    def read(self, layout: StridedLayout, dtype: DType) -> Node:
        if layout == self.layout and dtype == self._node.dtype:
            return self._node
        return layouts.read(_viewed_as(self._in_stored_order(), dtype), layout)

    def after_write(self, layout: StridedLayout, value: Node) -> Node:
        """The node that it would have with a value in the place of a layout's elements."""
        if layout == self.layout and value.dtype == self._node.dtype:
            return value
        stored = layouts.written(_viewed_as(self._in_stored_order(), value.dtype), layout, value)
        return layouts.read(_viewed_as(stored, self._node.dtype), self.layout)

    def _in_stored_order(self) -> Node:
        return build.permute(self._node, layouts.stored_order(self.layout))

    def elements(self) -> NDArray[Any]:
        """Computes it. The array is flat, and must not be written."""
        array = realized(self._node).transpose(layouts.stored_order(self.layout))
        return np.ascontiguousarray(array).reshape(-1)

    def node_for(self, memory: torch.UntypedStorage) -> Node:
        """A copy of a plain storage of the same size, as a node that it could point at."""
        return from_host(host.as_array(self._laid_on(memory)), copy=True)

    def _laid_on(self, memory: torch.UntypedStorage) -> torch.Tensor:
        if memory.nbytes() < self._node.nbytes:
            raise RuntimeError("a storage cannot be resized while lazy and plain tensors share it")
        plain = torch.empty(0, dtype=host.TORCH_DTYPES[self._node.dtype], device="cpu")
        return plain.set_(memory, 0, self.layout.shape, self.layout.strides)

    def shared(self) -> torch.UntypedStorage:
        """Plain memory with its elements, which no budget counts."""
        self.catch_up()
        if self.plain is None or self._is_exported:
            memory = host.as_plain(self.elements()).clone().untyped_storage()
            vars(self).update(plain=PlainMemory(memory, equal=self._node), _is_exported=False)
        assert self.plain
        return self.plain.storage

    def exported(self) -> torch.UntypedStorage:
        """The same without a second copy, as savers ask for every weight's address.

        A write through an address must reach no clone or pending reader, so if there is one the
        elements move first.
        """
        if self.plain is None or (self._is_exported and self._references != self._counted()):
            self.point_at(from_host(realized(self._node), copy=True))
            stored = to_host(self._node).transpose(layouts.stored_order(self.layout))
            plain = PlainMemory(host.as_plain(stored).untyped_storage())
            vars(self).update(plain=plain, _is_exported=True, _references=self._counted())
        assert self.plain
        return self.plain.storage

    def _counted(self) -> list[int]:
        return other_references([self._node, self._node.buffer])

    def catch_up(self) -> None:
        """Takes what has been written to the plain memory, and lets go of that if it can."""
        if (plain := self.plain) is None:
            return
        is_used = plain.is_used_elsewhere
        if self._is_exported and not is_used:
            return
        found = host.as_array(self._laid_on(plain.storage))
        if not (plain.equal and host.has_value(plain.equal, found)):
            self.point_at(from_host(found, copy=True))
            plain.equal = self._node
        self.plain = plain if is_used else None

    def publish(self) -> None:
        """Computes it into the plain memory. If that fails, it goes back to what is there."""
        if (plain := self.plain) and plain.equal is not self._node:
            plain.equal = None
            self._laid_on(plain.storage).copy_(host.as_plain(realized(self._node)))
            plain.equal = self._node


def _viewed_as(stored: Node, dtype: DType) -> Node:
    if stored.dtype == dtype:
        return stored
    if dtype in dtypes.COMPLEX:
        pairs = build.reshape(stored, (stored.size // 2, 2))
        return build.complex_(*(build.piece(pairs, 1, range(n, n + 1)) for n in (0, 1)))
    column = build.reshape(stored, (stored.size, 1))
    return build.concat([build.real(column), build.imag(column)], 1)
