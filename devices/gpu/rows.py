"""Gives each row of a kernel to a team of threads: one thread, a whole workgroup, or between."""

from __future__ import annotations

import math
from collections.abc import Iterator

from lazy.devices.gpu import reach, rewrites, teams
from lazy.devices.gpu.dialect import Code, Dialect, array_name, index_dtype
from lazy.devices.gpu.loops import Loops
from lazy.devices.gpu.shaders import Dispatch
from lazy.devices.gpu.values import ThreadScope, Values, largest_index, whole
from lazy.fusion.ir.kernels import Array, Kernel, Load
from lazy.fusion.ir.terms import walk
from lazy.graph.ops import Op


def row_dispatches(kernel: Kernel, dialect: Dialect) -> Iterator[Dispatch]:
    """One dispatch, unless the arrays are too large to be bound at once."""
    kernel = rewrites.with_finest_rows(rewrites.with_local_scratch(kernel))
    if (width := teams.vector_width(kernel, dialect)) > 1:
        kernel = rewrites.widened(kernel, width)
    team, accesses = teams.team_size(kernel, width, dialect), reach.accesses_in(kernel.stores)
    for box in reach.boxes(accesses, whole(kernel.domain), dialect):
        rows = math.prod(map(len, box.values()))
        threads = teams.group_size(rows * team, dialect)
        index = index_dtype(max(rows, largest_index(kernel.stores)), dialect)
        values = Values(Code(dialect, threads, index), width)
        _write_rows(kernel, box, rows, team, values)
        groups = -(-rows * team // threads)
        yield values.code.dispatch(groups, kernel.arguments, reach.reaches(accesses, box))


def _write_rows(kernel: Kernel, box: reach.Box, rows: int, team: int, values: Values) -> None:
    code, number = values.code, values.code.number
    teams_in_group = code.threads // team
    place = code.let(code.index, f"thread / {number(team)}") if team > 1 else "thread"
    row = code.let(code.index, f"group * {number(teams_in_group)} + {place}")
    for array in kernel.scratch:
        code.shared(array_name(array), array.dtype, array.size * teams_in_group)
        values.scratch_starts[array] = code.let(code.index, f"{place} * {number(array.size)}")
    live = f"{row} < {number(rows)}"
    if team == 1:
        with code.when(live):
            _write_stages(kernel, values, Loops(values), values.entering(box, row, ThreadScope()))
        return
    # A team without a row must still reach the barriers, so it repeats the last row unseen.
    row = code.apply(Op.MINIMUM, code.index, row, number(rows - 1))
    loops = Loops(values, code.let(code.index, f"thread % {number(team)}"), live)
    _write_stages(kernel, values, loops, values.entering(box, row, ThreadScope(team=team)))


def _write_stages(kernel: Kernel, values: Values, loops: Loops, scope: ThreadScope) -> None:
    code = values.code
    unseen: set[Array] = set()  # Stored since the last barrier.
    for stage in kernel.stages:
        loaded = {term.array for term in walk(stage.stores) if isinstance(term, Load)}
        if scope.team > 1 and loaded & unseen:
            code.barrier()
            unseen.clear()
        for array in (store.array for store in stage.stores):
            unseen.add(array)
            if array in loaded:  # A cumsum, which reads its previous step.
                values.carried[array] = code.variable(
                    array.dtype, code.dialect.literal(0, array.dtype)
                )
        loops.stage(stage.serial + stage.parallel, stage.stores, scope)
