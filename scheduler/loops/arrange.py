"""Rewrites the scans of a captured program, with so many levels of blocks for their gradients."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from lazy.graph.node import Node, Origin
from lazy.graph.ops import Op
from lazy.graph.traversal import ancestry, topological
from lazy.scheduler.capture.program import Instructions, Program
from lazy.scheduler.control.pruning import pruned
from lazy.scheduler.control.routines import control_of
from lazy.scheduler.loops.graphs import ScanCall, instructions_of, nodes_of, scan_in
from lazy.scheduler.loops.hoisting import hoisted
from lazy.scheduler.loops.nesting import Reverser, Saved, in_blocks, kept_bytes


class Rewritten(NamedTuple):
    program: Program
    positions: Sequence[int]  # For each instruction, the one that it came from.


class Arrangement(NamedTuple):
    program: Program
    positions: Sequence[int]
    kept_bytes: int  # Of the states that gradients keep.


# Gives the results of a scan, from its node and its rewritten inputs. None leaves it as it is.
_Rule: TypeAlias = Callable[[Node, ScanCall], Sequence[Node] | None]
# Makes the rule for a program, from it, its nodes, and whether a loop encloses it.
_Pass: TypeAlias = Callable[[Program, Sequence[Node], bool], _Rule]


def arranged(program: Program, levels: int) -> Arrangement:
    """With more than one level, only the scans inside others spend memory on hoisting."""
    kept: list[int] = []

    def nesting(program: Program, nodes: Sequence[Node], is_inner: bool) -> _Rule:
        return _Nesting(program, nodes, levels, kept)

    def hoisting(program: Program, nodes: Sequence[Node], is_inner: bool) -> _Rule:
        return lambda _, call: hoisted(call.opened()) if is_inner or levels == 1 else None

    first = _rewritten(lean := pruned(program), (), nesting, is_inner=False)
    second = _rewritten(nested := pruned(first.program), (), hoisting, is_inner=False)
    if first.program is lean and second.program is nested:
        return Arrangement(program, range(len(program.instructions)), sum(kept))
    return Arrangement(second.program, [first.positions[n] for n in second.positions], sum(kept))


class _Nesting:
    """Finds each scan with stacks that only a scan in the other direction reads, and cuts both."""

    def __init__(
        self, program: Program, nodes: Sequence[Node], levels: int, kept: list[int]
    ) -> None:
        graph = ancestry(outputs := [nodes[n] for n in program.outputs])
        self._checkpointed = {nodes[n] for inside in program.checkpointed for n in inside}
        self._levels, self._kept = levels, kept
        self._pairs: dict[Node, tuple[Node, Saved]] = {}  # By the forward scan.
        self._reversers: dict[Node, Reverser] = {}  # By the other.
        readers: defaultdict[Node, list[Node]] = defaultdict(list)
        for node in graph:
            for source in node.inputs:
                readers[source].append(node)
        for node in graph:
            found: defaultdict[Node, dict[int, int]] = defaultdict(dict)
            sequences = ScanCall.of(scan, node.inputs).sequences if (scan := scan_in(node)) else ()
            for n, stack in enumerate(sequences):
                if readers[stack] == [node] and stack not in outputs and _is_reversal(node, stack):
                    found[stack.inputs[0]][n] = stack.params
            if found:
                forward = max(found, key=lambda x: sum(sequences[n].nbytes for n in found[x]))
                self._pairs.setdefault(forward, (node, found[forward]))

    def __call__(self, node: Node, call: ScanCall) -> Sequence[Node] | None:
        if node in self._reversers:
            return self._reversers[node](call)
        if node not in self._pairs:
            return None
        (backward, saved), length = self._pairs[node], call.routine.length
        levels = max(self._levels, 2 if node in self._checkpointed else 1)
        self._kept.append(kept_bytes(call, saved, length, levels))
        if self._kept[-1] == kept_bytes(call, saved, length, 1):
            return None
        results, self._reversers[backward] = in_blocks(call, saved, length, levels)
        return results


def _is_reversal(reader: Node, sequence: Node) -> bool:
    """Whether a scan's sequence is the stack of a scan in the other direction."""
    if sequence.op is not Op.RESULT or not (writer := scan_in(sequence.inputs[0])):
        return False
    is_stack: bool = sequence.params >= writer.carries
    return is_stack and writer.is_reversed != reader.params.routine.is_reversed


def _rewritten(
    program: Program, origins: Sequence[Origin | None], make_rule: _Pass, *, is_inner: bool
) -> Rewritten:
    """The program after a pass over its scans, innermost first. It is the same if none changes."""
    nodes = nodes_of(program, origins)
    outputs = [nodes[n] for n in program.outputs]
    graph = ancestry([*(node for node in nodes if node.op is Op.DATA), *outputs])
    rule, positions = make_rule(program, nodes, is_inner), {x: n for n, x in enumerate(nodes)}
    new: dict[Node, Node] = {}
    replaced: dict[Node, Sequence[Node]] = {}
    has_changed = False
    for node in graph:
        if node.op is Op.RESULT and node.inputs[0] in replaced:
            new[node] = replaced[node.inputs[0]][node.params]
            continue
        copy = new[node] = node.with_inputs([new[source] for source in node.inputs])
        positions[copy] = positions[node]
        if control_of(program.instructions[positions[node]]):
            has_changed |= _rewrite_bodies(copy, make_rule)
        if (scan := scan_in(copy)) and (results := rule(node, ScanCall.of(scan, copy.inputs))):
            replaced[node], has_changed = results, True
            for fresh in topological(results, lambda x: () if x in positions else x.inputs):
                if fresh not in positions:
                    positions[fresh] = positions[node]
                    fresh.device, fresh.origin = node.device, fresh.origin or node.origin
    if not has_changed:
        return Rewritten(program, range(len(nodes)))
    results = [new[node] for node in outputs]
    graph = ancestry([*(new[node] for node in nodes if node.op is Op.DATA), *results])
    sources = [positions[node] for node in graph]

    def moved(old: frozenset[int]) -> frozenset[int]:
        return frozenset(n for n, source in enumerate(sources) if source in old)

    program = program._replace(
        instructions=Instructions(instructions_of(graph, {})),
        outputs=tuple(map(graph.index, results)),
        checkpointed=tuple(map(moved, program.checkpointed)),
        backward=moved(program.backward),
    )
    return Rewritten(program, sources)


def _rewrite_bodies(call: Node, make_rule: _Pass) -> bool:
    """Rewrites the bodies of a loop or a branch, and says whether any has changed."""
    control = call.params.routine
    lines = control.origins or [()] * len(control.bodies)
    pairs = list(zip(control.bodies, lines, strict=True))
    parts = [_rewritten(body, origins, make_rule, is_inner=True) for body, origins in pairs]
    if all(part.program is body for part, body in zip(parts, control.bodies, strict=True)):
        return False
    origins = tuple(
        tuple(own[n] for n in part.positions) if own else ()
        for part, own in zip(parts, lines, strict=True)
    )
    control = replace(control.with_bodies([part.program for part in parts]), origins=origins)
    call.params = call.params._replace(routine=control)
    return True
