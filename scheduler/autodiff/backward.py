"""Derives the backward DAG from the forward one, and releases history that it has used."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias, cast

from lazy.graph import build, dtypes
from lazy.graph.collector import with_collector_paused
from lazy.graph.library import SpecialFunction
from lazy.graph.node import Clock, Node, Origin, Tracking, literal
from lazy.graph.ops import PRODUCTS, WRITES, Op
from lazy.graph.primitives import STRUCTURAL
from lazy.graph.primitives.calls import gradients_of_call, mask_behind_call
from lazy.graph.primitives.record import WriteRules
from lazy.graph.primitives.writes import behind_rearranging, is_small_write, is_sparse, with_added
from lazy.graph.threads import ContextVar
from lazy.graph.traversal import stamp, topological
from lazy.scheduler.autodiff import custom, rules
from lazy.scheduler.autodiff.hooks import after_leaves_hooks

# Set while vmap builds the graph of one example, which must not get into any lasting state.
mapping = ContextVar("mapping", default=False)
# Set while the body of a loop or a branch is built, for which the same holds.
in_body = ContextVar("in_body", default=False)

WATCHED = "watched"  # The `params` of the stand-in for an argument that is being differentiated.
# The `params` of a marker on a value whose elements all depend on each other. A mask ends there.
MIXES = "mixes"

# A chain of halves rounds after each part that it takes in. More parts are summed apart, widened.
_MOST_ROUNDED_PARTS = 8

# Looking a member up is slow.
_LIVE, _RESULT, _VARIABLE, _WHERE = Tracking.LIVE, Op.RESULT, Op.VARIABLE, Op.WHERE
_tracking_of = operator.attrgetter("tracking")

# A gradient, and perhaps a mask: it then counts only where that holds, and may be anything
# elsewhere. Zeroing it at once would let a branch that was not taken add `0 * inf`, which is NaN.
_Cotangent: TypeAlias = tuple[Node, Node | None]


def _masked(value: Node, mask: Node | None) -> Node:
    return value if mask is None else build.where(mask, value, 0)


@dataclass(frozen=True)
class Tape:
    """The nodes between some variables and some outputs.

    It keeps each node's inputs, so it stays usable after the nodes are realized or released.
    """

    variables: Sequence[Node]
    steps: dict[Node, tuple[Node, ...]]

    @with_collector_paused
    def pull_back(
        self, seeds: Iterable[tuple[Node, Node]], *, is_transposing: bool = False
    ) -> list[Node]:
        """The gradient of each variable, given pairs of an output and its gradient.

        If it `is_transposing`, the results serve only to be differentiated by the seeds.
        """
        with_hooks = not is_transposing
        arriving: dict[Node, list[_Cotangent]] = {
            node: [] for node in (*self.variables, *self.steps)
        }
        of_results: dict[Node, dict[int, Node]] = {}  # By call, and then by position.
        masks_of_results: dict[Node, list[Node | None]] = {}

        def total_for(node: Node, parts: list[_Cotangent]) -> _Cotangent:
            total = parts[0] if len(parts) == 1 else _total(parts, node, self.steps)
            return (node.hooks(_masked(*total)), None) if node.hooks and with_hooks else total

        for output, seed in seeds:
            if output in arriving:
                arriving[output].append((seed, None))
        for node, inputs in reversed(self.steps.items()):
            if node in of_results:
                wanted = [which for which, source in enumerate(inputs) if source in arriving]
                found = _through_call(node, inputs, of_results.pop(node), wanted, is_transposing)
                for which, gradient in found.items():
                    mask = mask_behind_call(node, inputs, which, masks_of_results[node])
                    arriving.get(inputs[which], []).append((gradient, mask))
            elif parts := arriving.pop(node):
                value, mask = total_for(node, parts)
                if node.op is _RESULT:
                    # A gradient rule builds results of its own, so a position may come twice.
                    known, value = of_results.setdefault(inputs[0], {}), _masked(value, mask)
                    earlier = known.get(node.params)
                    known[node.params] = earlier + value if earlier else value
                    masks_of_results.setdefault(inputs[0], []).append(mask)
                    continue
                origin = _backward(node.origin)
                wanted = [which for which, source in enumerate(inputs) if source in arriving]
                for which, part in _parts(value, mask, node, self.steps, wanted):
                    gradient, source = stamp(part[0], origin, node.device), inputs[which]
                    assert gradient.shape == source.shape and gradient.dtype == source.dtype
                    arriving[source].append(part)

        results = []
        for variable in self.variables:
            parts = arriving[variable] or [(build.zeros_like(variable), None)]
            origin = _backward(parts[-1][0].origin)
            results.append(stamp(_masked(*total_for(variable, parts)), origin, None))
        return after_leaves_hooks(self.variables, results) if with_hooks else results


@functools.lru_cache(maxsize=4096)
def _backward(origin: Origin | None) -> Origin | None:
    return origin and Origin(*origin[:3], True)


def _through_call(
    call: Node,
    inputs: Sequence[Node],
    known: dict[int, Node],
    wanted: Sequence[int],
    is_transposing: bool,
) -> dict[int, Node]:
    """The gradients of a call's inputs, once those of its several results are `known`."""
    if type(call.params) is not custom.Joint:
        found = gradients_of_call(call, inputs, known)
    elif isinstance(rule := call.params.rule, custom.Derivatives):
        inputs, values = inputs[: call.params.saved_count], inputs[call.params.saved_count :]
        known, call = dict(sorted(known.items())), values[min(known)]
        if is_transposing:
            return rule.transposable(inputs, known, wanted)
        found = rule.pull_back(inputs, values, known, wanted)
    else:
        return _by_custom_rule(call, inputs, known)
    origin = _backward(call.origin)
    return {which: stamp(gradient, origin, call.device) for which, gradient in found.items()}


def _by_custom_rule(joint: Node, inputs: Sequence[Node], known: dict[int, Node]) -> dict[int, Node]:
    (rule, count), start = joint.params, Clock.ticks
    gradients = [known.get(n) or build.zeros_like(value) for n, value in enumerate(inputs[count:])]
    found: dict[int, Node] = rule(inputs[:count], gradients)
    for node in topological(
        found.values(), lambda node: node.inputs if node.serial > start else ()
    ):
        if node.serial > start:
            node.origin = _backward(node.origin)
    return found


def _sum_rounded_once(values: Sequence[Node]) -> Node:
    """Halves are rounded once, or a weight that is used many times would lose its later parts."""
    dtype = values[0].dtype
    wide = (build.cast(each, dtypes.accumulator(dtype)) for each in _with_parts_written(values))
    return build.cast(functools.reduce(operator.add, wide), dtype)


def _with_parts_written(values: Sequence[Node]) -> Sequence[Node]:
    """Terms with the same sum, in which each gradient of a small part costs only that part."""
    sparse: list[Node] = []
    dense: list[Node] = []
    for each in values:
        (sparse if is_sparse(each) else dense).append(each)
    if not sparse:
        return values
    first, wide = sparse[0], dtypes.accumulator(values[0].dtype)
    # Behind a loop of writes, the gradient is a chain of writes too, which these join.
    is_chain = len(dense) == 1 and is_small_write(behind_rearranging(dense[0]))
    if is_chain and (wide == first.dtype or len(sparse) <= _MOST_ROUNDED_PARTS):
        total = dense.pop()
    else:
        total = sparse.pop(0) if wide == first.dtype else literal(0, first.shape, wide)
    for each in sparse:
        total = stamp(with_added(total, each), each.origin, each.device)
    return [*dense, total]


def _total(parts: list[_Cotangent], node: Node, steps: dict[Node, tuple[Node, ...]]) -> _Cotangent:
    values, masks = zip(*parts, strict=True)
    distinct = dict.fromkeys(masks)
    if len(distinct) == 1:
        return _sum_rounded_once(values), masks[0]
    total = _sum_rounded_once(list(map(_masked, values, masks)))
    # The total is already zero outside the masks, and zeroing it again could cost an array.
    if None in distinct or _keeps_zeros(node, steps):
        return total, None
    return total, functools.reduce(operator.or_, distinct)


def _keeps_zeros(node: Node, steps: dict[Node, tuple[Node, ...]], depth: int = 8) -> bool:
    """Whether a gradient is only moved and summed from here to the products and leaves behind."""
    if node not in steps or node.op in PRODUCTS:
        return True
    moves = node.op in (Op.ADD, Op.SUBTRACT, Op.CAST, Op.RESHAPE, Op.PERMUTE, Op.BROADCAST)
    return moves and depth > 0 and all(_keeps_zeros(each, steps, depth - 1) for each in steps[node])


def _parts(
    value: Node,
    mask: Node | None,
    node: Node,
    steps: dict[Node, tuple[Node, ...]],
    wanted: Sequence[int],
) -> list[tuple[int, _Cotangent]]:
    """What a node passes back to each of the wanted inputs, unless that is zero."""
    if node.op in WRITES:  # Its two gradients share their work.
        write = cast(WriteRules, STRUCTURAL[node.op])
        both = write.gradients(_masked(value, mask), node, steps[node])
        return [(which, (both[which], None)) for which in wanted]
    return [(n, part) for n in wanted if (part := _propagate(value, mask, node, steps, n))]


def _propagate(
    value: Node, mask: Node | None, node: Node, steps: dict[Node, tuple[Node, ...]], which: int
) -> _Cotangent | None:
    inputs = steps[node]
    if mask is not None and node.op is Op.IDENTITY and node.params == MIXES:
        return _masked(value, mask), None
    if by_input := rules.ELEMENTWISE.get(node.op):
        rule = by_input[which]
        return (rule(value, node, *inputs), mask) if rule else None
    if node.op is _WHERE:
        taken = inputs[0] if which == 1 else ~inputs[0]
        return value, taken if mask is None else mask & taken
    move = STRUCTURAL[node.op].gradient
    if mask is None:
        return move(value, node, inputs, which), None
    if node.op in (Op.RESHAPE, Op.PERMUTE):
        return move(value, node, inputs, 0), move(mask, node, inputs, 0)
    if isinstance(node.params, SpecialFunction):
        return move(value, node, inputs, which), mask
    if node.op is Op.REDUCE:  # A row that does not count may hold anything.
        return move(value, node, inputs, 0), build.broadcast(mask, inputs[0].shape)
    behind = None
    if node.op is Op.BROADCAST and node.size and _is_formula(inputs[0], steps):
        behind = build.reduce(Op.MAXIMUM, mask, build.broadcast_axes(inputs[0].shape, node.shape))
    if node.op is Op.CALL:
        behind = mask_behind_call(node, inputs, which, [mask])
    return move(_masked(value, mask), node, inputs, which), behind


def _is_formula(node: Node, steps: dict[Node, tuple[Node, ...]]) -> bool:
    """Whether a gradient's mask can matter further back than this node. For a bias it cannot."""
    while node.op is Op.RESHAPE and node in steps:
        node = steps[node][0]
    return node in steps and node.op not in PRODUCTS


def _history(outputs: Iterable[Node]) -> list[Node]:
    """The tracked nodes behind the outputs in topological order, up to leaves and released ones."""
    return list(filter(_tracking_of, topological(outputs, custom.live_sources)))


def _tape(history: Iterable[Node], variables: Sequence[Node]) -> Tape:
    reached = set(variables)
    steps = {}
    for node in history:
        if node.op is not _VARIABLE and not reached.isdisjoint(sources := custom.sources(node)):
            reached.add(node)
            steps[node] = sources
    return Tape(variables, steps)


def trace_to_leaves(output: Node) -> Tape:
    """The tape for `backward()`, from every VARIABLE behind the output."""
    if mapping.get():
        raise TypeError("backward() cannot run inside vmap; use vmap(grad(function))")
    if in_body.get():
        raise TypeError("backward() cannot run in the body of a loop or a branch; use grad")
    history = _history([output])
    for node in history:
        if node.tracking is not _LIVE:
            raise RuntimeError(
                f"the history of the tensor built at {node.origin} was released by an earlier "
                "backward(), or because its parameters have changed since; pass retain_graph=True "
                "to that call, or detach() the tensor"
            )
    return _tape(history, [node for node in history if node.op is _VARIABLE])


def release(tape: Tape) -> None:
    for node in tape.steps:
        custom.set_tracking(node, Tracking.RELEASED)


def watch(x: Node) -> Node:
    """A stand-in for x whose uses are tracked until `trace_watched`."""
    watched = build.mark(Op.IDENTITY, x, WATCHED)
    watched.tracking = Tracking.LIVE
    return watched


def trace_watched(outputs: Iterable[Node], watched: Sequence[Node]) -> Tape:
    """The tape from watched nodes. Afterwards only enclosing derivatives keep them tracked."""
    return trace_along(topological(outputs, custom.live_sources), watched)


def trace_along(graph: Iterable[Node], watched: Sequence[Node]) -> Tape:
    """The same, for a graph that is already in order."""
    tape = _tape(filter(_tracking_of, graph), watched)
    for node in (*watched, *tape.steps):
        inherit_tracking(node)
    return tape


def transposed(tape: Tape, outputs: Sequence[Node]) -> tuple[Tape, list[Node]]:
    """A tape that pushes tangents to the outputs, and the node at which each variable's enters."""
    seeds = [build.zeros_like(output) for output in outputs]
    seeds = [watch(seed) if seed.dtype in dtypes.INEXACT else seed for seed in seeds]
    gradients = tape.pull_back(zip(outputs, seeds, strict=True), is_transposing=True)
    return trace_watched(gradients, seeds), gradients


def inherit_tracking(node: Node) -> None:
    """Gives a node the highest tracking among its sources."""
    sources = custom.sources(node)
    inherited = sources[0].tracking if sources else node.tracking
    for source in sources:
        if source.tracking > inherited:
            inherited = source.tracking
    custom.set_tracking(node, inherited)
