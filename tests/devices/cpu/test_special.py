"""Special functions branch and loop inside kernels of every kind."""

import numpy as np
from scipy import special as theirs

import lazy
from lazy import special
from tests.oracles import assert_close, normal


def test_each_width_of_vector(each_instruction_set):
    x = normal(1003) * 4
    wide = x.astype(float)
    found = special.gammaln(x) + special.gammainc(2.5, abs(x))
    assert_close(found, theirs.gammaln(wide) + theirs.gammainc(2.5, abs(wide)), 1e-6)


def test_in_an_epilogue_a_sum_and_a_pad(cpu):
    a, b = normal(130, 70, dtype=np.float64), normal(70, 90, dtype=np.float64)
    ours = lazy.asarray(a).realize()
    after_product = special.j0(ours @ b)
    assert len(lazy.explain(after_product).kernels) == 1
    assert_close(after_product, theirs.j0(a @ b), 1e-13)
    assert_close(special.log_ndtr(ours).sum(0), theirs.log_ndtr(a).sum(0), 1e-13)
    assert_close(lazy.pad(special.k0(abs(ours)), 3), np.pad(theirs.k0(abs(a)), 3), 1e-13)
