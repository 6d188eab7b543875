"""Every kind of work that a device may be asked to launch."""

from lazy.fusion.ir.chains import Chain
from lazy.fusion.ir.kernels import Call, Kernel, Matmul, Primitive
from lazy.fusion.ir.recurrence import Recurrence

Generated = Kernel | Matmul | Chain | Recurrence  # A device makes code of its own for these.
Work = Generated | Primitive | Call
