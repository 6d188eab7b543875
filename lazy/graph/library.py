"""The routines that any NumPy-like library can run."""

from __future__ import annotations

from lazy.graph.calls import Routine


class ArrayRoutine(Routine):
    """A pure routine that runs with NumPy or CuPy as `xp`, and works on trailing axes alone.

    So an axis put in front of every input comes out in front of the result.
    """
