"""Decides how many threads share a row, and how many elements each moves at once.

The constants follow common practice. None has been measured on a GPU.
"""

from __future__ import annotations

from collections.abc import Sequence

from lazy.devices.gpu.dialect import Dialect
from lazy.devices.gpu.rewrites import inside, reductions_in, steps_along
from lazy.fusion.ir.kernels import Apply, Kernel, Load, Reduce, Store, trips
from lazy.fusion.ir.terms import Loop, Term, walk

# A workgroup is never smaller than a warp.
_LEAST_THREADS = 32
# With this many rows, threads need not share them to keep a GPU busy.
_MANY_ROWS = 2048
# A loop this short stays within a cache line or two, however it walks.
_SHORT_LOOP = 8
# Beyond this many steps, a row is too slow for one thread.
_MOST_STEPS_ALONE = 512
# Among many rows, each thread takes this many steps, so that combining is the lesser cost.
_STEPS_IN_A_TEAM = 4
# Unrolling multiplies the time to compile, which small arrays and long formulas do not repay.
_LEAST_WIDENED_SIZE = 4096
_MOST_WIDENED_OPS = 512
_MOST_WIDTH = 8


def vector_width(kernel: Kernel, dialect: Dialect) -> int:
    arrays = kernel.inputs + kernel.outputs
    least = max(_LEAST_WIDENED_SIZE, max(array.size for array in arrays) // _MOST_WIDTH)
    large = [array for array in arrays if array.size >= least]
    if not large:
        return 1
    widest = max(dialect.itemsize(array.dtype) for array in large)
    width = min(_MOST_WIDTH, dialect.vector_bytes // widest)
    ops = sum(isinstance(term, Apply) for term in walk(kernel.stores))
    return width if ops * width <= _MOST_WIDENED_OPS else 1


def team_size(kernel: Kernel, width: int, dialect: Dialect) -> int:
    """How many threads share a row: a power of two, from one to a whole workgroup."""
    if any(stage.serial for stage in kernel.stages):
        return 1
    nests: list[tuple[tuple[Loop, ...], Sequence[Term]]]
    nests = [(stage.parallel, stage.stores) for stage in kernel.stages if stage.parallel]
    nests += [(each.over, [each.body]) for each in reductions_in(kernel.stores)]
    if not nests:
        return 1
    loops, roots = max(nests, key=lambda nest: trips(nest[0]))
    steps = max(_steps(*nest) for nest in nests)
    team = trips(loops)
    if kernel.rows >= _MANY_ROWS:
        # Neighbouring threads should touch neighbouring elements, in the accesses that repeat.
        repeated = [term for term in inside(loops, roots) if isinstance(term, Load | Store)]
        along_row = sum(steps_along(loops[-1], each, width) for each in repeated)
        across_rows = sum(steps_along(kernel.domain[-1], each) for each in repeated)
        alone = across_rows >= along_row or team <= _SHORT_LOOP
        team = 1 if alone and steps <= _MOST_STEPS_ALONE else team // _STEPS_IN_A_TEAM
    # Larger teams mean fewer rows in a workgroup, whose scratch must fit its memory.
    scratch = sum(array.size * dialect.shared_itemsize(array.dtype) for array in kernel.scratch)
    least = -(-dialect.group_threads * scratch // dialect.scratch_bytes)
    return min(dialect.group_threads, _power_of_two(max(team, least)))


def group_size(threads: int, dialect: Dialect) -> int:
    """The threads in a workgroup, when so many are needed in all."""
    return min(dialect.group_threads, max(_LEAST_THREADS, _power_of_two(threads)))


def shared_loops(loops: tuple[Loop, ...], roots: Sequence[Term], team: int) -> int:
    """How many of a nest's innermost loops a team divides up. Its members all run the others."""
    if trips(loops) < min(
        team, max((trips(each.over) for each in _nested(loops, roots)), default=0)
    ):
        return 0  # A reduction inside keeps more of them busy.
    enough = (n for n in range(1, len(loops)) if trips(loops[-n:]) >= _STEPS_IN_A_TEAM * team)
    return next(enough, len(loops))


def _steps(loops: tuple[Loop, ...], roots: Sequence[Term]) -> int:
    inner = (_steps(each.over, [each.body]) for each in _nested(loops, roots))
    return trips(loops) * max(inner, default=1)


def _nested(loops: tuple[Loop, ...], roots: Sequence[Term]) -> list[Reduce]:
    return [term for term in inside(loops, roots) if isinstance(term, Reduce)]


def _power_of_two(least: int) -> int:
    return 1 << max(0, least - 1).bit_length()
