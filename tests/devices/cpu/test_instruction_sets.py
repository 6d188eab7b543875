"""The same programs are right with each width of vector, and compile for other machines."""

import random
import re

import numpy as np
import pytest

import lazy
from benchmarks import workloads
from lazy.devices.cpu.device import CpuDevice
from lazy.devices.cpu.llvm import compiler
from tests.devices.cpu.targets import AVX512, NEON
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


@pytest.mark.parametrize(
    ("target", "vector_arithmetic"),
    [(NEON, r"\sf\w+\s+v\d+\.4s"), (AVX512, r"\sv\w+ps\s.*%zmm")],
    ids=["aarch64", "avx512"],
)
def test_a_layer_compiles_to_vector_code_that_calls_no_library(target, vector_arithmetic):
    x, weight, bias = (lazy.asarray(normal(*shape)) for shape in [(99, 70), (70, 70), (70,)])
    hidden = workloads.gelu(lazy, workloads.layer_norm(lazy, x, bias, bias) @ weight + bias)
    works = works_of(workloads.softmax(lazy, hidden @ weight), hidden.cumsum(1))
    texts = {
        text for work in works for text in CpuDevice("cpu", target, 2).prepare(work).generate()
    }
    assert len(texts) >= 5
    for text in texts:
        assembly = compiler.assembly(text, target)
        assert re.search(vector_arithmetic, assembly)
        assert not re.search(r"\s(bl|callq)\s+\w", assembly)
