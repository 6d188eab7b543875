"""Tests and times a GPU, and writes one report to send with a bug."""
