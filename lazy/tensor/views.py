"""Indexing, and the methods that give views."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from math import prod
from typing import Any, TypeVar, cast

import numpy as np

from lazy.graph import build, dtypes
from lazy.graph.node import Shape
from lazy.handle import Handle, heat
from lazy.handle.aliases import Gradient
from lazy.handle.allowance import allowance, stop_to_slice
from lazy.interop import callers
from lazy.interop.operands import TensorLike, key_of, stored_as
from lazy.scheduler.atomic import is_deferring
from lazy.semantics import arithmetic, indexing, shapes, views
from lazy.semantics.shapes import Axes
from lazy.semantics.spans import has_no_one_value, span_of
from lazy.tensor import hints, parts
from lazy.tensor.alike import plain
from lazy.tensor.flat import Flat
from lazy.tensor.gradients import Differentiable
from lazy.tensor.shortcuts import REFUSALS, elementwise_shortcut, shortcut
from lazy.tensor.slices import known_slice, sliced, stencil_view, updated

V = TypeVar("V", bound="Viewable[Any]")
_new, _ndarray = object.__new__, np.ndarray


class Viewable(Differentiable[V]):
    def __getitem__(self, key: Any) -> V:
        if (kind := self._kind) is not None and not is_deferring():
            # `parts.read`, inlined for one or two integers.
            if type(key) is int or (
                type(key) is tuple and len(key) == 2 and type(key[0]) is type(key[1]) is int
            ):
                try:
                    value = (array := self._value)[key]
                except REFUSALS:
                    pass
                else:
                    if type(value) is not _ndarray:
                        element = _new(plain.tensor)
                        element._value = value
                        element._kind = kind.scalar
                        element._view = None
                        return element  # type: ignore[no-any-return]
                    if (part := parts.view_of(self, array, key, value)) is not None:
                        return part  # type: ignore[no-any-return]
            if (part := parts.read(self, key)) is not None:
                return part  # type: ignore[no-any-return]
        node = self._node
        known = None if is_deferring() else known_slice(node, key)
        if known and known.path and (view := stencil_view(self, node, known)) is not None:
            return view  # type: ignore[no-any-return]
        if not known and (moving := self._moving_slice(key)):
            return moving[0][moving[1]]  # type: ignore[no-any-return]
        entries = key if known and type(key) is tuple else key_of(key)
        if (step := known.step if known else views.select(node.shape, entries)) is None:
            picks = self._picks(key)
            part = self._gathered(entries) if picks is None else self._through(picks)
        elif step.shape or any(entry is Ellipsis for entry in entries):
            part = self._viewed(self._plain, step, known and sliced(node, known))
        else:  # One element is a copy, as NumPy's scalar is.
            part = self._plain._of(sliced(node, known) if known else step.read(node))
        self._count_access(step.shape if step else part.shape)
        size = 0 if step is None or is_deferring() else prod(step.shape)
        if size > heat.SMALL_ELEMENTS and stop_to_slice(node, size):
            allowance.grant()
            self._heat_up(is_hot=True)
        return part

    def _count_access(self, part: Shape) -> None:
        if not part:
            self._touch(heat.ELEMENT)
        elif prod(part) <= heat.SMALL_ELEMENTS:
            self._touch(heat.SLICE)

    def _through(self, steps: Sequence[views.Step]) -> V:
        view = self._viewed(self._plain, steps[0])
        return view._through(steps[1:]) if steps[1:] else view

    def _scalar_if_single(self: V) -> V:
        """As NumPy gives a computed result that has no axes."""
        return self if self.ndim else self[()]

    def _picks(self, key: Any) -> Sequence[views.Step] | None:
        """The steps to the view, if the key has scalars for integers, as in `x[y.argmax()]`."""
        entries = key if isinstance(key, tuple) else (key,)
        tensors = [each for each in entries if isinstance(each, Handle)]
        if not tensors or not all(x._is_scalar and x.dtype in dtypes.INTEGERS for x in tensors):
            return None
        own = [self._plain._of(x._node) if isinstance(x, Handle) else x for x in entries]
        steps = views.picking(self.shape, own)
        is_element = steps and not (steps[-1].shape or any(each is Ellipsis for each in own))
        return None if is_element else steps

    def _moving_slice(self, key: Any) -> tuple[V, tuple[Any, ...]] | None:
        """If a slice begins at a stand-in, as in `x[i : i + k]`: its view, and a key into that."""
        entries = key if isinstance(key, tuple) else (key,)
        for place, entry in enumerate(entries):
            if type(entry) is slice and isinstance(entry.start, Handle) and is_deferring():
                if not has_no_one_value(entry.start._node):
                    continue
                axis = indexing.axis_of(self.shape, key_of(key), place)
                stop = entry.stop._node if isinstance(entry.stop, Handle) else None
                start, taken = span_of(entry.start._node, stop, entry.step, self.shape[axis])
                step = views.span(self.shape, axis, self._plain._of(start), taken)
                rest = (*entries[:place], slice(None), *entries[place + 1 :])
                return self._viewed(self._plain, step), rest
        return None

    def _gathered(self, key: Sequence[Any]) -> V:
        node, arrays_axes = indexing.get_with_axes(self._node, key)
        # NumPy stores the axes of the index arrays outermost.
        others = [axis for axis in range(len(node.shape)) if axis not in arrays_axes]
        return self._plain._of(node)._stored_in(
            (*arrays_axes, *others) if arrays_axes.start else None
        )

    def __setitem__(self, key: Any, value: TensorLike) -> None:
        if (kind := self._kind) is not None and (
            type(key) is int
            or (type(key) is tuple and len(key) == 2 and type(key[0]) is type(key[1]) is int)
        ):
            # `parts.written`, inlined for an element that needs no cast.
            is_tensor = type(value) is plain.tensor
            is_exact = (value._kind if is_tensor else type(value)) in kind.stored_exactly
            if is_exact and not (self._view or self._read_only or is_deferring()):
                try:
                    self._value[key] = value._value if is_tensor else value
                    return
                except REFUSALS:
                    pass
        is_alias = isinstance(value, Handle) and value._view and value._root() is self._root()
        if is_alias and type(key) is int and callers.is_numpys_shuffle(sys._getframe(1)):
            self._spare_other_row(key, value)
        if self._kind is None and isinstance(value, Handle) and value._kind is not None:
            self._heat_up()
        if self._kind is None or is_deferring() or not parts.written(self, key, value):
            self._write_later(key, value, is_alias=bool(is_alias))

    def _spare_other_row(self, row: int, value: Any) -> None:
        """In `x[i], x[j] = x[j], x[i]`, the second view must not see the first write."""
        other, step = value._view.storage.latest(), views.select(self.shape, [row])
        if other is not value and other._is_all_of(self, step):
            other._leave()

    def _write_later(self, key: Any, value: Any, *, is_alias: bool) -> None:
        known = None if is_deferring() else known_slice(self._node, key)
        if not known and (moving := self._moving_slice(key)):
            moving[0][moving[1]] = value
            return
        entries = () if known else key_of(key)
        step = known.step if known else views.select(self.shape, entries)
        if is_alias:
            self._require_writable()
            steps = [step] if step else self._picks(key)
            # `x[i] += 1` has written through the view by now, and ends by assigning it to itself.
            is_recorded = value._view.gradient is Gradient.TO_BASE
            if steps and value._is_all_of(self, *steps) and (is_recorded or not self._records):
                return
        operand = stored_as(self._node.dtype, value)
        if known and not self._view:
            self._change(lambda x: updated(x, known, operand))
        else:
            self._assign(operand, step or entries)
        self._count_access(step.shape if step else getattr(value, "shape", ()))

    def __iter__(self) -> Iterator[V]:
        return (self[position] for position in range(len(self)))

    @property
    def data(self) -> V:
        """As in PyTorch: a view outside the reach of gradients.

        Assigning a tensor to it gives this one that tensor's shape, dtype and elements, which the
        two then share. A weak tensor is cast, and any other value is written into it.
        """
        return self._as_array()._viewed(self._plain, None, gradient=Gradient.NONE)

    @data.setter
    def data(self, value: TensorLike) -> None:
        if not isinstance(value, Handle):
            self.data[...] = value
        elif (
            dtypes.is_weak(value.dtype)
            and self.dtype in dtypes.INEXACT
            and value.dtype is not self.dtype
        ):
            self._rebind(self._plain._of(arithmetic.converted(value._node, self.dtype)))
        else:
            self._rebind(value)

    @property
    @elementwise_shortcut(lambda z: None if z.ndim else z.real)  # That of an array is a view.
    def real(self) -> V:
        """The real part."""
        is_complex = self.dtype in dtypes.COMPLEX
        return self._viewed(self._plain, views.ComplexPart("real") if is_complex else None)

    @real.setter
    def real(self, value: TensorLike) -> None:
        self.real[...] = value

    @property
    @elementwise_shortcut(lambda z: None if z.ndim else z.imag)
    def imag(self) -> V:
        """The imaginary part."""
        if self.dtype in dtypes.COMPLEX:
            return self._viewed(self._plain, views.ComplexPart("imag"))
        zeros = self._plain._of(build.imag(self._node))._ordered_like(self)
        return zeros if self._is_scalar else zeros._frozen("a real tensor has no imaginary part")

    @imag.setter
    def imag(self, value: TensorLike) -> None:
        self.imag[...] = value

    def reshape(self, *shape: Any, order: str = "C", copy: bool | None = None) -> V:
        """The elements in another shape: a view, unless NumPy would copy or `copy` is true."""
        own = self.shape
        wanted = shapes.reshaped(own, shape[0] if len(shape) == 1 else shape)
        if order != "C":
            return cast(V, np.reshape(cast(Any, self), wanted, cast(Any, order), copy=copy))
        step = views.reshaping(own, wanted)
        if not copy:
            if type(step) is views.Select or self._can_reshape(wanted):
                if (view := self._immediate_view(step)) is not None:
                    return view
                return self._viewed(self._plain, step, build.reshape(self._node, wanted))
            if copy is False and self.size:
                raise ValueError(f"these elements cannot take the shape {wanted} without a copy")
        return self._plain._of(build.reshape(self._node, wanted))

    def _immediate_view(self, key: Any) -> V | None:
        return None if self._kind is None or is_deferring() else parts.read(self, key)

    def _can_reshape(self, wanted: Shape) -> bool:
        if not (self._view or self._order):
            return True
        path, whole = self._placed()
        return path.can_reshape(whole, wanted)

    def _laid_out(self, order: str | None) -> V:
        """This tensor if NumPy would store it in that order, and else a copy that it would."""
        if (letter := (order or "K").upper()) not in ("C", "F", "A", "K"):
            raise ValueError(f"order must be 'C', 'F', 'A' or 'K', not {order!r}")
        if letter in "AK" or (self.T if letter == "F" else self)._is_contiguous:
            return cast(V, self)
        backwards = tuple(reversed(range(self.ndim))) if letter == "F" and self.ndim > 1 else None
        return self._plain._of(self._node)._stored_in(backwards)

    @property
    def _is_contiguous(self) -> bool:
        path, whole = self._placed()
        return path.is_contiguous(whole)

    @property
    def flat(self) -> Flat:
        """The elements in C order, to iterate over, index and assign to."""
        return Flat(self)

    @flat.setter
    def flat(self, values: TensorLike) -> None:
        Flat(self)[:] = values

    def ravel(self, order: str = "C") -> V:
        """The elements along one axis: a view, if they are in that order."""
        if order != "C":
            return cast(V, np.ravel(cast(Any, self), cast(Any, order)))
        return self.reshape(self.size, copy=not self._is_contiguous or None)

    @shortcut(np.ndarray.flatten)
    def flatten(self, order: str = "C") -> V:
        """A copy of the elements along one axis."""
        if not isinstance(order, str | None):
            raise TypeError(f"order must be a letter, not {order!r}")
        return (self if order == "C" else self.ravel(order)).reshape(self.size, copy=True)

    def squeeze(self, axis: Axes = None) -> V:
        return self.reshape(shapes.squeezed(self.shape, axis))

    def transpose(self, *axes: Any) -> V:
        """Orders the axes as given, or reverses them."""
        try:
            order = shapes.transposed(self.shape, axes[0] if len(axes) == 1 else axes or None)
        except ValueError as error:
            if len(axes) == 2:
                hints.add_hint_for(error, "transpose")
            raise
        return self._permuted(order)

    def swapaxes(self, axis1: int, axis2: int) -> V:
        return self._permuted(shapes.swapped(self.ndim, axis1, axis2))

    def _permuted(self, order: Sequence[int]) -> V:
        step = views.permutation(self.shape, tuple(order))
        if (view := self._immediate_view(step)) is not None:
            return view
        return self._viewed(self._plain, step, build.permute(self._node, order))

    def _sliced(self, axis: int, taken: range) -> V:
        """A view at a position that is part of the program's structure."""
        view = self._immediate_view(step := views.piece(self.shape, axis, taken))
        return self._viewed(self._plain, step) if view is None else view

    @property
    def T(self) -> V:
        """With the axes reversed."""
        view = self._immediate_view(parts.TRANSPOSED)
        return self.transpose() if view is None else view

    @property
    def mT(self) -> V:
        """With the last two axes swapped."""
        return self.swapaxes(-1, -2)
