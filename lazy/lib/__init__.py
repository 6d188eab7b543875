"""Where NumPy keeps `sliding_window_view`, and so where xarray looks for ours."""

from lazy.lib import stride_tricks

__all__ = ["stride_tricks"]
