"""Decides how each op that reaches a lazy tensor is built.

In order: as a view, by a composition of other ops, by a rule, by PyTorch's decomposition, as a
write of its functional form, and last in PyTorch itself. Whatever declines passes the op on.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextvars import copy_context
from typing import Any

import torch
from torch._decomp import decomposition_table

from lazy.graph import build
from lazy.graph.node import Clock, Node
from lazy.graph.threads import ContextVar
from lazy.scheduler.atomic import setting
from lazy.scheduler.realize import building_together, keep_within_limits
from lazy.scheduler.requests.limits import next_check
from lazy.source import known_line
from lazy.tensor import Tensor
from lazy.torch import fallback, host, layouts, origins, passes, schemas, steps, tensor
from lazy.torch.compositions import COMPOSITIONS
from lazy.torch.overrides import OVERRIDES
from lazy.torch.recipes import by_recipe
from lazy.torch.rules import RULES
from lazy.torch.rules.table import EMPTY, Wanted
from lazy.torch.schemas import OpCall, Operator, TensorType, mapped
from lazy.torch.tensor import LazyTensor, OpContext

Way = Callable[[OpCall], Any]  # It returns NotImplemented to decline.

_Key = torch._C.DispatchKey
# They alias their input, though their schemas do not say so.
_UNDECLARED_VIEWS = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes"}
# They change or read nothing but a tensor's layout, or which storage it has.
_ON_LAYOUT = {"set_", "is_set_to", "is_same_size", "is_pinned", "sym_size", "sym_stride"}
# How a rule refuses arguments. PyTorch then gives the result, or its own error.
_REFUSALS = (TypeError, ValueError, IndexError, ArithmeticError, NotImplementedError)

_decomposing: ContextVar[tuple[Operator, ...]] = ContextVar("decomposing", default=())


def dispatch(op: Operator, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    op_call, ways = OpCall(op, args, kwargs or {}), _ways(op)
    if len(types) > 1:
        return NotImplemented  # Another subclass unwraps its tensors first.
    if ways[0] is _as_view or tensor.context.get():
        return _built(op_call, ways)
    now = OpContext(step=steps.running(), is_backward=passes.is_in_backward())
    result = copy_context().run(_built_in_context, op_call, ways, now)
    if Clock.ticks >= next_check.tick and not (now.step or now.is_backward):
        keep_within_limits()
    return result


def _built_in_context(op_call: OpCall, ways: tuple[Way, ...], now: OpContext) -> Any:
    if now.step:
        known_line.set(now.step.origin)
    elif now.is_backward:
        known_line.set(origins.of_backward_op())
    else:
        known_line.set(origins.of_forward_op())
        if torch.is_grad_enabled() and any(each.requires_grad for each in op_call.tensors()):
            now = OpContext(is_recorded=True)
    tensor.context.set(now)
    with setting(building_together, True):
        return _built(op_call, ways)


def _built(op_call: OpCall, ways: tuple[Way, ...]) -> Any:
    for way in ways:
        if (result := way(op_call)) is not NotImplemented:
            return result
    return fallback.fall_back(op_call)


@functools.cache
def _ways(op: Operator) -> tuple[Way, ...]:
    name = op.overloadpacket.__name__
    if op in OVERRIDES:
        return (lambda op_call: OVERRIDES[op](*op_call.args, **op_call.kwargs),)
    if op is torch.ops.aten.set_.default:
        return (lambda op_call: op_call.args[0].set_(op_call.args[0].new_empty(0)),)
    if _has_kernel(op, _Key.CompositeImplicitAutograd):  # Only inference mode passes these on.
        return (_by_kernel(_Key.CompositeImplicitAutograd),)
    if name in ("resize_", "resize_as_"):
        return (fallback.run_now,)
    if op.namespace == "prims" and hasattr(op, "impl_aten"):
        return (lambda op_call: op.impl_aten(*op_call.args, **op_call.kwargs),)
    if op.is_view or torch.Tag.inplace_view in op.tags or name in _UNDECLARED_VIEWS | _ON_LAYOUT:
        return (_as_view,)
    if name.startswith("_foreach_") and _has_kernel(op, _Key.CompositeExplicitAutograd):
        return (_by_kernel(_Key.CompositeExplicitAutograd),)  # PyTorch's own loop over the lists.
    ways: list[Way] = []
    if composition := _entry(COMPOSITIONS, op):
        ways.append(lambda op_call: composition(*op_call.args, **op_call.kwargs))
    if op._schema.is_mutable and schemas.functional_form(op):
        ways.append(_as_write)
    elif rule := None if op._schema.is_mutable else _entry(RULES, op):
        ways.append(functools.partial(_by_rule, rule))
    elif op in decomposition_table and not _decomposes_differently(op):
        ways.append(_by_decomposition)
    if ways and torch.Tag.nondeterministic_seeded not in op.tags and _gives_tensors(op):
        return (functools.partial(by_recipe, functools.partial(_built, ways=(*ways,))), *ways)
    return (*ways,) or (fallback.fall_back,)


def _gives_tensors(op: Operator) -> bool:
    returns = op._schema.returns
    return bool(returns) and all("Tensor" in str(each.type) for each in returns)


def _decomposes_differently(op: Operator) -> bool:
    """Their decompositions draw other random numbers, or round to other integers."""
    is_spaced = op.overloadpacket.__name__ in ("linspace", "logspace")
    return is_spaced or torch.Tag.nondeterministic_seeded in op.tags


def _entry(table: dict[str, Any], op: Operator) -> Any:
    return (
        table.get(op.__name__) or table.get(op.overloadpacket.__name__)
        if op.namespace == "aten"
        else None
    )


def _has_kernel(op: Operator, key: Any) -> bool:
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key))


def _by_kernel(key: Any) -> Way:
    return lambda op_call: op_call.op._op_dk(key, *op_call.args, **op_call.kwargs)


def _as_view(op_call: OpCall) -> Any:
    """PyTorch's own kernel makes the view, which touches no element."""
    op, args, kwargs = op_call
    if op.overloadpacket is torch.ops.aten.set_:
        args = (args[0], _lazy_source(*args[:2]), *args[2:])
    if op is torch.ops.aten.detach.default:  # So a leaf takes a gradient that nothing else has.
        passes.note_accumulation(tensor.contents_of(args[0]))
    with torch._C._DisableTorchDispatch():
        result = op(*args, **kwargs)
        return args[0] if op._schema.is_mutable else mapped(tensor.from_alias, result)


def _lazy_source(target: torch.Tensor, source: Any) -> Any:
    """The tensor or storage that `set_` is given, as a lazy one with the same elements."""
    if type(target) is not LazyTensor:
        raise RuntimeError("a plain tensor cannot be set to a lazy one; use lazy.torch.to_torch")
    if type(source) is LazyTensor or hasattr(source, "contents"):
        return source
    if isinstance(source, torch.Tensor):
        return tensor.sharing(source)
    whole = torch.empty(0, dtype=target.dtype, device="cpu").set_(source)
    return torch._C.TensorBase.untyped_storage(tensor.sharing(whole))


def _types_if_readable(op_call: OpCall) -> Any:
    return schemas.result_types(op_call) if all(map(tensor.can_read, op_call.tensors())) else None


def _by_rule(rule: Callable[..., Any], op_call: OpCall) -> Any:
    if (types := _types_if_readable(op_call)) is None:
        return NotImplemented
    first = types if isinstance(types, TensorType) else next(filter(None, types), None)
    if first is None:
        return types
    _, args, kwargs = op_call.mapped(lambda each: Tensor._of(tensor.read(each)))
    try:
        values = rule(Wanted(first.layout.shape, host.DTYPES[first.dtype]), *args, **kwargs)
        return NotImplemented if values is NotImplemented else _wrapped(values, types)
    except _REFUSALS:
        return NotImplemented


def _by_decomposition(op_call: OpCall) -> Any:
    op, args, kwargs = op_call
    if op in _decomposing.get() or (types := _types_if_readable(op_call)) is None:
        return NotImplemented
    is_writing = bool(schemas.written_arguments(op))
    try:
        with setting(_decomposing, (*_decomposing.get(), op)):
            results = decomposition_table[op](*args, **kwargs)
        if results is NotImplemented or op._schema.is_mutable:
            return results
        results = tuple(results) if isinstance(results, tuple) else results  # It may be named.
        return _wrapped(mapped(tensor.read, results), types)
    except (*_REFUSALS, RuntimeError, AssertionError):
        if is_writing:  # It may have written something already.
            raise
        return NotImplemented


def _wrapped(values: Any, types: Any) -> Any:
    """New tensors with PyTorch's dtypes and strides. A rule may leave out axes of length one."""
    if types is None or values is None:
        return None
    if values is EMPTY:
        return tensor.wrapped(build.number(0, (0,), host.DTYPES[types.dtype]), layouts.flat(0))
    if isinstance(types, TensorType):
        node = values if isinstance(values, Node) else values._node
        node = build.reshape(build.cast(node, host.DTYPES[types.dtype]), types.layout.shape)
        return tensor.wrapped(node, types.layout)
    if not isinstance(types, list | tuple):
        return values
    return type(types)(_wrapped(*pair) for pair in zip(values, types, strict=True))


def _as_write(op_call: OpCall) -> Any:
    """An in-place or `out=` op. What is resized, overlaps itself or is plain is left to PyTorch."""
    op, args, kwargs = op_call
    named = op_call.named()
    outs = [each.name for each in op._schema.arguments if each.is_out]
    targets: list[Any] = [named.get(name) for name in outs or schemas.written_arguments(op)]
    if torch.Tag.nondeterministic_seeded in op.tags or not all(map(_is_writable, targets)):
        return NotImplemented
    inputs = {name: each for name, each in kwargs.items() if name not in outs}
    functional: Operator = schemas.functional_form(op)
    values = list(schemas.tensors_in(functional(*args, **inputs)))
    if len(values) != len(targets):
        return NotImplemented
    # With `out=`, some ops compute in the target's dtype.
    casts = not outs or torch.Tag.pointwise in op.tags
    for value, target in zip(values, targets, strict=True):
        fits = torch.can_cast(value.dtype, target.dtype) if casts else value.dtype == target.dtype
        if value.shape != target.shape or not (fits and tensor.can_read(value)):
            return NotImplemented
    for value, target in zip(values, targets, strict=True):
        tensor.write(target, build.cast(tensor.read(value), host.DTYPES[target.dtype]))
    return (targets[0] if len(targets) == 1 else tuple(targets)) if op._schema.returns else None


def _is_writable(target: Any) -> bool:
    if type(target) is not LazyTensor:
        return False
    return tensor.can_read(target) and not layouts.may_overlap(host.layout_of(target))


LazyTensor.__torch_dispatch__ = classmethod(lambda _, *call, **kwargs: dispatch(*call, **kwargs))
