"""What an opened device allows, and which nodes are therefore beyond it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Set
from dataclasses import dataclass

from lazy.devices.contract import DeviceError
from lazy.devices.gpu.shaders import MOST_32_BIT
from lazy.devices.webgpu.formats import STORED_AS
from lazy.graph import dtypes
from lazy.graph.dtypes import DType
from lazy.graph.node import Node
from lazy.graph.ops import CONSTANTS, TRANSCENDENTAL, VIEWS, Op

INT64, FLOAT64 = "shader-int64", "shader-f64"
# A float64's bits are tested as a 64-bit integer.
_FEATURES_FOR = {dtypes.int64: [INT64], dtypes.uint64: [INT64], dtypes.float64: [FLOAT64, INT64]}
# Larger parts would save nothing, and drivers are least reliable near their stated limits.
_MOST_PART_BYTES = 1 << 30
# The scheduler sums long columns in blocks of fewer rows than this.
_MOST_BLOCK_ROWS = 64
# wgpu offers all 31 of Metal's slots, though the uniform block takes one and wgpu itself up to two.
_MOST_METAL_BINDINGS = 28


@dataclass(frozen=True)
class Capabilities:
    features: frozenset[str]
    bindings: int  # Storage buffers in one shader.
    part_bytes: int  # A larger array is kept as several buffers of this size, a power of two.
    shared_bytes: int
    groups_per_axis: int
    uniform_alignment: int

    @classmethod
    def of(cls, features: Set[str], limits: Mapping[str, int], backend: str) -> Capabilities:
        binding, buffer = limits["max-storage-buffer-binding-size"], limits["max-buffer-size"]
        bindings = limits["max-storage-buffers-per-shader-stage"]
        return cls(
            features=frozenset(features),
            bindings=min(bindings, _MOST_METAL_BINDINGS) if backend == "Metal" else bindings,
            part_bytes=1 << (min(binding, buffer, _MOST_PART_BYTES).bit_length() - 1),
            shared_bytes=limits["max-compute-workgroup-storage-size"],
            groups_per_axis=limits["max-compute-workgroups-per-dimension"],
            uniform_alignment=limits["min-uniform-buffer-offset-alignment"],
        )

    @property
    def has_int64(self) -> bool:
        return INT64 in self.features

    def part_size(self, dtype: DType) -> int:
        """The most elements of a dtype that one binding can hold."""
        return self.part_bytes // STORED_AS[dtype].itemsize

    def dtype_refusal(self, dtype: DType, op: Op = Op.DATA) -> str | None:
        for feature in _FEATURES_FOR.get(dtype, ()):
            if feature not in self.features:
                narrower = dtype.name.replace("64", "32")
                return f"{dtype} needs the {feature} feature, which this GPU lacks; use {narrower}"
        if dtype == dtypes.float64 and (op in TRANSCENDENTAL or op is Op.SPECIAL):
            return f"WebGPU has no float64 {op}; use float32"
        return None

    def require(self, dtype: DType, op: Op = Op.DATA) -> None:
        if reason := self.dtype_refusal(dtype, op):
            raise DeviceError(reason)

    def refusal(self, node: Node) -> str | None:
        for each in (node, *node.inputs):
            if reason := self.dtype_refusal(each.dtype, node.op):
                return reason
        if node.size > MOST_32_BIT and not self.has_int64 and node.op not in VIEWS | CONSTANTS:
            return f"{node.size} elements need the {INT64} feature, which this GPU lacks"
        if node.inputs and self._bindings_for_one_element(node) > self.bindings:
            return (
                f"one element of this {node.op} may depend on more memory than this GPU can bind "
                f"({self.bindings} buffers of {self.part_bytes} bytes); work on the array in pieces"
            )
        return None

    def _bindings_for_one_element(self, node: Node) -> int:
        """How many bindings one element of a node may need.

        Work is cut to fit the bindings, but only where it is known before the launch.
        """

        def parts(array: Node, span: int) -> int:
            size = self.part_size(array.dtype)
            return min(-(-array.size // size), -(-span // size) + 1)

        source = node.inputs[0]
        match node.op:
            case Op.GATHER | Op.SEGMENTS:
                return parts(source, source.size) + len(node.inputs)
            case Op.SCATTER:
                # Sorting keeps two elements for each update, in two arrays.
                entries = -(-2 * node.inputs[2].size // self.part_size(dtypes.int32))
                written = sum(parts(each, each.size) for each in node.inputs[:2])
                return entries + max(entries, written)
            case Op.CUMSUM:
                return 2 * parts(source, _span(source, [node.params]))
            case Op.REDUCE:
                # Trailing axes are cut into short runs, and others only into blocks of rows.
                last_kept = max((n for n, size in enumerate(node.shape) if size > 1), default=0)
                return (
                    parts(source, _span(source, [n for n in node.params[1] if n < last_kept])) + 1
                )
        return 0


def _span(array: Node, axes: list[int]) -> int:
    rows = {axis: min(array.shape[axis], _MOST_BLOCK_ROWS) for axis in axes}
    return sum((count - 1) * math.prod(array.shape[axis + 1 :]) for axis, count in rows.items())
