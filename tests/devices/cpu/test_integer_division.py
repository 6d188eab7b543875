"""Integer division, which goes through floats where they are exact."""

import numpy as np
import pytest

import lazy


def near_powers_of_two(dtype, below):
    info = np.iinfo(dtype)
    near = {sign * (1 << bit) + n for bit in range(65) for sign in (1, -1) for n in range(-3, 4)}
    return np.array(
        [n for n in sorted(near) if info.min <= n <= info.max and abs(n) < below], dtype
    )


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"])
def test_quotients_and_remainders_are_exact(cpu, dtype):
    # One large value sends a whole vector the slow way, so those below it are tried apart.
    for below in (1 << 52, 1 << 64):
        divisors = near_powers_of_two(dtype, below)
        multiples = divisors[:, None] * divisors[::7]
        dividends = np.concatenate(
            [divisors, (multiples - 1).ravel()[::97], multiples.ravel()[::89]]
        )
        dividends = dividends[[abs(int(n)) < below for n in dividends]]
        with np.errstate(all="ignore"):
            expected = np.divmod(dividends[:, None], divisors)
        found = divmod(lazy.asarray(dividends[:, None]), lazy.asarray(divisors))
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_array_equal(ours.numpy(), theirs, strict=True)
