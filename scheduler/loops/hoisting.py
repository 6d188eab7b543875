"""Moves matmuls out of a scan, so that one large product does the work of every turn's thin one.

A product of an entry and a constant comes before the loop. One that no carry needs comes after it,
and so does a sum of products over the turns, such as a weight's gradient.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from lazy.graph import build
from lazy.graph.batching import batched_node
from lazy.graph.node import Node
from lazy.graph.ops import ELEMENTWISE, MOVES, PRODUCTS, Op
from lazy.graph.primitives.writes import behind_rearranging
from lazy.graph.traversal import ancestry, downstream, topological
from lazy.scheduler.loops.graphs import OpenScan, argument, substituted

_MOVABLE = ELEMENTWISE | MOVES | PRODUCTS | {Op.REDUCE, Op.CUMSUM}
_SUMS = (Op.MATMUL, Op.REDUCE)
# A product with more rows, or terms, than this is as fast in the loop (an LSTM on Zen 3).
_THIN = 64
# Nothing moves that needs a larger stack, so a loop that needs little memory does not need much.
_MOST_STACKED_BYTES = 128 << 20


def hoisted(scan: OpenScan) -> list[Node] | None:
    """The scan's results, or None if nothing is worth moving."""
    mover = _Mover(scan)
    sums = mover.sums()
    early, late = mover.early(), mover.late()
    return mover.results(sums, early, late) if sums or early or late else None


class _Mover:
    def __init__(self, scan: OpenScan) -> None:
        self.scan, self.graph = scan, ancestry(scan.outputs)
        self.carried = downstream(self.graph, scan.carries)
        self.varying = self.carried | downstream(self.graph, scan.entries)
        # The whole loop's values of each node that has moved, or that has come from outside.
        self.whole: dict[Node, Node] = {**scan.constants, **scan.entries}

    def _fits(self, nodes: Iterable[Node]) -> bool:
        return all(node.nbytes * self.scan.length <= _MOST_STACKED_BYTES for node in nodes)

    def _is_thin_product(self, node: Node) -> bool:
        """Whether it is a few varying rows, or one column, times a constant matrix."""
        if node.op is not Op.MATMUL or len(node.shape) != 2:
            return False
        varies = [each in self.varying for each in node.inputs]
        rows, columns = node.shape
        if varies == [True, False]:
            return rows <= _THIN
        return varies == [False, True] and columns == 1

    def _can_move(self, nodes: Iterable[Node]) -> bool:
        """Whether some nodes, with all the constant work that they read, can be done outside."""
        own = set(nodes)
        work = topological(own, lambda n: n.inputs if n in own or n not in self.varying else ())
        moved = (node for node in work if node in own or node not in self.varying)
        is_movable = all(node.op in _MOVABLE or not node.inputs for node in moved)
        return is_movable and self._fits(self.varying.intersection(work))

    def early(self) -> list[Node]:
        """The products that can come before the loop."""
        products = (n for n in self.graph if n not in self.carried and self._is_thin_product(n))
        return [n for n in products if self._can_move(self.varying.intersection(ancestry([n])))]

    def sums(self) -> dict[int, list[Node]]:
        """For each carry that only adds up terms, those terms, if they cost little to stack."""
        outputs = self.scan.outputs
        readers = Counter([*outputs, *(each for node in self.graph for each in node.inputs)])
        found = {}
        for number, carry in enumerate(self.scan.carries):
            terms, total = [], outputs[number]
            while total.op is Op.ADD and readers[total] == 1:
                terms.append(total.inputs[1])
                total = total.inputs[0]
            if total is carry and readers[carry] == 1 and self.varying.issuperset(terms):
                found[number] = terms
        factors = {
            behind_rearranging(factor)
            for terms in found.values()
            for term in filter(self._is_outer_product, terms)
            for factor in behind_rearranging(term).inputs
        }

        def is_free(term: Node) -> bool:
            """A bias's gradient sums what a weight's has stacked anyway."""
            if (core := behind_rearranging(term)).op is Op.REDUCE:
                core = behind_rearranging(core.inputs[0])
            return core in factors or self._is_outer_product(term)

        return {n: terms for n, terms in found.items() if terms and all(map(is_free, terms))}

    def _is_outer_product(self, term: Node) -> bool:
        core = behind_rearranging(term)
        if core.op is not Op.MATMUL or len(core.shape) != 2:
            return False
        is_thin = core.inputs[0].shape[1] <= _THIN
        return is_thin and self.varying.issuperset(core.inputs) and self._fits(core.inputs)

    def late(self) -> set[Node]:
        """The products that only stacks need, with what is computed from them."""
        count = len(self.scan.carries)
        for_carries = set(ancestry(self.scan.outputs[:count]))
        found: set[Node] = set()
        for node in self.graph:
            if node in self.carried and node not in for_carries and self._is_thin_product(node):
                following = downstream(self.graph, [node])
                found |= following if self._can_move(following) else set()
        return found

    def results(
        self, sums: dict[int, list[Node]], early: Sequence[Node], late: set[Node]
    ) -> list[Node]:
        scan, count = self.scan, len(self.scan.carries)
        entries = {node: argument(node) for node in early}
        sequences = {entries[node]: self._outside(node) for node in early}

        terms = [term for each in sums.values() for term in each]
        after = late | {x for x in map(behind_rearranging, terms) if x.op in _SUMS}

        def is_stacked(node: Node) -> bool:
            is_view = node.op in (Op.RESHAPE, Op.PERMUTE)
            return node in self.varying and not (node in after or node in self.whole or is_view)

        reads = topological(
            [*filter(late.__contains__, scan.outputs[count:]), *terms],
            lambda node: () if is_stacked(node) or node in self.whole else node.inputs,
        )
        staying = [n for n in range(count) if n not in sums]
        stacks = [*(x for x in scan.outputs[count:] if x not in late), *filter(is_stacked, reads)]
        stacks = list(dict.fromkeys(stacks))
        carries = list(scan.carries.items())
        outputs = substituted(
            [*(scan.outputs[n] for n in staying), *stacks],
            lambda node: node if node.op is Op.DATA else entries.get(node),
        )
        kept = dict(carries[n] for n in staying)
        rest = OpenScan(
            scan.constants, kept, scan.entries | sequences, outputs, scan.length, scan.is_reversed
        )
        results = rest.results() if outputs else []
        ys = dict(zip(stacks, results[len(staying) :], strict=True))
        self.whole |= {node: stack for node, stack in ys.items() if is_stacked(node)}
        lasts = dict(zip(staying, results, strict=False))
        for number, terms in sums.items():
            lasts[number] = sum(map(self._total, terms), carries[number][1])
        return [
            *(lasts[n] for n in range(count)),
            *(ys.get(node) or self._outside(node) for node in scan.outputs[count:]),
        ]

    def _outside(self, root: Node) -> Node:
        """A node of the body, computed outside. If it varies, its first axis is the turn."""
        whole = self.whole
        for node in topological([root], lambda node: () if node in whole else node.inputs):
            if node in whole:
                continue
            if node not in self.varying:
                whole[node] = node.with_inputs([whole[each] for each in node.inputs])
                continue
            # The rule tells the inputs that all turns share by their being the model's own.
            model = node.with_inputs([x if x in self.varying else whole[x] for x in node.inputs])
            whole[node] = batched_node(model, [whole[x] for x in node.inputs], self.scan.length)
        return whole[root]

    def _total(self, term: Node) -> Node:
        """Its sum over the turns."""
        if term.op in (Op.RESHAPE, Op.PERMUTE):
            return term.with_inputs([self._total(term.inputs[0])])
        if not self._is_outer_product(term):
            return build.reshape(build.reduce(Op.ADD, self._outside(term), [0]), term.shape)
        left, right = term.inputs
        if left.op is Op.PERMUTE:
            columns = self._outside(left.inputs[0])
        else:
            columns = build.swap_last_axes(self._outside(left))
        depth = self.scan.length * right.shape[0]
        left = build.swap_last_axes(build.reshape(columns, (depth, term.shape[0])))
        return build.matmul(left, build.reshape(self._outside(right), (depth, term.shape[1])))
