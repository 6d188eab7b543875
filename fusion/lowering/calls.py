"""Makes the units of library calls. One with several results has several outputs."""

from __future__ import annotations

from collections.abc import Sequence

from lazy.fusion.grouping.writes import behind_reshapes
from lazy.fusion.ir.kernels import Call
from lazy.fusion.lowering.units import Unit
from lazy.graph.calls import ArrayType, Signature, routine_of
from lazy.graph.library import ArrayRoutine, Reinterpret
from lazy.graph.node import Node
from lazy.graph.ops import Op


def call_unit(outputs: Sequence[Node]) -> Unit:
    """The unit that computes one CALL, or some RESULT nodes of one."""
    first = outputs[0]
    assert not isinstance(first.params, Signature), "only a RESULT can read several results"
    has_several = first.op is Op.RESULT
    call = first.inputs[0] if has_several else first
    routine = routine_of(call.params)
    arrays = call.inputs[: routine.array_count(len(call.inputs))]
    work = Call(
        routine,
        tuple(ArrayType(each.shape, each.dtype) for each in arrays),
        tuple(ArrayType(each.shape, each.dtype) for each in outputs),
        tuple(each.params for each in outputs) if has_several else None,
    )
    inputs, scalars = tuple(each for each in arrays if each.size), call.inputs[len(arrays) :]
    if (
        call.device == "cpu"
        and isinstance(routine, ArrayRoutine)
        and type(routine) is not Reinterpret
    ):
        inputs = tuple(map(_where_it_lies, inputs))
    return Unit(work, inputs, tuple(outputs), scalars, tuple(dict.fromkeys([call, *outputs])))


def _where_it_lies(array: Node) -> Node:
    """A call views a buffer in its own shape, so a reshaped input needs no copy."""
    return source if (source := behind_reshapes(array)).op is Op.DATA else array


def with_calls_joined(units: Sequence[Unit]) -> list[Unit]:
    """Joins the units of one call's results at the first of them: all read the same inputs."""
    joined: list[Unit] = []
    places: dict[Node, int] = {}
    for unit in units:
        place, output = len(joined), unit.outputs[0]
        if output.op is Op.RESULT:
            place = places.setdefault(output.inputs[0], place)
        if place < len(joined):
            joined[place] = call_unit([*joined[place].outputs, output])
        else:
            joined.append(unit)
    return joined
