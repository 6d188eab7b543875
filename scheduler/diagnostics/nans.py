"""Finds the op that first makes a NaN or an infinity, before a plan runs.

Fused kernels keep no intermediate values, so the program is run beforehand, op by op, in NumPy.
Each element is marked with the serial of the op that spoiled it, if one did. A mark that reaches a
result is a fault. One that a `where` leaves behind is not, which spares masks and guarded formulas.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lazy.devices.numpy.meanings import evaluate
from lazy.fusion.ir.kernels import Primitive
from lazy.graph import dtypes
from lazy.graph.calls import Signature
from lazy.graph.library import Reinterpret
from lazy.graph.node import Node
from lazy.graph.ops import CONSTANTS, ELEMENTWISE, Op
from lazy.graph.primitives import STRUCTURAL
from lazy.scheduler.capture.program import Captured, Instruction
from lazy.scheduler.diagnostics.describe import op_name, source_line
from lazy.scheduler.diagnostics.watchers import watching
from lazy.scheduler.schedule import Scheduled

Array = NDArray[Any]
_CLEAN = np.iinfo(np.int64).max


class NanFault(FloatingPointError):
    """A NaN or an infinity that would reach a result. `node` is the one that made it."""

    node: Node


class _Value(NamedTuple):
    array: Array
    marks: Array | None  # For each element, the earliest op that spoiled it, or _CLEAN.


@dataclass
class _Results:
    """The results of a call that has several. It runs when the first is asked for."""

    call: Instruction
    inputs: list[_Value]

    @functools.cached_property
    def arrays(self) -> Any:
        given = [value.array for value in self.inputs]
        return STRUCTURAL[Op.CALL].evaluate(self.call.params, self.call.shape, given)


@contextmanager
def debug_nans() -> Iterator[None]:
    """Realizing inside the block raises FloatingPointError at the first NaN or infinity.

    The error names the op and its line, and nothing is stored. Every plan is first run op by op,
    which is slow and ignores the memory budget.
    """
    with watching(_check):
        yield


def _check(scheduled: Scheduled) -> None:
    with np.errstate(all="ignore"):
        _Search(scheduled.captured).run()


class _Search:
    def __init__(self, captured: Captured) -> None:
        self.captured = captured
        self.findings: dict[int, tuple[Node, str]] = {}  # What each op did, by its mark.
        self.given_infinity: int | None = None  # The first input that holds one.

    def run(self) -> None:
        program = self.captured.program
        readers = Counter(source for each in program.instructions for source in each.inputs)
        readers.update(program.outputs)
        values: dict[int, Any] = {}  # A _Value, or the _Results of a call with several.
        for position, each in enumerate(program.instructions):
            node = self.captured.nodes[position]
            inputs = [values[n] for n in each.inputs]
            if isinstance(each.params, Signature):
                values[position] = _Results(each, inputs)
            elif each.op is Op.RESULT:
                values[position] = self._result(node, each, *inputs)
            else:
                values[position] = self._value(node, each, inputs)
            readers.subtract(each.inputs)
            for source in {source for source in each.inputs if not readers[source]}:
                del values[source]

        results = [values[position] for position in program.outputs]
        culprit = min((_earliest(each.marks) for each in results), default=_CLEAN)
        # An input's infinity, as in an additive mask, is at fault only if it comes out again.
        if self.given_infinity is not None and culprit == _CLEAN:
            comes_out = any(a.dtype in dtypes.INEXACT and np.isinf(a).any() for a, _ in results)
            culprit = self.given_infinity if comes_out else _CLEAN
        if culprit != _CLEAN:
            raise self._fault(culprit)

    def _value(self, node: Node, each: Instruction, inputs: list[_Value]) -> _Value:
        if each.op is Op.DATA:
            return self._given(node, each)
        if each.op in (Op.COPY, Op.CHECKED):
            return inputs[0]
        if each.op is Op.SCALAR:
            each = each._replace(params=self.captured.scalars[each.params])
        return self._marked(node, each, _computed(each, [value.array for value in inputs]), inputs)

    def _result(self, node: Node, each: Instruction, results: _Results) -> _Value:
        """One of a call's results, marked as if the call had no other."""
        array = np.zeros(each.shape) if 0 in each.shape else results.arrays[each.params]
        return self._marked(node, results.call._replace(dtype=each.dtype), array, results.inputs)

    def _marked(self, node: Node, each: Instruction, array: Array, inputs: list[_Value]) -> _Value:
        array, arrays = array.astype(each.dtype, copy=False), [value.array for value in inputs]
        if each.op in CONSTANTS or each.dtype not in dtypes.INEXACT:
            return _Value(array, None)
        marks = _inherited(each, array, inputs)
        if (fresh := _freshly_spoiled(each, array, arrays)) is not None:
            self.findings[node.serial] = node, _finding(each, array, arrays, fresh)
            marks = np.minimum(
                np.where(fresh, node.serial, _CLEAN), _CLEAN if marks is None else marks
            )
        return _Value(array, None if _earliest(marks) == _CLEAN else marks)

    def _given(self, node: Node, each: Instruction) -> _Value:
        buffer = self.captured.data[each.params].buffer
        assert buffer is not None
        array = buffer.view(each.shape)
        if each.dtype not in dtypes.INEXACT or np.isfinite(array).all():
            return _Value(array, None)
        is_nan = np.isnan(array)
        bad = is_nan if is_nan.any() else np.isinf(array)
        self.findings[node.serial] = node, f"an input already held {_first(array, bad)}"
        if self.given_infinity is None and np.isinf(array).any():
            self.given_infinity = node.serial
        return _Value(array, np.where(is_nan, node.serial, _CLEAN) if is_nan.any() else None)

    def _fault(self, mark: int) -> NanFault:
        node, finding = self.findings[mark]
        lines = [finding]
        if origin := node.origin:
            role = "in the gradient of" if origin.is_backward else "built at"
            inside = f", in {'.'.join(origin.scope)}" if origin.scope else ""
            lines += [f"  {role} {origin}{inside}", f"    {source_line(origin)}"]
        fault = NanFault("\n".join(lines).rstrip())
        fault.node = node
        return fault


def _earliest(marks: Array | None) -> int:
    return _CLEAN if marks is None else int(marks.min(initial=_CLEAN))


def _computed(each: Instruction, arrays: list[Array]) -> Array:
    if 0 in each.shape:
        return np.zeros(each.shape, each.dtype)
    if each.op is Op.COMPLEX:
        return np.asarray(Reinterpret().run(np, np.stack(arrays, -1))).reshape(each.shape)
    if each.op is Op.IMAG:
        return arrays[0].imag
    if each.op is Op.CAST and each.dtype not in (*dtypes.COMPLEX, dtypes.bool_):
        return arrays[0].real
    shapes = tuple(array.shape for array in arrays)
    return np.asarray(
        evaluate(Primitive(each.op, each.params, shapes, each.shape, each.dtype), arrays)
    )


def _inherited(each: Instruction, array: Array, inputs: list[_Value]) -> Array | None:
    """The NaN marks that an op passes from its inputs to its result, even if that is finite."""
    if all(value.marks is None for value in inputs):
        return None
    marks = [np.broadcast_to(_CLEAN, a.shape) if own is None else own for a, own in inputs]
    if each.op is Op.WHERE:
        return np.where(inputs[0].array, marks[1], marks[2])
    if each.op in ELEMENTWISE:
        return np.asarray(np.minimum.reduce(marks))
    earliest = min(map(_earliest, marks))
    if each.op is Op.CALL:
        # A sort keeps a NaN in one place. Where none shows, it may have affected any element.
        is_finite = np.isfinite(array)
        return np.where(is_finite & ~is_finite.all(), _CLEAN, earliest)
    # NaNs in the marked places show which elements of the result those reach.
    probes = [
        np.where(own == _CLEAN, 0, np.nan).astype(np.float32) if a.dtype in dtypes.INEXACT else a
        for (a, _), own in zip(inputs, marks, strict=True)
    ]
    return np.where(np.isnan(_computed(each, probes)), earliest, _CLEAN)


def _freshly_spoiled(each: Instruction, array: Array, operands: list[Array]) -> Array | None:
    """Where the op made a NaN from numbers, or an infinity from finite numbers."""
    if np.isfinite(array).all():
        return None
    floats = [operand for operand in operands if operand.dtype in dtypes.INEXACT]
    nans, infinities = np.isnan(array), np.isinf(array)
    for operand in floats:
        had_nan, had_either = np.isnan(operand), ~np.isfinite(operand)
        nans = nans & ~(had_nan if each.op in ELEMENTWISE else had_nan.any())
        infinities = infinities & ~(had_either if each.op in ELEMENTWISE else had_either.any())
    fresh = np.asarray(nans | infinities)
    return fresh if fresh.any() else None


def _finding(each: Instruction, array: Array, operands: list[Array], fresh: Array) -> str:
    name = op_name(each)
    if each.op in ELEMENTWISE:
        name += f"({', '.join(str(operand.flat[fresh.argmax()]) for operand in operands)})"
    return f"{name} gave {_first(array, fresh)}"


def _first(array: Array, bad: Array) -> str:
    index = list(map(int, np.unravel_index(bad.argmax(), bad.shape)))
    place = f" at {index} of" if index else " as"
    return f"{array[tuple(index)]}{place} {array.dtype}{list(array.shape)}"
