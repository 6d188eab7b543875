"""Cuts a long launch into pieces, between which Python can handle Ctrl-C."""

from __future__ import annotations

from collections.abc import Sequence

from lazy.devices.cpu.llvm import compiler
from lazy.devices.cpu.llvm.function import Function
from lazy.devices.cpu.llvm.values import I64, POINTER
from lazy.devices.cpu.runtime.table import Described, FixedPasses
from lazy.devices.cpu.runtime.tasks import call_task, task_function

_PREFIX = 2  # The words before a pass's own: its routine, and the piece's first position.


def pieces_of(launcher: Described, count: int, threads: int) -> Sequence[Described]:
    """About so many launches that together do the same, if its positions can be shared out."""
    if count <= 1:
        return [launcher]
    pieces, offsetting = [], compiler.lasting_routine(compiler.Source.of(_offsetting))
    for whole in launcher.passes():
        grains = -(-whole.positions // whole.grain)
        length = whole.grain * threads * -(-grains // (count * threads))
        patches = [each._replace(word=each.word + _PREFIX) for each in whole.patches]
        for first in range(0, whole.positions, length):
            positions = min(length, whole.positions - first)
            part = whole._replace(
                routine=offsetting.address,
                tasks=min(whole.tasks, -(-positions // whole.grain)),
                positions=positions,
                words=[whole.routine, first, *whole.words],
                patches=patches,
            )
            pieces.append(FixedPasses(launcher, [part]))
    return pieces


def _offsetting() -> Function:
    function = task_function()
    words, first, stop, scratch = function.parameters
    routine, offset = function.argument(words, 0, POINTER), function.argument(words, 1, I64)
    call_task(
        routine, function.address(words, I64, _PREFIX), first + offset, stop + offset, scratch
    )
    return function
