"""Kernels and programs that between them use every primitive, dtype and kind of mapping."""

import ml_dtypes
import numpy as np

import lazy
from lazy.devices.cuda.elementwise import templates
from lazy.fusion.ir.index import as_index
from lazy.fusion.ir.kernels import (
    Apply,
    Argument,
    Array,
    Constant,
    Kernel,
    Load,
    Role,
    Stage,
    Store,
)
from lazy.fusion.ir.terms import Loop
from lazy.graph import dtypes
from lazy.graph.ops import COMPARISONS, Op

DTYPES = sorted(dtypes.ALL, key=str)


def edge_values(dtype):
    if dtype == dtypes.bool_:
        return np.array([False, True])
    if dtype in dtypes.INTEGERS:
        info = np.iinfo(dtype)
        near = [0, 1, 2, 3, 7, 100, info.bits - 1, info.bits, info.max // 2, info.max - 1, info.max]
        candidates = {*near, *(-each for each in near), info.min}
        return np.array(sorted(each for each in candidates if each >= info.min), dtype)
    info = ml_dtypes.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.1, 0.5, 1, 1.5, 2.5, 3, 7, 41, 100, 2049]
    sizes += [1 + 2**-11 + 2**-40, 65519, 65520, 2**31, 2**32, 2**63, 2**64, info.max, np.inf]
    sizes = np.array([*map(float, sizes), np.nan])
    with np.errstate(over="ignore"):
        return np.concatenate([sizes, -sizes]).astype(dtype)


def elementwise_kernel(input_dtypes, size, formulas, arguments=()):
    """Stores each value that `formulas` makes of the inputs' elements."""
    loop = Loop((0,), size)
    inputs = [Array(Role.INPUT, slot, dtype, size) for slot, dtype in enumerate(input_dtypes)]
    values = formulas(*(Load(array, as_index(loop), None) for array in inputs))
    outputs = [Array(Role.OUTPUT, slot, value.dtype, size) for slot, value in enumerate(values)]
    stores = [Store(array, as_index(loop), values[array.slot], False) for array in outputs]
    stages = (Stage((), (), tuple(stores)),)
    return Kernel((loop,), stages, tuple(inputs), tuple(outputs), (), tuple(arguments))


def operand_slots(op, dtype):
    """Which of the inputs of `every_op` a primitive takes."""
    return (2, 0, 1) if op is Op.WHERE else (0, 1) if "{1}" in templates(dtype)[op] else (0,)


def every_op(dtype, size):
    """Its inputs are two arrays of the dtype, and a condition."""

    def formulas(*loads):
        return [
            Apply(
                op,
                tuple(loads[slot] for slot in operand_slots(op, dtype)),
                dtypes.bool_ if op in COMPARISONS else dtype,
            )
            for op in templates(dtype)
        ]

    return elementwise_kernel([dtype, dtype, dtypes.bool_], size, formulas)


def every_cast(dtype, size):
    return elementwise_kernel([dtype], size, lambda x: [Apply(Op.CAST, (x,), to) for to in DTYPES])


def every_scalar(dtype):
    """Stores each edge value as a literal, and then each as an argument."""
    values = edge_values(dtype)
    arguments = [Argument(slot, dtype) for slot in range(len(values))]
    literals = [Constant(value.tobytes(), dtype) for value in values]
    return elementwise_kernel([], 2, lambda: [*literals, *arguments], arguments)


def whole_numbers(shape, dtype=np.float32):
    """They sum exactly in any order."""
    return np.random.default_rng(0).integers(-3, 4, shape).astype(dtype)


def _picks(count, length):
    return np.random.default_rng(1).integers(0, length, count)


def _add_at(xp, base, updates):
    rows = _picks(len(updates), len(base))
    if xp is lazy:
        return lazy.scatter_add(base, rows, updates)
    np.add.at(base, rows, updates)
    return base


def _assign(xp, base, updates):
    base[_picks(len(updates), len(base))] = updates
    return base


def _staged(xp, x):
    shifted = (x - x.max(-1, keepdims=True)) % 7
    return shifted * shifted.sum(-1, keepdims=True)


# By name: a function of NumPy or lazy and the inputs, and the inputs' shapes.
PROGRAMS = {
    "wide elementwise": (lambda xp, x, y: x * y + x, (64, 128), (128,)),
    "ragged elementwise": (lambda xp, x: x[1:] * x[:-1], (5003,)),
    "transpose": (lambda xp, x: x.T + x.T, (67, 130)),
    "padding": (lambda xp, x: xp.pad(x, ((1, 2), (3, 0))), (33, 17)),
    "rows shorter than a warp": (lambda xp, x: x.sum(1), (37, 7)),
    "rows of a warp": (lambda xp, x: x.max(1), (37, 32)),
    "rows of two warps": (lambda xp, x: x.min(1), (37, 50)),
    "rows of a block": (lambda xp, x: x.sum(1), (9, 3000)),
    "a thread a row": (lambda xp, x: x.sum(1), (5000, 3)),
    "staged rows": (_staged, (130, 260)),
    "many rows with a value each": (lambda xp, x, y: (x * y).sum(1), (2051, 72), (2051, 1)),
    "columns": (lambda xp, x: x.sum(0), (700, 130)),
    "split sum": (lambda xp, x: x.sum(), (70001,)),
    "argmax": (lambda xp, x: x.argmax(1), (33, 130)),
    "any": (lambda xp, x: (x > 2).any(1), (33, 12)),
    "scan": (lambda xp, x: x.cumsum(1), (3, 700)),
    "gather": (lambda xp, x: x[_picks(70, 20)], (20, 64)),
    "few updates": (_add_at, (20, 8), (9, 8)),
    "many updates": (_add_at, (20, 8), (300, 8)),
    "many assignments": (_assign, (20, 8), (300, 8)),
    "vector product": (lambda xp, x, y: x @ y, (67, 130), (130,)),
    "packed matmul": (lambda xp, x, y: x[::-1, ::2] @ y, (20, 34), (17, 12)),
    "64-bit positions": (lambda xp, x: x + _far_positions(xp), (64,)),
}


def _far_positions(xp):
    far = lazy.arange(2**36)[:: 2**30] if xp is lazy else np.arange(0, 2**36, 2**30)
    return (far % 1000).astype(np.float32)


def run_program(name, xp, dtype=np.float32):
    function, *shapes = PROGRAMS[name]
    return np.asarray(function(xp, *(xp.asarray(whole_numbers(each, dtype)) for each in shapes)))
