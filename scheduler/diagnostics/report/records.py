"""What is known of a request's plans. Records name one another by their places in the report."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import NamedTuple

from lazy.graph.node import Origin, Shape
from lazy.scheduler.diagnostics.describe import code_of
from lazy.scheduler.placement.choice import Choice
from lazy.scheduler.plan.records import Step


class Phase(StrEnum):
    FORWARD = auto()
    BACKWARD = auto()
    UPDATE = auto()


class BufferRole(StrEnum):
    """What a buffer is for."""

    WEIGHTS = "weights"
    STATE = "optimizer state"
    INPUTS = "inputs"
    SAVED = "saved for backward"
    TEMPORARY = "temporaries"
    RECOMPUTED = "recomputed"
    GRADIENTS = "gradients"
    UPDATED = "new weights and state"
    RESULTS = "results"


class Storage(StrEnum):
    NEW = "in memory"
    IN_PLACE = "in place"  # Over a buffer that its kernel is the last to read.
    DISK = "on disk"
    FILE = "in a file"  # An input that is read through a memory map.


class Kind(StrEnum):
    DATA = auto()
    CONSTANT = auto()
    VIEW = auto()
    WORK = auto()


@dataclass
class Operation:
    """A node as the user built it. Data is named for its role, and a constant for its value."""

    name: str
    kind: Kind
    shape: Shape
    dtype: str
    inputs: tuple[int, ...]
    line: Origin | None
    module: tuple[str, ...]
    phase: Phase
    loops: tuple[int, ...] = ()  # The user's loops whose bodies it is in, outermost first.
    classes: tuple[str, ...] = ()  # Of each part of `module`.
    axes: tuple[int, ...] = ()  # Those that it reduces.

    @property
    def type(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


@dataclass
class ReportedBuffer:
    shape: Shape
    dtype: str
    nbytes: int
    op: int  # The one that it holds, or is on the way to.
    role: BufferRole
    storage: Storage
    writer: int | None = None
    file: str | None = None

    @property
    def type(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


class BlockSummary(NamedTuple):
    """What one body of a loop over blocks works on."""

    op: int  # One by which the user will know the axis.
    axis: int
    shapes: dict[int, Shape]  # Of a block of each op that is cut.
    takers: dict[int, set[int]]  # For each op that is made whole, those that take its blocks.


class ReportedLoop(NamedTuple):
    """One body of a loop or a branch."""

    blocks: int  # How often its kernels are launched. If only the run can tell, once.
    title: str
    phrase: str  # Says of a kernel in it when that runs.
    purpose: str
    cut: BlockSummary | None = None


class ReportedRead(NamedTuple):
    buffer: int
    writer: int | None
    unfused: str | None = None  # Why the reader is not part of the writer.
    part: str = ""  # What each launch takes of the buffer, such as "a block", unless that is all.


@dataclass(frozen=True)
class ReportedKernel:
    """A step that is launched: a fused kernel, a matmul, a library call or a copy."""

    name: str
    device: str
    lines: tuple[Origin, ...]
    phases: tuple[Phase, ...]  # Of its results and its matmul, in order.
    phase: Phase  # Of its main op, as are `module` and `line`.
    module: tuple[str, ...]
    line: Origin | None
    launches: int  # More than one in a loop.
    is_repeat: bool  # Whether it recomputes what was dropped to save memory.
    is_copy: bool
    bytes_moved: int  # In one launch, as is `flops`.
    flops: int
    held_bytes: int  # While it runs.
    source: str = field(repr=False)
    plan: int = field(repr=False)
    loops: tuple[int, ...] = field(repr=False)  # Those around it, outermost first.
    ops: tuple[int, ...] = field(repr=False)
    reads: tuple[ReportedRead, ...] = field(repr=False)
    writes: tuple[int, ...] = field(repr=False)
    recomputed: tuple[int, ...] = field(repr=False)  # Those of its ops that it computes again.
    recomputed_flops: int = field(repr=False)
    is_masked: bool = field(repr=False)  # Whether it skips the columns that a mask hides.
    matmuls: int = field(repr=False)
    spared_bytes: int = field(repr=False)  # Of the arrays that its matmuls never store whole.
    step: Step = field(repr=False)

    @property
    def code(self) -> str | None:
        """The LLVM IR, CUDA C or WGSL that its device would compile, if any."""
        return code_of(self.step)


class Holding(NamedTuple):
    """A buffer's lifetime: its bytes, and the first and last kernel during which it exists."""

    buffer: int
    nbytes: int
    first: int
    last: int


class PlanTotals(NamedTuple):
    peak_bytes: int
    bytes_moved: int
    flops: int
    launches: int


@dataclass
class Report:
    budget_bytes: int | None
    other_bytes: int = 0  # In tensors that count against the budget, but that no plan reads.
    peak_bytes: int = 0
    peak_kernel: int | None = None
    unbudgeted: PlanTotals | None = None  # Of the plans that a budget has ruled out, if it has.
    home: str | None = None  # The device that does the work, if others hold some of the data.
    home_bytes: list[int] = field(default_factory=list)  # Held there during each kernel.
    choices: list[Choice] = field(default_factory=list)  # Of a device, for each plan.
    ops: list[Operation] = field(default_factory=list)
    buffers: list[ReportedBuffer] = field(default_factory=list)
    kernels: list[ReportedKernel] = field(default_factory=list)
    loops: list[ReportedLoop] = field(default_factory=list)
    holdings: list[Holding] = field(default_factory=list)
    source_lines: dict[Origin, str] = field(default_factory=dict)

    def shape_in(self, loops: Sequence[int], op: int) -> Shape:
        """The shape of as much of an op as exists at once inside these loops."""
        cuts = (self.loops[loop].cut for loop in reversed(loops))
        shapes = (cut.shapes[op] for cut in cuts if cut and op in cut.shapes)
        return next(shapes, self.ops[op].shape)

    def is_partial(self, buffer: ReportedBuffer, loops: Sequence[int]) -> bool:
        """Whether a buffer has parts that are yet to be combined, as those of a long sum are."""
        return math.prod(buffer.shape) > math.prod(self.shape_in(loops, buffer.op))

    def at_peak(self) -> list[Holding]:
        """The buffers that are alive at the peak, largest first."""
        peak = self.peak_kernel
        alive = [h for h in self.holdings if peak is not None and h.first <= peak <= h.last]
        return sorted(alive, key=lambda each: -each.nbytes)
