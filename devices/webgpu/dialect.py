"""WGSL, as a dialect of the shared GPU mapping."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from lazy.devices.gpu.dialect import Code, Dialect
from lazy.devices.gpu.shaders import Shader
from lazy.devices.webgpu import bindings, formats, library, parameters
from lazy.devices.webgpu.capabilities import Capabilities
from lazy.fusion.ir.kernels import Array
from lazy.graph import dtypes
from lazy.graph.dtypes import DType
from lazy.graph.ops import Op

_SUFFIXES = {"i32": "i", "u32": "u", "i64": "li", "u64": "lu", "f32": "f", "f64": "lf"}
# For other types, an op is the library function of its name.
_ON_BOOLS = {
    **dict.fromkeys([Op.AND, Op.MULTIPLY, Op.MINIMUM], "{} & {}"),
    **dict.fromkeys([Op.OR, Op.ADD, Op.MAXIMUM], "{} | {}"),
    Op.XOR: "{} != {}",
    Op.EQUAL: "{} == {}",
    Op.LESS: "!{} & {}",
    Op.LESS_EQUAL: "!{} | {}",
    Op.INVERT: "!{}",
    Op.ABS: "{}",
}
# The most turns of the loop in `fmod`, by the float's size.
_FMOD_ITERATIONS = {4: 9, 8: 48}
# One partial total of each of the seven types.
_PARTIALS_BYTES = 4 * 4 + 3 * 8


class Wgsl(Dialect):
    barrier = "storageBarrier(); workgroupBarrier();"
    # Half of what every adapter allows, which leaves more shared memory for scratch.
    group_threads = 128
    # Mesa's lavapipe silently leaves its loops after this many turns.
    most_iterations = 65_535

    def __init__(self, capabilities: Capabilities) -> None:
        self.capabilities, self.has_int64 = capabilities, capabilities.has_int64
        self.scratch_bytes = capabilities.shared_bytes - self.group_threads * _PARTIALS_BYTES

    def type_name(self, dtype: DType) -> str:
        self.capabilities.require(dtype)
        return formats.register_type(dtype)

    def itemsize(self, dtype: DType) -> int:
        return formats.STORED_AS[dtype].itemsize

    def literal(self, value: float, dtype: DType) -> str:
        name = self.type_name(dtype)
        if dtype == dtypes.bool_:
            return "true" if value else "false"
        if dtype in dtypes.FLOATS:
            is_plain = math.isfinite(value)
            return f"{float(value)!r}{_SUFFIXES[name]}" if is_plain else self.constant(value, dtype)
        if value < 0:  # The least integer has no literal of its own.
            return f"(~{~int(value)}{_SUFFIXES[name]})"
        return f"{int(value)}{_SUFFIXES[name]}"

    def constant(self, value: float, dtype: DType) -> str:
        if dtype not in dtypes.FLOATS:
            return self.literal(value, dtype)
        word = np.dtype(f"u{self.itemsize(dtype)}")
        bits = np.array(value, formats.STORED_AS[dtype]).view(word).item()
        return f"from_bits_{self.type_name(dtype)}({self.literal(bits, word)})"

    def declare(self, name: str, dtype: DType, value: str, mutable: bool) -> str:
        return f"{'var' if mutable else 'let'} {name}: {self.type_name(dtype)} = {value}"

    def apply(self, code: Code, op: Op, operands: Sequence[str], given: DType, dtype: DType) -> str:
        self.capabilities.require(given, op)
        if op is Op.WHERE:
            return f"select({', '.join(reversed(operands))})"
        if op is Op.CAST:
            return formats.narrowed(formats.converted(operands[0], given, dtype), dtype)
        if given == dtypes.bool_:
            return _ON_BOOLS[op].format(*operands)
        if op is Op.POWER and dtype in dtypes.INTEGERS:
            code.count_iterations(8 * dtype.itemsize + 1)
        if op in (Op.FLOOR_DIVIDE, Op.REMAINDER) and dtype in dtypes.FLOATS:
            code.count_iterations(_FMOD_ITERATIONS[self.itemsize(dtype)])
        return formats.narrowed(f"{op}_{self.type_name(given)}({', '.join(operands)})", dtype)

    def load(self, code: Code, array: Array, offset: str, width: int) -> Sequence[str]:
        call = f"{bindings.accessor('load', array, width)}({offset})"
        if width == 1:
            return [formats.unpacked(call, array.dtype)]
        vector = code.new_name()
        code.line(f"let {vector} = {call};")
        return [formats.unpacked(f"{vector}[{lane}]", array.dtype) for lane in range(width)]

    def store(self, code: Code, array: Array, offset: str, values: Sequence[str]) -> None:
        lanes = ", ".join(formats.packed(value, array.dtype) for value in values)
        value = f"{bindings.vector_type(array, len(values))}({lanes})"
        code.line(f"{bindings.accessor('store', array, len(values))}({offset}, {value});")

    def can_bind(self, reaches: Mapping[Array, Sequence[range]]) -> bool:
        parts = (bindings.parts_reached(*each, self.capabilities) for each in reaches.items())
        return sum(map(len, parts)) <= self.capabilities.bindings

    def source(self, shader: Shader) -> str:
        index = self.type_name(shader.index)
        shared = (
            f"var<workgroup> {name}: array<{self.type_name(dtype)}, {size}>;"
            for name, (dtype, size) in shader.shared.items()
        )
        main = [
            f"@compute @workgroup_size({shader.threads})",
            "fn main(",
            "  @builtin(workgroup_id) place: vec3<u32>,",
            "  @builtin(num_workgroups) grid: vec3<u32>,",
            "  @builtin(local_invocation_index) invocation: u32,",
            ") {",
            f"  let group = {index}(place.y) * {index}(grid.x) + {index}(place.x);",
            f"  let thread = {index}(invocation);",
            *parameters.reads(shader),
            shader.body,
            "}",
        ]
        return "\n".join(
            [
                *parameters.declaration(shader),
                *bindings.declarations(shader, self.capabilities),
                *shared,
                *library.functions_called_by(shader.body),
                *main,
            ]
        )
