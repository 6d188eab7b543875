"""The generated math functions against oracles of higher precision."""

from __future__ import annotations

import ctypes
import functools
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import mpmath  # type: ignore[import-untyped]
import numpy as np
import pytest
from numpy.typing import NDArray

from lazy.devices.cpu import math as vector_math
from lazy.devices.cpu.llvm import compiler
from lazy.devices.cpu.llvm.function import Function
from lazy.devices.cpu.llvm.values import F16, I32, I64, POINTER, Type
from lazy.devices.cpu.target import Target, host
from tests.devices.cpu.targets import assembly_of

Array = NDArray[Any]

AVX2 = Target(host().triple, "x86-64", frozenset({"avx2", "fma"}))
AARCH64 = Target("aarch64-unknown-linux-gnu", "generic", frozenset({"neon"}))
FLOAT: dict[int, Any] = {32: np.float32, 64: np.float64}
WIDER: dict[int, Any] = {32: np.float64, 64: np.longdouble}
MOST_LANES = 64
SAMPLES = 4096


def wide_erf(x: Array) -> Array:
    result = np.array([math.erf(number) for number in x], x.dtype)
    if x.dtype != np.float64:
        with mpmath.workprec(80):
            for position in np.flatnonzero((abs(x) < 7) & (x != 0)):
                result[position] = np.longdouble(str(mpmath.erf(float(x[position]))))
    return result


@dataclass(frozen=True)
class Case:
    oracle: Callable[..., Array]
    float32_ulps: float
    float64_ulps: float
    operands: int = 1


# The bounds are the worst errors in sweeps far denser than these tests, rounded up.
CASES = {
    "exp": Case(np.exp, 1.7, 1.5),
    "expm1": Case(np.expm1, 1.3, 1.3),
    "log": Case(np.log, 1.2, 1.3),
    "log1p": Case(np.log1p, 1.8, 1.8),
    "log2": Case(np.log2, 1.5, 1.0),
    "sin": Case(np.sin, 0.8, 0.8),
    "cos": Case(np.cos, 0.8, 0.8),
    "tan": Case(np.tan, 1.0, 1.0),
    "tanh": Case(np.tanh, 1.9, 1.9),
    "sigmoid": Case(lambda x: 1 / (1 + np.exp(-x)), 1.9, 1.8),
    "erf": Case(wide_erf, 1.6, 1.7),
    "power": Case(np.power, 0.51, 0.9, operands=2),
    "atan2": Case(np.atan2, 1.5, 1.5, operands=2),
}

every_function = pytest.mark.parametrize("name", CASES)
both_widths = pytest.mark.parametrize("bits", FLOAT)


@pytest.fixture(autouse=True)
def quiet_floats() -> Iterator[None]:
    with np.errstate(all="ignore"):
        yield


def generate(name: str, bits: int, lanes: tuple[int, ...]) -> Function:
    """A loop over arrays. An operand with fewer lanes than the other is read at every step."""
    function = Function(I64, POINTER, *[POINTER] * len(lanes))
    count, output, *inputs = function.parameters
    element = Type("f", bits)
    with function.loop(0, count, max(lanes)) as position:
        operands = [
            function.load(element.times(width), function.address(pointer, element, position))
            for pointer, width in zip(inputs, lanes, strict=True)
        ]
        result = getattr(vector_math, name)(*operands)
        function.store(result, function.address(output, element, position))
    return function


@functools.cache
def compiled(
    name: str, bits: int, lanes: tuple[int, ...], target: Target
) -> compiler.LoadedRoutine:
    return compiler.LoadedRoutine(compiler.object_code(str(generate(name, bits, lanes)), target))


def evaluate(
    name: str, *operands: Array, lanes: int | tuple[int, ...] = 16, target: Target | None = None
) -> Array:
    count = len(operands[0])
    padded = [np.pad(operand, (0, -count % MOST_LANES)) for operand in operands]
    result = np.empty_like(padded[0])
    widths = (lanes,) * len(operands) if isinstance(lanes, int) else lanes
    routine = compiled(name, result.itemsize * 8, widths, target or host())
    call = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * (2 + len(operands)))(routine.address)
    call(count, *(array.ctypes.data for array in (result, *padded)))
    return result[:count]


def special_values(bits: int) -> Array:
    info = np.finfo(FLOAT[bits])
    extremes = [info.smallest_subnormal, info.smallest_normal, info.max, np.inf, np.nan]
    last_odd = 2 / info.eps - 1
    ordinary = [0, info.eps, 0.5, 1 - info.epsneg, 1, 1 + info.eps, 2, 2.5, 3, 1e9, last_odd]
    positive = np.array([*extremes, *ordinary], FLOAT[bits])
    return np.concatenate([positive, -positive])


def special_operands(name: str, bits: int) -> list[Array]:
    return [grid.ravel() for grid in np.meshgrid(*[special_values(bits)] * CASES[name].operands)]


@functools.cache
def samples(name: str, bits: int) -> list[Array]:
    """Any bit patterns, dense runs where the functions bend, and the edges of their ranges."""
    random, dtype = np.random.default_rng(0), FLOAT[bits]
    info = np.finfo(dtype)
    underflow, overflow = np.log([info.smallest_subnormal, info.max])
    intervals = [(-0.6, 0.6), (0.5, 2), (-7, 7), (-40, 40), (underflow, overflow)]
    intervals += [(underflow - 2, underflow + 40), (overflow - 1, overflow + 1)]
    quarter_turns = np.round(2 ** random.uniform(0, 42, SAMPLES)) * np.arccos(np.longdouble(0))
    runs: list[Array] = [
        np.frombuffer(random.bytes(SAMPLES * bits // 2), dtype),
        random.uniform(-2, 2, SAMPLES) * info.smallest_normal,
        random.choice([-1, 1], SAMPLES) * 2 ** random.uniform(-60, 45, SAMPLES),
        quarter_turns,
        *(random.uniform(low, high, SAMPLES) for low, high in intervals),
    ]
    x = np.concatenate([run.astype(dtype) for run in runs])
    operands = [x]
    if name == "power":  # Exponents that spread the results over the whole range.
        y = random.uniform(underflow - 2, overflow + 2, len(x)) / np.log(abs(x))
        y = np.where(x < 0, np.round(y), y).astype(dtype)
        operands = [np.tile(x, 2), np.concatenate([y, random.permutation(x)])]
    if name == "atan2":
        y = (x * random.uniform(-2, 2, len(x))).astype(dtype)
        operands = [np.concatenate([y, random.permutation(x)]), np.tile(x, 2)]
    return [np.concatenate(p) for p in zip(operands, special_operands(name, bits), strict=True)]


def ulp_errors(actual: Array, exact: Array) -> Array:
    info, rounded = np.finfo(actual.dtype), exact.astype(actual.dtype)
    exponents = np.frexp(np.maximum(abs(exact), info.smallest_normal))[1] - 1
    errors = np.ldexp(abs(actual - exact), info.nmant - exponents)
    matches = (actual == rounded) | (np.isnan(actual) & np.isnan(rounded))
    return np.where(np.isfinite(rounded), errors, np.where(matches, 0, np.inf))


def assert_same_bits(actual: Array, expected: Array) -> None:
    """Any NaN matches any other: LLVM promises neither its sign nor its payload."""
    np.testing.assert_array_equal(actual, expected, strict=True)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


@every_function
@both_widths
def test_error_is_within_the_stated_bound(name: str, bits: int) -> None:
    if np.finfo(WIDER[bits]).bits == bits:
        pytest.skip("long double is no wider than double here")
    case, operands = CASES[name], samples(name, bits)
    exact = case.oracle(*(operand.astype(WIDER[bits]) for operand in operands))
    errors = ulp_errors(evaluate(name, *operands), exact)
    bound = case.float32_ulps if bits == 32 else case.float64_ulps
    assert errors.max() <= bound <= 2, [operand[errors.argmax()] for operand in operands]


@every_function
@both_widths
def test_zeros_infinities_and_nans_match_numpy(name: str, bits: int) -> None:
    operands = special_operands(name, bits)
    expected = CASES[name].oracle(*(x.astype(WIDER[bits]) for x in operands)).astype(FLOAT[bits])
    is_special = np.any([(x == 0) | ~np.isfinite(x) for x in (expected, *operands)], axis=0)
    assert_same_bits(evaluate(name, *operands)[is_special], expected[is_special])


@every_function
@both_widths
def test_a_lane_ignores_the_lane_count_and_its_neighbours(name: str, bits: int) -> None:
    operands = samples(name, bits)
    expected = evaluate(name, *operands)
    order = np.random.default_rng(1).permutation(len(expected))
    for lanes in (1, 2, 4, 8, 32, MOST_LANES):
        shuffled = evaluate(name, *(operand[order] for operand in operands), lanes=lanes)
        assert_same_bits(shuffled, expected[order])


@pytest.mark.skipif(not AVX2.features <= host().features, reason="the host lacks AVX2")
@every_function
@both_widths
def test_avx2_gives_the_same_bits(name: str, bits: int) -> None:
    operands = samples(name, bits)
    assert_same_bits(evaluate(name, *operands, lanes=8, target=AVX2), evaluate(name, *operands))


@every_function
@both_widths
def test_aarch64_code_calls_out_only_for_huge_angles(name: str, bits: int) -> None:
    function = generate(name, bits, (4,) * CASES[name].operands)
    called = re.findall(r"\sbl\s+(\w+)", assembly_of(str(function), AARCH64))
    assert called == ([name] if name in ("sin", "cos", "tan") else [])


@pytest.mark.parametrize("name", ["power", "atan2"])
@pytest.mark.parametrize("lanes", [(1, 16), (16, 1)])
@both_widths
def test_a_scalar_operand_serves_every_lane(name: str, lanes: tuple[int, int], bits: int) -> None:
    varying = special_values(bits)
    operands = [np.full_like(varying, 3) if width == 1 else varying for width in lanes]
    assert_same_bits(evaluate(name, *operands, lanes=lanes), evaluate(name, *operands))


@both_widths
def test_log2_is_exact_on_powers_of_two(bits: int) -> None:
    info = np.finfo(FLOAT[bits])
    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    powers = np.ldexp(FLOAT[bits](1), exponents)
    assert_same_bits(evaluate("log2", powers), exponents.astype(FLOAT[bits]))


@both_widths
def test_representable_powers_are_exact(bits: int) -> None:
    info = np.finfo(FLOAT[bits])
    whole = [(x, y, x**y) for x in range(-300, 301) for y in range(54)]
    cases: list[tuple[float, float, float]] = [c for c in whole if abs(c[2]) < 2 << info.nmant]
    cases += [(2, y, 2.0**y) for y in range(info.minexp - info.nmant, info.maxexp)]
    cases += [(root**2, y / 2, root**y) for root in range(1, 200) for y in (1, 3)]
    x, y, expected = np.array(cases, FLOAT[bits]).T
    assert_same_bits(evaluate("power", x, y), expected)


@pytest.mark.parametrize(("name", "lowest"), [("tanh", -1), ("erf", -1), ("sigmoid", 0)])
@both_widths
def test_saturating_functions_stay_within_their_limits(name: str, lowest: int, bits: int) -> None:
    result = evaluate(name, np.linspace(-800, 800, 1_000_000, dtype=FLOAT[bits]))
    assert (result[0], result[-1]) == (result.min(), result.max()) == (lowest, 1)


@pytest.mark.parametrize(("name", "expected"), [("exp", 1), ("cos", 1), ("sigmoid", 0.5)])
@both_widths
def test_tiny_arguments_give_the_value_at_zero(name: str, expected: float, bits: int) -> None:
    assert (evaluate(name, np.array([0, 1e-20, -1e-20], FLOAT[bits])) == expected).all()


@every_function
@pytest.mark.parametrize("type_", [F16, I32], ids=str)
def test_other_types_are_refused(name: str, type_: Type) -> None:
    operands = Function(*[type_] * CASES[name].operands).parameters
    with pytest.raises(TypeError, match="float32 or float64"):
        getattr(vector_math, name)(*operands)
