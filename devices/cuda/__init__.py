"""NVIDIA GPUs: generated CUDA C, compiled by NVRTC and launched through CuPy."""
