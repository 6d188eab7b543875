"""The one place that reads reference counts."""

from __future__ import annotations

from collections.abc import Collection
from itertools import chain
from sys import getrefcount


def references_to(item: object) -> int:
    """The references to one object, apart from the caller's own variable.

    The caller must have assigned that variable. Since Python 3.14 a parameter may not count.
    """
    return getrefcount(item) - _OWN_REFERENCES


def _calibrated() -> int:
    alone = object()
    return references_to(alone)


_OWN_REFERENCES = 0
_OWN_REFERENCES = _calibrated()


def other_references(objects: Collection[object]) -> list[int]:
    """For each object, its references apart from the one that this collection holds."""
    # What counting adds differs between versions of Python. An object with no others shows it.
    *counts, alone = map(getrefcount, chain(objects, [object()]))
    return list(map(alone.__rsub__, counts))
