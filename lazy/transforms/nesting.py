"""Whether a transform is calling the user's function, whose graph must then stay pending."""

from contextvars import ContextVar

transforming = ContextVar("transforming", default=False)
