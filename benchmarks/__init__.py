"""Times the same array programs on lazy and on its peers."""
