"""Says whether anything looks at requests, without loading the planner as the diagnostics do."""

from __future__ import annotations

import functools
import logging
import os
from contextvars import ContextVar

from lazy.graph.node import Origin
from lazy.scheduler.atomic import needing_graphs

# Set by profiles and watchers. They look at plans, so they get one for interpreted work too.
is_observed = needing_graphs(ContextVar("is_observed", default=False))

logger = logging.getLogger("lazy")  # LAZY_DEBUG turns it on.
is_logged = functools.partial(logger.isEnabledFor, logging.DEBUG)


class _UnlessHandled(logging.StreamHandler):  # type: ignore[type-arg]
    """Writes to stderr only while the program has set up no logging of its own."""

    def emit(self, record: logging.LogRecord) -> None:
        if len(logger.handlers) == 1 and not logging.root.handlers:
            super().emit(record)


if os.environ.get("LAZY_DEBUG", "").strip().lower() not in ("", "0", "false", "no", "off"):
    logger.setLevel(logging.DEBUG)
    logger.addHandler(_UnlessHandled())
    logger.handlers[-1].setFormatter(logging.Formatter("lazy: %(message)s"))


@functools.lru_cache(maxsize=1024)
def log_interpreted(line: Origin | None) -> None:
    """The cache lets only a line's first request through, so a loop is silent."""
    logger.debug("interpreted the work for %s, because a plan would not repay its making", line)
