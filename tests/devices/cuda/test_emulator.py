"""The emulator notices the mistakes that it is there to catch."""

import numpy as np
import pytest

from tests.devices.cuda import cpu_kernels


def run(body):
    source = f"""__global__ void kernel(int* out) {{
        __shared__ int shared[64];
        int t = threadIdx.x;
        {body}
    }}"""
    memory = np.zeros(256, np.uint8)
    kernel = cpu_kernels.CpuKernel(cpu_kernels.build(source, "kernel"))
    kernel.launch((2, 1, 1), 64, [(memory, memory.ctypes.data)])
    return memory.view(np.int32).tolist()


def test_barriers_and_shuffles_exchange_values():
    body = "shared[t] = t; __syncthreads(); out[t] = __shfl_sync(~0u, shared[63 - t], t % 32 ^ 1);"
    assert run(body) == [63 - (thread ^ 1) for thread in range(64)]


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("shared[t] = t; out[t] = shared[0];", "order of the threads"),
        ("shared[t] = t; __shfl_sync(~0u, t, 0); out[t] = shared[0];", "order of the threads"),
        ("out[t] = blockIdx.x;", "order of the threads"),
        ("if (t < 32) __syncthreads();", "diverge"),
        ("if (t < 32) __syncthreads();\nelse __syncthreads();", "diverge"),
        ("if (t % 2) __shfl_sync(~0u, t, 0);", "diverge"),
        ("out[t] = out[t + 1];", "outside the kernel's buffers"),
        ("out[t - 1] = 0;", "outside the kernel's buffers"),
        ("shared[t + 1] = 0;", "outside a shared"),
        ("*(long*)(out + t % 2) = 0;", "misaligned"),
        ("out[t] = 0x7fffffff + t;", "signed overflow"),
        ("out[t] = 1 / t;", "division"),
        ("out[t] = 1u << t;", "shift"),
        ("out[t] = int(1e9f * t);", "range"),
    ],
)
def test_undefined_behaviour_is_a_fault(body, complaint):
    with pytest.raises(cpu_kernels.KernelFault, match=complaint):
        run(body)
