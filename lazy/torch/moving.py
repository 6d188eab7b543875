"""Moves modules and tensors onto the engine, and back."""

from __future__ import annotations

import copy
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any, TypeVar

import torch

from lazy.scheduler.ownership import has_room_for
from lazy.scheduler.realize import realize
from lazy.torch import host, steps, tensor
from lazy.torch.mapped import MappedTensors
from lazy.torch.tensor import LazyTensor

T = TypeVar("T")
Move = Callable[[torch.Tensor], torch.Tensor]

_storage_of = torch._C.TensorBase.untyped_storage


def to_lazy(obj: T) -> T:
    """Moves a `torch.nn.Module`, or tensors in nested lists, tuples and dicts, onto the engine.

    A module changes in place and keeps its parameter objects, so tied weights and an optimizer that
    already has them go on working. Other tensors are copied, as new leaves.
    """
    found = {id(each): each for each in _tensors(obj)}.values()
    if any(each.is_meta or torch.nn.parameter.is_lazy(each) for each in found):
        raise ValueError("to_lazy needs tensors that have values; load or initialize them first")
    users = Counter(_storage_of(each)._cdata for each in found if _is_movable(each))
    shared: dict[int, Any] = {}
    mapped = MappedTensors()
    # Training replaces a weight anyway, but one that is frozen need never leave its file.
    trained = sum(each.nbytes for each in found if each.requires_grad)
    copies_trained = has_room_for(trained)

    def move(plain: torch.Tensor) -> torch.Tensor:
        if not _is_movable(plain):
            return plain
        if users[key := _storage_of(plain)._cdata] < 2:
            if (plain.requires_grad and copies_trained) or not (node := mapped.in_file(plain)):
                return tensor.adopted(plain)
            return tensor.wrapped(node, host.layout_of(plain)._replace(offset=0))
        if key not in shared:  # Views of one storage stay so.
            whole = plain.detach().new_empty(0).set_(_storage_of(plain))
            shared[key] = _storage_of(tensor.adopted(whole)), whole
        return tensor.from_alias(tensor.on_memory(plain, shared[key][0]))

    return _moved(obj, move, {})  # type: ignore[no-any-return]


def to_torch(obj: T) -> T:
    """Undoes `to_lazy`: computes a module or nested tensors, and gives them memory of their own."""
    steps.running()
    realize([each.__lazy_node__() for each in _tensors(obj) if type(each) is LazyTensor])
    memories: dict[int, Any] = {}

    def move(lazy: torch.Tensor) -> torch.Tensor:
        if type(lazy) is not LazyTensor:
            return lazy
        contents = tensor.contents_of(lazy)
        if (key := _storage_of(lazy)._cdata) not in memories:
            memory = host.as_plain(contents.elements()).clone().untyped_storage()
            memories[key] = memory, _storage_of(lazy)
        return tensor.on_memory(lazy, memories[key][0])

    return _moved(obj, move, {})  # type: ignore[no-any-return]


def before_step(optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> Any:
    """Moves state that was loaded or made earlier to where its parameter is, and begins a step."""
    is_nested = steps.running() is not None
    parameters = [each for group in optimizer.param_groups for each in group["params"]]
    has_lazy = False
    for parameter in parameters:
        if is_lazy := type(parameter) is LazyTensor:
            has_lazy = True
        state = optimizer.state.get(parameter)
        for name, value in state.items() if isinstance(state, dict) else ():
            if type(value) is LazyTensor and not is_lazy:
                state[name] = to_torch(value)
            elif (
                is_lazy and _is_movable(value) and value.shape == parameter.shape and name != "step"
            ):
                state[name] = tensor.adopted(value)
    if is_nested or not has_lazy:
        return None
    for parameter in parameters:
        if type(parameter) is LazyTensor:
            steps.finish_step_of(tensor.contents_of(parameter))
    steps.begin(optimizer, sys._getframe(1))
    if callable(kwargs.get("closure")):
        kwargs = kwargs | {"closure": steps.outside_step(kwargs["closure"])}
    elif len(args) > 1 and callable(args[1]):
        args = (args[0], steps.outside_step(args[1]), *args[2:])
    return args, kwargs


def after_step(*_: Any) -> None:
    steps.end(sys._getframe(1))


def _is_movable(value: Any) -> bool:
    return type(value) in (torch.Tensor, torch.nn.Parameter) and host.can_hold(value)


def _tensors(obj: Any) -> Iterator[torch.Tensor]:
    if isinstance(obj, torch.Tensor):
        yield obj
    elif isinstance(obj, torch.nn.Module):
        yield from (*obj.parameters(), *obj.buffers())
    elif isinstance(obj, Mapping | list | tuple):
        for each in obj.values() if isinstance(obj, Mapping) else obj:
            yield from _tensors(each)


def _moved(obj: Any, move: Move, done: dict[int, Any]) -> Any:
    if isinstance(obj, torch.Tensor):
        if id(obj) not in done:
            done[id(obj)] = obj if (new := move(obj)) is obj else tensor.in_role_of(obj, new)
        return done[id(obj)]
    if isinstance(obj, torch.nn.Module):
        recurrent = [each for each in obj.modules() if isinstance(each, torch.nn.RNNBase)]
        for layer in recurrent:  # PyTorch swaps no tensor that has a weak reference.
            layer._flat_weight_refs = []
        try:
            for name, each in (*obj.named_parameters(), *obj.named_buffers()):
                _move_in_place(name, each, move)
                done[id(each)] = each
        finally:
            for layer in recurrent:
                layer._init_flat_weights()
        return obj
    if isinstance(obj, MutableMapping):
        result = copy.copy(obj)
        for key, each in obj.items():
            result[key] = _moved(each, move, done)
        return result
    if isinstance(obj, list | tuple):
        items = [_moved(each, move, done) for each in obj]
        return getattr(obj, "_make", type(obj))(items)
    return obj


def _move_in_place(name: str, old: torch.Tensor, move: Move) -> None:
    if (new := move(old)) is old:
        return
    new = tensor.in_role_of(old, new)
    if old.is_leaf and old.grad is not None:
        new.grad = move(old.grad)
    hooks = {key: getattr(old, key) for key in ("_backward_hooks", "_post_accumulate_grad_hooks")}
    try:
        torch.utils.swap_tensors(old, new)
    except RuntimeError as error:
        raise RuntimeError(
            f"{name} cannot be moved while a view of it, or a result that awaits backward(), is "
            "alive; delete those and call this again"
        ) from error
    for key, each in hooks.items():
        if each is not None:
            setattr(old, key, each)
