"""What a kernel is spared: storing every turn of a chain, masks, and copies of complex arrays."""

import numpy as np

import lazy
from lazy.fusion.ir.text import kernel_text

RANDOM = np.random.default_rng(0)
A, B = RANDOM.uniform(-0.1, 0.1, (2, 40_003)).astype(np.float32)


def launches_of(*tensors):
    with lazy.profile() as profile:
        lazy.realize(tensors)
    return [event.step for event in profile.events]


def test_a_running_total_does_not_make_a_long_chain_store_its_turns(cpu):
    def orbit(a, b):
        x, y, total = a, b, a * 0
        for _ in range(80):
            x, y = x * x - y * y + a, x * y + b
            total = total + (x * x + y * y)
        return total

    found = orbit(lazy.asarray(A), lazy.asarray(B))
    steps = launches_of(found)
    assert len(steps) > 1 and max(len(step.outputs) for step in steps) <= 8
    np.testing.assert_array_equal(found.numpy(), orbit(A, B))


def test_stacking_on_the_last_axis_reads_without_masks(cpu):
    a, b = lazy.asarray(A), lazy.asarray(B)
    found = lazy.stack([a + b, a - b], -1)
    text = kernel_text(launches_of(found)[0].work)
    assert text.count("= in") == 2 and " if " not in text
    np.testing.assert_array_equal(found.numpy(), np.stack([A + B, A - B], -1))


def test_complex_arrays_are_read_and_written_where_they_lie(cpu):
    z = A + 1j * B
    found = lazy.asarray(z)[::-1] + lazy.asarray(z, copy=False).conj()
    assert len(launches_of(found)) == 1
    np.testing.assert_array_equal(found.numpy(), z[::-1] + z.conj(), strict=True)


def test_a_kernel_writes_complex_numbers_for_a_library_and_reads_its_result(cpu):
    z = (A + 1j * B)[:40_000].reshape(200, 200)
    doubled = lazy.asarray(z) * 2
    found = lazy.fft.fft(doubled).imag + doubled.real
    assert len(launches_of(doubled, found)) == 3
    np.testing.assert_array_equal(doubled.numpy(), z * 2, strict=True)
    np.testing.assert_allclose(found.numpy(), np.fft.fft(z * 2).imag + 2 * z.real, atol=1e-4)


def test_pairs_that_the_user_asks_for_too_stay_floats(cpu):
    z = lazy.asarray(A + 1j * B)
    flipped = -z
    pairs = lazy.stack([flipped.real, flipped.imag], -1)
    lazy.realize(pairs, flipped)
    np.testing.assert_array_equal(pairs.numpy(), np.stack([-A, -B], -1), strict=True)
    np.testing.assert_array_equal(flipped.numpy(), -(A + 1j * B), strict=True)
