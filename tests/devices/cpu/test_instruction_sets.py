"""The same programs are right with each width of vector, and compile for other machines."""

import dataclasses
import random
import re

import numpy as np
import pytest

import lazy
from benchmarks import workloads
from lazy.devices.cpu.device import CpuDevice
from lazy.devices.cpu.llvm import compiler
from lazy.devices.cpu.llvm.compiler import Source
from lazy.devices.cpu.runtime import tasks
from lazy.devices.cpu.runtime.script import script_sources
from lazy.devices.cpu.target import Target
from tests.devices.cpu.targets import APPLE, AVX512, NEON, WINDOWS, assembly_of
from tests.fusion import test_epilogues, test_stencils
from tests.fusion.works import works_of
from tests.guarded_memory import guarded_memory
from tests.oracles import assert_close, assert_same, normal
from tests.random_programs import Program

# In each, lanes lie apart in memory and an inner loop runs along every one of them.
SCATTERED = {
    "transpose": ((203, 301), lambda x: x.T),
    "transpose of short rows": ((5003, 3), lambda x: x.T),
    "transpose into short rows": ((3, 5003), lambda x: x.T),
    "transpose into odd rows": ((7, 5003), lambda x: x.T),
    "three axes": ((37, 5, 70), lambda x: x.transpose(2, 1, 0)),
    "a sum with its transpose": ((150, 150), lambda x: x + x.T),
    "running sums of rows": ((301, 203), lambda x: x.cumsum(1)),
    "short rows less their maximum": ((3001, 10), lambda x: x - x.max(1, keepdims=True)),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8])
def test_scattered_lanes_are_transposed(each_instruction_set, dtype):
    arrays = [np.round(5 * normal(*shape)).astype(dtype) + 0 for shape, _ in SCATTERED.values()]
    functions = [function for _, function in SCATTERED.values()]
    results = [f(lazy.asarray(array)) for f, array in zip(functions, arrays, strict=True)]
    with guarded_memory():
        lazy.realize(results)
    for result, function, array in zip(results, functions, arrays, strict=True):
        assert_same(result, function(array))


def test_random_programs(each_instruction_set):
    for seed in range(25):
        Program(random.Random(seed)).check()


def test_epilogues_and_stencils(each_instruction_set):
    for seed in range(3):
        test_epilogues.random_case(seed)
        test_stencils.random_case(seed)


def test_math_functions_inside_reductions(each_instruction_set):
    x = normal(130, 1001)
    result = workloads.softmax(lazy, workloads.gelu(lazy, lazy.asarray(x)))
    assert_close(result, workloads.softmax(np, workloads.gelu(np, x.astype(np.float64))))


def layer_texts(target):
    x, weight, bias = (lazy.asarray(normal(*shape)) for shape in [(99, 70), (70, 70), (70,)])
    hidden = workloads.gelu(lazy, workloads.layer_norm(lazy, x, bias, bias) @ weight + bias)
    return texts_of(target, workloads.softmax(lazy, hidden @ weight), hidden.cumsum(1))


def texts_of(target, *results):
    device = CpuDevice("cpu", target, 1)
    return {text for work in works_of(*results) for text in device.prepare(work).generate()}


ELF, MACH_O = b"\x7fELF", b"\xcf\xfa\xed\xfe"


@pytest.mark.parametrize(
    ("target", "vector_arithmetic", "magic"),
    [
        (NEON, r"\sf\w+\s+v\d+\.4s", ELF),
        (APPLE, r"\sf\w+\.4s\s+v\d+", MACH_O),
        (WINDOWS, r"\sv\w+ps\s.*%ymm", ELF),
        (AVX512, r"\sv\w+ps\s.*%zmm", ELF),
    ],
    ids=["aarch64", "macos", "windows", "avx512"],
)
def test_a_layer_compiles_to_vector_code_that_calls_no_library(
    target, vector_arithmetic, magic, monkeypatch
):
    texts = layer_texts(target)
    assert len(texts) >= 5
    for text in texts:
        assembly = assembly_of(text, target)
        assert re.search(vector_arithmetic, assembly)
        assert not re.search(r"\s(bl|callq)\s+\w", assembly)
        if target is WINDOWS:  # Its linker may put the constants more than 2 GB from the code.
            assert "%rip" not in assembly
    monkeypatch.setattr(tasks, "host", lambda: target)
    for routine in [*script_sources(2), *(Source.of(n, 2) for n in (tasks.walker, tasks.worker))]:
        assert compiler.object_code(str(routine.generate()), target).startswith(magic)


def test_sve_is_not_used_where_the_system_has_switched_it_off():
    def uses_sve(target):
        numbers = lazy.asarray(np.arange(5000))
        (text,) = texts_of(target, numbers * numbers)
        return bool(re.search(r"\sz\d+\.d", assembly_of(text, target)))

    graviton = Target(NEON.triple, "neoverse-v1", NEON.features)
    assert uses_sve(graviton)
    assert not uses_sve(dataclasses.replace(graviton, disabled=frozenset({"sve"})))
