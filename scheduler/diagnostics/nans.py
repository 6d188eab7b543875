"""Finds the op that first makes a NaN or an infinity, before a plan runs.

Fused kernels keep no intermediate values, so the program is run beforehand, op by op, in NumPy.
Each element is marked with the number of the op that spoiled it, if one did. A mark that reaches a
result is a fault. One that a `where` leaves behind is not, which spares masks and guarded formulas.
"""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lazy.devices.numpy.meanings import evaluate
from lazy.fusion.ir.kernels import Primitive
from lazy.graph import dtypes
from lazy.graph.calls import Signature, routine_of
from lazy.graph.library import Reinterpret
from lazy.graph.node import Node, Origin
from lazy.graph.ops import CONSTANTS, ELEMENTWISE, Op
from lazy.graph.primitives import STRUCTURAL
from lazy.scheduler.capture.program import Captured, Instruction
from lazy.scheduler.control.bodies import captured_at
from lazy.scheduler.control.routines import Control, Scan, While, control_of
from lazy.scheduler.diagnostics.describe import op_name, source_line
from lazy.scheduler.diagnostics.watchers import watching
from lazy.scheduler.schedule import Scheduled

Array = NDArray[Any]
_CLEAN = np.iinfo(np.int64).max
_MARKS_PER_NODE = 1 << 24  # A loop has one for each fault in its turns.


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


class _Finding(NamedTuple):
    text: str
    origin: Origin | None
    node: Node  # The op, or the outermost loop that it is in.


class _Search:
    def __init__(self, captured: Captured) -> None:
        self.captured = captured
        self.findings: dict[int, _Finding] = {}  # What each op did, by its mark.
        self.given_infinity: int | None = None  # The first input that holds one.
        self.loop: Node | None = None  # The outermost one that is running.
        self.turns: list[int] = []  # Of each that is.

    def run(self) -> None:
        results = self._outputs(self.captured, None)
        culprit = min((_earliest(each.marks) for each in results), default=_CLEAN)
        # An input's infinity, as in an additive mask, is at fault only if it comes out again.
        if self.given_infinity is not None and culprit == _CLEAN:
            comes_out = any(a.dtype in dtypes.INEXACT and np.isinf(a).any() for a, _ in results)
            culprit = self.given_infinity if comes_out else _CLEAN
        if culprit != _CLEAN:
            raise self._fault(culprit)

    def _outputs(self, captured: Captured, arguments: Sequence[_Value] | None) -> list[_Value]:
        """Those of the whole program, or of a body that is given arguments."""
        program = captured.program
        readers = Counter(source for each in program.instructions for source in each.inputs)
        readers.update(program.outputs)
        values: dict[int, Any] = {}  # A _Value, a list for a loop, or a call's _Results.
        for position, each in enumerate(program.instructions):
            node, inputs = captured.nodes[position], [values[n] for n in each.inputs]
            if each.op is Op.DATA:
                values[position] = arguments[each.params] if arguments else self._given(node, each)
            elif each.op in (Op.COPY, Op.CHECKED):
                values[position] = inputs[0]
            elif control := control_of(each):
                outer, self.loop = self.loop, self.loop or node
                values[position] = self._control(control, captured, position, inputs)
                self.loop = outer
            elif isinstance(each.params, Signature):
                values[position] = _Results(each, inputs)
            elif each.op is Op.RESULT:
                (call,) = inputs
                is_loop = isinstance(call, list)
                values[position] = call[each.params] if is_loop else self._result(node, each, call)
            else:
                own = (
                    each._replace(params=captured.scalars[each.params])
                    if each.op is Op.SCALAR
                    else each
                )
                values[position] = self._marked(
                    node, own, _computed(own, [a for a, _ in inputs]), inputs
                )
            readers.subtract(each.inputs)
            for source in {source for source in each.inputs if not readers[source]}:
                del values[source]
        return [values[position] for position in program.outputs]

    def _control(
        self, control: Control, captured: Captured, position: int, inputs: list[_Value]
    ) -> list[_Value]:
        arrays = inputs[: control.array_count(len(inputs))]
        if not isinstance(control, Scan | While):
            number = int(np.clip(arrays[0].array, 0, len(control.bodies) - 1))
            return self._outputs(captured_at(captured, [(position, number)]), arrays[1:])
        body, constants = captured_at(captured, [(position, 0)]), arrays[: control.constants]

        def turn(number: int, arguments: list[_Value]) -> list[_Value]:
            self.turns.append(number)
            results = self._outputs(body, constants + arguments)
            self.turns.pop()
            return results

        carries = arrays[control.constants :]
        if isinstance(control, While):
            numbers = itertools.count()
            while carries[0].array:
                carries = turn(next(numbers), carries)
            return carries
        carries, sequences, entries = carries[: control.carries], carries[control.carries :], {}
        for number in range(control.length)[:: -1 if control.is_reversed else 1]:
            taken = [_Value(a[number], m if m is None else m[number]) for a, m in sequences]
            results = turn(number, carries + taken)
            carries, entries[number] = results[: control.carries], results[control.carries :]
        stacks = zip(*(entries[number] for number in range(control.length)), strict=True)
        return [*carries, *map(_stacked, stacks)]

    def _mark(self, node: Node, text: str) -> int:
        """Records what an op did. Marks are in the order in which the ops were built and run."""
        mark = (self.loop or node).serial * _MARKS_PER_NODE
        if self.loop:
            mark += min(len(self.findings), _MARKS_PER_NODE - 1)
            text += "".join(f", in turn {number}" for number in self.turns)
        self.findings[mark] = _Finding(text, node.origin, self.loop or node)
        return mark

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
            mark = self._mark(node, _finding(each, array, arrays, fresh))
            marks = np.minimum(np.where(fresh, mark, _CLEAN), _CLEAN if marks is None else marks)
        return _Value(array, None if _earliest(marks) == _CLEAN else marks)

    def _given(self, node: Node, each: Instruction) -> _Value:
        buffer = self.captured.data[each.params].buffer
        assert buffer is not None
        array = buffer.view(each.shape)
        if each.dtype not in dtypes.INEXACT or np.isfinite(array).all():
            return _Value(array, None)
        is_nan = np.isnan(array)
        bad = is_nan if is_nan.any() else np.isinf(array)
        mark = self._mark(node, f"an input already held {_first(array, bad)}")
        if self.given_infinity is None and np.isinf(array).any():
            self.given_infinity = mark
        return _Value(array, np.where(is_nan, mark, _CLEAN) if is_nan.any() else None)

    def _fault(self, mark: int) -> NanFault:
        finding, origin, node = self.findings[mark]
        lines = [finding]
        if origin:
            role = "in the gradient of" if origin.is_backward else "built at"
            inside = f", in {'.'.join(origin.scope)}" if origin.scope else ""
            lines += [f"  {role} {origin}{inside}", f"    {source_line(origin)}"]
        fault = NanFault("\n".join(lines).rstrip())
        fault.node = node
        return fault


def _stacked(entries: Sequence[_Value]) -> _Value:
    array = np.stack([each.array for each in entries])
    if all(each.marks is None for each in entries):
        return _Value(array, None)
    return _Value(array, np.stack([_marks_of(each) for each in entries]))


def _marks_of(value: _Value) -> Array:
    return np.broadcast_to(_CLEAN if value.marks is None else value.marks, value.array.shape)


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
    marks = list(map(_marks_of, inputs))
    if each.op is Op.WHERE:
        return np.where(inputs[0].array, marks[1], marks[2])
    if each.op in ELEMENTWISE:
        return np.asarray(np.minimum.reduce(marks))
    earliest = min(map(_earliest, marks))
    if each.op is Op.CALL:
        # A sort keeps a NaN in one place. Where none shows, it may have affected any element.
        is_finite = np.isfinite(array)
        shows = routine_of(each.params).picks or not is_finite.all()
        return np.where(is_finite & shows, _CLEAN, earliest)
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
