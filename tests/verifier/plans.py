"""What must hold of a plan. It works lifetimes out afresh, and trusts none of the plan's own."""

import itertools
import math
import operator
from collections import Counter

import numpy as np

from lazy.fusion.ir.chains import Chain
from lazy.fusion.ir.kernels import Call, Kernel, Matmul, Primitive, Role
from lazy.fusion.ir.recurrence import Recurrence
from lazy.graph.node import decode
from lazy.graph.ops import Op
from lazy.scheduler.plan.records import Carried, Filled, Flow
from tests.verifier.kernels import verify_kernel


def verify_plan(plan):
    first, last = dict.fromkeys(range(plan.lent), -1), {}
    for number, step in enumerate(plan.steps):
        for slot in step.inputs:
            assert slot in first, f"step {number} reads buffer {slot} before it is written"
        for slot in step.outputs:
            assert first.setdefault(slot, number) == number, f"buffer {slot} is written twice"
        last |= dict.fromkeys(step.inputs + step.outputs, number)
        _verify_step(plan, step)
    checked = [slot for check in plan.checks for slot in check[:2]]
    for slot in (*plan.results, *checked):
        assert slot in first or not plan.slots[slot].nbytes, f"result {slot} is never written"
    last |= dict.fromkeys([*plan.results, *checked, *{*range(plan.lent)} - plan.donated], math.inf)

    fallible = [first.get(slot, -1) for slot in checked] + [
        number for number, step in enumerate(plan.steps) if _may_fail(step)
    ]
    ends = [(slot, number) for number, slots in enumerate(plan.frees) for slot in slots]
    for slot, number in ends + [(old, first[new]) for new, old in plan.reuses.items()]:
        assert number >= last[slot], f"buffer {slot} is gone while it is still needed"
        is_safe = (
            plan.carries is not None or slot >= plan.lent or number > max(fallible, default=-1)
        )
        assert is_safe, f"input {slot} is gone while the plan can still fail"
    assert len({*plan.reuses.values()}) == len(plan.reuses), "two outputs share one buffer"
    _verify_writes(plan, last)
    if plan.layout:
        _verify_layout(plan, plan.layout, first, last)


def _may_fail(step):
    if step.loop:
        plans = [body.plan for body in step.loop.bodies]
        return any(plan.checks or any(map(_may_fail, plan.steps)) for plan in plans)
    routine = step.work.routine if isinstance(step.work, Call) else None
    return bool(routine and routine.may_raise and not routine.has_effects)


def _verify_writes(plan, last):
    """A write in place reads nothing of its base, and no view of that is read afterwards."""
    seen_until = dict(last)
    for step in reversed(plan.steps):
        if isinstance(step.work, Primitive) and step.work.is_view:
            source = step.inputs[0]
            seen_until[source] = max(seen_until[source], seen_until[step.outputs[0]])
    for number, step in enumerate(plan.steps):
        if step.is_write and step.outputs[0] in plan.reuses:
            base = step.inputs[0]
            assert plan.reuses[step.outputs[0]] == base, f"step {number} writes to another array"
            assert seen_until[base] == number, f"a view of buffer {base} would see a write"
            is_read = isinstance(step.work, Kernel) and (Role.INPUT, 0) in step.work.accesses
            assert not is_read, f"step {number} reads what it overwrites"


def _verify_step(plan, step):
    work = step.work
    reads, writes = ([plan.slots[n].nbytes for n in each] for each in (step.inputs, step.outputs))
    _verify_code(work, reads, writes)
    if isinstance(work, Chain):
        _verify_chain(work, reads, writes)
    if isinstance(work, Recurrence):
        _verify_recurrence(plan, step, reads + writes)
    if isinstance(work, Call):
        sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in work.outputs]
        assert sizes == writes and all(sizes), "a call's results do not fit their buffers"
        positions = work.positions or (0,)
        assert len(set(positions)) == len(writes), "a call's outputs are not distinct results"
    if step.loop:
        _verify_loop(step.loop, reads, writes)


def _verify_code(work, reads, writes):
    if isinstance(work, Matmul):
        assert len(reads) == work.input_count, "a matmul has the wrong number of inputs"
        reads = list(reads)
        for which, kernel in (1, work.right.prologue), (0, work.left.prologue):
            if kernel:
                others = [reads.pop() for _ in kernel.inputs[1:]][::-1]
                _verify_code(kernel, [reads[which], *others], [kernel.outputs[0].nbytes])
                reads[which] = kernel.outputs[0].nbytes
        sides = ((work.rows, work.depth), (work.depth, work.columns))
        for operand, side, nbytes in zip((work.left, work.right), sides, reads, strict=False):
            moves = [(n - 1) * s for n, s in zip(work.batch + side, operand.strides, strict=True)]
            for axis, jumps in zip((-2, -1), operand.jumps, strict=True):
                if jumps:
                    places = np.arange(side[axis])
                    offsets = places * operand.strides[axis]
                    offsets += sum(places // period * distance for period, distance in jumps)
                    moves[axis] = 0
                    moves[:0] = offsets.min(), offsets.max()
            low, high = (operand.start + sum(pick(0, n) for n in moves) for pick in (min, max))
            stored = work.dtype if operand.narrow is None else operand.narrow
            is_inside = low >= 0 and high * stored.itemsize < nbytes
            assert is_inside or operand.argument_weights, "a matmul reads outside its operand"
        product = math.prod(work.batch) * work.rows * work.columns * work.dtype.itemsize
        assert work.epilogue or writes == [product], "a product does not fit its buffer"
        work, reads = work.epilogue, [*reads[2:], product]
    if isinstance(work, Kernel):
        verify_kernel(work)
        assert [array.nbytes for array in work.inputs] == reads, "an input has the wrong size"
        assert [array.nbytes for array in work.outputs] == writes, "an output has the wrong size"


def _verify_chain(chain, reads, writes):
    assert [array.nbytes for array in chain.inputs] == reads, "an input has the wrong size"
    assert [array.nbytes for array in chain.outputs] == writes, "an output has the wrong size"
    assert chain.rows % chain.grain == 0, "a block would end inside a kernel's row"
    ready, written, rows = {*chain.inputs}, [], chain.matrices * chain.rows
    mask = chain.mask
    for link in (mask.survey, mask.bounds, *chain.links, mask.check) if mask else chain.links:
        _verify_code(link.work, *([x.nbytes for x in each] for each in (link.inputs, link.outputs)))
        assert ready.issuperset(link.inputs), "a link reads too early"
        written += link.outputs
        ready.update(() if link.sums_rows else link.outputs)
        if isinstance(work := link.work, Matmul):
            own = math.prod(work.batch), work.depth if link.sums_rows else work.rows
            assert own == (chain.matrices, chain.rows), "a matmul has other rows than its chain"
        elif not (mask and link is mask.survey):
            assert chain.grain * work.rows % rows == 0, "a kernel has other rows than its chain"
    assert Counter(written) == Counter(chain.outputs + chain.scratch), "not all is written once"


def _verify_recurrence(plan, step, sizes):
    work = step.work
    arrays = (*work.inputs, *work.outputs)
    assert [math.prod(shape) * dtype.itemsize for shape, dtype in arrays] == sizes
    firsts = step.inputs[len(step.inputs) - work.carries :]
    assert [plan.reuses.get(n) for n in step.outputs[: work.carries]] == list(firsts)
    ranges = []
    for number, (op, operands, dtype, place) in enumerate(work.statements):
        assert all(each < number for each in operands), "a statement reads a later one"
        if op in (Op.DATA, Op.GATHER, Op.SCATTER):
            shape, stored = arrays[place.array]
            moves = operands[op is Op.SCATTER :]
            low, high = (place.offset + end for end in (ranges[moves[0]] if moves else (0, 0)))
            assert 0 <= low <= high < math.prod(shape) and dtype == stored, "an access strays"
            assert op is not Op.SCATTER or place.array >= len(work.inputs), "an input is written"
        ranges.append(_range_of(work.statements[number], [ranges[n] for n in operands], work.turns))


def _range_of(statement, ranges, turns):
    """The least and the greatest value, if it is of the arithmetic that makes an offset."""
    op, _, dtype, params = statement
    combine = {Op.ADD: operator.add, Op.MULTIPLY: operator.mul, Op.MINIMUM: min, Op.MAXIMUM: max}
    if op is Op.IOTA:
        return 0, turns - 1
    if op is Op.LITERAL and dtype == np.int64:
        return (int(decode(params, dtype)),) * 2
    if op in combine and dtype == np.int64:
        ends = [combine[op](*pair) for pair in itertools.product(*ranges)]
        if all(-(2**63) <= end < 2**63 for end in ends):
            return min(ends), max(ends)
    return -(2**63), 2**63 - 1


def _verify_loop(loop, reads, writes):
    summed = [
        n for n, kind in zip(writes, loop.outputs, strict=True) if not isinstance(kind, Filled)
    ]
    for kind, nbytes in zip(loop.outputs, writes, strict=True):
        assert not isinstance(kind, Carried) or reads[kind.first] == nbytes, "a carry changes size"
    reads, filled = reads[: loop.constants], [0] * len(writes)
    for body, blocks in loop.bodies:
        filled = [0] * len(writes) if loop.flow is Flow.BRANCH else filled
        verify_plan(body)
        given = [slot.nbytes for slot in body.slots[: body.lent]]
        assert given == reads + summed, "a loop's body has the wrong inputs"
        assert min(body.donated, default=len(reads)) >= len(reads), "a block spoils the next"
        for number, (kind, slot) in enumerate(zip(loop.outputs, body.results, strict=True)):
            nbytes = body.slots[slot].nbytes
            filled[number] = (
                filled[number] + nbytes * len(blocks) if isinstance(kind, Filled) else nbytes
            )
    assert filled == writes, "a loop's blocks do not make up its outputs"
    if loop.frame:
        _verify_frame(loop, writes)


def _verify_frame(loop, sizes):
    """Plays some turns with names for buffers: none is shared, and each carry ends at home."""
    frame, carries = loop.frame, loop.carries
    assert sorted(frame.sources) == sorted(frame.sources.values()), "a buffer is lost or doubled"
    nbytes = dict(enumerate(sizes)) | {frame.targets[n]: sizes[n] for n in carries}
    assert all(nbytes[a] == nbytes[b] for a, b in frame.sources.items()), "a buffer is too small"
    assert all(frame.sources[n] == frame.targets[n] for n in carries), "a carry's value is dropped"
    assert sorted([*frame.firsts, *frame.outputs]) == sorted(frame.sources), "a register is unset"
    end = max(room.layout.arena_bytes for room in frame.rooms)
    for register, offset in sorted(frame.firsts.items(), key=lambda each: each[1]):
        assert offset >= end and offset % 64 == 0, "a spare buffer overlaps another"
        end = offset + nbytes[register]
    assert end <= frame.nbytes, "a frame is too small"
    if loop.flow is Flow.COUNTED:
        held = dict(frame.outputs)
        for _ in range(len(loop.bodies[0].blocks) % math.lcm(*range(1, len(frame.sources) + 1))):
            held = {to: held[source] for to, source in frame.sources.items() if source in held}
        assert held == {n: n for n in carries}, "a carry does not end in its output"
    for (plan, _), room in zip(loop.bodies, frame.rooms, strict=True):
        first, last = {}, {}
        for number, step in enumerate(plan.steps):
            first |= dict.fromkeys(step.outputs, number)
            last |= dict.fromkeys(step.inputs + step.outputs, number)
        last |= dict.fromkeys(plan.kept, len(plan.steps))
        _verify_layout(plan, room.layout, first, last)
        origins = {plan.origin_of(slot) for slot in first} - {*range(loop.constants)}
        assert origins <= {*room.layout.offsets, *room.registers}, "a buffer has no place"
        assert len({*room.registers.values()}) == len(room.registers), "a register is shared"


def _verify_layout(plan, layout, first, last):
    blocks = [
        (first[slot], last[slot], offset, plan.slots[slot].nbytes, slot)
        for slot, offset in layout.offsets.items()
    ]
    steps = enumerate(zip(plan.steps, layout.workspaces, strict=True))
    blocks += [(n, n, offset, step.workspace_bytes, ~n) for n, (step, offset) in steps]
    alive = []
    for born, dies, start, nbytes, slot in sorted(block for block in blocks if block[3]):
        assert dies < math.inf, f"buffer {slot} would not outlive the arena"
        assert start % 64 == 0 and start + nbytes <= layout.arena_bytes, f"{slot} is misplaced"
        alive = [each for each in alive if each[0] >= born]
        for _, other_start, other_bytes, other in alive:
            is_apart = start + nbytes <= other_start or other_start + other_bytes <= start
            is_reuse = plan.reuses.get(slot) == other and start == other_start
            assert is_apart or is_reuse, f"buffers {slot} and {other} overlap while both are alive"
        alive.append((dies, start, nbytes, slot))
