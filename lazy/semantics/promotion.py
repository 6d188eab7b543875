"""Picks the dtype in which operands are combined, and the float to use where nobody chose one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from lazy.graph import build, dtypes
from lazy.graph.dtypes import HALVES, INEXACT, DType
from lazy.graph.node import Node
from lazy.scheduler.placement.pins import ambient_device, as_pin, pinned_device
from lazy.scheduler.precision import has_float64

Operand: TypeAlias = Node | complex


def default_float(device: str | None = None) -> DType:
    """The weak float of a device, or of the one that new work is pinned to."""
    pin = (device and as_pin(device)) or ambient_device()
    return dtypes.weak_float64 if has_float64(pin) else dtypes.weak_float32


def _placed(dtype: DType, operands: Sequence[Operand]) -> DType:
    """A weak dtype that no operand has, as the device that will compute it has it."""
    if not dtypes.is_weak(dtype):
        return dtype
    pins = (each.device for each in operands if isinstance(each, Node))
    return dtypes.promote(dtype, default_float(pinned_device() or next(filter(None, pins), None)))


def floating(*operands: Operand) -> DType:
    """The dtype that a float function gives for these operands."""
    dtype = common_dtype(operands)
    return dtype if dtype in INEXACT else _placed(dtypes.weak_float64, operands)


def double(*operands: Operand) -> DType:
    """The dtype of a function that NumPy computes in float64, or complex128, whatever it is given.

    It is weak, unless an operand is a chosen double.
    """
    dtype = floating(*operands)
    if dtypes.real_of(dtype) == dtypes.float64:
        return dtype
    return _placed(
        dtypes.weak_complex128 if dtype in dtypes.COMPLEX else dtypes.weak_float64, operands
    )


def common_dtype(operands: Sequence[Operand]) -> DType:
    """The dtype of arithmetic on the operands. If there are float tensors, they alone decide."""
    dtype, has_floats = dtypes.bool_, False
    for each in operands:
        if isinstance(each, Node) and each.dtype is not dtype:
            dtype = each.dtype if dtype is dtypes.bool_ else dtypes.promote(dtype, each.dtype)
            has_floats = has_floats or each.dtype in INEXACT
    for each in operands:
        if not isinstance(each, Node):
            dtype = dtypes.promote_with_scalar(dtype, each)
    return dtype if has_floats or dtype not in INEXACT else _placed(dtype, operands)


def working_dtype(operands: Sequence[Operand], result: DType) -> DType:
    """float32 if a half result has an operand that a half may not hold, such as 100,000."""
    if result in HALVES:
        for each in operands:
            if not isinstance(each, Node) or each.dtype not in (result, dtypes.bool_):
                return dtypes.float32
    return result


def joined_dtype(operands: Sequence[Operand]) -> DType:
    """The dtype that holds values which are only moved or compared, so integers too count."""
    if (common := common_dtype(operands)) not in INEXACT:
        return common
    dtype = common
    for each in operands:
        if isinstance(each, Node) and each.dtype in dtypes.INTEGERS:
            dtype = dtypes.holding(dtype, each.dtype)
    return dtype if dtype is common else _placed(dtype, operands)


def joined(pieces: Sequence[Node]) -> list[Node]:
    """The pieces of a join, in one dtype."""
    for each in pieces:
        if each.dtype is not pieces[0].dtype:
            break
    else:
        return [*pieces]
    dtype = joined_dtype(pieces)
    return [build.cast(each, dtype) for each in pieces]


def updating(target: DType, operand: Operand) -> Operand:
    """An operand of an in-place update, in a form that will not narrow a weak target."""
    if dtypes.is_weak(target) and isinstance(operand, Node) and operand.dtype in INEXACT:
        is_complex = operand.dtype in dtypes.COMPLEX
        return build.cast(operand, (dtypes.complex_of if is_complex else dtypes.real_of)(target))
    return operand


def moved(x: Node, pin: str | None) -> Node:
    """A tensor that is about to be pinned. A weak one takes that device's default."""
    if has_float64(pin) or not dtypes.is_weak(x.dtype):
        return x
    return build.cast(x, dtypes.promote(x.dtype, dtypes.weak_float32))


def require_cast(source: DType, target: DType, casting: Any) -> None:
    """Raises unless NumPy's rule of that name allows the cast."""
    if not np.can_cast(source, target, casting):
        raise TypeError(f"cannot cast {source} to {target} under the rule {casting!r}")
