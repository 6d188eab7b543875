"""The uniform block of a dispatch, as WGSL declares it and as the host fills it."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence

from lazy.devices.gpu.shaders import Shader
from lazy.devices.webgpu import formats
from lazy.fusion.ir.kernels import Argument
from lazy.graph.node import decode

# Two zeros that the compiler cannot see through, and the phase. Each argument then takes a slot.
_HEADER = struct.Struct("<8xQ")
_SLOT_BYTES = 8
_BLOCK_ALIGNMENT = 16


def declaration(shader: Shader) -> Iterator[str]:
    yield "struct Launch {"
    yield f"  zero: u32, other_zero: u32, phase: {formats.memory_type(shader.index)},"
    for each in shader.arguments:
        yield f"  @align({_SLOT_BYTES}) arg{each.slot}: {formats.memory_type(each.dtype)},"
    yield "}"
    yield "@group(0) @binding(0) var<uniform> launch: Launch;"


def reads(shader: Shader) -> Iterator[str]:
    yield "  let phase = launch.phase;"
    for each in shader.arguments:
        yield f"  let arg{each.slot} = {formats.unpacked(f'launch.arg{each.slot}', each.dtype)};"


def block(phase: int, arguments: Sequence[Argument], values: Sequence[bytes]) -> bytes:
    data = _HEADER.pack(phase)
    for argument in arguments:
        bits, stored = values[argument.slot], formats.STORED_AS[argument.dtype]
        if stored != argument.dtype:
            bits = decode(bits, argument.dtype).astype(stored).tobytes()
        data += bits.ljust(_SLOT_BYTES, b"\0")
    return data + bytes(-len(data) % _BLOCK_ALIGNMENT)
