"""Runs an op that has no rule in PyTorch itself.

A pure op on floats becomes a step of the plan. Any other computes its arguments and runs at once.
"""

from __future__ import annotations

import itertools
import logging
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from lazy.devices.contract import DeviceError
from lazy.graph.calls import ArrayType, Routine, call, call_with_results
from lazy.scheduler.realize import realize
from lazy.semantics.conversion import from_host
from lazy.torch import host, layouts, schemas, steps, tensor
from lazy.torch.recipes import NeedsValues
from lazy.torch.schemas import OpCall, Operator, TensorType, mapped, tensors_in
from lazy.torch.storage import Contents
from lazy.torch.tensor import LazyTensor

log = logging.getLogger("lazy")

_NOT_PURE = {
    torch.Tag.nondeterministic_seeded,
    torch.Tag.dynamic_output_shape,
    torch.Tag.data_dependent_output,
}
# An op that can fail on its values must do so on its own line. These can, as can any on integers.
_FAILING_ON_FLOATS = ("linalg", "cholesky", "histogram")
_MOST_TRIALS = 4096

_trials: dict[Any, Any] = {}


class _Constant(NamedTuple):
    """An argument by its text as well, under which 1 differs from 1.0 and 0.0 from -0.0."""

    text: str
    value: Any


@dataclass(frozen=True)
class InPyTorch(Routine):
    """An op with its arguments, among which a `TensorType` stands for each input in turn."""

    op: Operator
    arguments: tuple[tuple[str, Any], ...]

    @property
    def name(self) -> str:
        return f"{self.op} in PyTorch"

    def run(self, xp: Any, *arrays: Any) -> Any:
        inputs = map(host.as_plain, arrays)

        def restored(each: Any) -> Any:
            if isinstance(each, TensorType):  # Some ops are particular about strides.
                plain, (shape, strides, _) = next(inputs), each.layout
                if plain.stride() == strides or layouts.may_overlap(each.layout):
                    return plain
                return plain.new_empty_strided(shape, strides).copy_(plain)
            return each.value if isinstance(each, _Constant) else [*map(restored, each)]

        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            try:
                results = self.op(**{name: restored(each) for name, each in self.arguments})
            except RuntimeError as error:
                raise DeviceError(f"{self.name} failed: {error}") from error
            return [host.as_array(each) for each in tensors_in(results)]


@dataclass(frozen=True)
class RanInPyTorch(Routine):
    """Passes on the result of an op that has already run, so that `explain` can name it."""

    op: str
    copies = 0

    @property
    def name(self) -> str:
        return f"{self.op}, already run in PyTorch"

    def run(self, xp: Any, *arrays: Any) -> Any:
        return arrays[0]


def fall_back(op_call: OpCall) -> Any:
    if (now := tensor.context.get()) and now.is_on_stand_ins:
        raise NeedsValues
    types = _deferrable_types(op_call)
    log.info("%s has no rule, and runs in PyTorch%s", op_call.op, "" if types else " at once")
    return _deferred(op_call, types) if types else run_now(op_call)


def _deferrable_types(op_call: OpCall) -> Any:
    op = op_call.op
    if schemas.written_arguments(op) or not _NOT_PURE.isdisjoint(op.tags):
        return None
    if op.namespace != "aten" or not all(map(tensor.can_read, op_call.tensors())):
        return None
    if any(part in op.__name__ for part in _FAILING_ON_FLOATS):
        return None
    if not all(each.is_floating_point() or each.is_complex() for each in op_call.tensors()):
        return None
    if (key := schemas.signature(op_call)) not in _trials:
        if len(_trials) >= _MOST_TRIALS:
            _trials.clear()
        _trials[key] = _tried(op_call)
    return _trials.get(key)


def _tried(op_call: OpCall) -> Any:
    """The types of the results on zeros, if they are all tensors of the shapes that meta gives.

    The meta device shows that shapes follow from shapes, but is not always right about the CPU.
    """
    expected = schemas.result_types(op_call)
    expected = [expected] if isinstance(expected, TensorType) else expected
    if not isinstance(expected, list | tuple):
        return None

    def zeros(like: torch.Tensor) -> torch.Tensor:
        layout = host.layout_of(like)._replace(offset=0)
        return torch.zeros(layout.extent, dtype=like.dtype, device="cpu").as_strided(*layout)

    try:
        results = op_call.mapped(zeros).run()
    except (RuntimeError, ValueError, IndexError):
        return None
    found = [results] if isinstance(results, torch.Tensor) else results
    if not (isinstance(found, list | tuple) and found):
        return None
    if not all(isinstance(each, torch.Tensor) and host.can_hold(each) for each in found):
        return None
    if [x.shape for x in found] != [x and x.layout.shape for x in expected]:
        return None
    types = mapped(schemas.type_of, results)
    return types if all(layouts.is_dense(host.layout_of(each)) for each in found) else None


def _deferred(op_call: OpCall, types: Any) -> Any:
    def frozen(each: Any) -> Any:
        if isinstance(each, torch.Tensor):
            return schemas.type_of(each)
        return tuple(map(frozen, each)) if isinstance(each, list) else _Constant(repr(each), each)

    arguments = tuple((name, frozen(each)) for name, each in op_call.named().items())
    listed = [types] if isinstance(types, TensorType) else types
    results = iter(
        call_with_results(
            InPyTorch(op_call.op, arguments),
            list(map(tensor.read, op_call.tensors())),
            [ArrayType(each.layout.shape, host.DTYPES[each.dtype]) for each in listed],
        )
    )
    return mapped(lambda each: tensor.wrapped(next(results), each.layout), types, TensorType)


def run_now(op_call: OpCall) -> Any:
    """Each storage gets real memory, so the op sees the same strides and overlaps as ever."""
    named = op_call.named()
    targets = [
        x for name in schemas.written_arguments(op_call.op) for x in tensors_in(named.get(name))
    ]
    written = {tensor.contents_of(each) for each in targets if type(each) is LazyTensor}
    lazy = {id(each): each for each in op_call.tensors() if type(each) is LazyTensor}
    storages = dict.fromkeys(map(tensor.contents_of, lazy.values()))
    realize([each._node for each in storages])
    memory: dict[Contents, Any] = {}
    for each in storages:
        steps.finish_step_of(each)
        plain = host.as_plain(each.elements())
        memory[each] = (plain.clone() if each in written else plain).untyped_storage()
    plains = {key: tensor.on_memory(x, memory[tensor.contents_of(x)]) for key, x in lazy.items()}
    results = op_call.mapped(lambda each: plains.get(id(each), each)).run()

    for each in written:
        tensor.replace(each, each.node_for(memory[each]))
    for each in targets:
        if type(each) is LazyTensor and host.layout_of(each) != host.layout_of(plains[id(each)]):
            _resize(each, plains[id(each)])
    originals = {id(plains[key]): each for key, each in lazy.items()}
    originals |= {id(each): each for each in itertools.filterfalse(_is_lazy, targets)}

    def taken(result: torch.Tensor) -> torch.Tensor:
        if id(result) in originals:
            return originals[id(result)]
        # Kernels read some integers without dispatching, such as a packed sequence's lengths.
        if not (host.can_hold(result) and (result.is_floating_point() or result.is_complex())):
            return result.clone()  # It may lie on the engine's memory.
        adopted = tensor.adopted(result)
        if result.numel():
            contents = tensor.contents_of(adopted)
            data = contents._node
            contents.point_at(call(RanInPyTorch(str(op_call.op)), [data], data.shape, data.dtype))
        return adopted

    return mapped(taken, results)


def _is_lazy(value: torch.Tensor) -> bool:
    return type(value) is LazyTensor


def _resize(target: LazyTensor, plain: torch.Tensor) -> None:
    """Follows an op that has changed the layout of its target, and perhaps grown its storage."""
    memory, own = plain.untyped_storage(), torch._C.TensorBase.untyped_storage(target)
    if memory.nbytes() > own.nbytes():
        whole = plain.new_empty(0).set_(memory)
        contents = tensor.contents_of(target)
        if contents.plain:
            contents.plain.storage.resize_(memory.nbytes()).copy_(memory)
            contents.plain.equal = None
        contents.layout = layouts.flat(len(whole))
        contents.point_at(from_host(host.as_array(whole), copy=True))
        larger = tensor.wrapped(contents._node, contents.layout)
        own = torch._C.TensorBase.untyped_storage(larger)
        own.contents = contents  # Views of the smaller storage still share the elements.
    shape, strides, offset = host.layout_of(plain)
    with torch._C._DisableTorchDispatch():
        target.set_(own, offset, shape, strides)
