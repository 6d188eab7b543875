"""Whether a transform is calling the user's function, whose graph must then stay pending."""

from lazy.graph.threads import ContextVar

transforming = ContextVar("transforming", default=False)
derivatives = ContextVar("derivatives", default=0)  # How many are being taken, one inside another.
