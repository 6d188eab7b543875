"""Frozen weights as small integers with a scale for each group, which matmuls decode as they go."""

from __future__ import annotations

from typing import Any

from lazy.functions.creation import asarray
from lazy.functions.elementwise import clip, rint, where
from lazy.functions.padding import pad
from lazy.graph import dtypes
from lazy.graph.traversal import needed
from lazy.nn.functional.embeddings import embedding
from lazy.nn.module import Module, Parameter
from lazy.scheduler.ownership import has_room_for, is_view_of_borrowed
from lazy.scheduler.realize import realize
from lazy.tensor import Tensor, TensorLike


class QuantizedWeight(Module):
    """A matrix whose rows are cut into groups, and padded with zeros to whole ones.

    With 4 bits, a byte of `codes` holds one value from each half of its row, plus 8.
    """

    codes: Tensor
    scales: Tensor

    def __init__(self, weight: Tensor, bits: int, group_size: int) -> None:
        (rows, self.columns), self.bits = weight.shape, bits
        halves, lowest = 8 // bits, -(1 << (bits - 1))
        x = weight.detach().astype(dtypes.accumulator(weight.dtype))
        group_size = min(group_size, -(-self.columns // halves))
        count = -(-self.columns // (halves * group_size))
        x = pad(x, ((0, 0), (0, count * halves * group_size - self.columns)))
        x = x.reshape(rows, halves, count, group_size)
        # The value furthest from zero takes the lowest code, which has no opposite.
        least, most = x.min(-1, keepdims=True), x.max(-1, keepdims=True)
        scales = (where(-least > most, least, most) / lowest).astype(weight.dtype)
        codes = clip(where(scales == 0, 0, rint(x / scales)), lowest, -lowest - 1)
        if bits == 4:
            codes = ((codes[:, 0] + 8) + 16 * (codes[:, 1] + 8)).astype(dtypes.uint8)
        else:
            codes = codes[:, 0].astype(dtypes.int8)
        self.register_buffer("codes", codes)
        self.register_buffer("scales", scales.reshape(rows, halves * count))

    def whole(self, dtype: dtypes.DType | None = None) -> Tensor:
        return self._decoded(self.codes, self.scales, dtype)

    def rows(self, indices: TensorLike) -> Tensor:
        codes = embedding(indices, self.codes.reshape(len(self.codes), -1))
        codes = codes.reshape(*codes.shape[:-1], *self.codes.shape[1:])
        return self._decoded(codes, embedding(indices, self.scales))

    def _decoded(self, codes: Tensor, scales: Tensor, dtype: dtypes.DType | None = None) -> Tensor:
        *leading, count, size = codes.shape
        wide, halves = dtypes.accumulator(scales.dtype), 8 // self.bits
        values = codes.reshape(*leading, 1, count, size)
        if self.bits == 4:  # A mask and a multiply are quicker than a shift by a variable.
            masks, steps = (
                asarray([[[15]], [[240]]], dtypes.int32),
                asarray([[[1]], [[1 / 16]]], wide),
            )
            values = (values.astype(dtypes.int32) & masks).astype(wide) * steps - 8
        values = values.astype(wide) * scales.reshape(*leading, halves, count, 1).astype(wide)
        values = values.astype(dtype or scales.dtype).reshape(*leading, halves * count * size)
        return values[..., : self.columns]._frozen(
            "a quantized weight is decoded whenever it is read, so a write would be lost"
        )


class _DecodedWeight:
    """Stands in for the attribute `weight` once `quantize` has taken it away."""

    def __get__(self, layer: Quantizable | None, kind: type) -> Any:
        if layer is None or layer.quantized is None:
            raise AttributeError(f"{kind.__name__} has no attribute 'weight'")
        return layer.quantized.whole()


class Quantizable(Module):
    """A layer that only reads its `weight`, which is a matrix."""

    quantized: QuantizedWeight | None = None
    weight: Parameter = _DecodedWeight()  # type: ignore[assignment]

    def __setattr__(self, name: str, value: object) -> None:
        if name == "weight":
            vars(self).pop("quantized", None)
        super().__setattr__(name, value)

    def _weight_for(self, input: TensorLike) -> Tensor:
        """Beside float32, rounding a decoded weight to a half would only cost time and digits."""
        if self.quantized is None:
            return self.weight
        is_wide = self.quantized.scales.dtype in dtypes.HALVES and (
            isinstance(input, Tensor) and input.dtype == dtypes.float32
        )
        return self.quantized.whole(dtypes.float32 if is_wide else None)


def quantize(model: Module, bits: int = 8, group_size: int = 32) -> Module:
    """Stores the frozen `Linear` and `Embedding` weights in 8 or 4 bits, in place.

    If none is frozen, all are taken. Tied weights stay tied, and `weight` gives a decoded copy.
    """
    if not isinstance(bits, int) or bits not in (4, 8):
        raise ValueError(f"bits must be 8 or 4, not {bits!r}")
    if not isinstance(group_size, int) or group_size < 1:
        raise ValueError(f"group_size must be a positive integer, not {group_size!r}")
    layers = [
        each
        for each in model.modules()
        if isinstance(each, Quantizable) and isinstance(vars(each).get("weight"), Parameter)
        if each.weight.dtype in dtypes.FLOATS and each.weight.size
    ]
    if not layers:
        raise ValueError(f"{type(model).__name__} has no Linear or Embedding left to quantize")
    takes_all = all(each.weight.requires_grad for each in layers)
    is_new = not any(isinstance(each, QuantizedWeight) for each in model.modules())
    sharing: dict[int, list[Quantizable]] = {}
    for layer in layers:
        if (takes_all and is_new) or not layer.weight.requires_grad:
            sharing.setdefault(id(layer.weight), []).append(layer)
    # Codes that do not fit stay pending, unless they replace floats in memory. `save` streams them.
    fits = has_room_for(sum(tied[0].weight.size for tied in sharing.values()) * (bits + 1) // 8)
    for tied in sharing.values():  # One at a time, so that each lets go of its floats.
        weight = tied[0].weight
        stored = QuantizedWeight(weight, bits, group_size)
        # A weight that was never computed, as a new layer's, is usually about to be loaded over.
        floats = (n for n in needed([weight._node]) if n.buffer and n.size >= weight.size)
        if any(fits or not is_view_of_borrowed(each) for each in floats):
            realize([stored.codes._node, stored.scales._node])
        for layer in tied:
            layer.quantized = stored
            del layer.weight
    return model
