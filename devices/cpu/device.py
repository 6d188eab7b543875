"""Launches kernels and matmuls on the host's cores."""

from __future__ import annotations

import ctypes
import math
import struct
import sys
import weakref
from collections.abc import Callable, Sequence

from lazy.devices import host
from lazy.devices.cpu import codegen, compiler, formats, target
from lazy.devices.cpu.access import scratch_layout
from lazy.devices.cpu.function import Function
from lazy.devices.cpu.matmul import Multiplier
from lazy.devices.cpu.schedule import schedule
from lazy.devices.cpu.threads import ThreadPool, thread_count
from lazy.fusion.ir import Kernel, Matmul, Strided, Work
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


class _Launcher:
    workspace_bytes: int
    outputs: Sequence[tuple[int, DType]]

    def __init__(self, device: CpuDevice, description: str, generate: Callable[[], Function]):
        self.device, self._description, self._generate = device, description, generate

    def compile(self) -> bool:
        device, description = self.device, self._description
        known = device.routines.get(description)
        self.routine = known or compiler.load(description, self._generate, device.target)
        device.routines[description] = self.routine
        return known is None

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
        raise NotImplementedError


class KernelLauncher(_Launcher):
    def __init__(self, kernel: Kernel, device: CpuDevice) -> None:
        plan, threads = schedule(kernel, device.target), device.pool.size
        super().__init__(device, kernel_text(kernel), lambda: codegen.generate(plan, device.target))
        most = min(plan.pieces, _TASKS_PER_THREAD * threads if threads > 1 else 1)
        self._tasks = max(1, min(most, int(plan.cost // _LEAST_TASK_COST)))
        self._scratch_bytes = scratch_layout(plan)[1]
        self.workspace_bytes = self._scratch_bytes * (threads if self._tasks > 1 else 1)
        self.outputs = [(array.size, array.dtype) for array in kernel.outputs]
        pointers = len(kernel.inputs) + len(kernel.outputs)
        self._layout = struct.Struct("Q" * pointers + "8s" * len(kernel.arguments))
        self._block = (ctypes.c_uint64 * (pointers + len(kernel.arguments)))()

    def run_into(
        self,
        inputs: Sequence[int],
        arguments: Sequence[bytes],
        outputs: Sequence[int],
        workspace: int,
    ) -> None:
        self._layout.pack_into(self._block, 0, *inputs, *outputs, *arguments)
        self.device.pool.run(self.routine, self._block, self._tasks, workspace, self._scratch_bytes)


class MatmulLauncher(_Launcher):
    def __init__(self, work: Matmul, device: CpuDevice) -> None:
        self._work = work
        self._multiplier = multiplier = Multiplier(
            formats.register_type(work.dtype),
            work.batch,
            work.rows,
            work.columns,
            work.depth,
            work.left.strides,
            work.right.strides,
            device.target,
            device.pool.size,
        )
        super().__init__(device, multiplier.description, multiplier.generate)
        self.workspace_bytes = multiplier.workspace_bytes
        self.outputs = [(math.prod(work.batch) * work.rows * work.columns, work.dtype)]

    def run_into(
        self,
        inputs: Sequence[int],
        arguments: Sequence[bytes],
        outputs: Sequence[int],
        workspace: int,
    ) -> None:
        work = self._work
        starts = (int.from_bytes(bits, sys.byteorder) for bits in arguments)

        def first_element(address: int, operand: Strided) -> int:
            moved = sum(weight * next(starts) for weight in operand.argument_weights)
            return address + (operand.start + moved) * work.dtype.itemsize

        left, right = map(first_element, inputs, (work.left, work.right))
        self._multiplier.run(self.device.pool, self.routine, left, right, outputs[0], workspace)


def open_device(name: str) -> CpuDevice:
    return CpuDevice(name, target.host(), thread_count())
