"""Activations as layers."""

from __future__ import annotations

from typing import Any

from lazy.functions.creation import full
from lazy.nn import functional
from lazy.nn.module import Module, Parameter
from lazy.nn.stateless import Stateless
from lazy.tensor import Tensor, TensorLike


class ReLU(Stateless, of=functional.relu): ...


class ReLU6(Stateless, of=functional.relu6): ...


class LeakyReLU(Stateless, of=functional.leaky_relu): ...


class ELU(Stateless, of=functional.elu): ...


class SELU(Stateless, of=functional.selu): ...


class GELU(Stateless, of=functional.gelu): ...


class SiLU(Stateless, of=functional.silu): ...


class Mish(Stateless, of=functional.mish): ...


class GLU(Stateless, of=functional.glu): ...


class Sigmoid(Stateless, of=functional.sigmoid): ...


class LogSigmoid(Stateless, of=functional.logsigmoid): ...


class Tanh(Stateless, of=functional.tanh): ...


class Hardtanh(Stateless, of=functional.hardtanh): ...


class Hardsigmoid(Stateless, of=functional.hardsigmoid): ...


class Hardswish(Stateless, of=functional.hardswish): ...


class Softplus(Stateless, of=functional.softplus): ...


class Softsign(Stateless, of=functional.softsign): ...


class Softmax(Stateless, of=functional.softmax): ...


class LogSoftmax(Stateless, of=functional.log_softmax): ...


class PReLU(Module):
    def __init__(self, num_parameters: int = 1, init: float = 0.25, *, dtype: Any = None) -> None:
        self.num_parameters = num_parameters
        self.weight = Parameter(full(num_parameters, float(init), dtype))

    def forward(self, input: TensorLike) -> Tensor:
        return functional.prelu(input, self.weight)
