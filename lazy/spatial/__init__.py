"""What `scipy.spatial` has for points in space."""

from lazy.spatial import distance

__all__ = ["distance"]
