"""Recovers a loop or a branch from its CALL, if no gradient's side edge has kept it."""

from __future__ import annotations

import itertools

from lazy.graph.node import Node
from lazy.scheduler.control.routines import Branch, Scan
from lazy.transforms.control.bodies import Compiled, TracedBody
from lazy.transforms.control.branches import Branches
from lazy.transforms.control.constructs import Construct
from lazy.transforms.control.scans import ScanLoop
from lazy.transforms.control.whiles import WhileLoop


def construct_of(call: Node) -> tuple[Construct, int]:
    """The construct, and how many of the CALL's inputs it takes. The others are scalars."""
    routine = call.params.routine
    count = routine.array_count(len(call.inputs))
    pairs = itertools.zip_longest(routine.bodies, routine.origins)
    bodies = [
        TracedBody.of(Compiled(each, list(call.inputs[count:]), lines)) for each, lines in pairs
    ]
    if isinstance(routine, Branch):
        return Branches(bodies), count
    if isinstance(routine, Scan):
        settings = routine.length, routine.constants, routine.carries, routine.is_reversed
        return ScanLoop(bodies[0], *settings), count
    return WhileLoop(bodies[0], routine.constants), count
