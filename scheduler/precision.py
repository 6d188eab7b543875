"""Knows which devices lack float64, and frees weak float64 work from being pinned to them."""

from __future__ import annotations

import functools

from lazy.devices import registry
from lazy.graph import dtypes
from lazy.graph.node import Node, apply, literal
from lazy.graph.ops import Op


@functools.cache
def has_float64(pin: str | None) -> bool:
    """Whether work with this pin can be done in float64, math functions included."""
    if pin is None or pin in registry.HOST_DEVICES:
        return True
    return not registry.device_named(pin).refusal(apply(Op.EXP, literal(0, (), dtypes.float64)))


def device_for(node: Node, ambient: str | None) -> str | None:
    """The device that a node must run on, if any.

    Nobody chose weak float64, so it is no error that a device lacks it: the CPU may do that work.
    """
    if has_float64(pin := node.device or ambient):
        return pin
    return None if any(x.dtype is dtypes.weak_float64 for x in (node, *node.inputs)) else pin
