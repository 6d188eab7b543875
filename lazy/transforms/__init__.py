"""Functions that turn one function of tensors into another. They compose."""

from lazy.transforms.reverse import grad, value_and_grad, vjp

__all__ = ["grad", "value_and_grad", "vjp"]
