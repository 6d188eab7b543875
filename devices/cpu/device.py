"""Launches kernels and matmuls on the host's cores."""

from __future__ import annotations

import math
import struct
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from lazy.devices import host
from lazy.devices.cpu import codegen, compiler, target
from lazy.devices.cpu.access import scratch_layout
from lazy.devices.cpu.batch import Batch, Launch, Pass, Patch
from lazy.devices.cpu.matmul import Multiplier
from lazy.devices.cpu.schedule import schedule
from lazy.devices.cpu.threads import ThreadPool, thread_count
from lazy.fusion.ir import Kernel, Matmul, Work
from lazy.fusion.limits import Limits
from lazy.fusion.text import kernel_text
from lazy.graph import dtypes
from lazy.graph.dtypes import DType
from lazy.graph.node import Buffer

# In instructions: about 5 microseconds, below which handing work to another core does not pay.
_LEAST_TASK_COST = 8192
# More tasks than threads, so that a core that is slowed down does not hold up the launch.
_TASKS_PER_THREAD = 16


class CpuDevice(host.HostDevice):
    # The same on every machine, so that a plan and its rounding do not depend on the thread count.
    limits = Limits(
        kernel_length=400,
        scratch_bytes=32 << 20,
        cache_bytes=512 << 10,
        parallel_rows=8,
        launch_cost=100_000,
        byte_cost=3,
    )

    def __init__(self, name: str, instruction_set: target.Target, threads: int) -> None:
        super().__init__(name)
        bits = 8 * instruction_set.vector_bytes
        self.description = f"{instruction_set.cpu}, {bits}-bit vectors, {threads} thread(s)"
        self.target, self.pool = instruction_set, ThreadPool(threads)
        # Machine code lives for as long as a launcher has it.
        self.routines = weakref.WeakValueDictionary[str, compiler.Routine]()

    def prepare(self, work: Work) -> KernelLauncher | MatmulLauncher:
        if isinstance(work, Kernel):
            return KernelLauncher(work, self)
        assert isinstance(work, Matmul)
        return MatmulLauncher(work, self)

    def compile_all(self, launchers: Iterable[Any]) -> int:
        """Compiles this device's launchers side by side. Gives how many routines were new."""
        waiting = [each for each in launchers if each.routines is None]
        sources = dict(source for each in waiting for source in each.sources)
        loaded = {text: known for text in sources if (known := self.routines.get(text))}
        new = [source for source in sources.items() if source[0] not in loaded]
        compiled = compiler.load_all(new, self.target, self.pool.size)
        for (text, _), routine in zip(new, compiled, strict=True):
            loaded[text] = self.routines[text] = routine
        for each in waiting:
            each.routines = [loaded[text] for text, _ in each.sources]
        return len(new)

    def batch(self, launches: Sequence[tuple[Any, ...]]) -> Batch:
        """Each launch is a `Launch`, or a tuple like one, whose launcher is compiled."""
        return Batch(launches, self.pool)


class _Launcher:
    workspace_bytes: int
    outputs: Sequence[tuple[int, DType]]

    def __init__(self, device: CpuDevice, *sources: compiler.Source) -> None:
        self.device, self.sources = device, sources
        self.routines: list[compiler.Routine] | None = None
        self._alone: Batch | None = None

    def compile(self) -> bool:
        return self.device.compile_all([self]) > 0

    def code(self) -> str:
        """The LLVM IR, which is generated but not compiled."""
        return "\n\n".join(str(generate()) for _, generate in self.sources)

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
            self._alone = self.device.batch([launch])
        words = self._layout.pack(*inputs, *outputs, workspace, *arguments)
        self._alone.run(words, words)


class KernelLauncher(_Launcher):
    def __init__(self, kernel: Kernel, device: CpuDevice) -> None:
        plan, threads = schedule(kernel, device.target), device.pool.size
        source = kernel_text(kernel), lambda: codegen.generate(plan, device.target)
        super().__init__(device, source)
        most = min(plan.pieces, _TASKS_PER_THREAD * threads if threads > 1 else 1)
        self._tasks = max(1, min(most, int(plan.cost // _LEAST_TASK_COST)))
        self._scratch_bytes = scratch_layout(plan)[1]
        self.workspace_bytes = self._scratch_bytes * (threads if self._tasks > 1 else 1)
        self.outputs = [(array.size, array.dtype) for array in kernel.outputs]
        self._kernel = kernel

    def passes(self) -> Sequence[Pass]:
        assert self.routines
        arrays = len(self._kernel.inputs) + len(self._kernel.outputs)
        words = arrays + len(self._kernel.arguments)
        patches = [Patch(word, word + (word >= arrays)) for word in range(words)]
        routine = self.routines[0].address
        return [Pass(routine, self._tasks, [0] * words, patches, 0, self._scratch_bytes)]


class MatmulLauncher(_Launcher):
    def __init__(self, work: Matmul, device: CpuDevice) -> None:
        self._multiplier = multiplier = Multiplier(work, device.target, device.pool.size)
        super().__init__(device, (multiplier.description, multiplier.generate))
        self.workspace_bytes = multiplier.workspace_bytes
        self.outputs = [(math.prod(work.batch) * work.rows * work.columns, work.dtype)]

    def passes(self) -> Sequence[Pass]:
        assert self.routines
        return self._multiplier.passes(self.routines[0].address)


def open_device(name: str) -> CpuDevice:
    return CpuDevice(name, target.host(), thread_count())
