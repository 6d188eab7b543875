"""Makes strided elements contiguous, for cuBLAS and for arrays from other libraries."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from lazy.devices.cuda.buffers import ALIGNMENT, CudaBuffer
from lazy.devices.cuda.compiler import Functions
from lazy.devices.cuda.launcher import CudaKernelLauncher
from lazy.fusion.ir.index import as_index
from lazy.fusion.ir.kernels import Apply, Argument, Array, Clamped, Kernel, Load, Role, Stage, Store
from lazy.fusion.ir.terms import Loop
from lazy.graph import dtypes
from lazy.graph.dtypes import DType
from lazy.graph.node import Shape
from lazy.graph.ops import Op


class Packer:
    """Copies elements with any strides, at any address, into a contiguous buffer of `target`."""

    def __init__(
        self,
        shape: Shape,
        strides: Sequence[int],
        dtype: DType,
        target: DType,
        functions: Functions,
    ) -> None:
        loops = [Loop((axis,), length) for axis, length in enumerate(shape)]
        source = place = as_index(0)
        for loop, stride in zip(loops, strides, strict=True):
            source += as_index(loop) * stride
            place = place * loop.extent + as_index(loop)
        # The kernel is given the aligned address below the lowest element, and the gap to it.
        self._itemsize, self._lowest = dtype.itemsize, source.low
        gap = Argument(0, dtypes.uint8)
        source += as_index(Clamped(gap, 0, ALIGNMENT // dtype.itemsize - 1)) - source.low
        given = Array(Role.INPUT, 0, dtype, source.high + 1)
        packed = Array(Role.OUTPUT, 0, target, math.prod(shape))
        load = Load(given, source, None)
        value = load if target == dtype else Apply(Op.CAST, (load,), target)
        stage = Stage((), (), (Store(packed, place, value, False),))
        domain = tuple(loop for loop in loops if loop.extent > 1)
        kernel = Kernel(domain, (stage,), (given,), (packed,), (), (gap,))
        self._launcher = CudaKernelLauncher(kernel, functions)
        self.nbytes = packed.nbytes

    def compile(self) -> bool:
        return self._launcher.compile()

    def __call__(self, first: Any) -> CudaBuffer:
        """`first` is a `MemoryPointer` to the element at index zero."""
        lowest = first + self._lowest * self._itemsize
        gap = lowest.ptr % ALIGNMENT
        return self._launcher.launch([lowest - gap], [bytes([gap // self._itemsize])])[0]
