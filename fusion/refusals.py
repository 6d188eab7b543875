"""Why the fuser has left a kernel apart from one whose result it reads."""

from __future__ import annotations

from enum import StrEnum


class Refusal(StrEnum):
    """Each is worded for `explain`, which names the two kernels."""

    ALONE = "one of {writer} and {reader} is work that always has a kernel to itself"
    DEVICES = "{writer} and {reader} run on different devices"
    BETWEEN = "{reader} has to wait for other work that needs {writer} to have finished"
    FAR = "too many other kernels would have to move for {writer} to run next to {reader}"
    HALVES = (
        "the work is fused in two halves, to keep less in memory between them: {writer} is in the "
        "first, and {reader} in the second"
    )

    FEW_ROWS = (
        "{writer} and {reader} share out their work in different ways, so as one kernel they would "
        "leave most of the device idle"
    )
    CACHE = "as one kernel, {writer} and {reader} would work on more at once than the cache holds"
    SCRATCH = "as one kernel, {writer} and {reader} would need too much working space"
    LENGTH = "{writer} and {reader} together have more ops than one kernel may"
    STEPS = "as one kernel, {writer} and {reader} would keep a thread busy longer than it may be"
    BUFFERS = "{writer} and {reader} together use more arrays than one kernel may"

    NOT_ELEMENTWISE = (
        "the matmul in {writer} can take on only work that goes element by element, and {reader} "
        "works on whole rows or columns"
    )
    OUT_OF_ORDER = (
        "{reader} does not read each element once, in the order in which the matmul in {writer} "
        "makes them"
    )
    SHARED = "another kernel reads the product of {writer} while {reader} still waits for an input"
    OTHER_LOOPS = "{reader} is quicker in another order than that of the matmul in {writer}"
