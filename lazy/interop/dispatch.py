"""Answers NumPy's functions and ufuncs with our own of the same name, so that they stay lazy."""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Sequence
from inspect import Parameter
from typing import Any

import numpy as np

from lazy.graph import build, dtypes
from lazy.graph.node import Node
from lazy.graph.ops import Op
from lazy.handle import Handle
from lazy.interop import callers
from lazy.interop.fallback import by_numpy, from_shapes, written
from lazy.interop.operands import key_of, node_of, stored_as
from lazy.interop.overlap import share_elements
from lazy.tracing import forbid_replay

_NAMESPACES = {
    "numpy": ("lazy.functions", "lazy.polynomials"),
    "numpy.lib.stride_tricks": ("lazy.functions",),
    "numpy.linalg": ("lazy.linalg",),
    "numpy.fft": ("lazy.fft",),
    "scipy.special": ("lazy.special",),
}
_RENAMED = {"a_min": "min", "a_max": "max", "newshape": "shape", "rcond": "rtol"}
_HINTS = {"kind", "overwrite_input", "subok"}  # These change how NumPy works, and not its answer.
_NEED_NO_VALUES = {
    *(np.shape, np.ndim, np.size, np.iscomplexobj, np.isrealobj, np.common_type, np.einsum_path)
}
_COERCIONS = {np.atleast_1d, np.atleast_2d}
_OVERLAPS = {np.shares_memory, np.may_share_memory}
_COMPARISONS = {"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"}
_OF_SCIPY = {"_riemann_zeta": "zeta", "_zeta": "zeta"}  # Its other ufuncs have their public names.
_FOLDS = {
    ("add", "reduce"): "sum",
    ("multiply", "reduce"): "prod",
    ("maximum", "reduce"): "max",
    ("minimum", "reduce"): "min",
    ("logical_and", "reduce"): "all",
    ("logical_or", "reduce"): "any",
    ("logaddexp", "reduce"): "logsumexp",
    ("fmax", "reduce"): "nanmax",
    ("fmin", "reduce"): "nanmin",
    ("maximum", "accumulate"): "cummax",
    ("minimum", "accumulate"): "cummin",
    ("add", "accumulate"): "cumsum",
    ("multiply", "accumulate"): "cumprod",
}
# What we raise for a function, an argument or a dtype that NumPy may well accept.
_BEYOND_US = (NotImplementedError, TypeError)

_signature = functools.cache(inspect.signature)


@functools.cache
def _ours(name: str | None, module: str = "numpy") -> Any:
    if name and "." in name:
        module, _, name = name.rpartition(".")
    for namespace in map(importlib.import_module, _NAMESPACES.get(module, ())):
        if name in vars(namespace).get("__all__", [name]) and hasattr(namespace, str(name)):
            return getattr(namespace, str(name))
    raise NotImplementedError


def array_function(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if function in _NEED_NO_VALUES:
        return from_shapes(function, args, kwargs)
    if function in _OVERLAPS and all(isinstance(each, Handle) for each in args[:2]):
        forbid_replay("it asks whether two tensors overlap")
        return share_elements(args[:2])
    if function in _COERCIONS and callers.is_scipy(sys._getframe(2)):
        return function(*map(np.asarray, args))
    try:
        is_search = function is np.where and len(args) == 1
        ours = _ours("nonzero" if is_search else function.__name__, function.__module__)
        positional, named = _translated(function, ours, args, kwargs)
        if function is np.linalg.svd and not named.pop("compute_uv", True):
            ours = _ours("svdvals", function.__module__)
            named.pop("full_matrices", None)
        out = named.pop("out", None)
        result = ours(*positional, **named)
        if function in (np.linalg.eig, np.linalg.eigvals) and np.isrealobj(positional[0]):
            return importlib.import_module("lazy.linalg.general").real_where_numpys_is(result)
        return result if out is None else written(_full_name(function), result, out)
    except _BEYOND_US:
        pass  # NumPy's own errors need not mention this one.
    return by_numpy(_full_name(function), getattr(function, "__wrapped__", function), args, kwargs)


def _full_name(function: Any) -> str:
    return f"{function.__module__}.{function.__name__}"


@functools.cache
def _leading(function: Callable[..., Any]) -> int:
    """How many arguments it takes only by position."""
    parameters = _signature(function).parameters.values()
    return sum(each.kind is Parameter.POSITIONAL_ONLY for each in parameters)


@functools.cache
def _shared(theirs: Any, ours: Callable[..., Any]) -> int:
    """How many of NumPy's first arguments have the same positions in ours."""
    count = leading = _leading(ours)
    pairs = zip(*(_signature(each).parameters.values() for each in (theirs, ours)), strict=False)
    for their_own, own in list(pairs)[leading:]:
        if own.name != their_own.name or own.kind is not Parameter.POSITIONAL_OR_KEYWORD:
            break
        count += 1
    return count


def _translated(
    theirs: Any, ours: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """NumPy's arguments as ours: the leading ones by position, and the others by name."""
    if len(args) <= (leading := _leading(ours)) and not kwargs:
        return list(args), {}
    try:
        signature = _signature(theirs)
    except ValueError:  # Before NumPy 2.4, functions written in C have none.
        return list(args), dict(kwargs)
    leading = max(leading, min(len(args), _shared(theirs, ours)))
    if len(args) <= leading and not kwargs:
        return list(args), {}
    positional, named = [], {}
    for name, value in signature.bind(*args, **kwargs).arguments.items():
        parameter = signature.parameters[name]
        if parameter.kind is Parameter.VAR_POSITIONAL:
            positional += value
        elif parameter.kind is Parameter.VAR_KEYWORD:
            named.update(value)
        elif len(positional) < leading:
            positional.append(value)
        elif not _is_hint(name, value) and not _is_default(value, parameter.default):
            named[name if name in _signature(ours).parameters else _RENAMED.get(name, name)] = value
    return positional, named


def _is_hint(name: str, value: Any) -> bool:
    """PyTorch's `argsort(d, True)` means descending, so that is left for NumPy to refuse."""
    return name in _HINTS and (name != "kind" or isinstance(value, str))


def _is_default(value: Any, default: Any) -> bool:
    return value is default or (isinstance(value, str) and value == default)


@functools.lru_cache(maxsize=1024)
def _names_of(ufunc: np.ufunc, method: str) -> tuple[str | None, str]:
    """That of our function, and one for messages."""
    name = ufunc.__name__
    is_numpys = getattr(np, name, None) is ufunc
    label = "numpy." * is_numpys + name + ("" if method == "__call__" else f".{method}")
    if getattr(sys.modules.get("scipy.special._ufuncs"), name, None) is ufunc:
        return f"scipy.special.{_OF_SCIPY.get(name, name)}", label
    return name if is_numpys else None, label


def array_ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    (name, label), options = _names_of(ufunc, method), dict(kwargs)
    try:
        if not (out := options.pop("out", None)):
            return _applied(name, method, inputs, options)
        if len(out) > 1:
            raise NotImplementedError
        mask = options.pop("where", True) if method == "__call__" else True
        result = _applied(name, method, [_operand_for(out[0], each) for each in inputs], options)
        # With one dtype among the operands, NumPy too computes in that and then converts.
        is_plain = all(getattr(each, "dtype", result.dtype) == result.dtype for each in inputs)
        return written(label, result, out[0], mask, may_widen=is_plain and method == "__call__")
    except _BEYOND_US:
        pass
    return by_numpy(label, getattr(ufunc, method), inputs, kwargs)


def _operand_for(out: Any, operand: Any) -> Any:
    """A weak operand keeps its precision if the result goes to an array that has as much."""
    if isinstance(operand, Handle) and dtypes.is_weak(operand.dtype) and operand.dtype == out.dtype:
        return _ours("astype")(operand, dtypes.strong(operand.dtype))
    return operand


def _applied(name: str | None, method: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    if method == "__call__":
        if name in _COMPARISONS:  # NumPy hands its scalars to these as arrays, which would widen.
            inputs = [x[()] if type(x) is np.ndarray else x for x in inputs]
        if (dtype := options.pop("dtype", None)) is not None:
            return _computed_in(dtypes.as_dtype(dtype), _ours(name), inputs, options)
        return _ours(name)(*inputs, **options)
    if method == "outer":
        left, right = importlib.import_module("lazy.functions.creation").asarrays(*inputs)
        return _ours(name)(left.reshape(left.shape + (1,) * right.ndim), right, **options)
    if (name, method) == ("add", "at") and isinstance(inputs[0], Handle):
        target, key, values = inputs
        entries = [
            build.mark(Op.IDENTITY, each, build.ADDED_AT) if isinstance(each, Node) else each
            for each in key_of(key)
        ]
        target._assign(stored_as(target.dtype, values), entries, adds=True)
        return None
    given = {key: value for key, value in options.items() if key != "dtype" or value is not None}
    return _ours(_FOLDS.get((str(name), method)))(*inputs, **{"axis": 0, **given})


def _computed_in(
    dtype: dtypes.DType, ours: Any, inputs: Sequence[Any], options: dict[str, Any]
) -> Any:
    """A ufunc's `dtype=`, if that is the dtype of its operands as well as of its result."""
    for each in inputs:
        own = np.result_type(dtype, each) if type(each) in (int, float) else node_of(each).dtype
        if not np.can_cast(own, dtype, "same_kind"):
            raise NotImplementedError
    result = ours(*(_ours("asarray")(each, dtype) for each in inputs), **options)
    if getattr(result, "dtype", None) is not dtype:
        raise NotImplementedError
    return result
