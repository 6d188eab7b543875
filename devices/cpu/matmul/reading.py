"""How a routine turns an operand's stored elements into the lanes that a tile multiplies."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from enum import StrEnum, auto
from typing import NamedTuple

from lazy.devices.cpu.codegen.formats import memory_type, unpack
from lazy.devices.cpu.llvm.values import I16, U16, U32, Type, Value
from lazy.devices.cpu.target import Target
from lazy.fusion.ir.kernels import Strided
from lazy.graph import dtypes
from lazy.graph.dtypes import DType


class Pairs(StrEnum):
    """Where the two steps in depth lie that a dot product takes as one element."""

    ADJACENT = auto()
    APART = auto()


class Reading(NamedTuple):
    """What a routine's code knows of an operand."""

    narrow: DType | None  # What it is stored as, if that is narrower than the product.
    pairs: Pairs | None
    is_nested: bool
    is_computed: bool

    @property
    def is_converted(self) -> bool:
        """If so, a tile cannot read it where it lies."""
        if self.narrow is None:
            return self.is_computed
        return self.pairs is not Pairs.ADJACENT or self.narrow.itemsize == 1

    def conversion(self, lane: Type, target: Target) -> tuple[Type, Callable[..., Value] | None]:
        """The type of a stored element, and the function that makes lanes of it."""
        if self.narrow is None or not self.is_converted:
            return lane, None
        stored = memory_type(self.narrow)
        if self.pairs is Pairs.ADJACENT:
            return U16, lambda pairs: pairs.view(stored).to(I16).view(lane)
        if self.pairs is Pairs.APART:
            return stored, lambda even, odd: (_low(even) | (_low(odd) << 16)).view(lane)
        if self.narrow in dtypes.HALVES:
            return stored, functools.partial(unpack, dtype=self.narrow, target=target)
        return stored, lambda integers: integers.to(lane)

    def in_pairs(self, operand: Strided, depth_axis: int) -> Strided:
        """The operand with the strides of its pairs. Its start still counts stored elements."""
        strides = list(operand.strides)
        if self.pairs:
            strides[depth_axis] *= 2
        if self.pairs is Pairs.ADJACENT:
            strides = [each // 2 for each in strides]
        return replace(operand, strides=tuple(strides))


def reading_of(operand: Strided, depth_axis: int, is_paired: bool) -> Reading:
    others = list(operand.strides)
    is_adjacent = others.pop(depth_axis) == 1 and all(each % 2 == 0 for each in others)
    pairs = (Pairs.ADJACENT if is_adjacent else Pairs.APART) if is_paired else None
    return Reading(operand.narrow, pairs, operand.is_nested, operand.prologue is not None)


def _low(values: Value) -> Value:
    return values.to(U16).to(U32)
