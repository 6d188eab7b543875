"""Writes a report as one HTML file, from the sources in `page/`."""

from __future__ import annotations

import base64
import hashlib
import html
import json
from importlib import resources
from string import Template
from typing import Any

from lazy.scheduler.diagnostics.report.records import Report
from lazy.scheduler.plan import costs
from lazy.viz.boxes import Diagram
from lazy.viz.diagrams import diagram_of
from lazy.viz.export import Times, as_data

# In order: each may use what those before it define.
_SCRIPTS = (
    "basics",
    "model",
    "layout",
    "camera",
    "wires",
    "graph",
    "memory",
    "details",
    "overview",
    "table",
    "search",
    "summary",
    "advice",
    "views",
    "keyboard",
    "main",
)
_MOST_CODE_CHARACTERS = 1_500_000


def page(report: Report, times: Times | None, title: str) -> str:
    data = as_data(report, times)
    data["rates"] = {"ops_per_byte": costs.OPS_PER_BYTE, "launch_bytes": costs.LAUNCH_BYTES}
    data["listings"] = _listings(report, data["kernels"])
    data["diagrams"] = {view: _flattened(diagram_of(report, view)) for view in ("planned", "built")}
    script = "\n".join(['"use strict";', *(_read(f"{name}.js") for name in _SCRIPTS)])
    return Template(_read("page.html")).substitute(
        title=html.escape(title).encode(errors="replace").decode(),
        style=_read("page.css"),
        # With no "<" in it, no text in the data can end its element.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _read(name: str) -> str:
    return (resources.files("lazy.viz") / "page" / name).read_text(encoding="utf-8")


def _listings(report: Report, records: list[dict[str, Any]]) -> list[str]:
    """Moves kernels' texts into one list, which has each once however many layers repeat it."""
    places: dict[str, int] = {}
    codes: dict[tuple[str, str], int | None] = {}
    room = _MOST_CODE_CHARACTERS
    for kernel, record in zip(report.kernels, records, strict=True):
        if (key := (kernel.device, kernel.source)) not in codes:
            code = kernel.code if room > 0 else None
            room -= len(code) if code and code not in places else 0
            codes[key] = places.setdefault(code, len(places)) if code else None
        record.update(source=places.setdefault(kernel.source, len(places)), code=codes[key])
    return list(places)


def _flattened(diagram: Diagram) -> dict[str, Any]:
    """The root comes last."""
    numbers = {box: number for number, box in enumerate(diagram.root.within())}
    return {
        "boxes": [
            {name: value for name, value in vars(box).items() if value or name == "ref"}
            | ({"children": [numbers[child] for child in box.children]} if box.children else {})
            for box in numbers
        ],
        "arrows": [
            (numbers[each.source], numbers[each.target], each.buffer) for each in diagram.arrows
        ],
    }
