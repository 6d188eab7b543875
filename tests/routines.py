"""Builds the routines of loops and branches just as they are written, and runs them in NumPy.

The public functions hoist and rewrite, and so never give the planner some of these bodies.
"""

import numpy as np

import lazy
from lazy.graph.calls import ArrayType, call_with_results
from lazy.graph.node import Node
from lazy.graph.ops import Op
from lazy.graph.traversal import needed
from lazy.scheduler.capture.outlines import capture
from lazy.scheduler.control.routines import Branch, Scan, While


def _traced(function, types, first_slot=0):
    """A body's program, its lines, its scalars and its results' types."""
    given = [Node(Op.DATA, (), shape, dtype) for shape, dtype in types]
    outputs = [each._node for each in function(*map(lazy.Tensor._of, given))]
    body = capture(outputs, None, set(given), needed([*given, *outputs], set(given)))
    instructions = tuple(
        each._replace(params=each.params + first_slot) if each.op is Op.SCALAR else each
        for each in body.program.instructions
    )
    slots = (each for each in instructions if each.op is Op.SCALAR)
    scalars = [
        Node(Op.SCALAR, (), (), each.dtype, bits)
        for each, bits in zip(slots, body.scalars, strict=True)
    ]
    origins = tuple(node.origin for node in body.nodes)
    return body.program._replace(instructions=instructions), origins, scalars, _types(outputs)


def _types(arrays):
    return [ArrayType(each.shape, each.dtype) for each in arrays]


def _called(routine, arrays, scalars, types):
    nodes = [*(each._node for each in arrays), *scalars]
    return list(map(lazy.Tensor._of, call_with_results(routine, nodes, types)))


class InGraph:
    xp = lazy

    @staticmethod
    def scan(body, length, constants, carries, sequences=(), reverse=False):
        entries = [ArrayType(each.shape[1:], each.dtype) for each in sequences]
        program, lines, scalars, types = _traced(body, _types([*constants, *carries]) + entries)
        types[len(carries) :] = [ArrayType((length, *s), d) for s, d in types[len(carries) :]]
        routine = Scan(program, length, len(constants), len(carries), reverse, origins=(lines,))
        return _called(routine, [*constants, *carries, *sequences], scalars, types)

    @staticmethod
    def repeat(body, constants, carries):
        program, lines, scalars, types = _traced(body, _types([*constants, *carries]))
        routine = While(program, len(constants), origins=(lines,))
        return _called(routine, [*constants, *carries], scalars, types)

    @staticmethod
    def branch(index, bodies, arrays):
        programs, origins, scalars = (), (), []
        for body in bodies:
            program, lines, more, types = _traced(body, _types(arrays), len(scalars))
            programs, origins, scalars = (*programs, program), (*origins, lines), scalars + more
        return _called(Branch(programs, origins=origins), [index, *arrays], scalars, types)


class InNumpy:
    xp = np

    @staticmethod
    def scan(body, length, constants, carries, sequences=(), reverse=False):
        order, entries = -1 if reverse else 1, []
        for turn in range(length)[::order]:
            results = body(*constants, *carries, *(each[turn] for each in sequences))
            carries = results[: len(carries)]
            entries.append(results[len(carries) :])
        return [*carries, *map(np.stack, zip(*entries[::order], strict=True))]

    @staticmethod
    def repeat(body, constants, carries):
        while carries[0]:
            carries = body(*constants, *carries)
        return list(carries)

    @staticmethod
    def branch(index, bodies, arrays):
        return list(bodies[np.clip(index, 0, len(bodies) - 1)](*arrays))
