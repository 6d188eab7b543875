"""The array functions that `lazy` exports."""
