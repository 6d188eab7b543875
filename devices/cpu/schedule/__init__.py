"""Decides how a kernel's loops map to vector lanes and tasks."""
