"""The lock under which realizations take turns."""

import os
import threading

# One realization at a time: each can use every core. A fork waits, so its child inherits none.
lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )
