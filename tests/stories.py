"""Runs a script with `jit` and without it, and compares all that it observes.

A story takes `jit`, or a wrapper that does nothing, and yields its observations.
"""

import math

import numpy as np
import pytest

import lazy


def story_list():
    """A list of parameters for a test, and the decorator that adds a story to it.

    The decorator's `most_calls` is how many calls, in all, may be other than replays.
    """
    stories = []

    def story(most_calls=math.inf):
        return lambda tell: stories.append(pytest.param(tell, most_calls, id=tell.__name__))

    return stories, story


def plainly(function):
    return function


def assert_same_story(tell, most_calls):
    jitted, calls, observed = [], [], []

    def counting_jit(function):
        jitted.append(fast := lazy.jit(function))
        return lambda *args, **kwargs: calls.append(0) or fast(*args, **kwargs)

    for wrap in (plainly, counting_jit):
        lazy.random.seed(0)
        leaves = (leaf for each in tell(wrap) for leaf in lazy.trees.leaves(each))
        observed.append(np.concatenate([_values(leaf).ravel() for leaf in leaves]))
    np.testing.assert_allclose(observed[1], observed[0], rtol=1e-4, atol=1e-5)
    not_replayed = len(calls) - sum(each.replays for each in jitted)
    assert not_replayed <= most_calls, [lazy.explain(each).why_not_replayed for each in jitted]


def _values(leaf):
    return leaf.numpy() if isinstance(leaf, lazy.Tensor) else np.asarray(leaf)
