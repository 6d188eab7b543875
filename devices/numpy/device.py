"""Runs primitives one at a time, with nothing to compile."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from lazy.devices.contract import Commit
from lazy.devices.host import ArrayBuffer, HostDevice, made_room_for
from lazy.devices.host_pool import main_pool
from lazy.devices.numpy.meanings import evaluate
from lazy.devices.numpy.scratch import scratch_bytes
from lazy.devices.shortage import retried
from lazy.fusion.ir.kernels import Primitive
from lazy.fusion.ir.work import Work
from lazy.graph.calls import ArrayType
from lazy.graph.node import Buffer
from lazy.graph.ops import CONSTANTS, Op
from lazy.graph.primitives import STRUCTURAL
from lazy.graph.primitives.record import WriteRules


class NumpyDevice(HostDevice):
    description = f"NumPy {np.__version__}"
    limits = None

    def prepare(self, work: Work) -> PrimitiveLauncher:
        assert isinstance(work, Primitive)
        return PrimitiveLauncher(work)


@dataclass(frozen=True)
class PrimitiveLauncher:
    primitive: Primitive
    workspace_bytes = 0

    def compile(self) -> bool:
        return False

    def __call__(self, inputs: Sequence[Buffer], arguments: Sequence[bytes]) -> list[Buffer]:
        primitive = replace(self.primitive, params=arguments[0]) if arguments else self.primitive
        with np.errstate(all="ignore"):
            result = retried(_computed, primitive, self._arrays(inputs))
        is_view = primitive.is_view or primitive.op in CONSTANTS
        return [ArrayBuffer(result, "numpy", inputs if is_view else None)]

    def write(
        self, inputs: Sequence[Buffer], arguments: Sequence[bytes], target: Buffer, commit: Commit
    ) -> None:
        rules, arrays = cast(WriteRules, STRUCTURAL[self.primitive.op]), self._arrays(inputs)
        with np.errstate(all="ignore"):
            key, values = retried(rules.assignment, self.primitive.params, arrays)
        commit([(operator.setitem, target.view(self.primitive.shape), key, values)])

    def _arrays(self, inputs: Sequence[Buffer]) -> list[NDArray[Any]]:
        shapes = self.primitive.input_shapes
        arrays = [buffer.view(shape) for buffer, shape in zip(inputs, shapes, strict=True)]
        if main_pool.ceiling is not None and not self.primitive.is_view:
            made_room_for(_allocated_bytes(self.primitive, arrays))
        return arrays


def _allocated_bytes(primitive: Primitive, arrays: Sequence[NDArray[Any]]) -> int:
    inputs = [ArrayType(each.shape, each.dtype) for each in arrays]
    result = ArrayType(primitive.shape, primitive.dtype)
    own = 0 if primitive.in_place or primitive.op in CONSTANTS else result.nbytes
    return own + scratch_bytes(primitive.op, primitive.params, inputs, result)


def _computed(primitive: Primitive, arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """A new array is in C order, so that a plan knows which reshapes copy."""
    if primitive.copies:
        return arrays[0].copy().reshape(primitive.shape)
    result = np.asarray(evaluate(primitive, arrays))
    if primitive.is_view or primitive.op in CONSTANTS:
        return result
    return result.astype(primitive.dtype, "C", copy=primitive.op is Op.SLICE)


def open_device(name: str) -> NumpyDevice:
    return NumpyDevice(name)
