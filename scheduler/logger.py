"""The logger of this package, which LAZY_DEBUG turns on."""

from __future__ import annotations

import logging

logger = logging.getLogger("lazy")


class _UnlessHandled(logging.StreamHandler):  # type: ignore[type-arg]
    """Writes to stderr only while the program has set up no logging of its own."""

    def emit(self, record: logging.LogRecord) -> None:
        if len(logger.handlers) == 1 and not logging.root.handlers:
            super().emit(record)


def turn_on() -> None:
    logger.setLevel(logging.DEBUG)
    logger.addHandler(_UnlessHandled())
    logger.handlers[-1].setFormatter(logging.Formatter("lazy: %(message)s"))
