"""Einstein summation, as pairwise matrix products in an order that NumPy's search picks."""

from __future__ import annotations

import functools
import math
import re
import sys
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from lazy.graph import build, dtypes
from lazy.graph.node import Node, Shape
from lazy.graph.ops import Op
from lazy.semantics import arithmetic, reductions, views
from lazy.semantics.promotion import common_dtype

LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")
# The search for the best order takes factorial time. With more operands it is greedy.
_MOST_SEARCHED = 5


class _Term(NamedTuple):
    labels: str
    node: Node

    def arranged(self, *groups: Sequence[str]) -> Node:
        """With one axis for each group of labels."""
        axes = [[self.labels.index(label) for label in group] for group in groups]
        shape = tuple(math.prod(self.node.shape[axis] for axis in group) for group in axes)
        return build.reshape(build.permute(self.node, [a for group in axes for a in group]), shape)


def einsum(subscripts: str, operands: Sequence[Node]) -> Node:
    inputs, output = _parsed(subscripts, [x.shape for x in operands])
    sizes: dict[str, int] = {}
    for labels, x in zip(inputs, operands, strict=True):
        for label, length in zip(labels, x.shape, strict=True):
            if sizes.setdefault(label, length) == 1:
                sizes[label] = length
            if length not in (1, sizes[label]) or length != x.shape[labels.index(label)]:
                shapes = ", ".join(str(each.shape) for each in operands)
                raise ValueError(f"shapes {shapes} do not fit the subscripts {subscripts!r}")
    dtype = common_dtype(operands)
    terms = [
        _distinct(_Term(labels, build.cast(x, dtypes.accumulator(dtype))), sizes)
        for labels, x in zip(inputs, operands, strict=True)
    ]
    for step in _order(tuple((term.labels, term.node.shape) for term in terms), output):
        term, *others = [terms.pop(position) for position in sorted(step, reverse=True)][::-1]
        while others:
            other = others.pop()
            kept = output + "".join(each.labels for each in terms + others)
            term = _contracted(term, other, kept, sizes)
        terms.append(term)
    return build.cast(_summed(terms[0], output).arranged(*output), dtype)


def rearrangement(subscripts: str, shape: Shape) -> list[views.Step] | None:
    """The steps to the result for one operand, if nothing is summed. It is then a view."""
    (labels,), output = _parsed(subscripts, [shape])
    lengths = set(zip(labels, shape, strict=True))
    if set(labels) != set(output) or len(lengths) != len(output):
        return None
    steps: list[views.Step] = []
    while repeated := next((label for label in labels if labels.count(label) > 1), None):
        first, second = labels.index(repeated), labels.rindex(repeated)
        steps.append(step := views.diagonal(shape, first, second))
        labels, shape = _with_diagonal(labels, first, second), step.shape
    return [*steps, views.permutation(shape, tuple(map(labels.index, output)))]


def _with_diagonal(labels: str, first: int, second: int) -> str:
    return labels[:first] + labels[first + 1 : second] + labels[second + 1 :] + labels[first]


def _parsed(subscripts: str, shapes: Sequence[Shape]) -> tuple[list[str], str]:
    """The labels of each operand and of the result, with spare letters for the ellipses."""
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(shapes) or not all(map(_TERM.fullmatch, [*terms, right])):
        raise ValueError(f"{subscripts!r} are not subscripts for {len(shapes)} operands")
    spare = "".join(letter for letter in LETTERS if letter not in subscripts)
    inputs, most = [], 0
    for term, shape in zip(terms, shapes, strict=True):
        unnamed = len(shape) - len(term.replace("...", ""))
        if not 0 <= unnamed <= (len(spare) if "..." in term else 0):
            raise ValueError(f"the subscripts {term!r} do not fit shape {shape}")
        inputs.append(term.replace("...", spare[:unnamed][::-1]))
        most = max(most, unnamed)
    counts = Counter(filter(str.isalpha, left))
    if not arrow:
        right = "..." + "".join(sorted(label for label, count in counts.items() if count == 1))
    output = right.replace("...", spare[:most][::-1])
    if len(set(output)) < len(output) or not set(output) <= set("".join(inputs)):
        raise ValueError(f"the result of {subscripts!r} repeats a subscript, or has a new one")
    if most and "..." not in right:
        raise ValueError(f"the result of {subscripts!r} needs an ellipsis too")
    return inputs, output


def _distinct(term: _Term, sizes: dict[str, int]) -> _Term:
    """Takes the diagonal where a label repeats, and drops the axes that would be broadcast."""
    labels, x = term
    while repeated := next((label for label in labels if labels.count(label) > 1), None):
        first, second = labels.index(repeated), labels.rindex(repeated)
        x = build.diagonal(x, first, second)
        labels = _with_diagonal(labels, first, second)
    kept = [label for label, length in zip(labels, x.shape, strict=True) if length == sizes[label]]
    return _Term("".join(kept), build.reshape(x, tuple(sizes[label] for label in kept)))


@functools.lru_cache(maxsize=256)
def _order(terms: tuple[tuple[str, Shape], ...], output: str) -> list[tuple[int, ...]]:
    """Which terms to combine at each step. Their result goes to the end of the list."""
    if len(terms) < 3:
        return [tuple(range(len(terms)))]
    subscripts = ",".join(labels for labels, _ in terms) + "->" + output
    blanks = [np.broadcast_to(np.False_, shape) for _, shape in terms]
    search = "optimal" if len(terms) <= _MOST_SEARCHED else "greedy"
    return np.einsum_path(subscripts, *blanks, optimize=(search, sys.maxsize))[0][1:]


def _summed(term: _Term, kept: Collection[str]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    total = reductions.total(Op.ADD, term.node, axes, term.node.dtype, False)
    return _Term("".join(label for label in term.labels if label in kept), total)


def _contracted(left: _Term, right: _Term, kept: str, sizes: dict[str, int]) -> _Term:
    left, right = _summed(left, kept + right.labels), _summed(right, kept + left.labels)
    batch = [label for label in left.labels if label in right.labels and label in kept]
    inner = [label for label in left.labels if label not in kept]
    rows = [label for label in left.labels if label not in right.labels]
    columns = [label for label in right.labels if label not in left.labels]
    first, second = left.arranged(*batch, rows, inner), right.arranged(*batch, inner, columns)
    combine = arithmetic.matmul if inner else functools.partial(arithmetic.elementwise, Op.MULTIPLY)
    labels = "".join(batch + rows + columns)
    return _Term(labels, build.reshape(combine(first, second), tuple(sizes[n] for n in labels)))
