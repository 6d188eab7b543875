"""Discrete Fourier transforms over axes that already have their final lengths."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lazy.graph import build, dtypes
from lazy.graph.calls import ArrayType, call
from lazy.graph.library import ArrayRoutine
from lazy.graph.node import Node, literal
from lazy.semantics.complex_math import scaled

OPPOSITE_NORMS = {"backward": "forward", "ortho": "ortho", "forward": "backward"}
# The complex lines that pocketfft holds. For a large prime factor it convolves at twice the length.
_LINES, _BLUESTEIN_LINES = 5, 18


def _is_smooth(length: int) -> bool:
    """Whether it has no prime factor above 13."""
    return pow(2 * 3 * 5 * 7 * 11 * 13, length.bit_length(), length) == 0


@dataclass(frozen=True)
class Fourier(ArrayRoutine):
    is_inverse: bool
    is_real: bool  # Then the spectrum has only the first half of the last of the axes.
    axes: tuple[int, ...]  # Counted from the end.
    lengths: tuple[int, ...]  # Of the signal.
    norm: str

    @property
    def name(self) -> str:
        return "i" * self.is_inverse + "r" * self.is_real + "fftn"

    def run(self, xp: Any, *arrays: Any) -> Any:
        (x,), lengths, axes = arrays, self.lengths, self.axes
        if xp is not np and self.is_real and self.is_inverse:
            # NumPy ignores the parts that no real signal has. With cuFFT they spoil the result.
            x = xp.fft.ifftn(x, lengths[:-1], axes[:-1], self.norm) if axes[:-1] else x.copy()
            own_mirrors = [0] if lengths[-1] % 2 else [0, lengths[-1] // 2]
            for frequency in own_mirrors:
                x.swapaxes(axes[-1], -1).imag[..., frequency : frequency + 1] = 0
            lengths, axes = lengths[-1:], axes[-1:]
        return getattr(xp.fft, self.name)(x, lengths, axes, self.norm)

    def is_batch_axis(self, axis: int, rank: int) -> bool:
        return axis - rank not in self.axes

    def scratch_bytes(self, inputs: Sequence[ArrayType], results: Sequence[ArrayType]) -> int:
        """The library has a table and buffers for a line, and each axis makes a new array."""
        whole = max(each.wide_bytes for each in (*inputs, *results))
        lines = (_LINES if _is_smooth(n) else _BLUESTEIN_LINES for n in self.lengths)
        tables = max(
            (16 * n * count for n, count in zip(self.lengths, lines, strict=True)), default=0
        )
        return (3 + (len(self.axes) > 1)) * whole + tables

    def of(self, x: Node) -> Node:
        shape, dtype = list(x.shape), dtypes.complex_of(x.dtype)
        if self.is_real and self.is_inverse:
            shape[self.axes[-1]], dtype = self.lengths[-1], dtypes.real_of(dtype)
        elif self.is_real:
            shape[self.axes[-1]] = self.lengths[-1] // 2 + 1
        return call(self, [x], tuple(shape), dtype)

    def gradient(self, g: Node, y: Node, inputs: Sequence[Node], which: int) -> Node:
        adjoint = replace(self, is_inverse=not self.is_inverse, norm=OPPOSITE_NORMS[self.norm])
        if not self.is_real:
            return build.cast(adjoint.of(g), inputs[0].dtype)
        # A frequency whose mirror image is left out counts twice in the inverse.
        shape, axis = (inputs[0] if self.is_inverse else y).shape, len(y.shape) + self.axes[-1]
        place = build.positions(shape, axis, build.index_dtype(shape[axis]))
        is_mirrored = (place > 0) & (place < (self.lengths[-1] + 1) // 2)
        counts = build.where(is_mirrored, 2, literal(1, shape, dtypes.real_of(y.dtype)))
        if self.is_inverse:
            return scaled(adjoint.of(g), counts)
        return adjoint.of(scaled(g, build.where(counts > 1, 0.5, counts)))
