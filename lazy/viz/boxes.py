"""A diagram as nested boxes and arrows, folded so that no part of it is too large to lay out."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from lazy.graph.traversal import topological

_MOST_CHILDREN = 40
_RUN = 20  # Beyond that many, this many neighbours are folded together.


@dataclass(eq=False)
class DiagramBox:
    """A kernel, op or input, which `ref` finds in the report, or a group of other boxes."""

    kind: str
    title: str
    notes: list[str] = field(default_factory=list)
    style: str = ""  # A phase, "recomputed", "copy", "data", or none for a mixture.
    ref: int | None = None
    held_bytes: int = 0  # Of what it has made, at the peak.
    children: list[DiagramBox] = field(default_factory=list)
    is_open: bool = False

    def within(self) -> list[DiagramBox]:
        """Everything in it, each box after its contents, and then itself."""
        return topological([self], lambda box: box.children)


class Arrow(NamedTuple):
    source: DiagramBox
    target: DiagramBox
    buffer: int | None = None  # What passes from one kernel to another.
    nbytes: int = 0


class Level(NamedTuple):
    """One step of the way down to a box. Equal levels in one group are the same group."""

    kind: str
    title: str
    ref: int | None = None


@dataclass
class Diagram:
    root: DiagramBox
    arrows: list[Arrow]

    def shown(self) -> Iterator[tuple[DiagramBox, DiagramBox]]:
        """Each box that is not open, with the closed box that stands for it."""
        waiting = [self.root]
        while waiting:
            box = waiting.pop()
            if box.is_open:
                waiting += box.children
            else:
                yield from ((inner, box) for inner in box.within())


def nested(leaves: Sequence[tuple[Sequence[Level], DiagramBox]]) -> DiagramBox:
    """Groups boxes by their paths, in the order in which the groups first appear."""
    root = DiagramBox("root", "", is_open=True)
    groups: dict[tuple[DiagramBox, Level], DiagramBox] = {}
    for path, leaf in leaves:
        parent = root
        for level in path:
            if (parent, level) not in groups:
                groups[parent, level] = DiagramBox(level.kind, level.title, ref=level.ref)
                parent.children.append(groups[parent, level])
            parent = groups[parent, level]
        parent.children.append(leaf)
    for box in root.within():
        _drop_needless_groups(box)
    return root


def _drop_needless_groups(box: DiagramBox) -> None:
    box.children = [
        each.children[0] if each.kind == "module" and len(each.children) == 1 else each
        for each in box.children
    ]
    if len(box.children) == 1 and box.children[0].kind in ("module", "phase"):
        box.children = box.children[0].children


def fold_long_runs(root: DiagramBox, title: Callable[[DiagramBox], str]) -> None:
    for box in root.within():
        while len(children := box.children) > _MOST_CHILDREN:
            starts = range(0, len(children), _RUN)
            box.children = [DiagramBox("run", "", children=children[n : n + _RUN]) for n in starts]
            for run in box.children:
                run.title = title(run)


def open_within(root: DiagramBox, most_boxes: int, spared: Collection[DiagramBox]) -> None:
    """Opens the largest groups first. Those named alike, as layers are, open together.

    The `spared` boxes stay closed.
    """
    sizes: dict[DiagramBox, int] = {}
    for box in root.within():
        sizes[box] = 1 if box.kind == "kernel" else sum(map(sizes.__getitem__, box.children)) or 1
    families: defaultdict[str, list[DiagramBox]] = defaultdict(list)
    opening, count = [root], len(root.children)
    while opening:
        for box in opening:
            box.is_open = True
            for child in box.children:
                if _hides_something(child) and child not in spared:
                    family = "" if child.kind == "kernel" else re.sub(r"\d+", "0", child.title)
                    families[family].append(child)
        largest = max(
            families, key=lambda name: max(map(sizes.__getitem__, families[name])), default=""
        )
        opening = families.pop(largest, [])
        count += sum(len(box.children) for box in opening)
        if count > most_boxes:
            return


def _hides_something(box: DiagramBox) -> bool:
    """The name of a kernel with one op says it all."""
    return sum(child.kind != "input" for child in box.children) > (box.kind == "kernel")
