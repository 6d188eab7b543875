"""Fused, vectorised, threaded kernels, compiled in process by LLVM."""
