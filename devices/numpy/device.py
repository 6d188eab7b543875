"""Runs primitives one at a time, with nothing to compile."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lazy.devices.host import ArrayBuffer, HostDevice
from lazy.devices.numpy.meanings import evaluate, exact_ufunc
from lazy.devices.shortage import retried
from lazy.fusion.ir.kernels import Primitive, Work
from lazy.graph.node import Buffer
from lazy.graph.ops import CONSTANTS, VIEWS, Op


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
        shapes = primitive.input_shapes
        arrays = [buffer.view(shape) for buffer, shape in zip(inputs, shapes, strict=True)]
        with np.errstate(all="ignore"):
            result = retried(_computed, primitive, arrays)
        is_view = primitive.op in VIEWS or primitive.op in CONSTANTS
        return [ArrayBuffer(result, "numpy", inputs if is_view else None)]


def _computed(primitive: Primitive, arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    return np.asarray(evaluate(primitive, arrays)).astype(primitive.dtype, copy=False)


def bare_function(primitive: Primitive) -> Callable[..., Any]:
    """From the inputs' arrays, or a scalar's bytes, to the same result as a launcher's."""
    op, shape, dtype = primitive.op, primitive.shape, primitive.dtype
    if op is Op.SCALAR:
        strides = (0,) * len(shape)
        return lambda bits: np.ndarray(shape, dtype, bits, 0, strides)
    if op is Op.LITERAL:
        constant = evaluate(primitive, ())
        return lambda: constant
    if shape and (ufunc := exact_ufunc(op, dtype)):
        return ufunc
    return lambda *arrays: _computed(primitive, arrays)


def open_device(name: str) -> NumpyDevice:
    return NumpyDevice(name)
