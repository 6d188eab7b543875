"""The special functions as formulas of the primitives, written once for every device that fuses."""
