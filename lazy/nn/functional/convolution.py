"""Convolutions, as matrix products of windows."""

from __future__ import annotations

import math

from lazy.functions.creation import asarray
from lazy.functions.views import moveaxis
from lazy.graph import dtypes
from lazy.nn.functional.precision import widened
from lazy.nn.functional.windows import (
    Sizes,
    Slide,
    channels_first,
    channels_last,
    for_each_rank,
    overlap_added,
    per_axis,
    slides_for,
    windows,
)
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


def _check(x: Tensor, weight: Tensor, bias: Tensor | None, groups: int, transposed: bool) -> None:
    if weight.ndim == x.ndim and groups > 0 and len(weight) % groups == 0:
        taken, made = (weight.shape[1] * groups, len(weight))[:: -1 if transposed else 1]
        if bias is not None and bias.shape != (made,):
            raise ValueError(f"a bias of shape {bias.shape} does not fit {made} channels")
        if taken == x.shape[-1]:
            return
    raise ValueError(
        f"a weight of shape {weight.shape} in {groups} group(s) does not fit an input with "
        f"{x.shape[-1]} channels and {x.ndim - 2} spatial axes"
    )


def _convolved(x: Tensor, weight: Tensor, slides: list[Slide], groups: int) -> Tensor:
    """With channels last."""
    # Widened only now, so that patches of halves are stored as halves.
    (patches, _), rank = widened(windows(x, slides), weight), len(slides)
    pixels, places = patches.shape[: rank + 1], math.prod(weight.shape[2:])
    count, (made, taken) = math.prod(pixels), weight.shape[:2]
    if groups > 1 and taken == 1:  # Too thin for a matmul, and this way no patch is ever stored.
        taps = moveaxis(weight, 0, -1).reshape(*weight.shape[2:], groups, made // groups)
        return (patches[..., None] * taps).sum(range(rank + 1, 2 * rank + 1)).reshape(*pixels, made)
    filters = moveaxis(weight, 1, -1).reshape(groups, made // groups, places * taken)
    if groups == 1:
        return (patches.reshape(count, places * taken) @ filters.squeeze(0).T).reshape(
            *pixels, made
        )
    rows = moveaxis(patches.reshape(count, places, groups, taken), 2, 0)
    products = rows.reshape(groups, count, places * taken) @ filters.mT
    return moveaxis(products, 0, 1).reshape(*pixels, made)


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
    input, weight = asarray(input), asarray(weight)
    dtype = floating(input._node, weight._node)
    # Cast first, so that the patches of a weak input are not stored as float64.
    x = channels_last(input.astype(dtype) if dtypes.is_weak(input.dtype) else input, rank)
    _check(x, weight, bias, groups, transposed=False)
    slides = padded_slides(rank, weight.shape[2:], stride, dilation, padding)
    output = _convolved(x, weight, slides, groups)
    return _finished(output, bias, input, dtype)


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
    x, dtype = widened(channels_last(input, rank), weight)
    _check(x, weight, bias, groups, transposed=True)
    slides = slides_for(rank, weight.shape[2:], stride, dilation, padding)
    extras, space = per_axis("output_padding", output_padding, rank, least=0), []
    for slide, extra, length in zip(slides, extras, x.shape[1:-1], strict=True):
        if extra >= max(slide.stride, slide.dilation):
            raise ValueError(
                f"output_padding {output_padding} must be below the stride or dilation"
            )
        space.append(slide.covered(length) + extra)
    if min(space) < 1:
        raise ValueError(f"a padding of {padding} leaves nothing of shape {input.shape}")

    count, places = math.prod(x.shape[:-1]), math.prod(weight.shape[2:])
    taken, made = len(weight) // groups, weight.shape[1]
    rows = moveaxis(x.reshape(count, groups, taken), 1, 0)
    products = rows @ moveaxis(weight, 1, -1).reshape(groups, taken, places * made)
    patches = moveaxis(products.reshape(groups, count, places, made), 0, 2)
    patches = patches.reshape(*x.shape[:-1], *weight.shape[2:], groups * made)
    output = overlap_added(patches, slides, tuple(space))
    return _finished(output, bias, input, dtypes.promote(dtype, weight.dtype))


def _finished(output: Tensor, bias: Tensor | None, input: Tensor, dtype: dtypes.DType) -> Tensor:
    return channels_first((output if bias is None else output + bias).astype(dtype), input)


conv1d, conv2d, conv3d = for_each_rank(convolution, "conv{}d")
conv_transpose1d, conv_transpose2d, conv_transpose3d = for_each_rank(
    transposed_convolution, "conv_transpose{}d"
)
