"""Neural network layers."""

from lazy.nn import functional, utils
from lazy.nn.attention import MultiheadAttention
from lazy.nn.containers import ModuleList, Sequential
from lazy.nn.layers import GELU, CrossEntropyLoss, Dropout, Embedding, LayerNorm, Linear, ReLU
from lazy.nn.module import Module, Parameter

__all__ = [
    "GELU",
    "CrossEntropyLoss",
    "Dropout",
    "Embedding",
    "LayerNorm",
    "Linear",
    "Module",
    "ModuleList",
    "MultiheadAttention",
    "Parameter",
    "ReLU",
    "Sequential",
    "functional",
    "utils",
]
