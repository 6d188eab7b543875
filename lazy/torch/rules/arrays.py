"""Ops that make, copy, join and multiply arrays. Views need no rules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lazy import fft
from lazy import functions as xp
from lazy.graph import build, dtypes
from lazy.nn import functional as F
from lazy.tensor import Tensor
from lazy.torch.rules.table import Wanted, cast, filled, require_one_dtype, rule, wide


@rule("clone", "_to_copy", "lift_fresh_copy")
def _copy(out: Wanted, x: Tensor, **_: Any) -> Tensor:
    return x


@rule("copy.default")
def _copy_from(out: Wanted, x: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    return filled(source, out.shape, out.dtype)


@rule("zeros_like", "new_zeros", "zero", "empty_like", "new_empty", "new_empty_strided")
def _zeros(out: Wanted, *_: Any, **__: Any) -> Tensor:
    return filled(0, *out)


@rule("ones_like", "new_ones")
def _ones(out: Wanted, *_: Any, **__: Any) -> Tensor:
    return filled(1, *out)


@rule("full_like", "new_full", "fill")
def _full(out: Wanted, *args: Any, **_: Any) -> Tensor:
    return filled(args[-1], *out)


@rule("cat.default")
def _cat(out: Wanted, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    pieces = [cast(each, out.dtype) for each in tensors if each.size]
    return xp.concat(pieces, axis=dim) if pieces else filled(0, *out)


@rule("stack.default")
def _stack(out: Wanted, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return xp.stack([cast(each, out.dtype) for each in tensors], axis=dim)


@rule("flip")
def _flip(out: Wanted, x: Tensor, dims: Sequence[int]) -> Tensor:
    return xp.flip(x, axis=tuple(dims)) if x.ndim else x


@rule("roll")
def _roll(out: Wanted, x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    return xp.roll(x, tuple(shifts), axis=tuple(dims)) if dims else xp.roll(x, *shifts)


@rule("repeat")
def _repeat(out: Wanted, x: Tensor, repeats: Sequence[int]) -> Tensor:
    return xp.tile(x, tuple(repeats))


@rule("tril")
def _tril(out: Wanted, x: Tensor, diagonal: int = 0) -> Tensor:
    return xp.tril(x, k=diagonal)


@rule("triu")
def _triu(out: Wanted, x: Tensor, diagonal: int = 0) -> Tensor:
    return xp.triu(x, k=diagonal)


@rule("constant_pad_nd")
def _pad(out: Wanted, x: Tensor, pad: Sequence[int], value: Any = 0) -> Tensor:
    return F.pad(x, pad, value=value)


@rule("slice_scatter")
def _slice_scatter(
    out: Wanted,
    x: Tensor,
    part: Tensor,
    dim: int = 0,
    start: Any = None,
    end: Any = None,
    step: int = 1,
) -> Any:
    ranges = list(map(range, x.shape))
    ranges[dim] = ranges[dim][start:end:step]
    if part.shape != tuple(map(len, ranges)):
        return NotImplemented
    return build.update_slice(x._node, cast(part, x.dtype)._node, ranges) if part.size else x


@rule("select_scatter")
def _select_scatter(out: Wanted, x: Tensor, part: Tensor, dim: int, index: int) -> Any:
    start = range(x.shape[dim])[index]
    return _slice_scatter(out, x, xp.expand_dims(part, axis=dim), dim, start, start + 1)


@rule("slice_backward")
def _slice_gradient(out: Wanted, g: Tensor, sizes: Sequence[int], *where: int) -> Any:
    return _slice_scatter(out, filled(0, *out), g, *where)


@rule("select_backward")
def _select_gradient(out: Wanted, g: Tensor, sizes: Sequence[int], dim: int, index: int) -> Any:
    return _select_scatter(out, filled(0, *out), g, dim, index)


@rule("mm.default", "bmm.default", "mv", "dot")
def _product(out: Wanted, left: Tensor, right: Tensor) -> Any:
    require_one_dtype(left, right)
    return NotImplemented if left.dtype == dtypes.bool_ else left @ right


@rule("addmm.default", "baddbmm.default")
def _added_product(
    out: Wanted, x: Tensor, left: Tensor, right: Tensor, beta: Any = 1, alpha: Any = 1
) -> Tensor:
    require_one_dtype(x, left, right)
    product = wide(left) @ wide(right)
    product = product if alpha == 1 else product * filled(alpha, (), product.dtype)
    if beta == 0:  # Then not even a NaN of x counts.
        return product
    return product + (wide(x) if beta == 1 else wide(x) * filled(beta, (), product.dtype))


# By PyTorch's number for a scaling: none, by the root of the length, or by the length.
_FORWARD_NORMS, _INVERSE_NORMS = ("backward", "ortho", "forward"), ("forward", "ortho", "backward")


@rule("_fft_r2c")
def _real_fft(out: Wanted, x: Tensor, dims: Sequence[int], scaling: int, onesided: bool) -> Tensor:
    return (fft.rfftn if onesided else fft.fftn)(x, axes=dims, norm=_FORWARD_NORMS[scaling])


@rule("_fft_c2r")
def _real_inverse_fft(
    out: Wanted, x: Tensor, dims: Sequence[int], scaling: int, last: int
) -> Tensor:
    lengths = [out.shape[dim] for dim in dims]
    return fft.irfftn(x, s=lengths, axes=dims, norm=_INVERSE_NORMS[scaling])


@rule("_fft_c2c")
def _complex_fft(
    out: Wanted, x: Tensor, dims: Sequence[int], scaling: int, forward: bool
) -> Tensor:
    if forward:
        return fft.fftn(x, axes=dims, norm=_FORWARD_NORMS[scaling])
    return fft.ifftn(x, axes=dims, norm=_INVERSE_NORMS[scaling])
