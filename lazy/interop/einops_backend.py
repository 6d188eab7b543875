"""Makes tensors known to einops, which has no protocol for that, without importing it.

einops looks for a subclass of its `AbstractBackend`. So one is defined as soon as einops is loaded.
"""

from __future__ import annotations

import functools
import sys
from typing import Any

from lazy.handle import Handle


@functools.cache  # This also keeps the class alive, which its base does not.
def _define_backend(numpy_backend: Any) -> type:
    class Backend(numpy_backend):  # type: ignore[misc]
        """NumPy's functions call ours, so NumPy's backend needs only to recognise a tensor."""

        framework_name = "lazy"

        def is_appropriate_type(self, tensor: object) -> bool:
            return isinstance(tensor, Handle)

        def to_numpy(self, x: Any) -> Any:
            return x.numpy()

    return Backend


class ImportWatcher:
    """A finder that finds nothing. einops imports more of itself after its backends."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        backends = sys.modules.get("einops._backends") if name.startswith("einops") else None
        if hasattr(backends, "NumpyBackend"):
            _define_backend(backends.NumpyBackend)  # type: ignore[union-attr]


def register() -> None:
    if "einops" in sys.modules:
        ImportWatcher.find_spec("einops")
    else:
        sys.meta_path.insert(0, ImportWatcher)
