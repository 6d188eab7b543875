"""The textbook programs of the benchmarks give NumPy's results, unchanged."""

import numpy as np
import pytest

from benchmarks.textbook import PROGRAMS
from benchmarks.textbook.program import results_agree
from benchmarks.textbook.timing import first_run, numpy_run

SCALE = 1e-5


@pytest.mark.parametrize("keeps_numpy", [False, True], ids=["lazy as np", "tensors as inputs"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_gives_numpys_results(name, keeps_numpy):
    inputs = PROGRAMS[name].inputs(SCALE)
    expected = numpy_run(name, inputs).results
    assert results_agree(first_run(name, inputs, keeps_numpy).results, expected)


@pytest.mark.parametrize(
    "wrong", [[1.0, 2.00001], [1.0, np.nan], [[1.0, 2.0]], np.float32([1, 2])], ids=str
)
def test_the_check_notices_a_wrong_value_shape_or_dtype(wrong):
    assert not results_agree([np.asarray(wrong)], [np.array([1.0, 2.0])])
