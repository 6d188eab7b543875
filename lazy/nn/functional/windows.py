"""The sliding windows under pooling, and the settings that it shares with convolution.

They work with channels last, where a window is made of long runs.
The permutations to and from PyTorch's layout cancel between layers.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Concatenate, NamedTuple, ParamSpec, TypeAlias, TypeVar

from lazy.functions.creation import asarray
from lazy.functions.views import moveaxis
from lazy.graph import build
from lazy.graph.node import Shape, literal
from lazy.semantics.shapes import integers
from lazy.tensor import Tensor, TensorLike

P = ParamSpec("P")
T = TypeVar("T")
# One number for all spatial axes, or one for each.
Sizes: TypeAlias = int | Sequence[int]


def per_axis(name: str, given: Sizes, rank: int, least: int = 1) -> tuple[int, ...]:
    sizes = integers(given)
    if len(sizes) not in (1, rank) or min(sizes) < least:
        raise ValueError(f"{name} needs 1 or {rank} numbers of at least {least}, not {given}")
    return sizes * (rank // len(sizes))


class Slide(NamedTuple):
    """How a window moves along one axis, which is padded before and after."""

    size: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def positions(self, length: int) -> int:
        return (self.before + length + self.after - self.span) // self.stride + 1

    def covered(self, count: int) -> int:
        """The least length, without the padding, that has this many windows."""
        return (count - 1) * self.stride + self.span - self.before - self.after


def slides_for(
    rank: int, size: Sizes, stride: Sizes, dilation: Sizes, padding: Sizes
) -> list[Slide]:
    named = {"kernel_size": size, "stride": stride, "dilation": dilation}
    settings = [per_axis(name, given, rank) for name, given in named.items()]
    return list(map(Slide, *settings, *[per_axis("padding", padding, rank, least=0)] * 2))


def with_batch(shape: Shape, rank: int) -> Shape:
    if len(shape) not in (rank + 1, rank + 2):
        raise ValueError(f"shape {shape} is not ([batch,] channels, and {rank} spatial axes)")
    return shape if len(shape) == rank + 2 else (1, *shape)


def require_room(space: Shape, slides: Sequence[Slide]) -> None:
    if min(map(Slide.positions, slides, space)) < 1:
        spans = tuple(each.span for each in slides)
        raise ValueError(f"a window of {spans} does not fit in {space} and its padding")


def channels_last(input: TensorLike, rank: int) -> Tensor:
    """([batch,] channels, *space) as (batch, *space, channels)."""
    x = asarray(input)
    return moveaxis(x if with_batch(x.shape, rank) == x.shape else x[None], 1, -1)


def channels_first(x: Tensor, like: Tensor) -> Tensor:
    """Undoes what `channels_last` did to `like`."""
    x = moveaxis(x, -1, 1)
    return (x if x.ndim == like.ndim else x.squeeze(0)).copy()  # PyTorch's is contiguous.


def windows(x: Tensor, slides: Sequence[Slide], filler: float = 0) -> Tensor:
    """A view of (batch, *space, channels) as (batch, *positions, *window, channels)."""
    node, rank = x._node, len(slides)
    require_room(x.shape[1:-1], slides)
    margins = [(0, 0), *((slide.before, slide.after) for slide in slides), (0, 0)]
    padded = tuple(sum(pair) + length for pair, length in zip(margins, x.shape, strict=True))
    inside = [range(pair[0], pair[0] + n) for pair, n in zip(margins, x.shape, strict=True)]
    node = build.update_slice(literal(filler, padded, x.dtype), node, inside, fixed=True)
    for number, slide in enumerate(slides):
        node = build.window(node, 1 + 2 * number, slide.size, slide.stride, slide.dilation)
    positions, places = range(1, 2 * rank, 2), range(2, 2 * rank + 1, 2)
    return Tensor._of(build.permute(node, [0, *positions, *places, 2 * rank + 1]))


def for_each_rank(function: Callable[Concatenate[int, P], T], name: str) -> list[Callable[P, T]]:
    """The function for one, two and three spatial axes."""
    versions = [functools.partial(function, rank) for rank in (1, 2, 3)]
    for rank, version in enumerate(versions, 1):
        vars(version).update(__name__=name.format(rank), __doc__=function.__doc__)
    return list(versions)
