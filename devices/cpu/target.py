"""Describes the instruction set that code is generated for."""

from __future__ import annotations

import functools
import operator
from dataclasses import astuple, dataclass
from typing import Any

import llvmlite.binding as llvm

from lazy.devices.background import map_in_background

LINE_BYTES = 64  # Of the cache.


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: frozenset[str]
    disabled: frozenset[str] = frozenset()  # What the CPU's model may imply, but cannot be used.

    def __reduce__(self) -> tuple[Any, ...]:
        """A stored launcher generates code for the machine that loads it."""
        return (host, ()) if self == host() else (Target, astuple(self))

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_windows(self) -> bool:
        return "-windows" in self.triple

    @property
    def is_zen(self) -> bool:
        return self.cpu.startswith("znver")

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512bw" in self.features else 32 if "avx2" in self.features else 16

    @property
    def vector_registers(self) -> int:
        return 16 if self.is_x86 and self.vector_bytes < 64 else 32


@functools.cache
def host() -> Target:
    return map_in_background(operator.call, [_detected])[0]


def _detected() -> Target:
    try:
        features = llvm.get_host_cpu_features()
    except RuntimeError:  # Where LLVM cannot list them, the CPU's name implies them.
        features = {}
    present = frozenset(name for name, is_present in features.items() if is_present)
    disabled = frozenset(features) - present
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), present, disabled)
