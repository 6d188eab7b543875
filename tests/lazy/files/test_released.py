"""Checkpoints that an earlier release wrote."""

import json

import numpy as np
import pytest

import lazy
from tests.lazy.files.released.run import FOLDER, NOTES, new_run, train


@pytest.mark.parametrize("name", ["run.safetensors", "run.npz"])
def test_a_checkpoint_of_the_first_release_resumes_with_its_losses(name):
    run = new_run(seed=1)
    rest = lazy.load_checkpoint(FOLDER / name, **run)
    assert rest.pop("notes") == NOTES
    assert {key: each.tolist() for key, each in rest.items()} == {"counts": [1, 2], "mean": [0.5]}
    assert run["model"].gain.dtype == lazy.float16
    expected = json.loads((FOLDER / "results.json").read_text())
    # Another processor or another order of summation may round differently.
    np.testing.assert_allclose(train(5, **run), expected, rtol=1e-4)
