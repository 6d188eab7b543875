"""Distances between all pairs of points. A distance of zero has the gradient zero."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lazy.functions.checks import required
from lazy.functions.creation import asarray, asarrays
from lazy.functions.elementwise import clip, sqrt, where
from lazy.functions.manipulation import concat
from lazy.functions.padding import pad
from lazy.graph import dtypes
from lazy.linalg import inv, vector_norm
from lazy.semantics.promotion import floating
from lazy.tensor import Tensor, TensorLike

__all__ = ["cdist", "pdist", "squareform"]


def _gaps(a: Tensor, b: Tensor) -> Tensor:
    """They fuse into their sum. Unlike a matrix product, they do not cancel for close points."""
    return a[:, None] - b


def _weights(w: TensorLike, points: Tensor, name: str = "w") -> Tensor:
    weights = asarray(w, points.dtype)
    if weights.shape != points.shape[1:]:
        raise ValueError(f"{name} must have the shape {points.shape[1:]}, not {weights.shape}")
    holds, complaint = ~(weights < 0), f"{name} must not be negative"
    return required(weights, holds, complaint)


def _total(terms: Tensor, w: TensorLike) -> Tensor:
    return (terms if w is None else terms * w).sum(-1)


def _sqeuclidean(a: Tensor, b: Tensor, w: TensorLike = None) -> Tensor:
    return _total(_gaps(a, b) ** 2, w)


def _root(squares: Tensor) -> Tensor:
    return where(squares == 0, 0, sqrt(squares))


def _chebyshev(a: Tensor, b: Tensor, w: TensorLike = None) -> Tensor:
    gaps = _gaps(a, b)
    return vector_norm(gaps if w is None else where(w > 0, gaps, 0), axis=-1, ord=math.inf)


def _minkowski(a: Tensor, b: Tensor, p: float = 2, w: TensorLike = None) -> Tensor:
    if not p > 0:
        raise ValueError(f"p must be positive, not {p}")
    if p == math.inf:
        return _chebyshev(a, b, w)
    if p == 2:
        return _root(_sqeuclidean(a, b, w))
    gaps = _gaps(a, b)
    return vector_norm(gaps if w is None else gaps * w ** (1 / p), axis=-1, ord=p)


def _cosine(a: Tensor, b: Tensor, w: TensorLike = None) -> Tensor:
    a, b = (x / sqrt(_total(x * x, w))[:, None] for x in (a, b))
    return clip(1 - (a if w is None else a * w) @ b.T, 0, 2)


def _mean(terms: Tensor, w: TensorLike) -> Tensor:
    return terms.mean(-1) if w is None else _total(terms, w / w.sum())


def _correlation(a: Tensor, b: Tensor, w: TensorLike = None) -> Tensor:
    return _cosine(a - _mean(a, w)[:, None], b - _mean(b, w)[:, None], w)


def _canberra(a: Tensor, b: Tensor, w: TensorLike = None) -> Tensor:
    sizes = abs(a)[:, None] + abs(b)
    return _total(where(sizes == 0, 0, abs(_gaps(a, b)) / sizes), w)


def _jaccard(a: Tensor, b: Tensor, w: TensorLike = None) -> Tensor:
    first, second = a[:, None] != 0, b != 0
    one, either = (_total(x.astype(a.dtype), w) for x in (first ^ second, first | second))
    return where(either == 0, 0, one / either)


def _seuclidean(a: Tensor, b: Tensor, V: TensorLike = None) -> Tensor:
    variances = _sample(a, b).var(0, ddof=1) if V is None else _weights(V, a, "V")
    return _root(_sqeuclidean(a, b, 1 / variances))


def _mahalanobis(a: Tensor, b: Tensor, VI: TensorLike = None) -> Tensor:
    sample = _sample(a, b)
    centre = sample.mean(0) if len(sample) else 0
    if VI is None:
        if len(sample) <= a.shape[1]:
            raise ValueError(f"{len(sample)} points give {a.shape[1]} dimensions no covariance")
        VI = inv((sample - centre).T @ (sample - centre) / (len(sample) - 1))
    first, second = ((x - centre) @ asarray(VI, a.dtype) for x in (a, b))
    return _root((_gaps(first, second) * _gaps(a, b)).sum(-1))


def _sample(a: Tensor, b: Tensor) -> Tensor:
    """The points from which a metric's scales are estimated. `pdist` passes one tensor twice."""
    return a if a is b else concat([a, b])


_METRICS: dict[str, Callable[..., Tensor]] = {
    "braycurtis": lambda a, b, w=None: _total(abs(_gaps(a, b)), w) / _total(abs(_gaps(a, -b)), w),
    "canberra": _canberra,
    "chebyshev": _chebyshev,
    "cityblock": lambda a, b, w=None: _total(abs(_gaps(a, b)), w),
    "correlation": _correlation,
    "cosine": _cosine,
    "euclidean": lambda a, b, w=None: _root(_sqeuclidean(a, b, w)),
    "hamming": lambda a, b, w=None: _mean((a[:, None] != b).astype(a.dtype), w),
    "jaccard": _jaccard,
    "mahalanobis": _mahalanobis,
    "minkowski": _minkowski,
    "seuclidean": _seuclidean,
    "sqeuclidean": _sqeuclidean,
}


def _distances(points: list[Tensor], metric: str, options: dict[str, Any]) -> Tensor:
    if metric not in _METRICS:
        raise ValueError(f"the metric must be one of {', '.join(_METRICS)}, not {metric!r}")
    if unknown := options.keys() - [*inspect.signature(_METRICS[metric]).parameters][2:]:
        raise TypeError(f"the metric {metric} takes no {', '.join(sorted(unknown))}")
    if any(x.ndim != 2 or x.shape[1] != points[0].shape[1] for x in points):
        shapes = " and ".join(str(x.shape) for x in points)
        raise ValueError(f"points must be the rows of matrices of one width, not {shapes}")
    if (dtype := floating(*(x._node for x in points))) in dtypes.COMPLEX:
        raise TypeError(f"points need real numbers, not {dtype}")
    wide = [x.astype(dtypes.accumulator(dtype)) for x in points]
    if options.get("w") is not None:
        options["w"] = _weights(options["w"], wide[0])
    return _METRICS[metric](wide[0], wide[-1], **options).astype(dtype)


def cdist(XA: TensorLike, XB: TensorLike, metric: str = "euclidean", **options: Any) -> Tensor:
    """The distance from each row of `XA` to each of `XB`. The options are `p`, `w`, `V` and `VI`.

    The metrics are braycurtis, canberra, chebyshev, cityblock, correlation, cosine, euclidean,
    hamming, jaccard, mahalanobis, minkowski, seuclidean and sqeuclidean.
    """
    return _distances([*asarrays(XA, XB)], metric, options)


def pdist(X: TensorLike, metric: str = "euclidean", **options: Any) -> Tensor:
    """The distances between the rows, each pair once, in the order of an upper triangle."""
    return _upper_triangle(_distances([asarray(X)], metric, options))


def _upper_triangle(square: Tensor) -> Tensor:
    return square.reshape(-1)[np.flatnonzero(~np.tri(len(square), dtype=bool))]


def squareform(X: TensorLike, *, checks: bool = True) -> Tensor:
    """`pdist`'s vector as a symmetric matrix with zeros on its diagonal, or the reverse."""
    x = asarray(X)
    if x.ndim == 2 and x.shape[0] == x.shape[1]:
        found = _upper_triangle(x)
        if not checks:
            return found
        holds = (x == x.T) & (x.diagonal() == 0)
        complaint = "a matrix of distances must be symmetric, with zeros on its diagonal"
        return required(found, holds, complaint)
    count = math.isqrt(2 * x.size) + 1
    if x.shape != (count * (count - 1) // 2,):
        raise ValueError(f"shape {x.shape} is not that of the distances between some points")
    places = np.zeros((count, count), np.intp)
    places[np.triu_indices(count, 1)] = np.arange(1, x.size + 1)
    return pad(x, (1, 0))[places + places.T]
