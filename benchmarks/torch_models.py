"""The examples' pretrained models in PyTorch, as oracles and baselines."""

from __future__ import annotations

import itertools
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F


def peak_bytes(step: Callable[[], object]) -> int:
    """The most that PyTorch's tensors take during a step, beyond what they took before it."""
    with torch.profiler.profile(profile_memory=True) as profile:
        step()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda each: each.start_ns())
    return max(itertools.accumulate(each.nbytes() for each in events if each.name() == "[memory]"))


def named(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


class Residual(nn.Module):
    def __init__(self, taken: int, made: int) -> None:
        super().__init__()
        stride = made // taken
        self.conv1 = nn.Conv2d(taken, made, 3, stride=stride, padding=1, bias=False)
        self.conv2 = nn.Conv2d(made, made, 3, padding=1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(made), nn.BatchNorm2d(made)
        shortcut = nn.Conv2d(taken, made, 1, stride=stride, bias=False), nn.BatchNorm2d(made)
        self.downsample = nn.Sequential(*shortcut) if stride > 1 else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        out = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        out += self.downsample(x)
        return out.relu_()


def resnet18() -> nn.Module:
    widths = [64, 64, 128, 256, 512]
    stages = {
        f"layer{n}": nn.Sequential(Residual(widths[n - 1], width), Residual(width, width))
        for n, width in enumerate(widths[1:], 1)
    }
    return named(
        conv1=nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False),
        bn1=nn.BatchNorm2d(64),
        act1=nn.ReLU(inplace=True),
        maxpool=nn.MaxPool2d(3, stride=2, padding=1),
        **stages,
        pool=nn.AdaptiveAvgPool2d(1),
        flatten=nn.Flatten(),
        fc=nn.Linear(512, 1000),
    )


def gpt2_logits(
    weights: Mapping[str, torch.Tensor], config: Mapping[str, Any], tokens: torch.Tensor
) -> torch.Tensor:
    """With PyTorch's fused attention, norm and GELU."""

    def own(layer: str) -> tuple[torch.Tensor, torch.Tensor]:
        return weights[f"{layer}.weight"], weights[f"{layer}.bias"]

    def projected(x: torch.Tensor, layer: str) -> torch.Tensor:
        weight, bias = own(layer)
        return F.linear(x, weight.T, bias)

    def normed(x: torch.Tensor, layer: str) -> torch.Tensor:
        return F.layer_norm(x, x.shape[-1:], *own(layer), config["layer_norm_epsilon"])

    x = F.embedding(tokens, weights["wte.weight"]) + weights["wpe.weight"][: tokens.shape[1]]
    for block in (f"h.{number}" for number in range(config["n_layer"])):
        packed = projected(normed(x, f"{block}.ln_1"), f"{block}.attn.c_attn")
        heads = packed.unflatten(-1, (3, config["n_head"], -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2)
        x = x + projected(mixed, f"{block}.attn.c_proj")
        wide = projected(normed(x, f"{block}.ln_2"), f"{block}.mlp.c_fc")
        x = x + projected(F.gelu(wide, approximate="tanh"), f"{block}.mlp.c_proj")
    return F.linear(normed(x, "ln_f"), weights["wte.weight"])
