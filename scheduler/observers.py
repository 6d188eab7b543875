"""Says whether anything looks at requests, without loading the planner as the diagnostics do."""

from __future__ import annotations

import functools
import os
import sys
from typing import TYPE_CHECKING

from lazy.graph.node import Origin
from lazy.graph.threads import ContextVar
from lazy.scheduler.atomic import needing_graphs

if TYPE_CHECKING:
    from logging import Logger

_DEBUG = 10  # `logging.DEBUG`

# Set by profiles and watchers. They look at plans, so they get one for interpreted work too.
is_observed = needing_graphs(ContextVar("is_observed", default=False))


@functools.cache
def logger() -> Logger:
    from lazy.scheduler.logger import logger  # Importing `logging` takes 5 ms.

    return logger


def is_logged() -> bool:
    """A program that has not imported `logging` cannot have turned it on."""
    return "logging" in sys.modules and logger().isEnabledFor(_DEBUG)


if os.environ.get("LAZY_DEBUG", "").strip().lower() not in ("", "0", "false", "no", "off"):
    from lazy.scheduler.logger import turn_on

    turn_on()


@functools.lru_cache(maxsize=1024)
def log_interpreted(line: Origin | None) -> None:
    """The cache lets only a line's first request through, so a loop is silent."""
    logger().debug("interpreted the work for %s, because a plan would not repay its making", line)
