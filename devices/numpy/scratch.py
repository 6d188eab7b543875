"""Bounds what NumPy allocates for one primitive, beside its result."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lazy.devices.numpy.meanings import ELEMENTWISE_MEANINGS
from lazy.graph import dtypes
from lazy.graph.calls import ArrayType, Signature
from lazy.graph.ops import Op
from lazy.graph.primitives.basics import is_small_part

_CLAMPING_BYTES = 24  # For each index: it is widened, and bounded on either side.
_GROUPING_BYTES = 80  # For each index, to find the distinct ones and their places.
_FORMULA_ARRAYS = 4  # The temporaries of an op that is not one ufunc, beside its widened inputs.


def scratch_bytes(op: Op, params: Any, inputs: Sequence[ArrayType], result: ArrayType) -> int:
    size, given = math.prod(result.shape), [math.prod(each.shape) for each in inputs]
    width = max(4, *(each.dtype.itemsize for each in (result, *inputs)))
    has_halves = any(each.dtype in dtypes.HALVES for each in (result, *inputs))
    total = 2 * max(8, width) if result.dtype in dtypes.COMPLEX else 8  # The bytes of a long sum.
    match op:
        case Op.CALL if type(params) is Signature:
            return params.routine.scratch_bytes(inputs, params.results)
        case Op.CALL | Op.SPECIAL:
            return int(params.scratch_bytes(inputs, [result]))
        case Op.IOTA:
            return 8 * size
        case Op.REDUCE:
            return (total + width) * size
        case Op.CUMSUM | Op.CONCAT | Op.WHERE:  # The result may be in another order than C's.
            return (1 + 2 * has_halves) * width * size
        case Op.GATHER:
            return width * size + _CLAMPING_BYTES * sum(given[1:])
        case Op.SCATTER if params is None:
            return _CLAMPING_BYTES * sum(given[2:])
        case Op.SCATTER:
            is_grouped = is_small_part(given[1], size)
            totals = (total + 2 * width) * (given[1] if is_grouped else size)
            indices = (_CLAMPING_BYTES + is_grouped * _GROUPING_BYTES) * sum(given[2:])
            return totals + total * given[1] + indices
        case Op.ADD_SLICE:
            return width * given[1]
        case Op.SEGMENTS:
            return total * (given[0] + 3 * size) + 2 * _CLAMPING_BYTES * given[1]
        case Op.MATMUL:  # What BLAS cannot read in place is copied.
            return width * (size + sum(given))
        case Op.CONVOLVE:
            return 2 * width * (size + sum(given))
    if (meaning := ELEMENTWISE_MEANINGS.get(op)) is None:
        return 0
    widening = has_halves * 4 * (len(inputs) + 1) * size
    if isinstance(meaning, np.ufunc) or op is Op.CAST:
        return widening
    return widening + (_FORMULA_ARRAYS + len(inputs)) * width * size
