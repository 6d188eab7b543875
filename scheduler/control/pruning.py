"""Drops what nobody reads from loops and branches: results, carries, inputs and their work.

Every instruction keeps its position, by which reports find its line. A dead one becomes empty.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence, Set
from dataclasses import replace

from lazy.graph import dtypes
from lazy.graph.calls import Signature
from lazy.graph.ops import Op
from lazy.scheduler.capture.program import Instruction, Program
from lazy.scheduler.control.routines import Branch, Control, Scan, While, control_of

_DEAD = Instruction(Op.LITERAL, (), (0,), dtypes.float32, bytes(4), None)


def pruned(program: Program) -> Program:
    """The program with only the parts of its loops that its outputs need, and all its inputs."""
    if not any(map(control_of, program.instructions)):
        return program
    live = _live(program, program.outputs)
    everything = enumerate(program.instructions)
    kept = (each if each.op is Op.DATA else live.get(n, _DEAD) for n, each in everything)
    return program._replace(instructions=tuple(kept))


def _live(program: Program, outputs: Iterable[int]) -> dict[int, Instruction]:
    """The instructions that the outputs need, by position, with their loops narrowed."""
    live: dict[int, Instruction] = {}
    needed = set(outputs)
    readers: defaultdict[int, list[int]] = defaultdict(list)  # The RESULTs of each call.
    for position in reversed(range(len(program.instructions))):
        if position not in needed:
            continue
        each = program.instructions[position]
        if not math.prod(each.shape):
            each = _empty(each)
        elif each.op is Op.RESULT:
            readers[each.inputs[0]].append(position)
        elif control := control_of(each):
            wanted = {live[n].params for n in readers[position]}
            each, results = _narrowed(each, control, wanted)
            for n in readers[position]:
                live[n] = live[n]._replace(params=results.index(live[n].params))
        live[position] = each
        needed.update(each.inputs)
    return live


def _narrowed(
    call: Instruction, control: Control, wanted: Set[int]
) -> tuple[Instruction, list[int]]:
    """The call with only what the wanted results need, and the results that it still has."""
    arrays = control.array_count(len(call.inputs))
    carried = range(0)  # Among the body's arguments.
    if isinstance(control, Scan):
        carried = range(control.constants, control.constants + control.carries)
    elif isinstance(control, While):
        carried, wanted = range(control.constants, arrays), {0, *wanted}

    results: list[int] = []
    while len(wanted) > len(results):
        results = sorted(wanted)
        lives = [_live(body, [body.outputs[n] for n in results]) for body in control.bodies]
        data = (each for live in lives for each in live.values() if each.op is Op.DATA)
        read = {each.params for each in data}
        wanted = {*results, *(n - carried.start for n in read if n in carried)}
    taken = sorted(read.union(carried[n] for n in results if n < len(carried)))

    pairs = zip(control.bodies, lives, strict=True)
    control = control.with_bodies([_cut(body, live, taken, results) for body, live in pairs])
    if isinstance(control, Scan | While):
        control = replace(control, constants=sum(n < carried.start for n in taken))
    if isinstance(control, Scan):
        control = replace(control, carries=sum(n in carried for n in taken))
    if isinstance(control, Branch):
        taken = [0, *(n + 1 for n in taken)]
    inputs = (*(call.inputs[n] for n in taken), *call.inputs[arrays:])
    signature = Signature(control, tuple(call.params.results[n] for n in results))
    return call._replace(inputs=inputs, params=signature), results


def _cut(
    body: Program, live: dict[int, Instruction], taken: Sequence[int], results: Sequence[int]
) -> Program:
    """A body with only some of its arguments and results."""
    slots = {old: new for new, old in enumerate(taken)}

    def kept(position: int, each: Instruction) -> Instruction:
        if each.op is not Op.DATA:
            return live.get(position, _DEAD)
        return each._replace(params=slots[each.params]) if each.params in slots else _empty(each)

    instructions = tuple(kept(*each) for each in enumerate(body.instructions))
    return Program(instructions, tuple(body.outputs[n] for n in results), body.default_device)


def _empty(each: Instruction) -> Instruction:
    """What stands for an instruction that is dead, or has no elements."""
    if math.prod(each.shape):
        return _DEAD
    return Instruction(Op.LITERAL, (), each.shape, each.dtype, bytes(each.dtype.itemsize), None)
