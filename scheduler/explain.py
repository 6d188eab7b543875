"""Plans a request, and reports on the plans without running them."""

from __future__ import annotations

from collections.abc import Sequence

from lazy.graph.node import Node
from lazy.scheduler.batches import batches_for
from lazy.scheduler.realize import finish_interrupted, lock
from lazy.scheduler.report.gather import report_on
from lazy.scheduler.report.records import Report
from lazy.scheduler.schedule import schedule


def explain_nodes(targets: Sequence[Node]) -> Report:
    with lock:
        finish_interrupted(targets)
        return report_on(*schedule(batches_for(targets)))
