"""A node of the DAG: one primitive applied to earlier nodes."""

from __future__ import annotations

import functools
import math
import struct
import weakref
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple, Protocol, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from lazy.graph import dtypes
from lazy.graph.dtypes import FLOATS, INEXACT, DType
from lazy.graph.ops import COMPARISONS, Op
from lazy.graph.threads import exclusive

Shape: TypeAlias = tuple[int, ...]
_pack_float32, _pack_float64 = struct.Struct("f").pack, struct.Struct("d").pack
_pack_int32 = struct.Struct("i").pack


class Origin(NamedTuple):
    """A line of the user's program."""

    file: str
    line: int
    scope: tuple[str, ...] = ()  # The modules or optimizer that it had called, outermost first.
    is_backward: bool = False  # Whether the node is part of the gradient of what it built.

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Budget(NamedTuple):
    limit: int
    spill_dir: str = ""


class Buffer(Protocol):
    """Realized elements, in the care of a device."""

    @property
    def location(self) -> str: ...

    @property
    def nbytes(self) -> int:
        """What the engine holds for it, which is nothing if the memory is borrowed."""

    def view(self, shape: Shape) -> NDArray[Any]:
        """The elements on the host, which the caller must not write."""


class Tracking(IntEnum):
    """Whether a gradient can flow through a node. A node takes the highest of its inputs'."""

    NONE = 0
    RELEASED = 1
    LIVE = 2


# Looking a member up costs a tenth of building a node.
_UNTRACKED, _LIVE = Tracking.NONE, Tracking.LIVE
_LITERAL, _SCALAR, _VARIABLE, _DETACH = Op.LITERAL, Op.SCALAR, Op.VARIABLE, Op.DETACH


class Varying:
    """A number that a trace follows, so that its replays can pass other values in its place."""

    def encoded(self, dtype: DType) -> bytes:
        raise NotImplementedError


class VaryingBits(bytes):
    """What such a number is encoded as."""

    def fixed(self) -> bytes:
        """The same bytes. From now on the trace holds only for them."""
        raise NotImplementedError


class Claim(weakref.ref["Node"]):
    """A tensor's reference to its node, by which the node counts the tensors that point at it."""

    __slots__ = ()


class _Clock:
    """Numbers the nodes in the order in which they are built."""

    __slots__ = ("ticks",)

    def __init__(self) -> None:
        self.ticks = 0


Clock = _Clock()  # Writing to a class would make the interpreter forget all it had learned of it.


class Node:
    """A value that never changes. Only where it is kept, and how much of its history, does."""

    __slots__ = (
        "__weakref__",
        "budget",
        "buffer",
        "device",
        "dtype",
        "heat",
        "hooks",
        "inputs",
        "op",
        "origin",
        "params",
        "serial",
        "shape",
        "tracking",
        "was_computed",
    )

    @exclusive
    def __init__(
        self, op: Op, inputs: tuple[Node, ...], shape: Shape, dtype: DType, params: Any = None
    ) -> None:
        self.op = op
        self.inputs = inputs
        self.shape = shape
        self.dtype = dtype
        self.params = params
        self.buffer: Buffer | None = None
        self.origin: Origin | None = None
        self.budget: Budget | None = None  # The one that a tensor was built under.
        self.hooks: Callable[[Node], Node] | None = None  # They may replace its gradient.
        self.was_computed = False  # By a plan. If it is still pending, that work would repeat.
        self.heat = 0  # How much tiny work has led to it; see `lazy.handle.heat`.

        # Markers share the serial of the node whose value they pass on.
        Clock.ticks = self.serial = Clock.ticks + 1
        tracking, device = _UNTRACKED, None
        for source in inputs:
            if source.tracking and source.tracking > tracking:
                tracking = source.tracking
            device = device or source.device
        differentiable = tracking and dtype in INEXACT and op is not _DETACH
        self.tracking: Tracking = tracking if differentiable else _UNTRACKED
        self.device: str | None = device

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    # How many tensors point here. It guides choices, and no result depends on it.
    handles: int = property(weakref.getweakrefcount)  # type: ignore[assignment]

    def with_inputs(self, inputs: Sequence[Node]) -> Node:
        """The same op on other inputs, as if the same line had built it."""
        other = Node(self.op, tuple(inputs), self.shape, self.dtype, self.params)
        other.origin, other.budget, other.hooks = self.origin, self.budget, self.hooks
        other.device, other.tracking, other.serial = self.device, self.tracking, self.serial
        return other

    def store(self, buffer: Buffer) -> None:
        self.buffer = buffer
        self.shed_history()

    def shed_history(self) -> None:
        """Lets go of a realized node's inputs, unless a gradient may still flow to them."""
        if self.buffer is not None and (self.tracking is not _LIVE or self.op is _VARIABLE):
            self.inputs = ()

    def __repr__(self) -> str:
        return f"<{self.op} {self.dtype}{list(self.shape)}>"

    # Arithmetic for rules and rewrites. Unlike a Tensor's, it neither broadcasts nor promotes.
    def __add__(self, other: Node | float) -> Node:
        return apply(Op.ADD, self, other)

    def __sub__(self, other: Node | float) -> Node:
        return apply(Op.SUBTRACT, self, other)

    def __rsub__(self, other: float) -> Node:
        return apply(Op.SUBTRACT, other, self)

    def __mul__(self, other: Node | float) -> Node:
        return apply(Op.MULTIPLY, self, other)

    def __truediv__(self, other: Node | float) -> Node:
        return apply(Op.DIVIDE, self, other)

    def __neg__(self) -> Node:
        return apply(Op.NEGATIVE, self)

    def __invert__(self) -> Node:
        return apply(Op.INVERT, self)

    def __and__(self, other: Node) -> Node:
        return apply(Op.AND, self, other)

    def __or__(self, other: Node) -> Node:
        return apply(Op.OR, self, other)

    def __lt__(self, other: Node | float) -> Node:
        return apply(Op.LESS, self, other)

    def __gt__(self, other: Node | float) -> Node:
        return apply(Op.LESS, other, self)

    def equals(self, other: Node | float) -> Node:
        return apply(Op.EQUAL, self, other)


def apply(op: Op, *operands: Node | float) -> Node:
    """An elementwise node. Numbers become literals like the node beside them."""
    model: Any = operands[-1]
    if type(model) is not Node:
        model = [each for each in operands if type(each) is Node][-1]
    shape, dtype = model.shape, model.dtype
    inputs: tuple[Any, ...] = ()
    for each in operands:
        inputs += (each if isinstance(each, Node) else literal(each, shape, dtype),)
    return Node(op, inputs, shape, dtypes.bool_ if op in COMPARISONS else dtype)


def literal(value: float, shape: Shape, dtype: DType) -> Node:
    """A constant that is part of the program's structure."""
    return Node(_LITERAL, (), shape, dtype, encode(value, dtype))


def scalar(value: float, shape: Shape, dtype: DType) -> Node:
    """A constant that may change from run to run without a new plan."""
    is_varying = type(value) is not float and issubclass(type(value), Varying)
    bits = cast(Varying, value).encoded(dtype) if is_varying else encode(value, dtype)
    return Node(_SCALAR, (), shape, dtype, bits)


def encode(value: float, dtype: DType) -> bytes:
    """Constants are kept as bytes, under which -0.0 differs from 0.0 and NaN equals itself."""
    if type(value) is float:
        if dtype is dtypes.float32 and -1e38 < value < 1e38:
            return _pack_float32(value)
        if dtype is dtypes.weak_float64 or dtype is dtypes.float64:
            return _pack_float64(value)
    elif type(value) is int:
        is_index = dtype is dtypes.int32 and 0 <= value < 1 << 31
        return _pack_int32(value) if is_index else _encoded_int(value, dtype)
    return _encoded(value, dtype)


def _encoded(value: float, dtype: DType) -> bytes:
    if dtype not in FLOATS:
        return np.array(value, dtype).tobytes()
    if abs(value) < 65504:  # No float dtype overflows here, and errstate is slow.
        return np.array(float(value), dtype).tobytes()
    with np.errstate(over="ignore"):
        return np.array(float(value), dtype).tobytes()


_encoded_int = functools.lru_cache(maxsize=1024)(_encoded)


def decode(bits: bytes, dtype: DType) -> Any:
    return np.frombuffer(bits, dtype)[0]
