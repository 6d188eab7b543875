"""Views that take no memory."""

from lazy.functions.views import broadcast_to, sliding_window_view

__all__ = ["broadcast_to", "sliding_window_view"]
