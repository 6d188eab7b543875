"""Writes a diagram in Graphviz's language, and has Graphviz draw it."""

from __future__ import annotations

import html
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from lazy.scheduler.diagnostics.describe import shortened
from lazy.scheduler.memory.budget import format_size
from lazy.viz.boxes import Diagram, DiagramBox

# Labelled, curved arrows are most of Graphviz's work. Past this many they are plain lines.
_MOST_ROUTED_ARROWS = 200
_NEGLIGIBLE = 0.01  # An arrow with less of the largest one's bytes is faint.
_MOST_IN_A_ROW = 12  # So few boxes read best from left to right.
_LABEL_WIDTH = 44
_MOST_INCHES = 60

# The outline and the fill, from Okabe and Ito's colours, which colour-blind readers tell apart.
_COLOURS = {
    "forward": ("#0072b2", "#e3f0f9"),
    "backward": ("#b86e00", "#fdf0d9"),
    "update": ("#a8508a", "#f8e8f2"),
    "recomputed": ("#00806a", "#ffffff"),
}
_PLAIN = ("#6b7482", "#f1f3f5")
_FAINT = "#566070"


def source(diagram: Diagram, caption: str) -> str:
    names = {box: f"n{number}" for number, box in enumerate(diagram.root.within())}
    shown = dict(diagram.shown())
    # Here an arrow can run straight to an op, so it needs no box at which to enter a kernel.
    entries = {each.target: each for each in diagram.arrows if each.target.kind == "input"}
    passed: defaultdict[tuple[DiagramBox, DiagramBox], dict[int | None, int]] = defaultdict(dict)
    for arrow in diagram.arrows:
        arrow = entries.get(arrow.source, arrow)._replace(target=arrow.target)
        ends = _end(arrow.source, shown), _end(arrow.target, shown)
        if ends[0] is not ends[1] and ends[1] not in entries:
            passed[ends][arrow.buffer] = arrow.nbytes
    names = {box: name for box, name in names.items() if box not in entries}
    largest = max((sum(sizes.values()) for sizes in passed.values()), default=0)
    is_crowded = len(passed) > _MOST_ROUTED_ARROWS

    direction = "LR" if len(set(shown.values())) <= _MOST_IN_A_ROW else "TB"
    styles = {box.style for box in names}
    key = (
        f'<font color="{outline}"><b>{style}</b></font>'
        for style, (outline, _) in _COLOURS.items()
        if style in styles
    )
    lines = [
        "digraph plan {",
        f'graph [fontname="Helvetica", fontsize=11, nodesep=0.25, ranksep=0.22, pad=0.15, '
        f'size="{_MOST_INCHES}", labelloc=t, newrank=true, nslimit=20, rankdir={direction}, '
        f"splines={'line' if is_crowded else 'true'}, "
        f"label=<{_escaped(caption)}<br/>{'&#160; '.join(key)}<br/> >]",
        'node [fontname="Helvetica", fontsize=10, shape=box, height=0.3, margin="0.12,0.05"]',
        f'edge [fontname="Helvetica", fontsize=9, arrowsize=0.6, color="{_PLAIN[0]}"]',
        *(line for box in diagram.root.children for line in _statements(box, names)),
    ]
    for (start, end), sizes in passed.items():
        total, look = sum(sizes.values()), ""
        if total > _NEGLIGIBLE * largest and not is_crowded:
            look = f' [label=" {format_size(total)}", penwidth={1 + 1.5 * total / largest:.1f}]'
        elif total:
            look = f' [color="{_PLAIN[0]}66"]'
        lines.append(f"{names[start]} -> {names[end]}{look}")
    return "\n".join([*lines, "}\n"])


def _end(box: DiagramBox, shown: dict[DiagramBox, DiagramBox]) -> DiagramBox:
    """Graphviz joins only nodes, so an arrow to an open box goes to the last box in it."""
    while box not in shown:
        box = box.children[-1]
    return shown[box]


def _statements(box: DiagramBox, names: dict[DiagramBox, str]) -> Iterator[str]:
    outline, fill = _COLOURS.get(box.style, _PLAIN)
    dashes = ",dashed" * (box.style == "recomputed" or box.kind == "loop")
    notes = box.notes[:1] if box.is_open else list(box.notes)
    if box.held_bytes and box.kind != "kernel":
        notes.append(f"{format_size(box.held_bytes)} at the peak")
    rows = [f"<b>{_escaped(box.title, _LABEL_WIDTH)}</b>"] + [
        f'<font color="{_FAINT}" point-size="9">{_escaped(note, _LABEL_WIDTH)}</font>'
        for note in filter(None, notes)
    ]
    side = "left" if box.is_open else "center"
    cells = "".join(f'<tr><td align="{side}">{row}</td></tr>' for row in rows)
    label = f'label=<<table border="0" cellspacing="0" cellpadding="1">{cells}</table>>'
    if not box.is_open:
        corners = "" if box.style == "data" else ",rounded"
        look = f'style="filled{corners}{dashes}", color="{outline}", fillcolor="{fill}"'
        yield f"{names[box]} [{label}, {look}]"
        return
    yield f"subgraph cluster_{names[box]} {{"
    yield f'graph [{label}, labeljust=l, style="rounded{dashes}", color="{outline}"]'
    for child in filter(names.__contains__, box.children):
        yield from _statements(child, names)
    yield "}"


def _escaped(text: str, width: int = 200) -> str:
    """Graphviz expands backslashes even here, and passes what looks like an entity on to SVG."""
    printable = "".join(each if each.isprintable() else "\ufffd" for each in shortened(text, width))
    return html.escape(printable).replace("\\", "\\\\")


def drawn(graph: str, file_format: str) -> bytes:
    picture: bytes = graphviz().AGraph(string=graph).draw(format=file_format, prog="dot")
    return picture


def graphviz() -> Any:
    try:
        import pygraphviz
    except ImportError as error:
        raise ImportError(
            ".svg and .png need the `viz` extra: run `pip install '.[viz]'` in lazy's folder, or "
            "`pip install pygraphviz`. .html, .dot and .json need nothing more."
        ) from error
    return pygraphviz
