"""Spells the shared GPU mapping in CUDA C."""

from __future__ import annotations

from collections.abc import Sequence

from lazy.devices.cuda import elementwise, formats
from lazy.devices.cuda.buffers import ALIGNMENT
from lazy.devices.cuda.compiler import ENTRY_POINT
from lazy.devices.gpu.dialect import Code, Dialect, array_name
from lazy.devices.gpu.shaders import Binding, Shader
from lazy.fusion.ir.kernels import Array
from lazy.graph import dtypes
from lazy.graph.dtypes import DType
from lazy.graph.ops import Op

_WARP = 32


class CudaDialect(Dialect):
    """Spells kernels in CUDA C. Their parameters are the bindings, the arguments and the phase."""

    barrier = "__syncthreads();"
    scratch_bytes = 44 << 10  # Of the 48 KiB that a kernel may declare.
    vector_bytes = ALIGNMENT

    def type_name(self, dtype: DType) -> str:
        return formats.register_type(dtype)

    def shared_itemsize(self, dtype: DType) -> int:
        return dtypes.accumulator(dtype).itemsize

    def literal(self, value: float, dtype: DType) -> str:
        return formats.literal(value, dtype)

    def declare(self, name: str, dtype: DType, value: str, mutable: bool) -> str:
        return f"{'' if mutable else 'const '}{self.type_name(dtype)} {name} = {value}"

    def apply(self, code: Code, op: Op, operands: Sequence[str], given: DType, dtype: DType) -> str:
        return elementwise.expression(op, operands, given, dtype)

    def load(self, code: Code, array: Array, offset: str, width: int) -> Sequence[str]:
        stored = [f"{array_name(array)}[{offset}]"]
        if width > 1:
            name, vector = code.new_name(), _vector(array, width)
            code.line(f"const auto {name} = *reinterpret_cast<const {vector}*>(&{stored[0]});")
            stored = [f"{name}.at[{lane}]" for lane in range(width)]
        return [formats.unpack(each, array.dtype) for each in stored]

    def store(self, code: Code, array: Array, offset: str, values: Sequence[str]) -> None:
        place = f"{array_name(array)}[{offset}]"
        stored = ", ".join(formats.pack(value, array.dtype) for value in values)
        if len(values) > 1:
            vector = _vector(array, len(values))
            place, stored = f"*reinterpret_cast<{vector}*>(&{place})", f"{{{{{stored}}}}}"
        code.assign(place, stored)

    def team_total(self, code: Code, combine: Op, value: str, dtype: DType, team: int) -> str:
        """Shuffles combine each warp's values, and shared memory those of a team's warps."""
        lane = code.let(dtypes.int32, f"threadIdx.x % {_WARP}")
        value, distance = code.let(dtype, value), min(team, _WARP)
        while distance := distance // 2:
            other = code.let(dtype, f"shuffle({value}, {lane} ^ {distance})")
            value = code.apply(combine, dtype, value, other)
        if team <= _WARP:  # The lanes may disagree on a maximum of 0.0 and -0.0, so one decides.
            return code.let(dtype, f"shuffle({value}, {lane} - {lane} % {team})")

        partials = code.shared(f"partials_{dtype}", dtype, code.threads // _WARP)
        with code.when(f"{lane} == 0"):
            code.assign(f"{partials}[thread / {_WARP}]", value)
        code.barrier()
        first = code.let(code.index, f"thread / {team} * {team // _WARP}")
        total = code.let(dtype, f"{partials}[{first}]")
        for warp in range(1, team // _WARP):
            other = code.let(dtype, f"{partials}[{first} + {warp}]")
            total = code.apply(combine, dtype, total, other)
        code.barrier()  # The next reduction writes the same partials.
        return total

    def source(self, shader: Shader) -> str:
        index = self.type_name(shader.index)
        parameters = [_pointer(binding) for binding in shader.bindings]
        preamble = [f"const {index} group = blockIdx.x, thread = threadIdx.x"]
        for argument in shader.arguments:
            name, dtype = f"arg{argument.slot}", argument.dtype
            parameters.append(f"{formats.memory_type(dtype)} stored_{name}")
            value = formats.unpack(f"stored_{name}", dtype)
            preamble.append(self.declare(name, dtype, value, mutable=False))
        for name, (dtype, size) in shader.shared.items():
            preamble.append(f"__shared__ {self.type_name(dtype)} {name}[{size}]")
        return "\n".join(
            [
                f'extern "C" __global__ void __launch_bounds__({shader.threads}) {ENTRY_POINT}(',
                f"    {', '.join([*parameters, f'{index} phase'])}) {{",
                *(f"  {statement};" for statement in preamble),
                shader.body,
                "}\n",
            ]
        )


def _pointer(binding: Binding) -> str:
    element, name = formats.memory_type(binding.array.dtype), array_name(binding.array)
    # Threads read each other's outputs, and `__restrict__` would let such a load pass its barrier.
    return f"{element}* {name}" if binding.written else f"const {element}* __restrict__ {name}"


def _vector(array: Array, width: int) -> str:
    return f"Vector<{formats.memory_type(array.dtype)}, {width}>"
