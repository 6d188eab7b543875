"""Launches kernels and matmuls on the host's cores."""

from __future__ import annotations

import functools
import math
import struct
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self

from lazy.devices import host
from lazy.devices.cpu import target
from lazy.devices.cpu.kernel_code import KernelCode
from lazy.devices.cpu.llvm import compiler
from lazy.devices.cpu.runtime.pieces import pieces_of
from lazy.devices.cpu.runtime.script import Mover, NativeScript, script_sources
from lazy.devices.cpu.runtime.solver import solver_for
from lazy.devices.cpu.runtime.table import Described, FixedPasses, Launch, Pass, Patch, Table
from lazy.devices.cpu.runtime.tasks import most_tasks
from lazy.devices.cpu.runtime.threads import ThreadPool, thread_count
from lazy.devices.cpu.schedule.sizes import SizeHistory
from lazy.devices.scripts import Order, Perform
from lazy.fusion.ir.chains import Chain
from lazy.fusion.ir.kernels import Call, Kernel, Matmul
from lazy.fusion.ir.recurrence import Recurrence
from lazy.fusion.ir.work import Work
from lazy.fusion.limits import Limits
from lazy.graph import dtypes
from lazy.graph.dtypes import DType
from lazy.graph.node import Buffer
from lazy.graph.ops import Op
from lazy.graph.sizes import Lengths, bounds, typical

if TYPE_CHECKING:
    from lazy.devices.cpu.matmul import Multiplier

# In instructions: about 5 microseconds, below which handing work to another core does not pay.
_LEAST_TASK_COST = 8192
# In a loop the results must also cross between cores in every turn. On Zen 5, kernels of two tasks
# took a quarter longer on two threads than on one.
_LEAST_TASKS_IN_A_LOOP = 3


class CpuDevice(host.HostDevice):
    # The same on every machine, so that a plan and its rounding do not depend on the thread count.
    limits = Limits(
        kernel_length=400,
        has_special_functions=True,
        scratch_bytes=32 << 20,
        cache_bytes=512 << 10,
        parallel_rows=8,
        launch_cost=100_000,
        byte_cost=3,
        has_epilogues=True,
        multiplies_halves=True,
        multiplies_integers=True,
        multiplies_windows=True,
        is_untyped=True,
        tile_bytes=768 << 10,
        least_chained_elements=1 << 18,
    )

    def __init__(self, name: str, instruction_set: target.Target, threads: int) -> None:
        super().__init__(name)
        bits = 8 * instruction_set.vector_bytes
        self.description = f"{instruction_set.cpu}, {bits}-bit vectors, {threads} thread(s)"
        self.target, self.pool = instruction_set, ThreadPool(threads)
        # Machine code lives for as long as a launcher has it.
        self.routines = weakref.WeakValueDictionary[str, compiler.LoadedRoutine]()
        self.history = SizeHistory()

    def prepare(self, work: Work) -> _Launcher:
        if isinstance(work, Kernel):
            return CpuKernelLauncher(work, self)
        if isinstance(work, Recurrence):
            return RecurrenceLauncher(work, self)
        if isinstance(work, Chain):
            return ChainLauncher(work, self)
        assert isinstance(work, Matmul)
        return CpuMatmulLauncher(work, self)

    def compile_all(self, launchers: Iterable[Any], *, for_script: bool = False) -> int:
        """Compiles this device's launchers side by side. Gives how many routines were new."""
        waiting = [each for each in dict.fromkeys(launchers) if not each.routines]
        if not waiting:
            return 0
        codes = dict.fromkeys(code for each in waiting for code in each.kernel_codes())
        self.history.note(sizes for code in codes for sizes in code.sizes_to_note())
        needed = {launcher: launcher.sources() for launcher in waiting}
        sources = {each.key: each for own in needed.values() for each in own}
        loaded = {key: self.routines.get(key) for key in sources}
        missing = [sources[key] for key, routine in loaded.items() if routine is None]
        pool = self.pool
        runtime = [*(script_sources(pool.size) if for_script else [pool.walker]), pool.worker]
        compiled = compiler.load_all(missing, self.target, pool.size, runtime)
        for source, routine in zip(missing, compiled, strict=True):
            loaded[source.key] = self.routines.setdefault(source.key, routine)
        for launcher, own in needed.items():
            routines = [self.routines[each.key] for each in own]
            # A signal handler may have compiled it meanwhile, and kept that code's addresses.
            launcher.routines[:] = launcher.routines or routines
        return len(compiled)

    def pieces(self, launcher: Described, count: int) -> Sequence[Described]:
        """Splits a compiled launcher's work into about this many shorter launches."""
        return pieces_of(launcher, count, self.pool.size)

    def table(self, launches: Sequence[tuple[Any, ...]]) -> Table:
        """Each launch is a `Launch`, or a tuple like one, whose launcher is compiled."""
        return Table(launches, self.pool)

    def script(self, orders: Sequence[Order]) -> NativeScript:
        return NativeScript(list(map(_unshared_if_brief, orders)), self.pool)

    def native_call(self, call: Call) -> Described | None:
        return solver_for(call)

    def mover(self, nbytes: int) -> Mover:
        return Mover(nbytes, self.pool.size)


def _unshared_if_brief(order: Order) -> Order:
    if not (isinstance(order, Perform) and isinstance(order.launcher, CpuKernelLauncher)):
        return order
    (only,) = order.launcher.passes()
    tasks = only.tasks if only.tasks >= _LEAST_TASKS_IN_A_LOOP else 1
    return order._replace(launcher=FixedPasses(order.launcher, [only._replace(tasks=tasks)]))


class _Launcher:
    workspace_bytes: int
    outputs: Sequence[tuple[int, DType]]
    kernel_code: KernelCode | None = None

    def __init__(self, device: CpuDevice) -> None:
        self.device = device
        self.routines: list[compiler.LoadedRoutine] = []  # Filled in place: copies share it.
        self._alone: Table | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Addresses mean nothing to another process."""
        return vars(self) | {"routines": [], "_alone": None, "_layout": None}

    def kernel_codes(self) -> Iterable[KernelCode]:
        return [self.kernel_code] if self.kernel_code else []

    def compile(self) -> bool:
        return not self.routines and self.device.compile_all([self]) > 0

    def _sharing_code(self) -> Self:
        """A copy for other lengths. It is compiled when this one is."""
        other = object.__new__(type(self))
        other.__dict__ = self.__dict__ | {"_alone": None}
        return other

    def code(self) -> str:
        """The LLVM IR, which is generated but not compiled."""
        return "\n\n".join(self.generate())

    def generate(self) -> list[str]:
        """A module of LLVM IR for each of its routines."""
        return [str(source.generate()) for source in self.sources()]

    def sources(self) -> list[compiler.Source]:
        raise NotImplementedError

    def passes(self) -> Sequence[Pass]:
        raise NotImplementedError

    def __call__(self, inputs: Sequence[Buffer], arguments: Sequence[bytes]) -> Sequence[Buffer]:
        held = [host.flat(buffer) for buffer in inputs]
        outputs = [host.PooledBuffer(size, dtype) for size, dtype in self.outputs]
        workspace = host.PooledBuffer(self.workspace_bytes, dtypes.uint8)
        targets = [output.address for output in outputs]
        self.run_into([address for address, _ in held], arguments, targets, workspace.address)
        return outputs

    def run_into(
        self,
        inputs: Sequence[int],
        arguments: Sequence[bytes],
        outputs: Sequence[int],
        workspace: int,
    ) -> None:
        if self._alone is None:
            reads, arrays = len(inputs), len(inputs) + len(outputs)
            scalars = range(arrays + 1, arrays + 1 + len(arguments))
            launch = Launch(
                weakref.proxy(self), range(reads), scalars, range(reads, arrays), arrays
            )
            self._layout = struct.Struct("Q" * (arrays + 1) + "8s" * len(arguments))
            self._alone = self.device.table([launch])
        words = self._layout.pack(*inputs, *outputs, workspace, *arguments)
        self._alone.run(words, words)


class CpuKernelLauncher(_Launcher):
    kernel_code: KernelCode

    def __init__(self, kernel: Kernel, device: CpuDevice, totals: DType | None = None) -> None:
        super().__init__(device)
        self._kernel, self.kernel_code = kernel, KernelCode(kernel, device.target, totals=totals)
        self._by_totals: dict[DType, Self] = {}
        self._set_sizes(typical, self.kernel_code.cost)

    def _set_sizes(self, number: Callable[[int], int], cost: float) -> None:
        self._number, code = number, self.kernel_code
        self._positions, self._scratch_bytes = number(code.positions), number(code.scratch_bytes)
        threads, grains = self.device.pool.size, -(-self._positions // code.grain)
        most = min(grains, most_tasks(threads))
        self._tasks = max(1, min(most, int(cost // _LEAST_TASK_COST)))
        self.workspace_bytes = self._scratch_bytes * (threads if self._tasks > 1 else 1)
        self.outputs = [(number(array.size), array.dtype) for array in self._kernel.outputs]

    def at(self, lengths: Lengths) -> CpuKernelLauncher:
        general = self._by_totals[self._totals_at(lengths.__getitem__)] if self._by_totals else self
        other = general._sharing_code()
        other._set_sizes(lengths.__getitem__, other.kernel_code.cost_at(lengths))
        return other

    def variants(self) -> list[Self]:
        """It, and the launchers that other lengths need: a long scatter has wider totals."""
        if self._kernel.stages[-1].serial and not self._by_totals:
            from lazy.devices.cpu.schedule.sums import dtype_of_totals

            self._totals_at = totals_at = functools.partial(dtype_of_totals, self._kernel)
            ends = {
                totals_at(lambda size: bounds(size)[0]),
                totals_at(lambda size: bounds(size)[1]),
            }
            others = {n: type(self)(self._kernel, self.device, n) for n in ends - {totals_at()}}
            self._by_totals = {totals_at(): self, **others}
        return [*self._by_totals.values()] or [self]

    @property
    def layout(self) -> Hashable:
        return self.kernel_code

    def sources(self) -> list[compiler.Source]:
        return [self.kernel_code.source(self.device.history)]

    def passes(self) -> Sequence[Pass]:
        assert self.routines
        code, kernel = self.kernel_code, self._kernel
        arrays = len(kernel.inputs) + len(kernel.outputs)
        given = arrays + len(kernel.arguments)
        patches = _patches(arrays, given)
        shares = self._tasks, self._positions, code.grain
        words = [*[0] * given, *map(self._number, code.words)]
        return [Pass(self.routines[0].address, *shares, words, patches, 0, self._scratch_bytes)]


@functools.cache
def _patches(arrays: int, words: int) -> Sequence[Patch]:
    """A kernel's first words are its operands, but for the workspace."""
    return [Patch(word, word + (word >= arrays)) for word in range(words)]


class CpuMatmulLauncher(_Launcher):
    def __init__(self, work: Matmul, device: CpuDevice) -> None:
        from lazy.devices.cpu.matmul import Multiplier  # Many a script has no product.

        super().__init__(device)
        self._use(Multiplier(work, device.target, device.pool.size))
        self.kernel_code = self._multiplier.epilogue

    def at(self, lengths: Lengths) -> CpuMatmulLauncher:
        other = self._sharing_code()
        other._use(self._multiplier.at(lengths))
        return other

    def variants(self) -> list[Self]:
        return [self]

    @property
    def layout(self) -> Hashable:
        """Equal at the lengths whose passes differ only in the values of their words."""
        return self._multiplier.layout

    def _use(self, multiplier: Multiplier) -> None:
        self._multiplier, self.outputs = multiplier, multiplier.outputs
        self.workspace_bytes = multiplier.workspace_bytes
        self.packed_bytes = multiplier.packed_bytes

    def prepacked(self) -> tuple[Described, Described]:
        other = self._sharing_code()
        other._use(self._multiplier.prepacked())
        return FixedPasses(self, [self._multiplier.packing(self.routines[0].address)]), other

    def sources(self) -> list[compiler.Source]:
        return self._multiplier.sources(self.device.history)

    def passes(self) -> Sequence[Pass]:
        assert self.routines
        return self._multiplier.passes(*(routine.address for routine in self.routines))


class ChainLauncher(_Launcher):
    def __init__(self, chain: Chain, device: CpuDevice) -> None:
        from lazy.devices.cpu.chains.code import ChainCode  # As for a matmul.

        super().__init__(device)
        self._code = ChainCode(chain, device.target)
        self._set_sizes(typical)

    def _set_sizes(self, number: Callable[[int], int]) -> None:
        from lazy.devices.cpu.chains.workspace import ChainWorkspace

        self._number, threads = number, self.device.pool.size
        self._space = space = ChainWorkspace(self._code, number, threads)
        self.outputs = [(number(array.size), array.dtype) for array in self._code.chain.outputs]
        self.workspace_bytes = space.shared.nbytes + space.own.nbytes * threads
        self.layout = space.cuts.slices > 1, len(space.cuts.rounds)

    def at(self, lengths: Lengths) -> ChainLauncher:
        other = self._sharing_code()
        other._set_sizes(lengths.__getitem__)
        return other

    def variants(self) -> list[Self]:
        return [self]

    def kernel_codes(self) -> Iterable[KernelCode]:
        return self._code.kernels.values()

    def sources(self) -> list[compiler.Source]:
        return self._code.sources(self.device.history)

    def passes(self) -> Sequence[Pass]:
        from lazy.devices.cpu.chains.calls import ChainCalls

        addresses = (routine.address for routine in self.routines)
        routines = dict(zip(self._code.routine_names, addresses, strict=True))
        threads = self.device.pool.size
        return ChainCalls(self._code, self._space, self._number, threads, routines).passes()


class RecurrenceLauncher(_Launcher):
    workspace_bytes = 0

    def __init__(self, work: Recurrence, device: CpuDevice) -> None:
        super().__init__(device)
        self._work = work
        self.outputs = [(math.prod(shape), dtype) for shape, dtype in work.outputs]

    def sources(self) -> list[compiler.Source]:
        from lazy.devices.cpu.codegen.recurrence import recurrence_text

        text = recurrence_text(self._work, self.device.target)  # It is the same for any length.
        return [compiler.Source(text, lambda: text)]

    def passes(self) -> Sequence[Pass]:
        work = self._work
        arrays = len(work.inputs) + len(work.outputs)
        slots = sorted({each.params for each in work.statements if each.op is Op.SCALAR})
        # The last turn's number is where the workspace is among the operands.
        patches = [Patch(word, word) for word in (*range(arrays), *(arrays + 1 + n for n in slots))]
        words = [*[0] * arrays, work.turns - 1, *[0] * (1 + max(slots, default=-1))]
        return [Pass(self.routines[0].address, 1, work.turns, 1, words, patches)]


def open_device(name: str) -> CpuDevice:
    return CpuDevice(name, target.host(), thread_count())
