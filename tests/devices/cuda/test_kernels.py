"""The generated CUDA C, executed on the CPU, gives NumPy's answers."""

import contextlib

import ml_dtypes
import numpy as np
import pytest

import lazy
from lazy.devices.cuda.elementwise import templates
from lazy.devices.numpy.meanings import evaluate
from lazy.devices.registry import device_named
from lazy.fusion.ir.kernels import Primitive
from lazy.graph import dtypes
from lazy.graph.node import literal
from lazy.graph.ops import ELEMENTWISE, TRANSCENDENTAL, Op
from lazy.graph.traversal import topological
from lazy.semantics import arithmetic
from tests.devices.cuda import samples

each_dtype = pytest.mark.parametrize("dtype", samples.DTYPES, ids=str)


def launch(device, kernel, arrays, arguments=()):
    launcher = device.prepare(kernel)
    launcher.compile()
    outputs = launcher([device.receive(array) for array in arrays], arguments)
    return [output.view((kernel.rows,)) for output in outputs]


def assert_same(actual, expected, what):
    """To the bit, apart from which NaN a NaN is."""
    assert actual.dtype == expected.dtype, what
    if expected.dtype in dtypes.FLOATS:
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        zeros = expected == 0
        assert (np.signbit(actual[zeros]) == np.signbit(expected[zeros])).all(), what
    np.testing.assert_array_equal(actual, expected, err_msg=str(what))


@each_dtype
def test_every_primitive_agrees_with_numpy_at_the_edges(cuda, dtype):
    left, right = (each.ravel() for each in np.meshgrid(*[samples.edge_values(dtype)] * 2))
    inputs = [left, right, np.arange(left.size) % 3 == 0]
    results = launch(cuda, samples.every_op(dtype, left.size), inputs)
    for op, actual in zip(templates(dtype), results, strict=True):
        operands = [inputs[slot] for slot in samples.operand_slots(op, dtype)]
        with np.errstate(all="ignore"):
            expected = evaluate(Primitive(op, None, (), left.shape, actual.dtype), operands)
            expected = expected.astype(actual.dtype)
        if dtype in dtypes.FLOATS and op in TRANSCENDENTAL:
            info = ml_dtypes.finfo(dtype)
            tolerances = 4 * float(info.eps), 2 * float(info.smallest_subnormal)
            wide = actual.astype(np.float64), expected.astype(np.float64)
            np.testing.assert_allclose(*wide, *tolerances, err_msg=op)
        elif op in (Op.MAXIMUM, Op.MINIMUM) and dtype in dtypes.FLOATS:  # Either zero will do.
            np.testing.assert_array_equal(actual.astype(np.float64), expected.astype(np.float64))
        else:
            assert_same(actual, expected, op)


@each_dtype
def test_every_primitive_that_a_user_can_build_has_code(dtype):
    x = literal(1, (), dtype)
    # A special function is written out in the other primitives before it gets here.
    for op in ELEMENTWISE - {Op.CAST, Op.IMAG, Op.COMPLEX, Op.WHERE, Op.THREEFRY, Op.SPECIAL}:
        some_dtype = dtypes.float32 if op in templates(dtypes.float32) else dtypes.int32
        with contextlib.suppress(TypeError):
            result = arithmetic.elementwise(op, *[x] * len(samples.operand_slots(op, some_dtype)))
            for node in topological([result], lambda node: node.inputs):
                if node.op in ELEMENTWISE - {Op.CAST}:
                    assert node.op in templates(node.inputs[-1].dtype)


@each_dtype
def test_casts_agree_with_the_cpu_even_out_of_range(cuda, dtype):
    values = samples.edge_values(dtype)
    kernel = samples.every_cast(dtype, values.size)
    on_gpu, on_cpu = (launch(device, kernel, [values]) for device in (cuda, device_named("cpu")))
    for actual, expected in zip(on_gpu, on_cpu, strict=True):
        assert_same(actual, expected, expected.dtype)


@each_dtype
def test_literals_and_arguments_keep_their_bits(cuda, dtype):
    values = samples.edge_values(dtype)
    stored = launch(cuda, samples.every_scalar(dtype), [], [each.tobytes() for each in values])
    assert_same(np.stack(stored)[:, 0], np.tile(values, 2), dtype)


@pytest.mark.parametrize("name", samples.PROGRAMS)
def test_every_kind_of_mapping_agrees_with_numpy(cuda, name):
    np.testing.assert_array_equal(samples.run_program(name, lazy), samples.run_program(name, np))


@each_dtype
@pytest.mark.parametrize("name", ["wide elementwise", "rows of two warps"])
def test_vectors_and_shuffles_move_every_dtype(cuda, name, dtype):
    actual, expected = (samples.run_program(name, xp, dtype) for xp in (lazy, np))
    assert_same(actual, expected, name)


def test_a_whole_row_sees_the_same_zero_as_its_maximum(cuda):
    zeros = lazy.asarray(np.tile(np.float32([0.0, -0.0]), (200, 16)))
    signs = lazy.copysign(zeros + 1, zeros.max(1, keepdims=True)).numpy()
    assert (signs == signs[:, :1]).all()
