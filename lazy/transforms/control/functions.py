"""`scan`, `while_loop`, `fori_loop`, `cond` and `switch`, with the arguments of `jax.lax`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from lazy import random, trees
from lazy.functions.elementwise import clip
from lazy.graph import build, dtypes
from lazy.graph.dtypes import DType
from lazy.graph.node import Clock, Node
from lazy.scheduler.atomic import setting
from lazy.semantics.arithmetic import converted
from lazy.semantics.promotion import common_dtype
from lazy.tensor import Tensor
from lazy.transforms.control.branches import picked
from lazy.transforms.control.carries import (
    argument_like,
    is_number,
    leaves_like,
    number_or_none,
    tensor_for,
    traced_turn,
    value_as,
    value_of,
)
from lazy.transforms.control.outer_writes import OuterWrites
from lazy.transforms.control.scans import scanned
from lazy.transforms.control.whiles import repeated


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> tuple[Any, Any]:
    """The last carry and the stacked ys of `carry, y = f(carry, x)`, for each x along `xs`.

    With no `xs`, it takes `length` turns. `unroll` changes nothing: the planner decides that.
    """
    return _scan(f, init, xs, length, reverse, "the body of scan")


def _scan(
    f: Callable[[Any, Any], Any], init: Any, xs: Any, length: int | None, reverse: bool, name: str
) -> tuple[Any, Any]:
    sequences = list(map(value_of, trees.leaves(xs)))
    length = _length_of(sequences, length)
    entries: dict[Node, Node] = {}
    form = None

    def step(carry: Any) -> tuple[Any, list[Node]]:
        nonlocal entries, form
        entries = {argument_like(each, is_entry=True): each for each in sequences}
        result = f(carry, trees.with_leaves(xs, (tensor_for(None, each) for each in entries)))
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError(f"{name} must return a pair (carry, y); y may be None")
        form = trees.map_leaves(lambda _: 0, result[1])
        return result[0], list(map(value_of, trees.leaves(result[1])))

    turn = traced_turn(step, init, name)
    carries, nexts = turn.counted(turn.others)
    results = scanned(turn.start, carries, entries, [*nexts, *turn.others], length, bool(reverse))
    stacks = map(Tensor._of, results[len(carries) :])
    return turn.finish(init, results), trees.with_leaves(form, stacks)


def _length_of(sequences: Sequence[Node], given: int | None) -> int:
    if not all(each.shape for each in sequences):
        raise ValueError("scan goes along the first axis of xs, but one of them has no axes")
    lengths = [each.shape[0] for each in sequences]
    lengths += [] if given is None else [operator.index(given)]
    if not lengths:
        raise ValueError("scan needs xs, or a length")
    if len(set(lengths)) > 1 or lengths[0] < 0:
        raise ValueError(f"scan needs one length that is not negative, but has {lengths}")
    return lengths[0]


def while_loop(
    cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any
) -> Any:
    """The value after `while cond_fun(value): value = body_fun(value)`."""
    given = trees.leaves(init_val)
    turn = traced_turn(lambda value: (body_fun(value), []), init_val, "the body of while_loop")

    def holds(values: Sequence[Node]) -> Node:
        value = trees.with_leaves(init_val, map(tensor_for, given, values))
        return _predicate(cond_fun(value), "the result of cond_fun")

    def condition_on(values: Sequence[Node]) -> Node:
        state = values[len(given) :][: len(turn.writes.tensors)]
        found = turn.writes.call(partial(holds, values), state)
        if found is None or any(map(operator.is_not, found[1], state)):
            raise TypeError("cond_fun cannot write to a tensor from outside; do that in body_fun")
        return found[0]

    begins = condition_on(list(turn.carries.values()))
    with setting(random.example, turn.number):
        continues = condition_on(turn.nexts)
    carries, nexts = turn.counted([continues])
    results = repeated(turn.start, {argument_like(begins): begins, **carries}, [continues, *nexts])
    return turn.finish(init_val, results[1:])


def fori_loop(
    lower: Any,
    upper: Any,
    body_fun: Callable[[Any, Any], Any],
    init_val: Any,
    *,
    unroll: int | bool | None = None,
) -> Any:
    """The value after `for i in range(lower, upper): value = body_fun(i, value)`.

    It is a `scan`, or a `while_loop` if a bound is a tensor.
    """
    bounds = list(map(value_of, (lower, upper)))
    for bound in bounds:
        if bound.shape or bound.dtype not in dtypes.INTEGERS:
            raise TypeError(f"fori_loop needs one integer for each bound, not {_kind(bound)}")
    typed = [node.dtype for x, node in zip((lower, upper), bounds, strict=True) if not is_number(x)]
    dtype = dtypes.promote(typed[0], typed[-1]) if typed else bounds[0].dtype
    least, most = dtypes.extremes(dtype)
    if any(is_number(x) and not least <= x <= most for x in (lower, upper)):
        dtype = dtypes.int64
    first, end = (Tensor._of(build.cast(bound, dtype)) for bound in bounds)
    if is_number(lower) and dtype == dtypes.int64:
        first = lower  # As a Python number, it leaves the dtypes of integer carries alone.

    def step(carry: tuple[Tensor, Any]) -> tuple[Tensor, Any]:
        following, value = carry[0] + 1, body_fun(*carry)
        leaves_like(init_val, value, "the body of fori_loop must return a carry like the first")
        return following, value

    if isinstance(lower, Tensor) or isinstance(upper, Tensor):
        return while_loop(lambda carry: carry[0] < end, step, (first, init_val))[1]
    length, name = max(0, int(upper) - int(lower)), "the body of fori_loop"
    last, _ = _scan(lambda x, _: (step(x), None), (first, init_val), None, length, False, name)
    return last[1]


def cond(
    pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any
) -> Any:
    """`true_fun(*operands) if pred else false_fun(*operands)`. Both are built, and one is run."""
    index = build.cast(_predicate(pred, "the predicate of cond"), dtypes.int32)
    return _branch(index, [false_fun, true_fun], operands)


def switch(index: Any, branches: Sequence[Callable[..., Any]], *operands: Any) -> Any:
    """`branches[index](*operands)`. An index outside them picks the nearest."""
    node = value_of(index)
    if node.shape or node.dtype not in dtypes.INTEGERS:
        raise TypeError(f"the index of switch must be one integer, not {_kind(node)}")
    if not (branches := list(branches)):
        raise ValueError("switch needs a branch")
    last = min(len(branches) - 1, dtypes.extremes(node.dtype)[1])
    return _branch(clip(Tensor._of(node), 0, last).astype(dtypes.int32)._node, branches, operands)


def _branch(index: Node, functions: Sequence[Callable[..., Any]], operands: Any) -> Any:
    given, writes = trees.leaves(operands), OuterWrites()
    values, start = list(map(value_of, given)), Clock.ticks
    form: Any = None

    def outputs_of(function: Callable[..., Any]) -> tuple[list[Node], list[Any]]:
        nonlocal form
        output = function(*trees.with_leaves(operands, map(tensor_for, given, arguments)))
        if not options:
            form = trees.map_leaves(lambda _: 0, output)
        leaves = leaves_like(form, output, "the branches must return the same structure")
        return list(map(value_of, leaves)), list(map(number_or_none, leaves))

    options: list[tuple[tuple[list[Node], list[Any]], list[Node]]] = []
    arguments = list(map(argument_like, values))
    while len(options) < len(functions):
        found = writes.call(partial(outputs_of, functions[len(options)]), writes.nodes())
        options = [*options, found] if found else []
    columns = zip(*(zip(*outputs, strict=True) for outputs, _ in options), strict=True)
    kinds = list(map(_shared_dtype, columns))
    bodies = [
        [*map(value_as, numbers, nodes, kinds), *written] for (nodes, numbers), written in options
    ]
    results = picked(start, index, dict(zip(arguments, values, strict=True)), bodies)
    writes.assign(results[len(kinds) :])
    return trees.with_leaves(form, map(Tensor._of, results))


def _shared_dtype(results: Sequence[tuple[Node, Any]]) -> DType:
    """The dtype that the branches agree on for one result. Numbers and weak floats adapt."""
    dtype = common_dtype([x if number is None else x.dtype.type(1).item() for x, number in results])
    for node, number in results:
        fits = number is not None or dtypes.is_weak(node.dtype) or node.dtype == dtype
        if not fits or node.shape != results[0][0].shape:
            kinds = " and ".join(dict.fromkeys(_kind(node) for node, _ in results))
            raise TypeError(f"the branches must return the same shapes and dtypes, not {kinds}")
    return dtype


def _predicate(given: Any, name: str) -> Node:
    if (node := value_of(given)).shape:
        raise TypeError(f"{name} must be a single value, not {_kind(node)}; use any() or all()")
    return converted(node, dtypes.bool_)


def _kind(node: Node) -> str:
    return f"{node.dtype}{list(node.shape)}"
