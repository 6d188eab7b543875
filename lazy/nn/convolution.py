"""Convolutions as layers, with PyTorch's arguments, weight layouts and initial weights."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from lazy.functions.creation import asarray
from lazy.nn.functional.basics import pad
from lazy.nn.functional.convolution import convolution, padded_slides, transposed_convolution
from lazy.nn.functional.windows import Sizes, per_axis
from lazy.nn.layers import drawn
from lazy.nn.module import Module
from lazy.tensor import Tensor, TensorLike

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


class _Filters(Module):
    _rank: ClassVar[int]

    def _set_up(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes,
        dilation: Sizes,
    ) -> None:
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size = per_axis("kernel_size", kernel_size, self._rank)
        self.stride = per_axis("stride", stride, self._rank)
        self.dilation = per_axis("dilation", dilation, self._rank)

    def _draw(self, first: int, second: int, groups: int, bias: bool, dtype: Any) -> None:
        if groups < 1 or first % groups or second % groups:
            channels = f"{self.in_channels} and {self.out_channels} channels"
            raise ValueError(f"{channels} cannot both be shared among {groups} groups")
        shape = (first, second // groups, *self.kernel_size)
        self.groups, fan_in = groups, math.prod(shape[1:])
        self.weight = drawn(shape, fan_in, dtype)
        self.bias = drawn((self.out_channels,), fan_in, dtype) if bias else None


class _Conv(_Filters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        *,
        dtype: Any = None,
    ) -> None:
        if padding_mode not in _PADDING_MODES:
            raise ValueError(f"padding_mode must be one of {_PADDING_MODES}, not {padding_mode!r}")
        self._set_up(in_channels, out_channels, kernel_size, stride, dilation)
        self._draw(out_channels, in_channels, groups, bias, dtype)
        slides = padded_slides(self._rank, kernel_size, stride, dilation, padding)
        self.padding = padding if isinstance(padding, str) else tuple(s.before for s in slides)
        self.padding_mode = padding_mode

    def forward(self, input: TensorLike) -> Tensor:
        padding: Sizes | str = self.padding
        if self.padding_mode != "zeros":
            slides = padded_slides(
                self._rank, self.kernel_size, self.stride, self.dilation, padding
            )
            widths = [width for each in reversed(slides) for width in (each.before, each.after)]
            input, padding = pad(input, widths, self.padding_mode), 0
        settings = (self.stride, padding, self.dilation, self.groups)
        return convolution(self._rank, input, self.weight, self.bias, *settings)


class _ConvTranspose(_Filters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        *,
        dtype: Any = None,
    ) -> None:
        self._set_up(in_channels, out_channels, kernel_size, stride, dilation)
        self._draw(in_channels, out_channels, groups, bias, dtype)
        self.padding = per_axis("padding", padding, self._rank, least=0)
        self.output_padding = per_axis("output_padding", output_padding, self._rank, least=0)

    def forward(self, input: TensorLike, output_size: Sequence[int] | None = None) -> Tensor:
        """`output_size` picks one of the sizes that a strided convolution maps to the input's."""
        x, extra, rank = asarray(input), self.output_padding, self._rank
        if output_size is not None:
            slides = padded_slides(rank, self.kernel_size, self.stride, self.dilation, self.padding)
            least = [s.covered(n) for s, n in zip(slides, x.shape[-rank:], strict=True)]
            wanted = per_axis("output_size", output_size[-rank:], rank)
            extra = tuple(size - smallest for size, smallest in zip(wanted, least, strict=True))
            if not all(0 <= each < step for each, step in zip(extra, self.stride, strict=True)):
                raise ValueError(f"shape {x.shape} cannot give an output of size {wanted}")
        settings = (self.stride, self.padding, extra, self.groups, self.dilation)
        return transposed_convolution(rank, x, self.weight, self.bias, *settings)


class Conv1d(_Conv):
    _rank = 1


class Conv2d(_Conv):
    _rank = 2


class Conv3d(_Conv):
    _rank = 3


class ConvTranspose1d(_ConvTranspose):
    _rank = 1


class ConvTranspose2d(_ConvTranspose):
    _rank = 2


class ConvTranspose3d(_ConvTranspose):
    _rank = 3
