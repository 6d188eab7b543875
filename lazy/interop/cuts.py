"""Refuses to hand a value to code that would go on with it beyond the reach of its gradient."""

from __future__ import annotations

from lazy.graph.node import Node, Tracking
from lazy.modes import Rule, recording, running_rule
from lazy.scheduler.autodiff import history


def refuse_cut(node: Node, conversion: str, *, only_in_transforms: bool = False) -> None:
    """Libraries ask for arrays and floats unasked, so only `numpy()` and `item()` show intent."""
    if node.tracking is not Tracking.LIVE or not recording.get():
        return
    rule = running_rule.get()
    if rule is Rule.FORWARD:  # Its own backward rule supplies the gradient.
        return
    if only_in_transforms or rule is Rule.BACKWARD:
        is_cut = history.is_watched(node)
    else:
        history.shed_released_history([node])
        is_cut = node.tracking is Tracking.LIVE
    if is_cut:
        raise TypeError(
            f"{conversion} would cut the gradient of this tensor. Use lazy's function in place of "
            "the one that asked, or give that a rule with custom_vjp. For the values alone, call "
            "numpy(), item() or detach()"
        )
