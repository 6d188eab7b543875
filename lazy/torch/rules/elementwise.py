"""Elementwise ops. Each computes in the dtype that PyTorch promotes its operands to."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from lazy import functions as xp
from lazy import special
from lazy.functions.checks import required
from lazy.graph import build, dtypes
from lazy.graph.dtypes import DType
from lazy.graph.ops import Op
from lazy.nn import functional as F
from lazy.semantics.arithmetic import elementwise
from lazy.tensor import Tensor
from lazy.torch.host import DTYPES, TORCH_DTYPES
from lazy.torch.rules.table import RULES, Wanted, cast, filled, gradients, rule, wide

_SAME_IN_NUMPY = """acos acosh asin asinh atan atan2 atanh bitwise_and bitwise_or bitwise_xor ceil
    copysign cos cosh erf exp exp2 expm1 floor fmax fmin hypot log log10 log1p log2 maximum minimum
    nextafter reciprocal sigmoid sin sinh sqrt tan tanh trunc"""
_SAME_IN_SCIPY = "digamma erfc erfinv i0 xlogy"
_PREFIXED_IN_PYTORCH = {
    "special_": "entr erfcx i0e i1 i1e log_ndtr ndtri xlog1py",
    "special_bessel_": "j0 j1 y0 y1",
    "special_modified_bessel_": "i0 i1 k0 k1",
}
# Complex numbers are left to PyTorch, apart from their arithmetic.
_ON_COMPLEX = {"add", "sub", "rsub", "mul", "neg"}


def _operand(value: Any, dtype: DType) -> Any:
    if isinstance(value, Tensor):
        return cast(value, dtype)
    return filled(value, (), dtype) if isinstance(value, int | float | complex) else value


def _promoting(name: str, formula: Callable[..., Tensor]) -> Callable[..., Any]:
    def build_op(out: Wanted, *args: Any, **kwargs: Any) -> Any:
        if out.dtype in dtypes.COMPLEX and name not in _ON_COMPLEX:
            return NotImplemented
        dtype = dtypes.accumulator(out.dtype)
        if dtype is not out.dtype:  # A tensor of another dtype is rounded to the half first.
            args = tuple(cast(x, out.dtype) if getattr(x, "ndim", 0) else x for x in args)
        return formula(*[_operand(each, dtype) for each in args], **kwargs)

    return build_op


def _scaled(x: Tensor, factor: Any) -> Tensor:
    return x if type(factor) is int and factor == 1 else x * _operand(factor, x.dtype)


def _nonzero(divisor: Tensor) -> Tensor:
    if divisor.dtype in dtypes.INEXACT:
        return divisor
    if divisor._node.op is Op.SCALAR:
        if not any(divisor._node.params):
            raise ZeroDivisionError
        return divisor
    return required(divisor, divisor != 0, "ZeroDivisionError", RuntimeError)


def _fmod(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype in dtypes.FLOATS:
        return xp.copysign(abs(x) % abs(y), x)
    rest = x % _nonzero(y)
    return xp.where((rest != 0) & ((x < 0) != (y < 0)), rest - y, rest)


def _divide(x: Tensor, y: Tensor, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode is None:
        return x / y
    if rounding_mode == "floor":
        return _floor_divide(x, y)
    return xp.trunc(x / y) if x.dtype in dtypes.FLOATS else (x - _fmod(x, y)) // y


def _floor_divide(x: Tensor, y: Tensor) -> Tensor:
    return Tensor._of(elementwise(Op.FLOOR_DIVIDE, x._node, _nonzero(y)._node))


def _lerp(start: Tensor, end: Tensor, weight: Tensor) -> Tensor:
    gap = end - start
    return xp.where(abs(weight) < 0.5, start + weight * gap, end - gap * (1 - weight))


def _clamp(x: Tensor, min: Tensor | None = None, max: Tensor | None = None) -> Tensor:
    x = x if min is None else xp.maximum(x, min)
    return x if max is None else xp.minimum(x, max)


def _silu_gradient(g: Tensor, x: Tensor) -> Tensor:
    gate = xp.sigmoid(x)
    return g * gate * (1 + x * (1 - gate))


def _shrink_gradient(g: Tensor, x: Tensor, limit: Tensor) -> Tensor:
    return xp.where(abs(x) <= limit, 0, g)


_FORMULAS: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(xp, name) for name in _SAME_IN_NUMPY.split()},
    "add": lambda x, y, alpha=1: x + _scaled(y, alpha),
    "sub": lambda x, y, alpha=1: x - _scaled(y, alpha),
    "rsub": lambda x, y, alpha=1: y - _scaled(x, alpha),
    "mul": operator.mul,
    "neg": operator.neg,
    "div": _divide,
    "floor_divide": _floor_divide,
    "remainder": lambda x, y: x % _nonzero(y),
    "fmod": _fmod,
    "bitwise_not": operator.invert,
    "bitwise_left_shift": operator.lshift,
    "bitwise_right_shift": operator.rshift,
    "__lshift__": operator.lshift,
    "__rshift__": operator.rshift,
    **{name: getattr(special, name) for name in _SAME_IN_SCIPY.split()},
    **{
        prefix + name: getattr(special, name)
        for prefix, names in _PREFIXED_IN_PYTORCH.items()
        for name in names.split()
    },
    "special_scaled_modified_bessel_k0": special.k0e,
    "special_scaled_modified_bessel_k1": special.k1e,
    "igamma": special.gammainc,
    "igammac": special.gammaincc,
    "lgamma": xp.gammaln,
    "rsqrt": lambda x: 1 / xp.sqrt(x),
    "round.default": xp.rint,
    "sign": lambda x: x if x.dtype == dtypes.bool_ else cast(x > 0, x.dtype) - cast(x < 0, x.dtype),
    "clamp": _clamp,
    "clamp_min": xp.maximum,
    "clamp_max": xp.minimum,
    "lerp": _lerp,
    "addcmul": lambda x, a, b, value=1: x + _scaled(a, value) * b,
    "addcdiv": lambda x, a, b, value=1: x + _scaled(a, value) / b,
    "relu": lambda x: xp.maximum(x, 0),
    "silu": F.silu,
    "gelu": F.gelu,
    "threshold_backward": lambda g, x, threshold: xp.where(x <= threshold, 0, g),
    "hardshrink_backward": _shrink_gradient,
    "softshrink_backward": _shrink_gradient,
    "silu_backward": _silu_gradient,
    "gelu_backward": lambda g, x, approximate="none": gradients(
        functools.partial(F.gelu, approximate=approximate), [x], g
    )[0],
    "sigmoid_backward": lambda g, y: g * (1 - y) * y,
    "tanh_backward": lambda g, y: g * (1 - y * y),
}
RULES.update({name: _promoting(name, formula) for name, formula in _FORMULAS.items()})


@rule("abs")
def _abs(out: Wanted, x: Tensor) -> Tensor:
    return abs(x)


@rule("pow")
def _power(out: Wanted, base: Any, exponent: Any) -> Any:
    dtype = dtypes.accumulator(out.dtype)
    if dtype in dtypes.COMPLEX or dtype == dtypes.bool_:
        return NotImplemented
    base = _operand(base, dtype)
    if not isinstance(exponent, Tensor):  # Small powers have cheaper formulas.
        return 1 / xp.sqrt(base) if exponent == -0.5 else base**exponent
    exponent = cast(exponent, dtype)
    if dtype not in dtypes.SIGNED:
        return base**exponent
    power = base ** abs(exponent)
    return xp.where((exponent < 0) & (abs(base) != 1), 0, power)


def _kind(x: Any) -> Any:
    """A Python type, or a dtype and whether its tensor has axes."""
    return (TORCH_DTYPES[x.dtype], x.ndim > 0) if isinstance(x, Tensor) else type(x)


@functools.cache
def _promoted(default: Any, *kinds: Any) -> DType:
    """PyTorch's default dtype is part of the key, as it decides how a Python float promotes."""
    examples = [
        each(1) if isinstance(each, type) else torch.empty([1] * each[1], dtype=each[0])
        for each in kinds
    ]
    return DTYPES[torch.result_type(*examples)]


def _comparing(compare: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def build_op(out: Wanted, *operands: Any) -> Any:
        dtype = _promoted(torch.get_default_dtype(), *map(_kind, operands))
        return compare(*(_operand(each, dtype) for each in operands))

    return build_op


def _as_it_is(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda out, *operands: function(*operands)


RULES.update(
    {name: _comparing(getattr(operator, name)) for name in ["eq", "ne", "lt", "le", "gt", "ge"]}
)
RULES.update(
    {
        name: _as_it_is(getattr(xp, name))
        for name in [
            "isnan",
            "isinf",
            "signbit",
            "logical_and",
            "logical_or",
            "logical_xor",
            "logical_not",
        ]
    }
)


@rule("where.self")
def _where(out: Wanted, condition: Tensor, x: Any, y: Any) -> Tensor:
    return xp.where(condition, _operand(x, out.dtype), _operand(y, out.dtype))


@rule("masked_fill")
def _masked_fill(out: Wanted, x: Tensor, mask: Tensor, value: Any) -> Any:
    if mask.dtype != dtypes.bool_ or _overflows(value, x.dtype):
        return NotImplemented
    return xp.where(mask, _operand(value, x.dtype), x)


def _overflows(value: Any, dtype: DType) -> bool:
    """PyTorch refuses a finite number that a float cannot hold."""
    is_finite = isinstance(value, int | float) and math.isfinite(value)
    return is_finite and dtype in dtypes.FLOATS and abs(value) > float(xp.finfo(dtype).max)


@rule("complex")
def _complex(out: Wanted, real: Tensor, imag: Tensor) -> Tensor:
    parts = (build.broadcast(wide(each)._node, out.shape) for each in (real, imag))
    return Tensor._of(build.complex_(*parts))


@rule("polygamma")
def _polygamma(out: Wanted, order: int, x: Tensor) -> Any:
    """The first is the derivative of `digamma`."""
    if order not in (0, 1) or out.dtype not in dtypes.FLOATS:
        return NotImplemented
    return special.polygamma(order, cast(x, dtypes.accumulator(out.dtype)))
