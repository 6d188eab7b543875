"""Writes a tiny body out element by element, with the short loops and the branches in it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lazy.fusion.lowering.views import strides_of
from lazy.graph import dtypes
from lazy.graph.build import Bounds, start_range
from lazy.graph.calls import Routine, Signature, routine_of
from lazy.graph.node import Node, Shape, literal
from lazy.graph.ops import ELEMENTWISE, WRITES, Op, identity_of
from lazy.graph.primitives import STRUCTURAL
from lazy.scheduler.capture.program import Instruction, Program
from lazy.scheduler.control.bodies import BodyPath
from lazy.scheduler.control.elements import (
    Elements,
    InMemory,
    NotTiny,
    Shift,
    each_of,
    elements,
    folded,
    picked,
    replaced,
)
from lazy.scheduler.control.routines import Branch, Scan

Array: TypeAlias = Elements | InMemory

_MOST_ELEMENTS = 256  # Of one array. A larger one is better off in vectors.


class CheckedIndices(NamedTuple):
    indices: Sequence[Node]
    bounds: Bounds
    position: int
    path: BodyPath


class _Context(NamedTuple):
    scalars: Sequence[Node]  # By slot.
    path: BodyPath
    is_taken: Node | None  # Inside a branch, whether it is the one that runs.


class Unroller:
    """Raises NotTiny once it has made about `most` nodes."""

    def __init__(self, most: int) -> None:
        self._left = most
        self.checks: list[CheckedIndices] = []

    def results(self, body: Program, arguments: Sequence[Array]) -> list[Array]:
        return self._results(body, arguments, _Context((), (), None))

    def call(self, routine: Routine, arrays: Sequence[Elements]) -> list[Elements]:
        """The results of a library's routine, for one matrix after another."""
        if not routine.takes_stacks or not all(each.size for each in arrays):
            raise NotTiny
        *batch, _, side = arrays[0].shape
        self._spend(2 * arrays[0].size * (side + arrays[-1].shape[-1]))
        found = []
        for matrix in np.ndindex(*batch):
            if (results := routine.unrolled(*(each[matrix] for each in arrays))) is None:
                raise NotTiny
            found.append(results)
        return [
            np.stack(each).reshape((*batch, *each[0].shape)) for each in zip(*found, strict=True)
        ]

    def whole(self, array: Array, shape: Shape) -> Elements:
        if not isinstance(array, InMemory):
            return array
        return array.read(self._offsets(shape, strides_of(shape)), Shift())

    def _results(self, body: Program, arguments: Sequence[Array], context: _Context) -> list[Array]:
        values: list[Any] = []
        for position, each in enumerate(body.instructions):
            if each.device not in (None, "cpu") or each.dtype in dtypes.COMPLEX:
                raise NotTiny
            inputs = [values[n] for n in each.inputs]
            shapes = [body.instructions[n].shape for n in each.inputs]
            if each.op is Op.DATA:
                value: Any = arguments[each.params]
            elif each.op is Op.CALL:
                value = self._called(each, inputs, shapes, context, position)
            elif each.op is Op.RESULT:
                value = inputs[0][each.params]
            elif each.op is Op.CHECKED:
                value = self.whole(inputs[0], each.shape)
                self._check(value, each, context, position)
            else:
                value = self._value(each, inputs, shapes, context)
            values.append(value)
        return [values[position] for position in body.outputs]

    def _value(
        self, each: Instruction, inputs: list[Array], shapes: list[Shape], context: _Context
    ) -> Array:
        op, _, shape, _, params, _ = each
        if op in (Op.RESHAPE, Op.COPY):
            return inputs[0] if isinstance(inputs[0], InMemory) else inputs[0].reshape(shape)
        others = list(map(self.whole, inputs[1:], shapes[1:]))
        if op in WRITES and not (isinstance(inputs[0], InMemory) and inputs[0].is_writable):
            inputs[0] = self.whole(inputs[0], shape)
        if op is Op.SLICE:
            return self._read(inputs[0], *self._window(shapes[0], shape, params, others))
        if op is Op.GATHER:
            parts = [self._read(inputs[0], *row) for row in self._rows(shapes[0], others)]
            return np.stack(parts).reshape(shape)
        if op in (Op.UPDATE_SLICE, Op.ADD_SLICE):
            window = self._window(shape, shapes[1], params, others[1:])
            return self._write(inputs[0], *window, others[0], op is Op.ADD_SLICE)
        if op is Op.SCATTER:
            array, rows = inputs[0], self._rows(shape, others[1:])
            for row, values in zip(rows, others[0].reshape(len(rows), -1), strict=False):
                array = self._write(array, *row, values, params is Op.ADD)
            return array
        if op is Op.SEGMENTS or math.prod(shape) > _MOST_ELEMENTS:
            raise NotTiny
        if not inputs:
            return _constant(each, context)
        return self._arithmetic(each, [self.whole(inputs[0], shapes[0]), *others])

    def _arithmetic(self, each: Instruction, arrays: list[Elements]) -> Elements:
        op, _, shape, dtype, params, _ = each
        if op in ELEMENTWISE:
            self._spend(math.prod(shape))
            return each_of(op, *arrays, dtype=dtype, params=params)
        if op in (Op.PERMUTE, Op.BROADCAST, Op.CONCAT):
            return np.asarray(STRUCTURAL[op].evaluate(params, shape, arrays))
        x = arrays[0]
        if op is Op.WINDOW:
            offsets = np.arange(x.size).reshape(x.shape)
            return np.asarray(x.reshape(-1)[STRUCTURAL[op].evaluate(params, shape, [offsets])])
        is_logic = dtype == dtypes.bool_ and (op is not Op.REDUCE or params[0] is Op.ADD)
        if is_logic or op is Op.CONVOLVE:
            raise NotTiny
        if op is Op.CUMSUM:
            self._spend(x.size)
            return np.add.accumulate(x, params)
        if op is Op.MATMUL:
            self._spend(2 * math.prod(shape) * x.shape[-1])
            products = each_of(Op.MULTIPLY, x[..., None], arrays[1][..., None, :, :])
            combine, terms = Op.ADD, np.moveaxis(products, -2, 0)
        else:
            self._spend(x.size)
            combine, terms = params[0], np.moveaxis(x, params[1], range(len(params[1])))
        if not terms.size:
            return np.full(shape, literal(identity_of(combine, dtype), (), dtype))
        return folded(combine, terms.reshape(-1, math.prod(shape))).reshape(shape)

    def _called(
        self, call: Instruction, inputs: list[Array], shapes: list[Shape], outer: _Context, at: int
    ) -> Any:
        routine, arrays = routine_of(call.params), list(map(self.whole, inputs, shapes))
        count = routine.array_count(len(arrays))
        arrays, scalars = arrays[:count], [each.item() for each in arrays[count:]]
        if isinstance(routine, Scan):
            return self._scan(routine, arrays, outer._replace(scalars=scalars), at)
        if isinstance(routine, Branch):
            return self._branch(routine, arrays, outer._replace(scalars=scalars), at)
        results = self.call(routine, arrays)
        return results if isinstance(call.params, Signature) else results[0]

    def _scan(self, scan: Scan, arrays: list[Elements], outer: _Context, at: int) -> list[Any]:
        split, order = scan.constants + scan.carries, -1 if scan.is_reversed else 1
        context = outer._replace(path=(*outer.path, (at, 0)))
        carries: list[Any] = arrays[scan.constants : split]
        entries = []
        self._spend(scan.length * len(scan.body.instructions))
        for turn in range(scan.length)[::order]:
            given = [*arrays[: scan.constants], *carries, *(x[turn, ...] for x in arrays[split:])]
            results: list[Any] = self._results(scan.body, given, context)
            carries = results[: scan.carries]
            entries.append(results[scan.carries :])
        return [*carries, *map(np.stack, zip(*entries[::order], strict=True))]

    def _branch(
        self, branch: Branch, arrays: list[Elements], outer: _Context, at: int
    ) -> list[Any]:
        """Every body runs, and the results of one are chosen."""
        chosen: list[Any] = []
        index = Shift().by(arrays[0].item(), 0, len(branch.bodies) - 1, 1)
        for number, holds in index.cases():
            is_taken = (
                holds & outer.is_taken if holds and outer.is_taken else holds or outer.is_taken
            )
            context = _Context(outer.scalars, (*outer.path, (at, number)), is_taken)
            results = self._results(branch.bodies[number], arrays[1:], context)
            pairs = zip(results, chosen, strict=False)
            chosen = [each_of(Op.WHERE, holds, *pair) for pair in pairs] if chosen else results
        return chosen

    def _check(
        self, indices: Elements, each: Instruction, context: _Context, position: int
    ) -> None:
        if not each.params.size:  # Zero stands for an index that has passed.
            raise NotTiny
        if context.is_taken:
            indices = each_of(Op.WHERE, context.is_taken, indices, literal(0, (), each.dtype))
        self._spend(4 * indices.size)
        self.checks.append(CheckedIndices(list(indices.flat), each.params, position, context.path))

    def _window(
        self, shape: Shape, part: Shape, window: Sequence[tuple[int, int]], starts: list[Elements]
    ) -> tuple[Any, Shift]:
        strides, shift = strides_of(shape), Shift()
        for (axis, step), start in zip(window, starts, strict=True):
            shift = shift.by(
                start.item(), *start_range(shape[axis], part[axis], step), strides[axis]
            )
            strides[axis] *= step
        return self._offsets(part, strides), shift

    def _rows(self, shape: Shape, indices: list[Elements]) -> list[tuple[Any, Shift]]:
        """The offsets and the shift of each part that some indices pick."""
        strides, count, rows = strides_of(shape), len(indices), []
        for key in zip(*(each.flat for each in indices), strict=True):
            shift = Shift()
            for index, size, stride in zip(key, shape, strides, strict=False):
                shift = shift.by(index, 0, size - 1, stride)
            rows.append((self._offsets(shape[count:], strides[count:]).ravel(), shift))
        return rows

    def _offsets(self, shape: Shape, strides: Sequence[int]) -> Any:
        if (size := math.prod(shape)) > _MOST_ELEMENTS:
            raise NotTiny
        self._spend(size)
        return np.asarray(np.tensordot(np.array(strides, int), np.indices(shape, int), 1))

    def _read(self, array: Array, offsets: Any, shift: Shift) -> Elements:
        if isinstance(array, InMemory):
            return array.read(offsets, shift)
        self._spend(offsets.size * (shift.possibilities - 1))
        return picked(array, offsets, shift)

    def _write(self, base: Array, offsets: Any, shift: Shift, new: Elements, adds: bool) -> Array:
        if adds:
            new = each_of(Op.ADD, self._read(base, offsets, shift), new)
        if isinstance(base, InMemory):
            return base.written(offsets, shift, new)
        self._spend(offsets.size * shift.possibilities)
        return replaced(base, offsets, shift, new)

    def _spend(self, nodes: int) -> None:
        self._left -= nodes
        if self._left < 0:
            raise NotTiny


def _constant(each: Instruction, context: _Context) -> Elements:
    op, _, shape, dtype, params, _ = each
    if op is Op.IOTA:
        return elements([literal(n, (), dtype) for n in range(*shape)], shape)
    if op is Op.SCALAR and context.path:
        return np.full(shape, context.scalars[params])
    return np.full(shape, Node(op, (), (), dtype, params))
