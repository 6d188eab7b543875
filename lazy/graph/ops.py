"""The primitives. Everything else, from softmax to AdamW, is composed of these."""

from __future__ import annotations

from enum import StrEnum, auto

from lazy.graph.dtypes import DType, extremes


class Op(StrEnum):
    """Each comment gives a primitive's inputs and then, after a semicolon, its `params`."""

    DATA = auto()  # An array that came from outside.
    LITERAL = auto()  # ; the bytes of a value that fills the shape, compiled into kernels
    SCALAR = auto()  # ; the same, but passed to kernels at run time
    IOTA = auto()  # 0, 1, 2, ... along its one axis.

    # These pass their input through, and leave no work in a plan.
    VARIABLE = auto()  # x; a weak reference to the tensor whose `.grad` backward() fills
    IDENTITY = auto()  # x; what it marks, such as an argument of grad()
    DETACH = auto()  # x. Stops gradients.
    CHECKED = auto()  # indices; the Bounds outside which realizing them raises an error

    COPY = auto()  # x, brought into the memory of the node's own device

    # Elementwise. Inputs have the result's shape, and one dtype apart from WHERE's condition.
    CAST = auto()  # From complex to float, this takes the real part.
    IMAG = auto()
    COMPLEX = auto()  # the real and imaginary parts
    NEGATIVE = auto()
    ABS = auto()
    INVERT = auto()
    FLOOR = auto()
    ROUND = auto()
    SQRT = auto()
    RECIPROCAL = auto()
    EXP = auto()
    EXPM1 = auto()
    LOG = auto()
    LOG1P = auto()
    LOG2 = auto()
    SIN = auto()
    COS = auto()
    TAN = auto()
    TANH = auto()
    SIGMOID = auto()
    ERF = auto()
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    FLOOR_DIVIDE = auto()
    REMAINDER = auto()
    POWER = auto()
    ATAN2 = auto()
    MAXIMUM = auto()
    MINIMUM = auto()
    COPYSIGN = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    LEFT_SHIFT = auto()
    RIGHT_SHIFT = auto()
    LESS = auto()
    LESS_EQUAL = auto()
    EQUAL = auto()
    WHERE = auto()
    SPECIAL = auto()  # its arguments, of float32 or float64; the SpecialFunction
    THREEFRY = auto()  # two key words, two counter words. The first word of Threefry-2x32-20.

    RESHAPE = auto()  # x
    PERMUTE = auto()  # x; the order of its axes
    BROADCAST = auto()  # x, of the same rank
    WINDOW = auto()  # x; (axis, step, dilation). The axis becomes two: windows, and places in one.
    SLICE = auto()  # x, a start for each sliced axis; the Window
    UPDATE_SLICE = auto()  # base, x, a start for each sliced axis; the Window that x replaces
    ADD_SLICE = auto()  # The same, but x is added to what is there.
    CONCAT = auto()  # the pieces; the axis
    GATHER = auto()  # x, indices of one shape for its leading axes
    SCATTER = auto()  # base, updates, indices as for GATHER; ADD, or None to overwrite

    REDUCE = auto()  # x; (ADD, MULTIPLY, MAXIMUM or MINIMUM, the axes, which stay with length one)
    CUMSUM = auto()  # x; the axis of a running sum
    SEGMENTS = auto()  # x, starts, stops; (ADD, MAXIMUM or MINIMUM, whether all are short)
    MATMUL = auto()  # two stacks of matrices with the same batch shape
    CONVOLVE = auto()  # two of a convolution's input, weight and output; the Convolution
    CALL = auto()  # any arrays; the Routine that a library runs on them, or a Signature
    RESULT = auto()  # a CALL with several results; the position of one of them


def _span(first: Op, last: Op) -> frozenset[Op]:
    members = list(Op)
    return frozenset(members[members.index(first) : members.index(last) + 1])


CONSTANTS = _span(Op.LITERAL, Op.SCALAR)
MARKERS = _span(Op.VARIABLE, Op.DETACH)
MOVES = _span(Op.RESHAPE, Op.SCATTER)  # These only rearrange, repeat or add their inputs' elements.
ELEMENTWISE = _span(Op.CAST, Op.THREEFRY)
TRANSCENDENTAL = _span(Op.EXP, Op.ERF) | {Op.POWER, Op.ATAN2}
COMPARISONS = _span(Op.LESS, Op.EQUAL)
VIEWS = _span(Op.RESHAPE, Op.SLICE)
PRODUCTS = _span(Op.MATMUL, Op.CONVOLVE)  # Each input's gradient is a product with the other.
WRITES = frozenset({Op.UPDATE_SLICE, Op.ADD_SLICE, Op.SCATTER})


def identity_of(combine: Op, dtype: DType) -> float:
    """The value that a reduction starts from."""
    lowest, highest = extremes(dtype)
    return {Op.ADD: 0, Op.MULTIPLY: 1, Op.MAXIMUM: lowest, Op.MINIMUM: highest}[combine]
