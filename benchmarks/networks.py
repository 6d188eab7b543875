"""Convolutional nets, each written once for both `lazy` and `torch`, whose layers are alike."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple


def _normed(nn: Any, taken: int, made: int, size: int, stride: int = 1, groups: int = 1) -> Any:
    convolution = nn.Conv2d(taken, made, size, stride, size // 2, groups=groups, bias=False)
    return convolution, nn.BatchNorm2d(made)


def _residual(nn: Any, change: Any, shortcut: Any) -> Any:
    class Residual(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.change, self.shortcut = change, shortcut

        def forward(self, x: Any) -> Any:
            return self.change(x) + self.shortcut(x)

    return Residual()


def _head(nn: Any, width: int) -> list[Any]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 1000)]


def resnet18(library: Any) -> Any:
    nn = library.nn
    layers = [*_normed(nn, 3, 64, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)]
    for taken, made in itertools.pairwise([64, 64, 64, 128, 128, 256, 256, 512, 512]):
        stride = made // taken
        change = *_normed(nn, taken, made, 3, stride), nn.ReLU(True), *_normed(nn, made, made, 3)
        shortcut = _normed(nn, taken, made, 1, stride) if stride > 1 else ()
        layers += _residual(nn, nn.Sequential(*change), nn.Sequential(*shortcut)), nn.ReLU(True)
    return nn.Sequential(*layers, *_head(nn, 512))


def mobilenet_v2(library: Any) -> Any:
    nn, taken = library.nn, 32
    layers = [*_normed(nn, 3, taken, 3, 2), nn.ReLU6(True)]
    widths, repeats = [16, 24, 32, 64, 96, 160, 320], [1, 2, 3, 4, 3, 3, 1]
    for made, count, first_stride in zip(widths, repeats, [1, 2, 2, 2, 1, 2, 1], strict=True):
        for stride in [first_stride, *[1] * (count - 1)]:
            wide = taken if made == widths[0] else 6 * taken
            block = [*_normed(nn, taken, wide, 1), nn.ReLU6(True)] if wide > taken else []
            block += *_normed(nn, wide, wide, 3, stride, wide), nn.ReLU6(True)
            change = nn.Sequential(*block, *_normed(nn, wide, made, 1))
            layers.append(_residual(nn, change, nn.Identity()) if made == taken else change)
            taken = made
    return nn.Sequential(*layers, *_normed(nn, taken, 1280, 1), nn.ReLU6(True), *_head(nn, 1280))


def unet(library: Any) -> Any:
    nn = library.nn

    def twice(taken: int, made: int) -> list[Any]:
        first, second = _normed(nn, taken, made, 3), _normed(nn, made, made, 3)
        return [*first, nn.ReLU(True), *second, nn.ReLU(True)]

    class Level(nn.Module):
        """Goes down by half, through the levels below, and up again to join what it was given."""

        def __init__(self, width: int, depth: int) -> None:
            super().__init__()
            below = [Level(2 * width, depth - 1)] if depth > 1 else []
            up = nn.ConvTranspose2d(2 * width, width, 2, 2)
            self.detour = nn.Sequential(nn.MaxPool2d(2), *twice(width, 2 * width), *below, up)
            self.joined = nn.Sequential(*twice(2 * width, width))

        def forward(self, x: Any) -> Any:
            return self.joined(library.concat([x, self.detour(x)], axis=1))

    return nn.Sequential(*twice(3, 32), Level(32, 3), nn.Conv2d(32, 4, 1))


class Network(NamedTuple):
    build: Callable[[Any], Any]
    side: int  # Of an image.
    batch: int  # In training.
    labels_each_pixel: bool = False


NETWORKS = {
    "resnet18": Network(resnet18, 224, 8),
    "mobilenet-v2": Network(mobilenet_v2, 224, 8),
    "unet": Network(unet, 128, 4, labels_each_pixel=True),
}
