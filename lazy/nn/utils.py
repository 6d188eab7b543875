"""Gradient clipping, where PyTorch keeps it."""

from lazy.nn.gradients import clip_grad_norm_, clip_grad_value_

__all__ = ["clip_grad_norm_", "clip_grad_value_"]
