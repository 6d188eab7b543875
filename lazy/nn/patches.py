"""Layers that move patches of an image into its channels, and back."""

from __future__ import annotations

from lazy.nn import functional
from lazy.nn.stateless import Stateless


class PixelShuffle(Stateless, of=functional.pixel_shuffle): ...


class PixelUnshuffle(Stateless, of=functional.pixel_unshuffle): ...


class Fold(Stateless, of=functional.fold): ...


class Unfold(Stateless, of=functional.unfold): ...
