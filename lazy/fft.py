"""Discrete Fourier transforms, as deferred library calls with gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from lazy.functions.creation import arange, asarray, float_dtype
from lazy.functions.elementwise import where
from lazy.functions.repetition import roll
from lazy.graph import build, dtypes
from lazy.semantics.promotion import floating
from lazy.semantics.reductions import require_real
from lazy.semantics.routines.fourier import OPPOSITE_NORMS, Fourier
from lazy.semantics.shapes import Axes, as_axes, integers
from lazy.tensor import Tensor, TensorLike, node_of

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift",
    "ihfft", "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip

Lengths: TypeAlias = Sequence[int] | None


def _norm(norm: str | None) -> str:
    if (norm := "backward" if norm is None else norm) not in OPPOSITE_NORMS:
        raise ValueError(f"norm must be 'backward', 'ortho' or 'forward', not {norm!r}")
    return norm


def _transform(
    x: TensorLike, s: Any, axes: Axes, norm: str | None, *, is_inverse: bool, is_real: bool
) -> Tensor:
    node = node_of(x)
    rank = len(node.shape)
    along = as_axes(range(-len(integers(s)), 0) if axes is None and s is not None else axes, rank)
    wanted = [-1] * len(along) if s is None else integers(s)
    if len(wanted) != len(along) or (is_real and not along):
        raise ValueError(f"the lengths {s} do not fit the axes {axes} of shape {node.shape}")
    sizes = [node.shape[axis] if n == -1 else n for axis, n in zip(along, wanted, strict=True)]
    if is_real and is_inverse and s is None:
        sizes[-1] = 2 * (sizes[-1] - 1)
    if min(sizes, default=1) < 1:
        raise ValueError(f"cannot transform {sizes} points of shape {node.shape}")

    dtype = dtypes.accumulator(floating(node))
    if is_real and not is_inverse:
        node = build.cast(require_real(node, "a transform of real data"), dtype)
    else:
        node = build.cast(node, dtypes.complex_of(dtype))
    for axis, size in zip(along, sizes, strict=True):
        size = size // 2 + 1 if is_real and is_inverse and axis == along[-1] else size
        node = build.extend(build.piece(node, axis, range(node.shape[axis])[:size]), axis, size, 0)
    from_end = tuple(axis - rank for axis in along)
    return Tensor._of(Fourier(is_inverse, is_real, from_end, tuple(sizes), _norm(norm)).of(node))


def fft(
    x: TensorLike, /, n: int | None = None, axis: int = -1, norm: str | None = "backward"
) -> Tensor:
    """The transform, over `n` points of one axis."""
    return _transform(x, n, axis, norm, is_inverse=False, is_real=False)


def fftn(
    x: TensorLike, /, s: Lengths = None, axes: Axes = None, norm: str | None = "backward"
) -> Tensor:
    """`fft` over several axes, by default all."""
    return _transform(x, s, axes, norm, is_inverse=False, is_real=False)


def fft2(
    x: TensorLike, /, s: Lengths = None, axes: Axes = (-2, -1), norm: str | None = "backward"
) -> Tensor:
    """`fftn` over the last two axes."""
    return fftn(x, s, axes, norm)


def ifft(
    x: TensorLike, /, n: int | None = None, axis: int = -1, norm: str | None = "backward"
) -> Tensor:
    """The inverse transform, over `n` points of one axis."""
    return _transform(x, n, axis, norm, is_inverse=True, is_real=False)


def ifftn(
    x: TensorLike, /, s: Lengths = None, axes: Axes = None, norm: str | None = "backward"
) -> Tensor:
    """`ifft` over several axes, by default all."""
    return _transform(x, s, axes, norm, is_inverse=True, is_real=False)


def ifft2(
    x: TensorLike, /, s: Lengths = None, axes: Axes = (-2, -1), norm: str | None = "backward"
) -> Tensor:
    """`ifftn` over the last two axes."""
    return ifftn(x, s, axes, norm)


def rfft(
    x: TensorLike, /, n: int | None = None, axis: int = -1, norm: str | None = "backward"
) -> Tensor:
    """The non-negative frequencies of real data, over `n` points of one axis."""
    return _transform(x, n, axis, norm, is_inverse=False, is_real=True)


def rfftn(
    x: TensorLike, /, s: Lengths = None, axes: Axes = None, norm: str | None = "backward"
) -> Tensor:
    """`rfft` over several axes, by default all."""
    return _transform(x, s, axes, norm, is_inverse=False, is_real=True)


def rfft2(
    x: TensorLike, /, s: Lengths = None, axes: Axes = (-2, -1), norm: str | None = "backward"
) -> Tensor:
    """`rfftn` over the last two axes."""
    return rfftn(x, s, axes, norm)


def irfft(
    x: TensorLike, /, n: int | None = None, axis: int = -1, norm: str | None = "backward"
) -> Tensor:
    """The real data with these non-negative frequencies, over `n` points of one axis."""
    return _transform(x, n, axis, norm, is_inverse=True, is_real=True)


def irfftn(
    x: TensorLike, /, s: Lengths = None, axes: Axes = None, norm: str | None = "backward"
) -> Tensor:
    """`irfft` over several axes, by default all."""
    return _transform(x, s, axes, norm, is_inverse=True, is_real=True)


def irfft2(
    x: TensorLike, /, s: Lengths = None, axes: Axes = (-2, -1), norm: str | None = "backward"
) -> Tensor:
    """`irfftn` over the last two axes."""
    return irfftn(x, s, axes, norm)


def hfft(
    x: TensorLike, /, n: int | None = None, axis: int = -1, norm: str | None = "backward"
) -> Tensor:
    """The real spectrum of a Hermitian signal, of which x is the first half."""
    return irfft(asarray(x).conj(), n, axis, OPPOSITE_NORMS[_norm(norm)])


def ihfft(
    x: TensorLike, /, n: int | None = None, axis: int = -1, norm: str | None = "backward"
) -> Tensor:
    """The inverse of `hfft`."""
    return rfft(x, n, axis, OPPOSITE_NORMS[_norm(norm)]).conj()


def fftfreq(n: int, /, d: float = 1.0, *, dtype: Any = None, device: str | None = None) -> Tensor:
    """The frequency of each element of `fft`, for samples `d` apart."""
    steps = arange(n, device=device)
    return _frequencies(where(steps < (n + 1) // 2, steps, steps - n), n * d, dtype)


def rfftfreq(n: int, /, d: float = 1.0, *, dtype: Any = None, device: str | None = None) -> Tensor:
    """The frequency of each element of `rfft`, for samples `d` apart."""
    return _frequencies(arange(n // 2 + 1, device=device), n * d, dtype)


def _frequencies(cycles: Tensor, duration: float, dtype: Any) -> Tensor:
    result = float_dtype(dtype, cycles._node.device)
    return (cycles.astype(dtypes.accumulator(result)) / duration).astype(result)


def fftshift(x: TensorLike, /, axes: Axes = None) -> Tensor:
    """Moves frequency zero to the middle."""
    return _shifted(asarray(x), axes, 1)


def ifftshift(x: TensorLike, /, axes: Axes = None) -> Tensor:
    """Moves frequency zero from the middle back to the start."""
    return _shifted(asarray(x), axes, -1)


def _shifted(x: Tensor, axes: Axes, direction: int) -> Tensor:
    along = as_axes(axes, x.ndim)
    return roll(x, [direction * (x.shape[axis] // 2) for axis in along], along)
