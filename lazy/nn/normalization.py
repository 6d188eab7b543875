"""Norms as layers, with PyTorch's arguments and state."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from lazy.functions.creation import asarray, ones, zeros
from lazy.graph import dtypes
from lazy.nn import functional, init
from lazy.nn.assignments import assign_in_forward
from lazy.nn.module import Module, Parameter
from lazy.semantics.shapes import ShapeLike, as_shape
from lazy.tensor import Tensor, TensorLike


class _Affine(Module):
    def __init__(
        self, shape: ShapeLike, eps: float, scales: bool, shifts: bool, dtype: Any
    ) -> None:
        self.eps = eps
        self.weight = Parameter(ones(shape, dtype)) if scales else None
        self.bias = Parameter(zeros(shape, dtype)) if scales and shifts else None


class LayerNorm(_Affine):
    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: Any = None,
    ) -> None:
        self.normalized_shape = as_shape(normalized_shape)
        super().__init__(normalized_shape, eps, elementwise_affine, bias, dtype)

    def forward(self, input: TensorLike) -> Tensor:
        return functional.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(Module):
    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        *,
        dtype: Any = None,
    ) -> None:
        self.normalized_shape, self.eps = as_shape(normalized_shape), eps
        self.weight = Parameter(ones(normalized_shape, dtype)) if elementwise_affine else None

    def forward(self, input: TensorLike) -> Tensor:
        return functional.rms_norm(input, self.normalized_shape, self.weight, self.eps)


class GroupNorm(_Affine):
    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        *,
        dtype: Any = None,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ValueError(f"{num_channels} channels do not make {num_groups} groups")
        self.num_groups, self.num_channels = num_groups, num_channels
        super().__init__(num_channels, eps, affine, True, dtype)

    def forward(self, input: TensorLike) -> Tensor:
        return functional.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class _Tracking(_Affine):
    """A norm of channels that can keep running statistics, for use outside training.

    Beside half weights they are float32: a variance would overflow, and small changes round away.
    """

    _ranks: ClassVar[tuple[int, ...]]
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        dtype: Any = None,
    ) -> None:
        super().__init__(num_features, eps, affine, True, dtype)
        self.num_features, self.momentum = num_features, momentum
        self.track_running_stats = track_running_stats
        wide = dtypes.accumulator(dtypes.as_dtype(dtypes.float32 if dtype is None else dtype))
        for name, start in (
            ("running_mean", zeros(num_features, wide)),
            ("running_var", ones(num_features, wide)),
            ("num_batches_tracked", zeros((), dtypes.int64)),
        ):
            self.register_buffer(name, start if track_running_stats else None)

    def _running_means(self) -> list[Tensor | None]:
        return [self.running_mean, self.running_var]

    def reset_running_stats(self) -> None:
        for name, buffer in self._own_buffers():
            init.constant_(buffer, int(name == "running_var"))

    def _checked(self, input: TensorLike) -> Tensor:
        if (x := asarray(input)).ndim not in self._ranks:
            ranks = " or ".join(map(str, self._ranks))
            raise ValueError(f"{type(self).__name__} needs {ranks} axes, not shape {x.shape}")
        return x

    def _arguments(self) -> tuple[Tensor | None, Tensor | None, Tensor | None, Tensor | None, bool]:
        measures = self.training or self.running_mean is None
        if measures and not self.track_running_stats:
            return None, None, self.weight, self.bias, True
        return self.running_mean, self.running_var, self.weight, self.bias, measures


class BatchNorm(_Tracking):
    """With `momentum=None`, the running statistics are plain means over all batches."""

    def forward(self, input: TensorLike) -> Tensor:
        x, arguments = self._checked(input), self._arguments()
        momentum, seen = self.momentum, self.num_batches_tracked
        if seen is None or arguments[0] is None or not self.training:
            return functional.batch_norm(x, *arguments, eps=self.eps)
        share = 1 / (seen + 1) if momentum is None else momentum
        output = functional.batch_norm(x, *arguments, share, self.eps)
        assign_in_forward({seen: seen + 1})
        return output


class _InstanceNorm(_Tracking):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        *,
        dtype: Any = None,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, dtype=dtype)

    def forward(self, input: TensorLike) -> Tensor:
        x = self._checked(input)
        batch = x[None] if x.ndim == self._ranks[0] else x
        momentum = self.momentum or 0.0
        return functional.instance_norm(batch, *self._arguments(), momentum, self.eps).reshape(
            x.shape
        )


class BatchNorm1d(BatchNorm):
    _ranks = (2, 3)


class BatchNorm2d(BatchNorm):
    _ranks = (4,)


class BatchNorm3d(BatchNorm):
    _ranks = (5,)


class InstanceNorm1d(_InstanceNorm):
    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    _ranks = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    _ranks = (4, 5)
