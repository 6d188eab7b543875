"""Elementary functions of float32 and float64 values, generated as portable vector code.

Each is within two ulp over its whole range and gives NaN, infinities and signed zeros as NumPy
does. A lane's result depends on that lane's input alone, whatever the lane count.
"""

from lazy.devices.cpu.math.exponential import exp, expm1, sigmoid
from lazy.devices.cpu.math.logarithm import log, log1p, log2
from lazy.devices.cpu.math.powers import power
from lazy.devices.cpu.math.saturating import erf, tanh
from lazy.devices.cpu.math.trigonometric import atan2, cos, sin, tan

__all__ = [
    "atan2",
    "cos",
    "erf",
    "exp",
    "expm1",
    "log",
    "log1p",
    "log2",
    "power",
    "sigmoid",
    "sin",
    "tan",
    "tanh",
]
