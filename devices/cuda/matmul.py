"""Multiplies stacks of matrices with cuBLAS, first packing any operand that it cannot read."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from lazy.devices.contract import DeviceError
from lazy.devices.cuda import buffers
from lazy.devices.cuda.compiler import Functions
from lazy.devices.cuda.driver import INSTALL, Gpu
from lazy.devices.cuda.launcher import memory_of
from lazy.devices.cuda.packing import Packer
from lazy.fusion.ir.kernels import Matmul, Strided
from lazy.graph import dtypes
from lazy.graph.dtypes import DType
from lazy.graph.node import Buffer, Shape

# cuBLAS takes its sizes as C ints.
_MOST_INT = 2**31 - 1

# By the operands' dtype, its cudaDataType_t and the cublasComputeType_t. Halves go to the tensor
# cores, with float32 sums. The other two are pedantic, which rules out TF32 in any math mode.
_TYPES = {
    dtypes.float16: (2, 68),
    dtypes.bfloat16: (14, 68),
    dtypes.float32: (0, 69),
    dtypes.float64: (1, 71),
}
_DEFAULT_ALGORITHM = -1
_FIRST_BFLOAT16 = 80  # The compute capability from which tensor cores take it.


def load_cublas(gpu: Gpu) -> Any:
    try:
        return gpu.cupy.cuda.cublas
    except ImportError as error:
        raise DeviceError(f"cuBLAS cannot be loaded; {INSTALL}") from error


class _Layout(NamedTuple):
    """A stack of matrices as cuBLAS can read it, in elements."""

    is_transposed: bool  # Whether columns, and not rows, are contiguous.
    line_stride: int
    matrix_stride: int


def _layout(shape: Shape, strides: Sequence[int]) -> _Layout | None:
    """An operand's layout for cuBLAS.

    None unless lines are contiguous and apart, and the matrices are evenly spaced forwards.
    """
    *batch, (rows, row_stride), (columns, column_stride) = zip(shape, strides, strict=True)
    batch = [(length, stride) for length, stride in batch if length > 1]
    matrix_stride = expected = batch[-1][1] if batch else 0
    for length, stride in reversed(batch):
        if stride != expected or stride < 0:
            return None
        expected *= length
    if column_stride == 1 and columns <= row_stride <= _MOST_INT:
        return _Layout(False, row_stride, matrix_stride)
    if row_stride == 1 and rows <= column_stride <= _MOST_INT:
        return _Layout(True, column_stride, matrix_stride)
    return None


def _operand_dtype(work: Matmul, gpu: Gpu) -> DType:
    """cuBLAS takes one dtype for both operands, so a half beside another dtype is widened."""
    left, right = (each.narrow or work.dtype for each in (work.left, work.right))
    is_lacking = left == dtypes.bfloat16 and int(gpu.device.compute_capability) < _FIRST_BFLOAT16
    return work.dtype if left != right or is_lacking else left


class _Operand:
    def __init__(self, work: Matmul, source: Strided, sides: Shape, functions: Functions) -> None:
        stored, wanted = source.narrow or work.dtype, _operand_dtype(work, functions.gpu)
        self._source, self._itemsize = source, stored.itemsize
        shape = (*work.batch, *sides)
        layout = _layout(shape, source.strides) if stored == wanted else None
        self.packer = None
        if layout is None:
            is_shared = not any(source.strides[:-2])  # One matrix serves the whole batch.
            kept = slice(-2 if is_shared else 0, None)
            self.packer = Packer(shape[kept], source.strides[kept], stored, wanted, functions)
            layout = _Layout(False, sides[1], 0 if is_shared else math.prod(sides))
        self.layout = layout

    def locate(self, buffer: Buffer, starts: Iterator[bytes]) -> tuple[int, Buffer]:
        """The first element's address, and the buffer to hold until the product is queued."""
        start = self._source.start
        for weight in self._source.argument_weights:
            start += weight * int.from_bytes(next(starts), sys.byteorder)
        if self.packer is None:
            return memory_of(buffer).ptr + start * self._itemsize, buffer
        packed = self.packer(memory_of(buffer) + start * self._itemsize)
        return packed.memory.ptr, packed


class CudaMatmulLauncher:
    def __init__(self, work: Matmul, functions: Functions) -> None:
        if max(work.rows, work.columns, work.depth, math.prod(work.batch)) > _MOST_INT:
            raise DeviceError("a matrix product is too long for cuBLAS; compute it in pieces")
        self._work, self._gpu = work, functions.gpu
        self._left = _Operand(work, work.left, (work.rows, work.depth), functions)
        self._right = _Operand(work, work.right, (work.depth, work.columns), functions)
        self._packers = [each.packer for each in (self._left, self._right) if each.packer]
        self._scales = np.array([1, 0], work.dtype)
        self._one, self._zero = self._scales.ctypes.data, self._scales[1:].ctypes.data
        self._types = (*_TYPES[_operand_dtype(work, self._gpu)], _TYPES[work.dtype][0])
        self.workspace_bytes = sum(packer.nbytes for packer in self._packers)

    def compile(self) -> bool:
        self._cublas = load_cublas(self._gpu)
        return sum(packer.compile() for packer in self._packers) > 0

    def __call__(self, inputs: Sequence[Buffer], arguments: Sequence[bytes]) -> Sequence[Buffer]:
        work, gpu = self._work, self._gpu
        starts = iter(arguments)
        count, matrix_size = math.prod(work.batch), work.rows * work.columns
        element, compute, result = self._types
        left, right = self._left.layout, self._right.layout
        with gpu:
            left_first, _held_left = self._left.locate(inputs[0], starts)
            right_first, _held_right = self._right.locate(inputs[1], starts)
            output = buffers.CudaBuffer(gpu, count * matrix_size, work.dtype)
            # cuBLAS is column-major and so sees every matrix transposed: it computes right' left'.
            self._cublas.gemmStridedBatchedEx(
                gpu.device.cublas_handle,
                *(int(right.is_transposed), int(left.is_transposed)),
                *(work.columns, work.rows, work.depth),
                self._one,
                *(right_first, element, right.line_stride, right.matrix_stride),
                *(left_first, element, left.line_stride, left.matrix_stride),
                self._zero,
                *(output.memory.ptr, result, work.columns, matrix_size),
                *(count, compute, _DEFAULT_ALGORITHM),
            )
        return [output]
