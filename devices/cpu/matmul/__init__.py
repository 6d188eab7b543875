"""A generated matrix multiply for strided, batched operands, blocked after Goto and BLIS."""

from lazy.devices.cpu.matmul.multiplier import Multiplier

__all__ = ["Multiplier"]
