"""The interpreter's step for each primitive, which gives the value that the `numpy` device would.

A value is an array or a NumPy scalar that broadcasts to its node's shape. So constants and
broadcasts cost nothing until a primitive needs every element in its place.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextvars import Context, ContextVar, copy_context
from typing import Any, TypeAlias, cast

import numpy as np

from lazy.devices.numpy.meanings import ELEMENTWISE_MEANINGS
from lazy.devices.usage import LEAST_MAPPED_BYTES
from lazy.graph.calls import Signature
from lazy.graph.dtypes import COMPLEX, HALVES, DType, accumulator, bool_
from lazy.graph.node import Node, Shape
from lazy.graph.ops import MARKERS, Op
from lazy.graph.primitives import STRUCTURAL
from lazy.graph.primitives.record import WriteRules
from lazy.scheduler.interpreter.buffers import new_array
from lazy.scheduler.requests.results import IndexFault

Values: TypeAlias = dict[Node, Any]
Evaluate: TypeAlias = Callable[[Node, Values], Any]

UFUNCS = {op: each for op, each in ELEMENTWISE_MEANINGS.items() if isinstance(each, np.ufunc)}
_WHOLE = slice(None)
_FEW_INDICES = 32  # Python finds the extremes of so many sooner than NumPy does.


def _quiet_errors() -> tuple[ContextVar[Any], Any]:
    with np.errstate(all="ignore"):
        (setting,) = copy_context().items()
    return setting


_errors, _ignored = Context().run(_quiet_errors)
# For the rest of a context. Entering `np.errstate` would take a tenth of a small request.
ignore_float_errors = functools.partial(_errors.set, _ignored)


def expanded(value: Any, shape: Shape) -> Any:
    """The value with every element of the shape, which is read-only where any repeat."""
    if value.shape == shape:
        return value
    if value.size != 1:
        return np.broadcast_to(value, shape)
    return np.ndarray(shape, value.dtype, value.tobytes(), 0, (0,) * len(shape))


def operands(node: Node, values: Values) -> list[Any]:
    arrays = []
    for source in node.inputs:
        value = values[source]
        arrays.append(value if value.shape == source.shape else expanded(value, source.shape))
    return arrays


def window_of(node: Node, lengths: Shape, values: Values) -> tuple[slice, ...]:
    """The part of its base that a slice reads, or that a write to one changes."""
    key, inputs, place = [_WHOLE] * len(lengths), node.inputs, -len(node.params)
    for axis, step in node.params:
        start = values[inputs[place]].item()
        stop = start + lengths[axis] * step
        key[axis] = slice(start, stop if stop >= 0 else None, step)
        place += 1
    return tuple(key)


def assignment_of(write: Node, values: Values) -> tuple[Any, Any]:
    """The key and the new values with which NumPy makes a write's change to its base."""
    if write.op is Op.UPDATE_SLICE:
        part = write.inputs[1]
        return window_of(write, part.shape, values), values[part]
    rules = cast(WriteRules, STRUCTURAL[write.op])
    return rules.assignment(write.params, operands(write, values))


@functools.lru_cache(maxsize=4096)
def number(bits: bytes, dtype: DType) -> Any:
    return np.ndarray((), dtype, bits)  # A ufunc takes this sooner than it does a scalar.


def _constant(node: Node, values: Values) -> Any:
    return number(node.params, node.dtype)


def _iota(node: Node, values: Values) -> Any:
    return np.arange(node.shape[0], dtype=node.dtype)


def _same(node: Node, values: Values) -> Any:
    return values[node.inputs[0]]


def _checked(node: Node, values: Values) -> Any:
    indices, bounds = values[node.inputs[0]], node.params
    if 0 not in node.shape:
        if indices.size > _FEW_INDICES:
            extremes = int(indices.max()), int(indices.min())
        else:
            extremes = max(few := indices.ravel().tolist()), min(few)
        for index in extremes:
            if not bounds.lowest <= index < bounds.size:
                raise IndexFault(bounds.complaint(index, node.origin), node, bounds.error)
    return indices


def _elementwise(node: Node, values: Values) -> Any:
    """Halves are computed in float32, and rounded once."""
    arrays = [values[source] for source in node.inputs]
    wide = [np.asarray(array, accumulator(array.dtype)) for array in arrays]
    return np.asarray(ELEMENTWISE_MEANINGS[node.op](*wide)).astype(node.dtype, copy=False)


def _unary(ufunc: np.ufunc) -> Evaluate:
    def step(node: Node, values: Values) -> Any:
        if node.dtype in HALVES:
            return _elementwise(node, values)
        return ufunc(values[node.inputs[0]])

    return step


def _binary(ufunc: np.ufunc) -> Evaluate:
    def step(node: Node, values: Values) -> Any:
        if node.dtype in HALVES:
            return _elementwise(node, values)
        left, right = node.inputs
        return ufunc(values[left], values[right])

    return step


def into_pool(node: Node, values: Values) -> Any:
    """The step of a ufunc whose result may be large."""
    if node.dtype in HALVES or node.nbytes < LEAST_MAPPED_BYTES:
        return STEPS[node.op](node, values)
    arrays = [values[source] for source in node.inputs]
    return UFUNCS[node.op](*arrays, out=new_array(np.broadcast(*arrays).shape, node.dtype))


def _where(node: Node, values: Values) -> Any:
    condition, chosen, otherwise = node.inputs
    return np.where(values[condition], values[chosen], values[otherwise])


def _special(node: Node, values: Values) -> Any:
    found = node.params.run(np, *[values[each] for each in node.inputs])
    return found.astype(node.dtype, copy=False)


def _cast(node: Node, values: Values) -> Any:
    value = values[node.inputs[0]]
    if value.dtype in COMPLEX and node.dtype not in COMPLEX and node.dtype != bool_:
        value = value.real
    elif value.dtype in HALVES:
        value = value.astype(np.float32)
    return value.astype(node.dtype)


def _imag(node: Node, values: Values) -> Any:
    return values[node.inputs[0]].imag


def _complex(node: Node, values: Values) -> Any:
    real, imag = node.inputs
    return _paired(values[real], values[imag], node.dtype)


def _paired(real: Any, imag: Any, dtype: DType) -> Any:
    result = np.empty(np.broadcast(real, imag).shape, dtype)
    result.real, result.imag = real, imag
    return result


def _reshape(node: Node, values: Values) -> Any:
    (source,) = node.inputs
    if (value := values[source]).shape == source.shape:
        return value.reshape(node.shape)
    if value.size == 1:
        return value.reshape(())
    return expanded(value, source.shape).reshape(node.shape)


def _permute(node: Node, values: Values) -> Any:
    value = values[node.inputs[0]]
    return value.transpose(node.params) if value.shape else value


def _slice(node: Node, values: Values) -> Any:
    source = node.inputs[0]
    if (value := values[source]).shape != source.shape:
        value = expanded(value, source.shape)
    return value[window_of(node, node.shape, values)]


def _structural(node: Node, values: Values) -> Any:
    if 0 in node.shape:
        return np.empty(node.shape, node.dtype)
    result = STRUCTURAL[node.op].evaluate(node.params, node.shape, operands(node, values))
    return result.astype(node.dtype, copy=False)


def _summing(node: Node, values: Values) -> Any:
    """Complex numbers are summed a part at a time, which widens long sums as for any float."""
    if node.dtype not in COMPLEX or node.params is None or 0 in node.shape:
        return _structural(node, values)
    arrays, rules = operands(node, values), STRUCTURAL[node.op]
    real, imag = (
        [getattr(array, part) if array.dtype in COMPLEX else array for array in arrays]
        for part in ("real", "imag")
    )
    sums = [rules.evaluate(node.params, node.shape, each) for each in (real, imag)]
    return _paired(sums[0], sums[1], node.dtype)


def _call(node: Node, values: Values) -> Any:
    if type(node.params) is Signature and not node.size:
        return [np.empty(*each) for each in node.params.results]
    if not node.size:
        return np.empty(node.shape, node.dtype)
    arrays = [np.asarray(each).view() for each in operands(node, values)]
    for array in arrays:
        array.flags.writeable = False
    result = STRUCTURAL[Op.CALL].evaluate(node.params, node.shape, arrays)
    return result if type(node.params) is Signature else result.astype(node.dtype, copy=False)


def _result(node: Node, values: Values) -> Any:
    return values[node.inputs[0]][node.params].astype(node.dtype, copy=False)


STEPS: dict[Op, Evaluate] = {
    **dict.fromkeys(STRUCTURAL, _structural),
    **dict.fromkeys(ELEMENTWISE_MEANINGS, _elementwise),
    **{op: _unary(each) if each.nin == 1 else _binary(each) for op, each in UFUNCS.items()},
    **dict.fromkeys([*MARKERS, Op.COPY, Op.BROADCAST], _same),
    **dict.fromkeys([Op.REDUCE, Op.CUMSUM, Op.SCATTER, Op.SEGMENTS], _summing),
    Op.LITERAL: _constant,
    Op.SCALAR: _constant,
    Op.IOTA: _iota,
    Op.CHECKED: _checked,
    Op.WHERE: _where,
    Op.SPECIAL: _special,
    Op.CAST: _cast,
    Op.IMAG: _imag,
    Op.COMPLEX: _complex,
    Op.RESHAPE: _reshape,
    Op.PERMUTE: _permute,
    Op.SLICE: _slice,
    Op.CALL: _call,
    Op.RESULT: _result,
}
POOLING_STEPS = STEPS | dict.fromkeys(UFUNCS, into_pool)
