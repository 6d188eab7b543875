"""Writes a special function out in the other primitives, for a GPU, whose kernels lack it."""

from __future__ import annotations

from lazy.devices.special.formulas import FORMULAS
from lazy.devices.special.reals import Machine, Real, Reals
from lazy.graph.node import Node, apply, literal
from lazy.graph.ops import Op


def written_out(node: Node) -> Node:
    machine = _NodeMachine(node)
    result: Node = FORMULAS[node.params.name](*(Real(machine, x) for x in node.inputs)).value
    return result


class _NodeMachine(Machine):
    def __init__(self, model: Node) -> None:
        self.bits, self._model = 8 * model.dtype.itemsize, model

    def constant(self, number: float) -> Real:
        return Real(self, literal(number, self._model.shape, self._model.dtype))

    def apply(self, op: Op, operands: Reals) -> Real:
        return Real(self, apply(op, *(each.value for each in operands)))
