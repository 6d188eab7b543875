"""Builds an op from a list of its nodes, made once for each signature by running it on stand-ins.

A model's layers and a loop's steps repeat the same calls, and rules and decompositions take several
times as long to work out their nodes as to make them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import copy_context
from typing import Any, NamedTuple, NoReturn

import torch

from lazy.graph import build, dtypes
from lazy.graph.dtypes import DType
from lazy.graph.node import Node, Shape
from lazy.graph.ops import CONSTANTS, MARKERS, Op
from lazy.graph.traversal import needed, picker
from lazy.scheduler.realize import before_read
from lazy.torch import host, layouts, schemas, tensor
from lazy.torch.layouts import StridedLayout
from lazy.torch.schemas import OpCall, mapped
from lazy.torch.storage import Contents
from lazy.torch.tensor import LazyTensor, OpContext

_MOST_RECIPES = 4096

_Step = tuple[Op, Callable[[Sequence[Node]], Any], Shape, DType, Any]


class NeedsValues(Exception):
    """What a stand-in raises when an op reads it, or must run in PyTorch."""


class _NewTensor(NamedTuple):
    place: int  # Of its node, among the inputs and then the steps.
    layout: StridedLayout


class _Argument(NamedTuple):
    number: int  # Among the call's tensors.


class _OpRecipe(NamedTuple):
    steps: list[_Step]
    writes: list[tuple[int, int]]  # The number of an argument, and the place of its new node.
    results: Any  # The op's own, with a `_NewTensor` or an `_Argument` for each tensor.

    def follow(self, tensors: list[Any], nodes: list[Node]) -> Any:
        for op, pick, shape, dtype, params in self.steps:
            if op is Op.CHECKED:
                nodes.append(build.mark(op, pick(nodes)[0], params))
            else:
                nodes.append(Node(op, tuple(pick(nodes)), shape, dtype, params))
        for number, place in self.writes:
            tensor.replace(tensor.contents_of(tensors[number]), nodes[place])

        def made(each: Any) -> Any:
            if type(each) is _Argument:
                return tensors[each.number]
            return tensor.wrapped(nodes[each.place], each.layout)

        return mapped(made, self.results, (_NewTensor, _Argument))


_recipes: dict[Any, _OpRecipe | None] = {}


def by_recipe(way: Callable[[OpCall], Any], op_call: OpCall) -> Any:
    """Builds what that way would, or declines if it may depend on more than the signature."""
    now = tensor.context.get()
    assert now
    if now.is_on_stand_ins:
        return NotImplemented
    op, args, kwargs = op_call
    key: list[Any] = [op, torch.get_default_dtype(), *kwargs]
    tensors: list[Any] = []
    nodes: list[Node] = []
    if not _describe((*args, *kwargs.values()), key, tensors, nodes, now):
        return NotImplemented
    if (recipe := _recipes.get(signature := tuple(key), NotImplemented)) is NotImplemented:
        if len(_recipes) >= _MOST_RECIPES:
            _recipes.clear()
        recipe = _recipes[signature] = copy_context().run(_recipe_of, way, op_call)
    return recipe.follow(tensors, nodes) if recipe else NotImplemented


def _describe(
    values: Sequence[Any], key: list[Any], tensors: list[Any], nodes: list[Node], now: OpContext
) -> bool:
    """Adds arguments to the signature, and lists the tensors with the nodes of their storages."""
    for each in values:
        if (kind := type(each)) is LazyTensor:
            contents = tensor.ready_to_read(each, now)
            node, stored = contents._node, contents.layout
        elif kind is list or kind is tuple:
            key.append(len(each))
            if not _describe(each, key, tensors, nodes, now):
                return False
            continue
        elif not isinstance(each, torch.Tensor):
            key += kind, each or repr(each)  # Which tells -0.0 from 0.0.
            continue
        elif host.can_hold(each) and layouts.is_dense(host.layout_of(each)):
            node, stored = host.snapshot(each), None
        else:
            return False
        # Views of a constant are folded, and indices that are at hand are checked at once.
        if node.op in CONSTANTS or (node.buffer and node.dtype in dtypes.INTEGERS):
            return False
        if each.is_neg() or node.dtype in dtypes.COMPLEX:
            return False
        key += each.shape, each.stride(), each.storage_offset(), each.dtype, stored, node.dtype
        tensors.append(each)
        nodes.append(node if now.is_recorded else build.detach(node))
    return True


def _refuse_read() -> NoReturn:
    raise NeedsValues


def _recipe_of(way: Callable[[OpCall], Any], op_call: OpCall) -> _OpRecipe | None:
    tensor.context.set(OpContext(is_on_stand_ins=True))
    before_read.set(_refuse_read)
    on_stand_ins = op_call.mapped(_stand_in)
    stand_ins = list(on_stand_ins.tensors())
    storages: list[Contents] = list(map(tensor.contents_of, stand_ins))
    inputs = [each._node for each in storages]
    try:
        results = way(on_stand_ins)
    except Exception:  # The call itself then meets the same error, or has the values.
        return None

    written = [n for n, each in enumerate(storages) if each._node is not inputs[n]]
    if written and not (len(written) == 1 and _is_whole_write(op_call, written[0])):
        return None
    numbers = {id(each): number for number, each in enumerate(stand_ins)}
    made = [each for each in schemas.tensors_in(results) if id(each) not in numbers]
    if not all(type(each) is LazyTensor and _is_whole(each) for each in made):
        return None
    new = list(map(tensor.contents_of, made))
    if len({*new, *storages}) < len(new) + len(storages):
        return None
    places = {node: place for place, node in enumerate(inputs)}
    steps: list[_Step] = []
    for node in needed([each._node for each in (*storages, *new)], given=places):
        if node in places:
            continue
        if node.buffer:
            return None
        if node.op in MARKERS:
            places[node] = places[node.inputs[0]]
        else:
            pick = picker([places[each] for each in node.inputs])
            places[node] = len(inputs) + len(steps)
            steps.append((node.op, pick, node.shape, node.dtype, node.params))

    def described(result: Any) -> Any:
        if id(result) in numbers:
            return _Argument(numbers[id(result)])
        return _NewTensor(places[tensor.contents_of(result)._node], host.layout_of(result))

    writes = [(number, places[storages[number]._node]) for number in written]
    return _OpRecipe(steps, writes, mapped(described, results))


def _stand_in(model: torch.Tensor) -> LazyTensor:
    """A lazy tensor with the same layout on a storage of its own."""
    if type(model) is LazyTensor:
        contents = tensor.contents_of(model)
        layout, dtype = contents.layout, contents._node.dtype
    else:
        layout, dtype = host.layout_of(model), host.DTYPES[model.dtype]
    # It can be computed, as the scheduler may find it, but nothing folds it as a constant.
    whole = tensor.wrapped(build.copy(build.number(0, layout.shape, dtype)), layout)
    if host.layout_of(model) == layout and model.dtype == whole.dtype:
        return whole
    return tensor.from_alias(tensor.on_memory(model, torch._C.TensorBase.untyped_storage(whole)))


def _is_whole(lazy: LazyTensor) -> bool:
    is_signed = lazy.is_conj() or lazy.is_neg()
    return tensor.contents_of(lazy).layout == host.layout_of(lazy) and not is_signed


def _is_whole_write(op_call: OpCall, number: int) -> bool:
    """A write of a part is built on the nodes behind its base, and a batch norm's is no write."""
    target = list(op_call.tensors())[number]
    return bool(op_call.op._schema.is_mutable) and type(target) is LazyTensor and _is_whole(target)
