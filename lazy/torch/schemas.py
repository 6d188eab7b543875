"""What PyTorch knows of an op before it runs: its arguments, and the layouts of its results."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import torch

from lazy.torch import host
from lazy.torch.layouts import StridedLayout

Operator: TypeAlias = Any  # One overload, such as `aten.add.Tensor`.

_MOST_SIGNATURES = 20_000


class TensorType(NamedTuple):
    layout: StridedLayout
    dtype: Any

    def empty(self, device: str) -> torch.Tensor:
        memory = torch.empty(self.layout.extent, dtype=self.dtype, device=device)
        return memory.as_strided(*self.layout)


class OpCall(NamedTuple):
    op: Operator
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def tensors(self) -> Iterator[torch.Tensor]:
        return tensors_in((*self.args, *self.kwargs.values()))

    def mapped(self, function: Callable[[Any], Any]) -> OpCall:
        """The call with a function of each tensor in its place."""
        kwargs = {name: mapped(function, each) for name, each in self.kwargs.items()}
        return OpCall(self.op, mapped(function, self.args), kwargs)

    def named(self) -> dict[str, Any]:
        names = (each.name for each in self.op._schema.arguments)
        return dict(zip(names, self.args, strict=False)) | self.kwargs

    def run(self) -> Any:
        return self.op(*self.args, **self.kwargs)


_known: dict[Any, Any] = {}


def type_of(tensor: torch.Tensor) -> TensorType:
    return TensorType(host.layout_of(tensor), tensor.dtype)


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for each in value:
            if isinstance(each, torch.Tensor):
                yield each
            elif isinstance(each, list | tuple):
                yield from tensors_in(each)


def mapped(function: Callable[[Any], Any], value: Any, kind: Any = torch.Tensor) -> Any:
    if isinstance(value, kind):
        return function(value)
    if type(value) is list or type(value) is tuple:
        return type(value)([mapped(function, each, kind) for each in value])
    return value


def result_types(call: OpCall) -> Any:
    """The op's results with a `TensorType` for each tensor, as PyTorch's meta device gives them.

    None if they depend on values, or the arguments are wrong.
    """
    key = signature(call, with_numbers=not _is_pointwise(call.op))
    if key not in _known:
        if len(_known) >= _MOST_SIGNATURES:
            _known.clear()
        _known[key] = _on_meta(call)
    return _known.get(key)


def signature(call: OpCall, *, with_numbers: bool = True) -> Any:
    """All of a call but the values of its tensors, as a key."""

    def frozen(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value.shape, value.stride(), value.dtype
        if (kind := type(value)) is list or kind is tuple:
            return tuple(map(frozen, value))
        if kind is float or kind is int or kind is bool or kind is complex:
            return (kind, value) if with_numbers else kind
        return value

    arguments = frozen((*call.args, *call.kwargs.values()))
    return call.op, arguments, *call.kwargs, torch.get_default_dtype()


def _on_meta(call: OpCall) -> Any:
    if torch.device(call.kwargs.get("device") or "cpu").type != "cpu":
        return None
    if call.kwargs.get("layout") not in (None, torch.strided):
        return None
    on_meta = call.mapped(lambda tensor: type_of(tensor).empty("meta"))
    if "device" in call.kwargs:
        on_meta.kwargs["device"] = torch.device("meta")
    try:
        results = on_meta._replace(op=_STAND_INS.get(call.op.overloadpacket, call.op)).run()
    except Exception:  # The op then runs in PyTorch, which gives its result or its own error.
        return None
    is_held = all(each.dtype in host.DTYPES for each in tensors_in(results))
    return mapped(_new_type, results) if is_held else None


def _grouped_product(left: Any, right: Any, offs: Any = None, *_: Any, **__: Any) -> Any:
    """The meta device takes only the dtypes that CUDA does."""
    if left.dim() != 2:
        raise NotImplementedError
    product = left @ right[0] if right.dim() == 3 else (left @ right).expand(len(offs), -1, -1)
    return product.new_empty(product.shape)


# For the ops that the meta device cannot run, by all their overloads.
_STAND_INS: dict[Any, Callable[..., Any]] = {
    torch.ops.aten._grouped_mm: _grouped_product,
    torch.ops.aten._ctc_loss: lambda x, *_: (x.new_empty(x.shape[1]), x.new_empty(0)),
    torch.ops.aten._ctc_loss_backward: lambda g, x, *_: x.new_empty(x.shape),
}


def _new_type(result: torch.Tensor) -> TensorType:
    return TensorType(host.layout_of(result)._replace(offset=0), result.dtype)


@functools.cache
def _is_pointwise(op: Operator) -> bool:
    return torch.Tag.pointwise in op.tags


@functools.cache
def written_arguments(op: Operator) -> tuple[str, ...]:
    """By name. Batch norms write statistics that their schemas do not declare, which this knows."""
    info = torch._C._SchemaInfo(op._schema)
    return tuple(each.name for each in op._schema.arguments if info.is_mutable(each.name))


@functools.cache
def functional_form(op: Operator) -> Operator | None:
    """The overload that returns what an in-place or `out=` one writes."""
    name = op.overloadpacket.__name__
    name = f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")
    packet = getattr(getattr(torch.ops, op.namespace), name, None)
    for overload in packet.overloads() if packet else ():
        other = getattr(packet, overload)
        if not other._schema.is_mutable and _inputs(other) == _inputs(op):
            return other
    return None


def _inputs(op: Operator) -> list[tuple[str, str]]:
    return [(each.name, str(each.type)) for each in op._schema.arguments if not each.is_out]
