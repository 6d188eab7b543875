"""Convolution with a long kernel, whose gradients are convolutions too."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lazy.graph import build
from lazy.graph.calls import call
from lazy.graph.library import ArrayRoutine
from lazy.graph.node import Node


@dataclass(frozen=True)
class Convolve(ArrayRoutine):
    """Of a signal and a kernel along their last axes: at every overlap, or only at whole ones."""

    is_full: bool
    on_host = True  # CuPy may use the FFT, which spreads a NaN and loses the small sums.

    def run(self, xp: Any, *arrays: Any) -> Any:
        if arrays[0].ndim == 1:
            return xp.convolve(*arrays, "full" if self.is_full else "valid")
        return xp.stack([self.run(xp, *pair) for pair in zip(*arrays, strict=True)])

    def gradient(self, g: Node, y: Node, inputs: Sequence[Node], which: int) -> Node:
        other = build.flip(build.conj(inputs[1 - which]), len(g.shape) - 1)
        if self.is_full:
            return convolved(g, other, is_full=False)
        return convolved(other, g, is_full=which == 0)


def convolved(signal: Node, kernel: Node, *, is_full: bool) -> Node:
    """Unless it is full, the kernel is no longer than the signal."""
    reach = kernel.shape[-1] - 1
    shape = (*signal.shape[:-1], signal.shape[-1] + (reach if is_full else -reach))
    return call(Convolve(is_full), [signal, kernel], shape, signal.dtype)
