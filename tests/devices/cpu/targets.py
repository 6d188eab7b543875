"""Instruction sets that tests generate code for."""

from lazy.devices.cpu.llvm import compiler
from lazy.devices.cpu.target import Target, host


class Widened(Target):
    """AVX-512's vectors and registers in AVX2's instructions, so that any machine can run them."""

    vector_bytes, vector_registers = 64, 32


AVX2 = Target(host().triple, "haswell", frozenset({"avx", "avx2", "fma", "f16c"}))
SSE2 = Target(host().triple, "x86-64", frozenset({"sse2"}))
RUNNABLE = {"avx2": AVX2, "sse2": SSE2, "512 bits": Widened(host().triple, "wide", AVX2.features)}

NEON = Target("aarch64-unknown-linux-gnu", "neoverse-n1", frozenset({"neon"}))
APPLE = Target("arm64-apple-darwin23.0.0", "apple-m1", frozenset())  # LLVM may list no features.
# On Windows, llvmlite adds the last part itself.
WINDOWS = Target("x86_64-pc-windows-msvc-elf", "haswell", AVX2.features)
AVX512 = Target(
    "x86_64-unknown-linux-gnu",
    "icelake-server",
    AVX2.features | {"avx512f", "avx512bw", "avx512dq", "avx512vl"},
)


def assembly_of(text, target):
    with compiler._target_machine(target) as machine, compiler._optimized(text, machine) as module:
        return str(machine.emit_assembly(module))
