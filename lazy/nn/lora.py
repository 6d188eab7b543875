"""Low-rank adaptation (Hu et al., 2021): a frozen weight learns through two thin matrices."""

from __future__ import annotations

from collections.abc import Iterable

from lazy.functions.creation import zeros
from lazy.nn import functional
from lazy.nn.layers import Dropout, Linear, drawn
from lazy.nn.module import Module, Parameter
from lazy.nn.quantization import Quantizable
from lazy.tensor import Tensor, TensorLike


class LoRALinear(Quantizable):
    """A linear layer plus `alpha / rank * lora_B @ lora_A`, which is zero at first.

    It shares the layer's `weight` and `bias`, under those names, and freezes them.
    """

    def __init__(
        self, base: Linear, rank: int = 8, alpha: float | None = None, dropout: float = 0.0
    ) -> None:
        if not isinstance(base, Linear):
            raise TypeError(f"LoRA adapts a Linear, not {type(base).__name__}")
        if rank < 1:
            raise ValueError(f"rank must be at least 1, not {rank}")
        self.dropout, self.scaling = Dropout(dropout), 1.0 if alpha is None else alpha / rank
        if base.requires_grad_(False).quantized is None:
            self.weight = base.weight
        else:
            self.quantized = base.quantized
        self.bias = base.bias
        self.out_features, self.in_features = base.weight.shape
        self.lora_A = drawn((rank, self.in_features), self.in_features, base.weight.dtype)
        self.lora_B = Parameter(zeros((self.out_features, rank), base.weight.dtype))
        self.train(base.training)

    def forward(self, input: TensorLike) -> Tensor:
        narrow = functional.linear(self.dropout(input), self.lora_A) * self.scaling
        return functional.linear(input, self._weight_for(input), self.bias) + functional.linear(
            narrow, self.lora_B
        )

    def merged(self) -> Linear:
        """A plain layer, with a weight of its own, that computes the same outside training."""
        layer = Linear(self.in_features, self.out_features, bias=False)
        layer.weight = Parameter(self.weight + self.lora_B @ self.lora_A * self.scaling, False)
        layer.bias = self.bias
        return layer.train(self.training)


def add_lora(
    model: Module,
    targets: Iterable[str],
    rank: int = 8,
    alpha: float | None = None,
    dropout: float = 0.0,
) -> None:
    """Freezes the model, and adapts each `Linear` whose dotted name ends in one of the targets."""
    chosen: dict[str, Linear] = {}
    for target in [targets] if isinstance(targets, str) else targets:
        found = {
            path: module
            for path, module in model._walk()
            if isinstance(module, Linear) and path and f".{path}".endswith(f".{target}")
        }
        if not found:
            raise ValueError(f"{type(model).__name__} has no Linear layer named {target!r}")
        chosen |= found
    adapted = {
        each: LoRALinear(each, rank, alpha, dropout) for each in dict.fromkeys(chosen.values())
    }
    for module in model.modules():
        for name, parameter in module._own(Parameter):
            parameter.requires_grad = parameter.requires_grad and name.startswith("lora_")
    for path, layer in chosen.items():
        _replace(model, path, adapted[layer])


def merge_lora(model: Module) -> None:
    """Folds every adapter below the model into a plain `Linear`."""
    for path, module in list(model._walk())[1:]:
        if isinstance(module, LoRALinear):
            _replace(model, path, module.merged())


def _replace(model: Module, path: str, layer: Module) -> None:
    owner, _, name = path.rpartition(".")
    setattr(model.get_submodule(owner), name, layer)
