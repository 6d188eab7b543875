"""Which transforms are calling the user's function, whose graph must then stay pending."""

from contextvars import ContextVar

transforming = ContextVar("transforming", default=False)
mapping = ContextVar("mapping", default=False)  # Whether one of them is vmap.
