"""Binds arrays that are stored in parts, and hides the parts behind load and store functions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from lazy.devices.gpu.dialect import array_name
from lazy.devices.gpu.shaders import Binding, Shader
from lazy.devices.webgpu import formats
from lazy.devices.webgpu.capabilities import Capabilities
from lazy.fusion.ir.kernels import Array


def parts_reached(array: Array, reach: Sequence[range], capabilities: Capabilities) -> list[int]:
    size = capabilities.part_size(array.dtype)
    return sorted({part for span in reach for part in range(span[0] // size, span[-1] // size + 1)})


def bound_parts(shader: Shader, capabilities: Capabilities) -> list[tuple[Binding, int]]:
    """What each storage binding holds. They are numbered from one, after the uniform block."""
    return [
        (binding, part)
        for binding in shader.bindings
        for part in parts_reached(binding.array, binding.reach, capabilities)
    ]


def accessor(verb: str, array: Array, width: int) -> str:
    return f"{verb}{width}_{array_name(array)}"


def vector_type(array: Array, width: int) -> str:
    element = formats.memory_type(array.dtype)
    return element if width == 1 else f"vec{width}<{element}>"


def declarations(shader: Shader, capabilities: Capabilities) -> Iterator[str]:
    for number, (binding, part) in enumerate(bound_parts(shader, capabilities), 1):
        array, access = binding.array, "read_write" if binding.written else "read"
        variable = f"{array_name(array)}_{part}: array<{vector_type(array, min(binding.widths))}>"
        yield f"@group(0) @binding({number}) var<storage, {access}> {variable};"
    for binding in shader.bindings:
        for width in sorted(binding.widths):
            yield from _accessors(binding, width, formats.memory_type(shader.index), capabilities)


def _accessors(
    binding: Binding, width: int, index: str, capabilities: Capabilities
) -> Iterator[str]:
    array, size = binding.array, capabilities.part_size(binding.array.dtype)
    vector, unit = vector_type(array, width), min(binding.widths)
    *earlier, last = parts_reached(array, binding.reach, capabilities)

    def places(part: int) -> list[str]:
        """One vector if the array is only used as vectors, and else the elements."""
        first = f"u32(offset - {part * size}) / {unit}u"
        return [f"{array_name(array)}_{part}[{first} + {step}u]" for step in range(width // unit)]

    def load(part: int) -> str:
        return f"return {vector}({', '.join(places(part))});"

    def store(part: int) -> str:
        values = ["value"] if width == unit else [f"value[{lane}]" for lane in range(width)]
        pairs = zip(places(part), values, strict=True)
        return " ".join(f"{place} = {value};" for place, value in pairs) + " return;"

    functions = [(f"{accessor('load', array, width)}(offset: {index}) -> {vector}", load)]
    if binding.written:
        signature = f"{accessor('store', array, width)}(offset: {index}, value: {vector})"
        functions.append((signature, store))
    for signature, statement in functions:
        yield f"fn {signature} {{"
        for part in earlier:
            yield f"  if (offset < {(part + 1) * size}) {{ {statement(part)} }}"
        yield f"  {statement(last)}"
        yield "}"
