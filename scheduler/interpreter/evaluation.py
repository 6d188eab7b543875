"""Interprets a graph of any size: frees each value as it dies, and reuses it where it can.

An array may be overwritten if no other value and no view refers to it, which its reference count
shows, as it does for NumPy's own temporaries.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import prod
from typing import Any, cast

import numpy as np

from lazy.devices.host import PooledBuffer
from lazy.graph.dtypes import COMPLEX, HALVES
from lazy.graph.node import Buffer, Node
from lazy.graph.ops import WRITES, Op
from lazy.graph.primitives.basics import is_small_part
from lazy.graph.primitives.indexing import LONGEST_SERIAL_SUM
from lazy.scheduler.atomic import Action, at_once
from lazy.scheduler.interpreter.buffers import buffer_of, copy_of, owner_of, value_of
from lazy.scheduler.interpreter.journal import Journal
from lazy.scheduler.interpreter.steps import (
    STEPS,
    UFUNCS,
    Evaluate,
    Values,
    assignment_of,
    expanded,
    ignore_float_errors,
    into_pool,
)
from lazy.scheduler.interpreter.survey import Survey
from lazy.scheduler.reading import files_of, reading
from lazy.scheduler.requests.references import references_to

# A new array of fewer elements costs less than finding out whether an old one is free.
_LEAST_REUSED = 8192


def evaluated(survey: Survey, donated: Iterable[Node]) -> list[Buffer]:
    """The buffers of the outputs. It needs a context of its own.

    If it has written into any of the `donated` inputs, the outputs have their buffers already.
    """
    ignore_float_errors()
    evaluation = _Evaluation(survey)
    try:
        with reading(files_of(survey.inputs)):
            evaluation.load(donated)
            evaluation.run()
            buffers = evaluation.results()
        if evaluation.journals:
            evaluation.commit(buffers)
    except BaseException:
        for journal in evaluation.journals.values():
            journal.undo()
        raise
    return buffers


class _Evaluation:
    def __init__(self, survey: Survey) -> None:
        self._inputs, self._outputs = survey.inputs, survey.outputs
        self._order, self._last_readers = survey.schedule()
        self._values: Values = {}
        self.journals: dict[object, Journal] = {}  # By buffer id.

    def load(self, donated: Iterable[Node]) -> None:
        values = self._values
        for node in donated:
            journal = Journal(node, cast(PooledBuffer, node.buffer))
            self.journals[id(journal.buffer)] = journal
            values[node] = journal.open()
        for node in self._inputs:
            if node not in values:
                values[node] = array = value_of(node)
                array.flags.writeable = False

    def run(self) -> None:
        values, last_readers = self._values, self._last_readers
        reusing: dict[Op, Evaluate] = dict.fromkeys(UFUNCS, self._into_spare)
        reusing |= {**dict.fromkeys(WRITES, self._written), Op.SLICE: _apart}
        for node in self._order:
            op = node.op
            if op in reusing and (op not in UFUNCS or prod(node.shape) >= _LEAST_REUSED):
                values[node] = reusing[op](node, values)
            else:
                values[node] = STEPS[op](node, values)
            for source in node.inputs:
                if last_readers[source] is node:
                    values[source] = None

    def results(self) -> list[Buffer]:
        return [buffer_of(node, self._values[node]) for node in self._outputs]

    def commit(self, buffers: Sequence[Buffer]) -> None:
        actions: list[Action] = [
            (setattr, node, "buffer", buffer)
            for node, buffer in zip(self._outputs, buffers, strict=True)
            if node.buffer is None
        ]
        at_once(actions + [a for each in self.journals.values() for a in each.actions_to_close()])

    def _is_spare(self, source: Node, reader: Node) -> bool:
        """Whether the reader may overwrite a value, which has an element for each of its own."""
        value = self._values[source]
        if self._last_readers[source] is not reader or type(value) is not np.ndarray:
            return False
        if value.shape != reader.shape or not value.flags.writeable or references_to(value) > 1:
            return False
        if (owner := value.base) is None:
            return True
        if type(owner) is not np.ndarray or references_to(owner) > 1:
            return False
        return isinstance(owner.base, PooledBuffer | None)

    def _into_spare(self, node: Node, values: Values) -> Any:
        """A ufunc on large arrays, which writes over an operand or into a pooled array."""
        if node.dtype in HALVES:
            return STEPS[node.op](node, values)
        for source in node.inputs:
            is_spare = source.dtype == node.dtype and self._is_spare(source, node)
            if is_spare and id(owner_of(values[source]).base) not in self.journals:
                return UFUNCS[node.op](*map(values.get, node.inputs), out=values[source])
        return into_pool(node, values)

    def _written(self, node: Node, values: Values) -> Any:
        base, part = node.inputs[:2]
        if 0 in part.shape:
            return values[base]
        is_long_sum = node.params is Op.ADD and part.size > LONGEST_SERIAL_SUM
        if is_long_sum and node.dtype in COMPLEX:  # Its parts must be widened.
            return STEPS[node.op](node, values)
        is_spare = base not in node.inputs[1:] and self._is_spare(base, node)
        array = expanded(values[base], node.shape)
        key, new = assignment_of(node, values)
        if is_spare and (journal := self.journals.get(id(owner_of(array).base))):
            is_spare = journal.recorded(array, key, array.size if key is ... else part.size)
        if not is_spare:
            array = copy_of(array)
        array[key] = new
        return array


def _apart(node: Node, values: Values) -> Any:
    """A small slice is copied, so it neither keeps a large array alive nor holds up a write."""
    part = STEPS[Op.SLICE](node, values)
    return copy_of(part) if is_small_part(part.size, prod(node.inputs[0].shape)) else part
