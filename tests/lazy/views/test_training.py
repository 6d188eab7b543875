"""`.data`, views of parameters and tied weights follow PyTorch."""

import copy
import itertools
from functools import partial
from textwrap import dedent

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lazy
from lazy import nn
from tests.optional import required
from tests.signals import at_moment, interrupt

torch = required("torch")

# Each leaves a list, `seen`. `a` and `b` are parameters of 4 by 4, and `x` is a plain tensor.
PROGRAMS = {
    "init": "nn.init.constant_(a.data, 0.5); nn.init.zeros_(b.data[1:3].T); seen = [a, b]",
    "init of a part": "nn.init.ones_(a[:, 1]); seen = [a]",
    "item": "a.data[0] = 0; a.data[:, 1] *= 2; seen = [a]",
    "by hand": """
        loss().backward()
        a.data -= 0.1 * a.grad + 0.01 * a
        loss().backward()
        seen = [a, a.grad]
    """,
    "gradient's row": "loss().backward(); a.grad[0] = 0; a.grad.data[1] += 1; step(); seen = [a]",
    "under no_grad": """
        with no_grad(): a[0][1] = 3; b.T[2] -= 1
        loss().backward()
        seen = [a.grad, b]
    """,
    "follows steps": "row, data = a[0], a.data; train(); seen = [row, data]",
    "kept transpose": """
        t = a.T
        for _ in range(3): (t * x).sum().backward(); (t * 2).sum().backward(); step()
        seen = [a, t]
    """,
    "swap": "old = a.data; a.data = x; mid = a * 1; a.data = old; train(); seen = [a, mid, x]",
    "shares what it is given": "a.data = x[:]; train(); seen = [a, x]",
    "tied": "b.data = a.data; train(); seen = [a, b]",
    "tied transposed": "b.data = a.data.T; train(); seen = [a, b]",
    "flat": """
        flat = copy(x.reshape(-1)[[*range(16)] * 2])
        a.data = flat[:16].reshape(4, 4)
        b.data = flat[16:].reshape(4, 4)
        train()
        flat *= 2
        seen = [a, b, flat]
    """,
    "pruned": """
        loss().backward()
        a.grad = None
        a.data = a.data[:2]
        (a * a).sum().backward()
        seen = [a, a.grad]
    """,
    "straight through": """
        h = a * 3
        h.data = h.data.round()
        (h * h).sum().backward()
        seen = [h, a.grad]
    """,
    "straight through a part": """
        h = a * 3
        h.data[0] = 1
        h.data += 1
        (h * h).sum().backward()
        seen = [h, a.grad]
    """,
    "unrecorded write": """
        h = a * 3
        with no_grad(): h[0] = 1
        (h * h).sum().backward()
        seen = [h, a.grad]
    """,
    "recorded write": """
        h = copy(x)
        row = h[1]
        row += a[0] * 2
        (h * h).sum().backward()
        seen = [h, a.grad]
    """,
    "data that takes a gradient": """
        h = x.data
        h += a
        (h * h).sum().backward()
        seen = [x, a.grad]
    """,
    "a view as a leaf": """
        v = x[1:3]
        v.requires_grad = True
        (v[0] * v[1]).sum().backward()
        with no_grad(): v[0] -= v.grad[0]
        (v * v).sum().backward()
        seen = [v.grad, x]
    """,
}


def run(program, library, make, copy):
    random = np.random.default_rng(0)
    a, b, x = (make(random.standard_normal((4, 4), np.float32)) for _ in range(3))
    a, b, inputs = library.nn.Parameter(a), library.nn.Parameter(b), copy(x)
    optimizer = library.optim.SGD([a, b], 0.02, momentum=0.5, weight_decay=0.3)

    def loss():
        return ((inputs @ a @ b) ** 2).mean()

    def step():
        optimizer.step()
        optimizer.zero_grad()

    def train():
        for _ in range(3):
            loss().backward()
            step()

    names = {**locals(), "nn": library.nn, "no_grad": library.no_grad}
    exec(dedent(program), names)
    return [each.detach().numpy() for each in names["seen"]]


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_programs_follow_pytorch(program, host_device):
    wanted = run(program, torch, torch.tensor, torch.clone)
    found = run(program, lazy, lazy.asarray, lazy.Tensor.copy)
    for mine, theirs in zip(found, wanted, strict=True):
        assert_allclose(mine, theirs, 1e-5, 1e-6, strict=True)


def test_data_takes_another_dtype_and_leaves_its_views():
    p = nn.Parameter(lazy.ones(4, lazy.float16))
    half = p.data
    p.data = p.data.astype(lazy.float32)
    p.data += 1
    (p * p).sum().backward()
    assert (p.dtype, p.grad.tolist(), half.dtype, half.tolist()) == (
        lazy.float32, [4] * 4, lazy.float16, [1] * 4
    )  # fmt: skip


def test_an_array_or_a_weak_tensor_does_not_widen_data():
    p = nn.Parameter(lazy.ones(4, lazy.float32))
    p.data = np.arange(4.0)
    assert (p.dtype, p.tolist()) == (lazy.float32, [0, 1, 2, 3])
    p.data = lazy.zeros(2)
    assert (p.dtype, p.tolist()) == (lazy.float32, [0, 0])


def test_a_parameter_refuses_integers_and_stays_as_it_was():
    p = nn.Parameter(lazy.ones(4))
    view = p.data
    with pytest.raises(TypeError, match="only float"):
        p.data = lazy.arange(4)
    view += 1
    assert p.tolist() == [2] * 4


def test_a_view_of_a_parameter_changes_only_under_no_grad():
    p = nn.Parameter(lazy.ones((2, 2)))
    with pytest.raises(RuntimeError, match="no_grad"):
        p[0][1] = 5
    with lazy.no_grad():
        row = p[0]
    with pytest.raises(RuntimeError, match="no_grad"):
        row += 1
    assert p.sum() == 4


def test_an_entry_of_a_state_dict_is_a_snapshot_that_refuses_writes():
    norm = nn.BatchNorm1d(3)
    optimizer = lazy.optim.Adam(norm.parameters())
    norm(lazy.arange(6).reshape(2, 3).astype(lazy.float32)).sum().backward()
    optimizer.step()
    state = norm.state_dict()
    for entry in (*state.values(), optimizer.state_dict()["state"][0]["exp_avg"]):
        with pytest.raises(ValueError, match="load_state_dict"):
            entry += 1
        with pytest.raises(ValueError, match="load_state_dict"):
            entry.data[...] = 0
    saved = state["weight"].numpy()
    norm.weight.data = state["weight"]
    norm.weight.data += 1
    assert_array_equal(state["weight"].numpy(), saved)
    norm.load_state_dict(state)
    norm.weight.data *= 2
    assert_array_equal(norm.weight.numpy(), 2 * saved)


def test_an_undone_step_is_undone_for_views():
    layer = nn.Linear(4, 3)
    optimizer, before, row = (
        lazy.optim.SGD(layer.parameters(), 1),
        layer.weight.numpy(),
        layer.weight.data[0],
    )
    nn.functional.cross_entropy(layer(lazy.ones((1, 4))), lazy.asarray([7])).backward()
    optimizer.step()
    with pytest.raises(IndexError):
        row.realize()
    assert_array_equal(row.numpy(), before[0])
    layer.weight.data += 1
    assert_array_equal(row.numpy(), before[0] + 1)


def test_held_views_do_not_keep_a_step_from_reusing_the_weights(cpu):
    def peak(keep):
        p = nn.Parameter(lazy.asarray(np.ones((1000, 1000), np.float32)))
        optimizer, kept = lazy.optim.SGD([p], 0.1), keep(p)
        with lazy.profile() as profile:
            (p * p).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
            p.realize()
        return profile.peak_bytes, kept

    assert peak(lambda p: (p.data, p[0], p.T))[0] == peak(lambda p: None)[0]


def test_a_parameter_returns_to_its_flat_buffer_after_a_swap():
    flat, p = lazy.zeros(4, lazy.float32), nn.Parameter(lazy.ones(2))
    p.data = flat[2:]
    for _ in range(400):  # More than could nest.
        kept, p.data = p.data, lazy.ones(2, lazy.float32)
        p.data = kept
    p.data += 1
    assert flat.tolist() == [0, 0, 1, 1]


def test_views_of_a_leaf_reach_its_base_after_the_leaf_is_freed():
    x = lazy.zeros((2, 2))
    leaf = x[0]
    leaf.requires_grad = True
    data, tail = leaf.data, leaf[1:]
    del leaf
    data += 1
    with lazy.no_grad():
        tail += 1
    assert x.tolist() == [[1, 2], [0, 0]]


@pytest.mark.parametrize("view_of", [lambda p: p[...], lambda p: p.T])
def test_a_hook_on_a_view_sees_that_views_gradient_on_every_pass(view_of):
    p = nn.Parameter(lazy.ones((2, 2)))
    (view := view_of(p)).register_hook(lambda gradient: 10 * gradient)
    for _ in range(2):
        (view.sum() + p.sum()).backward()
    assert p.grad.tolist() == [[22, 22], [22, 22]]


def test_an_interrupted_assignment_to_data_leaves_tensors_that_can_be_written():
    for moment in itertools.count():
        old, new = lazy.zeros(2, lazy.float32), lazy.ones(2, lazy.float32)
        p = nn.Parameter(old)
        p.data = old
        has_come, _ = at_moment(moment, interrupt, partial(setattr, p, "data", new))
        p.data[...] = 5
        assert p.tolist() == [5, 5]
        if not has_come:
            break


def test_a_deep_copy_of_a_module_has_views_of_its_own_parameters():
    model = nn.Linear(3, 2)
    model.decoder = model.weight.T
    twin = copy.deepcopy(model)
    twin.weight.data[...] = 2
    (twin.decoder**2).sum().backward()
    assert model.weight.grad is None
    assert twin.weight.grad.tolist() == [[4] * 3] * 2
