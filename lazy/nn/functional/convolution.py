"""Convolutions and transposed convolutions, which check their arguments and build a CONVOLVE."""

from __future__ import annotations

from functools import partial

from lazy.functions.creation import asarray
from lazy.graph import build, dtypes
from lazy.graph.node import Shape
from lazy.graph.primitives.convolutions import INPUT, OUTPUT, Convolution, convolve
from lazy.nn.functional.recipes import from_recipe
from lazy.nn.functional.windows import (
    Sizes,
    Slide,
    for_each_rank,
    per_axis,
    require_room,
    slides_for,
    with_batch,
)
from lazy.semantics import complex_math
from lazy.semantics.promotion import floating
from lazy.tensor import Tensor, TensorLike


def padded_slides(
    rank: int, size: Sizes, stride: Sizes, dilation: Sizes, padding: Sizes | str
) -> list[Slide]:
    if not isinstance(padding, str):
        return slides_for(rank, size, stride, dilation, padding)
    slides = slides_for(rank, size, stride, dilation, 0)
    if padding == "valid":
        return slides
    if padding != "same" or any(each.stride > 1 for each in slides):
        raise ValueError(f'padding may be "valid", or "same" with a stride of 1, not {padding!r}')
    return [each._replace(before=(each.span - 1) // 2, after=each.span // 2) for each in slides]


def _made(x: Shape, weight: Shape, bias: Tensor | None, groups: int, transposed: bool) -> int:
    """The output's channels."""
    if len(weight) == len(x) and groups > 0 and weight[0] % groups == 0:
        taken, made = (weight[1] * groups, weight[0])[:: -1 if transposed else 1]
        if bias is not None and bias.shape != (made,):
            raise ValueError(f"a bias of shape {bias.shape} does not fit {made} channels")
        if taken == x[1]:
            return made
    raise ValueError(
        f"a weight of shape {weight} in {groups} group(s) does not fit an input with "
        f"{x[1]} channels and {len(x) - 2} spatial axes"
    )


def _applied(
    gives: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    shape: Shape,
    slides: list[Slide],
) -> Tensor:
    """The bias is added before a half is rounded."""
    dtype = floating(input._node, weight._node)
    x, taps = (build.cast(each._node, dtypes.accumulator(dtype)) for each in (input, weight))
    x = build.reshape(x, with_batch(x.shape, len(slides)))
    _, strides, dilations, before, _ = zip(*slides, strict=True)
    arrays = (x, taps) if gives == OUTPUT else (taps, x)
    times = partial(convolve, shape=shape, params=Convolution(gives, strides, dilations, before))
    y = complex_math.multiply(*arrays, times) if dtype in dtypes.COMPLEX else times(*arrays)
    output = Tensor._of(build.reshape(y, shape[-input.ndim :]))
    if bias is not None:
        output = output + bias.reshape(len(bias), *[1] * len(slides))
    return output if output.dtype is dtype else output.astype(dtype)


def convolution(
    rank: int,
    input: TensorLike,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """`weight` has the shape (out_channels, in_channels / groups, *kernel_size)."""
    return _convolved(
        rank, asarray(input), asarray(weight), bias, stride, padding, dilation, groups
    )


@from_recipe
def _convolved(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    batch, _, *space = given = with_batch(input.shape, rank)
    made = _made(given, weight.shape, bias, groups, transposed=False)
    slides = padded_slides(rank, weight.shape[2:], stride, dilation, padding)
    require_room(given[2:], slides)
    positions = map(Slide.positions, slides, space)
    return _applied(OUTPUT, input, weight, bias, (batch, made, *positions), slides)


def transposed_convolution(
    rank: int,
    input: TensorLike,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """`weight` has the shape (in_channels, out_channels / groups, *kernel_size)."""
    input, weight = asarray(input), asarray(weight)
    given = with_batch(input.shape, rank)
    made = _made(given, weight.shape, bias, groups, transposed=True)
    slides = slides_for(rank, weight.shape[2:], stride, dilation, padding)
    extras, space = per_axis("output_padding", output_padding, rank, least=0), []
    for slide, extra, length in zip(slides, extras, given[2:], strict=True):
        if extra >= max(slide.stride, slide.dilation):
            raise ValueError(
                f"output_padding {output_padding} must be below the stride or dilation"
            )
        space.append(slide.covered(length) + extra)
    if min(space) < 1:
        raise ValueError(f"a padding of {padding} leaves nothing of shape {input.shape}")
    return _applied(INPUT, input, weight, bias, (given[0], made, *space), slides)


conv1d, conv2d, conv3d = for_each_rank(convolution, "conv{}d")
conv_transpose1d, conv_transpose2d, conv_transpose3d = for_each_rank(
    transposed_convolution, "conv_transpose{}d"
)
