"""Chooses the anchors: nodes that are computed once, while all others are inlined in their readers.

A node is an anchor when it must be stored, when it reduces, scans or scatters, when inlining would
repeat too much work or memory traffic, or when its formula has grown too long for one kernel.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import dataclass

from lazy.fusion.grouping.writes import behind_reshapes
from lazy.fusion.limits import DeviceLimits, Limits
from lazy.graph.node import Node
from lazy.graph.ops import CONSTANTS, ELEMENTWISE, TRANSCENDENTAL, VIEWS, Op
from lazy.graph.primitives import STRUCTURAL
from lazy.graph.primitives.record import ALIGNED, Access
from lazy.graph.sizes import gcd, typical

# Costs are counted in vector additions, from the instruction counts on AVX-512.
_COSTS = {
    **dict.fromkeys([*CONSTANTS, Op.RESHAPE], 0),
    **dict.fromkeys([Op.DIVIDE, Op.RECIPROCAL, Op.SQRT], 8),
    **dict.fromkeys([*TRANSCENDENTAL, Op.FLOOR_DIVIDE, Op.REMAINDER], 20),
    Op.THREEFRY: 70,
    Op.SPECIAL: 300,  # Most take far less, but more than two copies of any are slow to compile.
}
# Repeating this much is cheaper than a round trip through memory, and excludes any math function.
_REPEATABLE_COST = 16
# Under a broadcast the repeats are many, so only about a cast is worth inlining.
_BROADCASTABLE_COST = 2
_LEAST_REREADS = 32  # Of a transposed array, for a copy of it to repay its launch.
_LEAST_TAPS, _LEAST_CHANNELS = 4, 8  # The same under windows, with channels to fill a vector.
# A large table of small arrays, such as a causal mask, takes as long as this to read back.
_OUTER_COST = 8
_REPEATABLE_IN_CACHE_COST = 3  # Where the round trip is only to a row's scratch.
_MOST_HELD = 4  # Temporaries of its own size that one formula reads.
# A concat visits every piece for every element. On AVX-512 this many take 0.1 s to compile.
_MOST_VISITED_PIECES = 32


def cost_of(op: Op) -> int:
    return _COSTS.get(op, 1)


@dataclass(frozen=True)
class Formula:
    """A node with everything that is inlined into it."""

    cost: int  # Per element.
    length: int  # In nodes.
    reads: dict[Node, Access]

    def bytes_read(self, steps: int) -> int:
        """About how many bytes it takes to evaluate it for so many elements."""
        steps = typical(steps)
        return sum(min(typical(each.size), steps) * each.dtype.itemsize for each in self.reads)


def find_anchors(
    nodes: Sequence[Node],
    stored: Set[Node],
    opaque: Set[Node],
    cached: Set[Node],
    limits: DeviceLimits,
) -> dict[Node, Formula]:
    """The formula of each anchor. Opaque nodes are made elsewhere and only read.

    The `cached` ones are expected to stay in a chain.
    """
    uses, repeated = _uses(nodes)
    stored = stored | _transposed_and_reread(nodes, limits) | _transposed_under_windows(nodes)
    anchors: dict[Node, Formula] = {}
    formulas: dict[Node, Formula] = {}
    cut_off = set()
    for node in nodes:
        if node not in opaque and (fitting := limits[node.device]):
            formula = _formula(node, formulas)
            # An input that is cut off takes only its own bindings, not those of all that it reads.
            bound = node.inputs if fitting.bindings < sys.maxsize else ()
            for source in sorted(bound, key=lambda each: -len(formulas[each].reads)):
                too_many = fitting.bindings_for([node, *formula.reads]) > fitting.bindings
                inlined = fitting.bindings_for(formulas[source].reads)
                if too_many and inlined > fitting.bindings_for([source]):
                    cut_off.add(source)
                    formulas[source] = _read_of(source)
                    formula = _formula(node, formulas)
            formulas[node] = formula
            if (
                node in stored
                or node.op in (Op.REDUCE, Op.CUMSUM, Op.SCATTER, Op.SEGMENTS)
                or formula.length > fitting.kernel_length // 2
                or _holds_too_many(node, formula, anchors, stored)
                or not _worth_inlining(node, formula, uses[node], node in repeated, fitting)
                or (node in cached and _is_worth_scratch(node, formula, uses[node]))
            ):
                anchors[node] = formula
        if node in opaque or node in anchors:
            formulas[node] = _read_of(node)
    # Earlier readers of what was cut off have it inlined, so their formulas are out of date.
    return find_anchors(nodes, stored | cut_off, opaque, cached, limits) if cut_off else anchors


def _transposed_and_reread(nodes: Sequence[Node], limits: DeviceLimits) -> set[Node]:
    """Small transposed arrays under a large broadcast, which would be gathered at every repeat."""
    found = set()
    for node in nodes:
        if node.op is not Op.BROADCAST or not (fitting := limits[node.device]):
            continue
        source = behind_reshapes(node.inputs[0])
        if source.op is Op.PERMUTE and node.shape[-1] == node.inputs[0].shape[-1]:
            is_reread = typical(node.size) >= _LEAST_REREADS * typical(source.size)
            if (
                is_reread
                and _moves_last_axis(source)
                and fitting.bytes_of(source) <= fitting.cache_bytes
            ):
                found.add(source)
    return found


def _transposed_under_windows(nodes: Sequence[Node]) -> set[Node]:
    """Arrays, padded or not, whose transposed channels would be gathered again for every tap."""
    found, swept = set(), dict[Node, Node]()
    for node in nodes:
        if node.op is Op.SLICE and node.inputs[0] in swept:
            swept[node] = swept[node.inputs[0]]
        elif node.op is Op.WINDOW and node.params[0] < len(node.shape) - 2:
            swept[node] = array = swept.get(node.inputs[0], node.inputs[0])
            source = array
            while source.op is Op.SLICE or _is_pad(source):
                source = source.inputs[_is_pad(source)]
            if (
                source.op is Op.PERMUTE
                and typical(node.size) >= _LEAST_TAPS * typical(array.size)
                and typical(node.shape[-1]) >= _LEAST_CHANNELS
                and _moves_last_axis(source)
            ):
                found.add(array)
    return found


def _moves_last_axis(permuted: Node) -> bool:
    order = [axis for axis in permuted.params if permuted.inputs[0].shape[axis] != 1]
    return bool(order[-1] != max(order))


def _is_pad(node: Node) -> bool:
    return node.op is Op.UPDATE_SLICE and node.inputs[0].op in CONSTANTS


def concat_parts(nodes: Sequence[Node]) -> set[Node]:
    """The inner concats that would give an outer one too many pieces if they were inlined.

    Each is a launch of its own, so the equal runs of a long concat share one small kernel.
    """
    parts: set[Node] = set()
    visited: dict[Node, int] = {}
    for node in nodes:
        if node.op is Op.CONCAT:
            inner = [each for each in node.inputs if each in visited and each.params == node.params]
            visited[node] = len(node.inputs) + sum(visited[each] - 1 for each in inner)
            if visited[node] > _MOST_VISITED_PIECES:
                parts.update(inner)
                visited[node] = len(node.inputs)
    return parts


def _holds_too_many(
    node: Node, formula: Formula, anchors: Mapping[Node, Formula], stored: Set[Node]
) -> bool:
    """Whether a formula reads many temporaries, as a running total over a long chain does.

    Inlined to the end, it would make each kernel of the chain store all its turns.
    """
    if len(formula.reads) <= _MOST_HELD or node.op not in ELEMENTWISE:
        return False
    held = (each for each, access in formula.reads.items() if access == ALIGNED)
    return sum(each in anchors and each not in stored for each in held) > _MOST_HELD


def _read_of(array: Node) -> Formula:
    return Formula(0, 1, {array: ALIGNED})


def _uses(nodes: Sequence[Node]) -> tuple[Counter[Node], set[Node]]:
    """How many readers each node has, seen through views, and which are read many times over."""
    uses: Counter[Node] = Counter()
    repeated = set()
    for node in reversed(nodes):
        is_view = node.op in VIEWS
        for source in _operands(node):
            uses[source] += max(uses[node], 1) if is_view else 1
        # Storing what a pad holds, and not the pad, lets a matmul's epilogue write it.
        passes_on = is_view or _is_pad(node)
        for which, source in enumerate(node.inputs):
            if not _access(node, which).once or (passes_on and node in repeated):
                repeated.add(source)
    return uses, repeated


def _operands(node: Node) -> Collection[Node]:
    """The inputs that a node evaluates. An elementwise node evaluates a repeated one once."""
    return set(node.inputs) if node.op in ELEMENTWISE else node.inputs


def _worth_inlining(
    node: Node, formula: Formula, uses: int, repeated: bool, limits: Limits
) -> bool:
    if node.op in VIEWS or not node.inputs:
        return True
    if repeated and node.size != 1:  # A single value is hoisted out of every loop.
        is_large = typical(node.nbytes) > limits.cache_bytes > formula.bytes_read(node.size)
        return formula.cost <= (_OUTER_COST if is_large else _BROADCASTABLE_COST)
    if uses <= 1:
        return True
    traffic = formula.bytes_read(node.size)
    return formula.cost * (uses - 1) <= _REPEATABLE_COST and traffic < 2 * typical(node.nbytes)


def _is_worth_scratch(node: Node, formula: Formula, uses: int) -> bool:
    return node.op in ELEMENTWISE and uses > 1 and formula.cost > _REPEATABLE_IN_CACHE_COST


def _formula(node: Node, formulas: dict[Node, Formula]) -> Formula:
    reads: dict[Node, Access] = {}
    for source, step in [(each, _access(node, n)) for n, each in enumerate(node.inputs)]:
        for array, earlier in formulas[source].reads.items():
            access = Access(gcd(step.rows, earlier.rows), step.once and earlier.once)
            if (other := reads.get(array)) is not None:
                access = Access(gcd(other.rows, access.rows), other == access == ALIGNED)
            reads[array] = access
    inlined = [formulas[source] for source in _operands(node)]
    return Formula(
        cost_of(node.op) + sum(formula.cost for formula in inlined),
        1 + sum(formula.length for formula in inlined),
        reads,
    )


def _access(node: Node, which: int) -> Access:
    """How a node reads one of its inputs."""
    rules = STRUCTURAL.get(node.op)
    return rules.access(node, which) if rules else ALIGNED
