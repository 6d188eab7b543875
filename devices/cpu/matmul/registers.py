"""The register tiles and the dot-product instructions of each target, as tables."""

from __future__ import annotations

from typing import NamedTuple

from lazy.devices.cpu.llvm.values import BF16, I16, Type, Value, intrinsic
from lazy.devices.cpu.target import Target
from lazy.graph import dtypes
from lazy.graph.dtypes import DType

# The rows and vectors of a tile, by the number of registers. The first is the usual one: its sums
# fill three quarters of them, and the rest hold a row of the right and one value of the left.
TILE_SHAPES = {
    16: [(6, 2), (8, 1), (4, 3)],  # SSE2 and AVX2
    32: [(6, 4), (8, 2), (8, 1), (4, 4)],  # AVX-512 and NEON
}


class Dot(NamedTuple):
    """An instruction that multiplies two pairs of 16-bit numbers into each 32-bit sum."""

    name: str
    factor: Type
    vector_bytes: int
    feature: str
    takes_sums: bool


_DOTS = [
    # With VNNI, LLVM joins these and the addition into one vpdpwssd.
    Dot("llvm.x86.sse2.pmadd.wd", I16, 16, "sse2", False),
    Dot("llvm.x86.avx2.pmadd.wd", I16, 32, "avx2", False),
    Dot("llvm.x86.avx512.pmaddw.d.512", I16, 64, "avx512bw", False),
    Dot("llvm.x86.avx512bf16.dpbf16ps.512", BF16, 64, "avx512bf16", True),
]
_FACTORS = {dtypes.bfloat16: BF16, **dict.fromkeys(dtypes.SHORT_INTEGERS, I16)}


def dot_for(left: DType | None, right: DType | None, target: Target) -> Dot | None:
    """The instruction for operands that are stored as these dtypes, if there is one."""
    factors = {None if each is None else _FACTORS.get(each) for each in (left, right)}
    if BF16 in factors and not target.is_zen:  # Intel's is slower than two multiply-adds.
        return None
    usable = (n for n in _DOTS if n.feature in target.features and {n.factor} == factors)
    return next((each for each in usable if each.vector_bytes == target.vector_bytes), None)


def multiply_add(left: Value, right: Value, sums: Value, dot: Dot | None) -> Value:
    if dot:
        pairs = left.view(dot.factor), right.view(dot.factor)
        if dot.takes_sums:
            return sums.function.call(dot.name, sums.type, sums, *pairs)
        return sums + sums.function.call(dot.name, sums.type, *pairs)
    if sums.type.kind != "f":
        return sums + left * right
    # Unlike fma, this is no library call on a CPU without the instruction.
    return intrinsic("fmuladd", left, right, sums)
