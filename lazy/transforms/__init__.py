"""Functions that turn one function of tensors into another. They compose."""

from lazy.transforms.checkpointing import checkpoint
from lazy.transforms.control.functions import cond, fori_loop, scan, switch, while_loop
from lazy.transforms.custom import custom_vjp
from lazy.transforms.forward import jvp
from lazy.transforms.jacobians import hessian, jacfwd, jacobian
from lazy.transforms.mapped import vmap
from lazy.transforms.replay import jit
from lazy.transforms.reverse import grad, value_and_grad, vjp

__all__ = [
    "checkpoint",
    "cond",
    "custom_vjp",
    "fori_loop",
    "grad",
    "hessian",
    "jacfwd",
    "jacobian",
    "jit",
    "jvp",
    "scan",
    "switch",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]
