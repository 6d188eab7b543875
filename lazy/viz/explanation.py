"""What `lazy.explain` returns."""

from __future__ import annotations

import html
import json
import os
from pathlib import Path
from typing import Any, Literal

from lazy.scheduler.diagnostics.profiler import Profile
from lazy.scheduler.diagnostics.report.records import Report, ReportedKernel
from lazy.scheduler.placement.choice import Choice
from lazy.viz import dot, export, html_page, text
from lazy.viz.diagrams import diagram_of

View = Literal["planned", "built"]

_SUFFIXES = (".html", ".svg", ".png", ".dot", ".json")
_FRAME_PIXELS = 800


class Explanation:
    """The plans for a request. It shows itself in a notebook, and keeps no tensor alive."""

    def __init__(self, report: Report, why_not_replayed: str | None = None) -> None:
        self._report, self._why_not_replayed = report, why_not_replayed

    @property
    def why_not_replayed(self) -> str | None:
        """For a jitted function, what keeps a call like the latest one from being replayed."""
        return self._why_not_replayed

    @property
    def kernels(self) -> list[ReportedKernel]:
        """In the order in which they would run."""
        return self._report.kernels

    @property
    def launches(self) -> int:
        """A kernel in a loop counts for each turn. One in a while loop or a branch counts once."""
        return sum(kernel.launches for kernel in self.kernels)

    @property
    def peak_bytes(self) -> int:
        """The most that would be held at once, inputs included."""
        return self._report.peak_bytes

    @property
    def choices(self) -> list[Choice]:
        """Of a device, for each plan."""
        return self._report.choices

    def __repr__(self) -> str:
        return self._with_reason(text.summary(self._report))

    def __str__(self) -> str:
        return self._with_reason(text.in_full(self._report))

    def _with_reason(self, plans: str) -> str:
        if self._why_not_replayed is None:
            return plans
        reason = f"A call like the latest one is not replayed, because {self._why_not_replayed}."
        return f"{reason}\n{plans}" if self.kernels else reason

    def _repr_html_(self) -> str:
        if self._why_not_replayed and not self.kernels:
            return f"<p>{html.escape(repr(self))}</p>"
        page = html.escape(html_page.page(self._report, None, "Plan"))
        style = f"width: 100%; height: {_FRAME_PIXELS}px; border: 1px solid #8884"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'

    def to_networkx(self, view: View = "planned") -> Any:
        """A `DiGraph` of the kernels and their inputs or, for `view="built"`, of the ops."""
        return export.as_networkx(self._report, _checked(view))

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        profile: Profile | None = None,
        view: View = "planned",
    ) -> None:
        """Writes .html, .svg, .png, .dot or .json, as the suffix says.

        A `profile` of a run of this plan adds measured times to a page or to JSON. Those have both
        views; a picture has the one that `view` names.
        """
        report, file_format, view = self._report, format_of(path), _checked(view)
        times = None if profile is None else export.measured(report, profile)
        if file_format == "html":
            content = html_page.page(report, times, Path(path).stem).encode()
        elif file_format == "json":
            content = json.dumps(export.as_data(report, times)).encode()
        else:
            graph = dot.source(diagram_of(report, view), repr(self))
            content = graph.encode() if file_format == "dot" else dot.drawn(graph, file_format)
        Path(path).write_bytes(content)


def format_of(path: str | os.PathLike[str]) -> str:
    """Raises unless the suffix is known, and what it needs is installed."""
    suffix = Path(path).suffix.lower()
    if suffix not in _SUFFIXES:
        known = ", ".join(_SUFFIXES)
        raise ValueError(f"cannot tell how to save {os.fspath(path)!r}; the suffixes are {known}")
    if suffix in (".svg", ".png"):
        dot.graphviz()
    return suffix[1:]


def _checked(view: View) -> View:
    if view not in ("planned", "built"):
        raise ValueError(f"view must be 'planned' or 'built', not {view!r}")
    return view
