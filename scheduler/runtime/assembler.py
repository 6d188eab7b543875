"""Turns a loop step that has a frame into a script, with the loops that nest in it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, cast

from lazy.devices.contract import NativeDevice, PackingLauncher
from lazy.devices.registry import device_named
from lazy.devices.scripts import (
    COST_PER_CALL,
    RESERVED_WORDS,
    ZERO,
    Add,
    Fetch,
    JumpIfBelow,
    Order,
    Pause,
    Perform,
)
from lazy.fusion.ir.kernels import Call
from lazy.graph.dtypes import SIGNED
from lazy.scheduler.control.bodies import BodyPath
from lazy.scheduler.plan.launchers import compiled_launcher
from lazy.scheduler.plan.records import Carried, Check, Filled, Flow, Frame, LoopPlan, Plan, Step
from lazy.scheduler.runtime.native import MOST_PIECES, calls_for, calls_to_move

_PASSES_OF_A_CALL = 16  # A small factorisation takes about as long as so many copies of its inputs.


class LibraryCall(NamedTuple):
    step: Step
    arrays: Sequence[int]  # The words of its inputs and outputs.


class Stray(NamedTuple):
    """An index that has failed its check."""

    check: Check
    word: int
    is_signed: bool
    path: BodyPath

    def index_of(self, word: int) -> int:
        return word if self.is_signed else word % 2**64


class Launched(NamedTuple):
    plan: Plan
    step: Step
    path: BodyPath


# What Python does when a script pauses.
Errand: TypeAlias = LibraryCall | Stray | Launched


class Operands(NamedTuple):
    """The words of a step's addresses and scalars."""

    inputs: Sequence[int]
    scalars: Sequence[int]
    outputs: Sequence[int]


class Assembler:
    """The words after the reserved ones are the step's operands, and its workspace."""

    def __init__(self, step: Step, *, reports_launches: bool) -> None:
        self.orders: list[Order] = []
        self.errands: dict[int, Errand] = {}  # By the place of their `Pause`.
        self.words = len(RESERVED_WORDS)
        self.offsets: dict[int, int] = {}  # The word for the address of each in the workspace.
        self._device = cast(NativeDevice, device_named(step.device))
        self._reports_launches = reports_launches
        counts = map(len, (step.inputs, step.arguments, step.outputs))
        self._loop(step, Operands(*map(self._new_words, counts)), 0, ())

    def _loop(self, step: Step, given: Operands, base: int, path: BodyPath) -> None:
        """`base` is where its frame begins in the workspace."""
        loop = step.loop
        assert loop and loop.frame and loop.position is not None
        frame, (first, *_) = loop.frame, loop.bodies
        sizes = [first.plan.slots[slot].nbytes for slot in first.plan.results]
        registers = self._registers(loop, frame, given, base, sizes)
        starts = self._new_words(len(loop.starts))
        for number, at in frame.rooms[0].packed.items():
            product = first.plan.steps[number]
            packer, _ = cast(PackingLauncher, compiled_launcher(product)).prepacked()
            right, panels = given.inputs[product.inputs[1]], self._at(base + at)
            self._run(packer, Operands([right], [], [panels]), workspace=0, calls=0)

        def turn(number: int) -> None:
            plan, (layout, bound, packed) = loop.bodies[number].plan, frame.rooms[number]
            words = dict(enumerate(given.inputs[: loop.constants]))
            words |= {slot: registers[register] for slot, register in bound.items()}
            words |= {slot: self._at(base + at) for slot, at in layout.offsets.items()}
            words |= {slot: words[plan.origin_of(slot)] for slot in plan.reuses}
            workspaces = [base + at for at in layout.workspaces]
            inside = (*path, (cast(int, loop.position), number))
            panels = {n: self._at(base + at) for n, at in packed.items()}
            self._body(plan, words, [*given.scalars, *starts], workspaces, panels, inside)
            # Stacks come first, since a branch writes its carries where they are.
            for n in sorted(range(len(sizes)), key=loop.carries.__contains__):
                self._move(words[plan.results[n]], registers[frame.targets[n]], sizes[n])
            self._exchange(frame.sources, registers)

        if loop.flow is Flow.COUNTED:
            self._counted(loop, turn, starts, dict(zip(registers, sizes, strict=False)))
        elif loop.flow is Flow.WHILE:
            self._while(turn, registers[0])
        else:
            self._branch(turn, given.inputs[-1], len(loop.bodies))
        for number in loop.carries if loop.flow is Flow.WHILE else ():
            if frame.sources[number] != number:
                self._move(registers[number], given.outputs[number], sizes[number])

    def _registers(
        self, loop: LoopPlan, frame: Frame, given: Operands, base: int, sizes: Sequence[int]
    ) -> range:
        """Points a frame's registers at the carries' first values and the stacks' first entries."""
        registers = self._new_words(max([len(loop.outputs) - 1, *frame.sources]) + 1)
        firsts = {register: self._at(base + at) for register, at in frame.firsts.items()}
        firsts |= {register: given.outputs[n] for register, n in frame.outputs.items()}
        self.orders += [Add(registers[register], word) for register, word in firsts.items()]
        for number, kind in enumerate(loop.outputs):
            if not isinstance(kind, Carried):
                skipped = loop.bodies[0].blocks[0] * sizes[number]
                self.orders.append(Add(registers[number], given.outputs[number], skipped))
            elif given.inputs[kind.first] != given.outputs[number]:  # Else it is there already.
                self._move(given.inputs[kind.first], registers[number], sizes[number])
        return registers

    def _counted(
        self, loop: LoopPlan, turn: Callable[[int], None], starts: range, sizes: dict[int, int]
    ) -> None:
        """`sizes` has the bytes of each result of a turn, under the word of its register."""
        ((_, blocks),), (count,) = loop.bodies, self._new_words(1)
        scales = [(word, start.scale) for word, start in zip(starts, loop.starts, strict=True)]
        self.orders += [Add(count, ZERO), *(Add(word, ZERO, blocks[0] * n) for word, n in scales)]
        top = len(self.orders)
        turn(0)
        self.orders += [Add(word, word, blocks.step * scale) for word, scale in scales]
        for kind, (word, nbytes) in zip(loop.outputs, sizes.items(), strict=True):
            if isinstance(kind, Filled):
                self.orders.append(Add(word, word, nbytes if blocks.step > 0 else -nbytes))
        self.orders += [Add(count, count, 1), JumpIfBelow(count, len(blocks), top)]

    def _while(self, turn: Callable[[int], None], condition: int) -> None:
        top, (word,) = len(self.orders), self._new_words(1)
        self.orders.append(Fetch(word, condition, 1, False))
        leave = self._forward_jump(word, 1)
        turn(0)
        self.orders.append(JumpIfBelow(ZERO, 1, top))
        leave()

    def _branch(self, turn: Callable[[int], None], index: int, count: int) -> None:
        (word,) = self._new_words(1)
        self.orders.append(Fetch(word, index, 4, True))
        entries = [self._forward_jump(word, number + 1) for number in range(count - 1)]
        exits = []
        turn(count - 1)
        for number, enter in enumerate(entries):
            exits.append(self._forward_jump(ZERO, 1))
            enter()
            turn(number)
        for leave in exits:
            leave()

    def _body(
        self,
        plan: Plan,
        words: Mapping[int, int],
        scalars: Sequence[int],
        workspaces: Sequence[int],
        panels: Mapping[int, int],
        path: BodyPath,
    ) -> None:
        if not plan.checked:  # Any checks are of single indices that the body is given.
            self._checks(plan, words, path)
        for number, (step, workspace) in enumerate(zip(plan.steps, workspaces, strict=True)):
            inputs, outputs = ([words[n] for n in each] for each in (step.inputs, step.outputs))
            operands = Operands(inputs, [scalars[n] for n in step.arguments], outputs)
            if step.loop:
                self._loop(step, operands, workspace, path)
            elif isinstance(step.work, Call):
                if native := self._device.native_call(step.work):
                    moved = sum(plan.slots[slot].nbytes for slot in step.inputs)
                    self._run(native, operands, workspace, calls_to_move(_PASSES_OF_A_CALL * moved))
                else:
                    self._pause(LibraryCall(step, inputs + outputs))
            else:
                if plan.copies_base(step):
                    self._move(inputs[0], outputs[0], plan.slots[step.outputs[0]].nbytes)
                launcher: Any = compiled_launcher(step)
                if number in panels:
                    launcher, inputs[1] = launcher.prepacked()[1], panels[number]
                self._run(launcher, operands, workspace, calls_for(plan, step))
            if self._reports_launches and not step.loop:
                self._pause(Launched(plan, step, path))
            if number + 1 == plan.checked:
                self._checks(plan, words, path)

    def _checks(self, plan: Plan, words: Mapping[int, int], path: BodyPath) -> None:
        (word,) = self._new_words(1)
        for check in plan.checks:
            dtype = plan.slots[check.least].dtype
            lowest = check.bounds.lowest if dtype in SIGNED else max(0, check.bounds.lowest)
            for slot in dict.fromkeys((check.greatest, check.least)):
                self.orders.append(Fetch(word, words[slot], dtype.itemsize, dtype in SIGNED))
                here = len(self.orders)
                self.orders.append(JumpIfBelow(word, lowest, here + 2))
                self.orders.append(JumpIfBelow(word, check.bounds.size, here + 3))
                self._pause(Stray(check, word, dtype in SIGNED, path + check.path))

    def _exchange(self, sources: Mapping[int, int], registers: Sequence[int]) -> None:
        left = {target: source for target, source in sources.items() if target != source}
        while left:
            (held,), first = self._new_words(1), next(iter(left))
            self.orders.append(Add(held, registers[target := first]))
            while (source := left.pop(target)) != first:
                self.orders.append(Add(registers[target], registers[source]))
                target = source
            self.orders.append(Add(registers[target], held))

    def _move(self, source: int, target: int, nbytes: int) -> None:
        if source != target:
            mover = self._device.mover(nbytes)
            self._run(mover, Operands([source], [], [target]), 0, calls_to_move(nbytes))

    def _run(self, launcher: object, operands: Operands, workspace: int, calls: float) -> None:
        pieces = self._device.pieces(launcher, min(int(calls), MOST_PIECES))
        cost = int(COST_PER_CALL * calls / len(pieces))
        self.orders += [Perform(piece, *operands, self._at(workspace), cost) for piece in pieces]

    def _pause(self, errand: Errand) -> None:
        self.errands[len(self.orders)] = errand
        self.orders.append(Pause())

    def _forward_jump(self, word: int, limit: int) -> Callable[[], None]:
        """Adds a jump, and gives the function that aims it at whatever is added next."""
        place = len(self.orders)
        self.orders.append(Pause())

        def aim() -> None:
            self.orders[place] = JumpIfBelow(word, limit, len(self.orders))

        return aim

    def _at(self, offset: int) -> int:
        if offset not in self.offsets:
            (self.offsets[offset],) = self._new_words(1)
        return self.offsets[offset]

    def _new_words(self, count: int) -> range:
        self.words += count
        return range(self.words - count, self.words)
