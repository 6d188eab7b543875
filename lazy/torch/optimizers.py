"""PyTorch's fused Adam, which transformers' `Trainer` uses, as one formula for each parameter."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from lazy.graph import build, dtypes
from lazy.graph.node import Node, apply
from lazy.graph.ops import Op
from lazy.semantics.conversion import realized
from lazy.torch import host, tensor
from lazy.torch.compositions import COMPOSITIONS
from lazy.torch.tensor import LazyTensor


def _fused_adam(
    is_decoupled: bool,
    *lists: Sequence[Any],
    lr: Any,
    beta1: float,
    beta2: float,
    weight_decay: float,
    eps: float,
    amsgrad: bool,
    maximize: bool,
    grad_scale: Any = None,
    found_inf: Any = None,
) -> Any:
    if grad_scale is not None or found_inf is not None:
        return NotImplemented
    parameters, gradients, means, squares, largest, counts = lists
    rate = float(lr)
    for n, parameter in enumerate(parameters):
        count, state = float(counts[n]), [parameter, means[n], squares[n]]
        state += [largest[n]] if amsgrad else []
        value, mean, square, *most = map(_wide, state)
        gradient = -_wide(gradients[n]) if maximize else _wide(gradients[n])
        number = functools.partial(build.number, shape=value.shape, dtype=value.dtype)
        if weight_decay and is_decoupled:
            value *= number(1 - rate * weight_decay)
        elif weight_decay:
            gradient += value * number(weight_decay)
        mean += (gradient - mean) * number(1 - beta1)
        square = square * number(beta2) + gradient * number(1 - beta2) * gradient
        most = [apply(Op.MAXIMUM, each, square) for each in most]
        size = apply(Op.SQRT, (most or [square])[0]) * number(1 / math.sqrt(1 - beta2**count))
        value -= mean * number(rate / (1 - beta1**count)) / (size + number(eps))
        for target, new in zip(state, (value, mean, square, *most), strict=True):
            _store(target, new)
    return None


def _wide(x: Any) -> Node:
    node = tensor.read(x)
    return build.cast(node, dtypes.accumulator(node.dtype))


def _store(target: Any, value: Node) -> None:
    """A step may have plain parameters beside the lazy ones."""
    value = build.cast(value, host.DTYPES[target.dtype])
    if type(target) is LazyTensor:
        tensor.write(target, value)
    else:
        target.copy_(host.as_plain(realized(value)))


COMPOSITIONS["_fused_adam_"] = functools.partial(_fused_adam, False)
COMPOSITIONS["_fused_adamw_"] = functools.partial(_fused_adam, True)
