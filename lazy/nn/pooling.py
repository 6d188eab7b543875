"""Pooling and upsampling as layers."""

from __future__ import annotations

from lazy.nn import functional
from lazy.nn.stateless import Stateless


class MaxPool1d(Stateless, of=functional.max_pool1d): ...


class MaxPool2d(Stateless, of=functional.max_pool2d): ...


class MaxPool3d(Stateless, of=functional.max_pool3d): ...


class AvgPool1d(Stateless, of=functional.avg_pool1d): ...


class AvgPool2d(Stateless, of=functional.avg_pool2d): ...


class AvgPool3d(Stateless, of=functional.avg_pool3d): ...


class AdaptiveAvgPool1d(Stateless, of=functional.adaptive_avg_pool1d): ...


class AdaptiveAvgPool2d(Stateless, of=functional.adaptive_avg_pool2d): ...


class AdaptiveAvgPool3d(Stateless, of=functional.adaptive_avg_pool3d): ...


class AdaptiveMaxPool1d(Stateless, of=functional.adaptive_max_pool1d): ...


class AdaptiveMaxPool2d(Stateless, of=functional.adaptive_max_pool2d): ...


class AdaptiveMaxPool3d(Stateless, of=functional.adaptive_max_pool3d): ...


class Upsample(Stateless, of=functional.interpolate): ...
