"""Ops that PyTorch works out before it dispatches, where it would read a lazy tensor's memory.

Each is registered for all CPU tensors. Inference mode skips that, and dispatches to it instead.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from lazy.torch.tensor import LazyTensor, borrowed

aten = torch.ops.aten
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


def _can_take_storage(target: torch.Tensor, source: torch.Tensor) -> bool:
    if type(source) is LazyTensor and type(target) is not LazyTensor:
        raise RuntimeError(
            "a plain tensor cannot take a lazy one as its data; call lazy.torch.to_lazy after "
            "adding layers or adapters to a model, or assign lazy.torch.to_torch(tensor)"
        )
    return bool(aten._has_compatible_shallow_copy_type.default._op_dk(_COMPOSITE, target, source))


def _split_at(x: torch.Tensor, indices: torch.Tensor, dim: int = 0) -> Any:
    plain = borrowed(indices) if type(indices) is LazyTensor else indices
    return aten.tensor_split.tensor_indices_or_sections._op_dk(_COMPOSITE, x, plain, dim)


OVERRIDES: dict[Any, Callable[..., Any]] = {
    aten._has_compatible_shallow_copy_type.default: _can_take_storage,
    aten.tensor_split.tensor_indices_or_sections: _split_at,
}

_library = torch.library.Library("aten", "IMPL")
for _op, _function in OVERRIDES.items():
    _library.impl(_op, _function, "AutogradCPU")
