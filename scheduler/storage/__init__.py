"""Keeps plans on disk, so that the next process need not make them again."""
