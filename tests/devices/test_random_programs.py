"""Random graphs of views, broadcasts, reductions and assignments agree with NumPy exactly."""

import random

from hypothesis import given, settings
from hypothesis import strategies as st

import lazy
from tests.random_programs import Program

EXAMPLES = {"numpy": 200, "cpu": 200}


def test_random_programs(device):
    @settings(max_examples=EXAMPLES.get(device, 50))
    @given(st.integers(0, 2**32))
    def agrees(seed):
        Program(random.Random(seed)).check()

    agrees()


@settings(max_examples=150)
@given(st.randoms(use_true_random=False))
def test_programs_at_the_edges_of_every_choice(source):
    """Hypothesis steers these towards empty, single and extreme shapes, and shrinks a failure."""
    with lazy.use_device("cpu"):
        Program(source).check()
