"""A quick, seeded slice of the fuzzer, and the cases with which it has found faults."""

from dataclasses import replace

import pytest

from tests.fuzzer.cases import INTERPRETER, Case, check, drawn, drawn_mixed, shrunk

FOUND = {
    "the verifier took a scan of one element for a read before a write": Case(
        (318694092, 3836461801), has_gradient=True, most=10
    ),
    "LLVM read the lanes that a partly constant mask had off": Case(
        (4114444254, 3214756257, 1863904884, 972974862, 3018216939, 2477466204, 628318961),
        most=1000,
    ),
    "the same, in the last step of a padded sum of columns": drawn(424),
    "LLVM took a tail of two lanes, padded with the second, for a broadcast": Case(
        (283819602, 346005413, 3147370937, 3976723447, 3604208542)
    ),
    "what a GPU's loop reads from main memory was counted as the GPU's": Case(
        (3637417035, 4290325361), budget=0.4, is_complex=True
    ),
    "what a GPU's loop takes from main memory was not counted": Case(
        (3569905258, 1240769225, 2778232208, 3068893695),
        budget=0.1,
        keeps_values=False,
        is_complex=True,
    ),
    "an empty input kept its number inside a loop, among the loop's own inputs": Case(
        (4155599930, 4010365663), has_gradient=True, budget=0.1
    ),
}
FOUND_ON_CPU = {
    "two loops rounded a sum differently, and nothing was equal to its maximum": Case(
        (2090992562, 3719716807, 1325233861, 4024667221, 2420229976),
        has_gradient=True,
        threads=5,
        budget=0.1,
    ),
    "explain left out the held tensors that are stored after a loop's turns": Case(
        (2666708280, 1924950486, 3310907825, 1048868582, 2006253492, 1748613397),
        most=10,
        budget=0,
        lengths=(64,),
    ),
    "explain failed on a branch that a budget runs twice": Case(
        (2793396626, 1941186495, 1963359275, 2937251043, 380519433, 864933785),
        has_gradient=True,
        most=10,
        budget=0.1,
        lengths=(130,),
    ),
    "the verifier left a turn's part out of an offset that steps backwards": Case(
        (2526657647, 821400125), has_gradient=True, most=10, lengths=(65,)
    ),
    "reshaping a transposed empty array divided by zero": drawn(600165),
    "the minimum that explain named had no room for what a loop's turns store": Case(
        (2231611243, 3196001810), most=10_000, budget=0, lengths=(31,)
    ),
    "explain planned a loop's first turn, though a later one read one more array": Case(
        (3667524717, 4027183615), budget=0, is_packed=False, writes=True
    ),
}


@pytest.mark.parametrize("first", [0, 25])
def test_random_cases(first, device):
    for seed in range(first, first + (25 if device in ("numpy", "cpu") else 4)):
        check(drawn(seed), device)


def test_random_cases_on_the_interpreter():
    for seed in range(150):
        check(replace(drawn(seed), is_jitted=False, budget=None, spills=False), INTERPRETER)


@pytest.mark.parametrize("seed", range(8))
def test_random_gradients_under_the_least_budget(seed):
    check(replace(drawn(seed), has_gradient=True, budget=0, is_jitted=False), "cpu")


@pytest.mark.parametrize("seed", range(6))
def test_random_chains(seed):
    check(replace(drawn(seed), chains=True), "cpu")


@pytest.mark.parametrize("seed", [41, 42, 44, 46, 47, 50])
def test_random_mixtures_of_all_features(seed):
    check(drawn_mixed(seed), "cpu")


@pytest.mark.parametrize("fault", FOUND_ON_CPU)
def test_faults_that_it_has_found_in_mixtures(fault):
    check(FOUND_ON_CPU[fault], "cpu")


@pytest.mark.parametrize("fault", FOUND)
def test_faults_that_it_has_found(fault, device):
    check(FOUND[fault], device)


def test_a_failure_is_shrunk_to_what_it_needs():
    case = Case((1, 2, 3, 4, 5), threads=3, budget=0.1, is_packed=False)
    small = shrunk(case, lambda each: 4 in each.seeds and each.threads == 3 and each.most > 50)
    assert small == Case((1, 4), most=100, threads=3)
