"""The lock under which realizations take turns."""

from lazy.graph.threads import reentrant_lock

# One realization at a time: each can use every core.
lock = reentrant_lock()
