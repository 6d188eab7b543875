"""`explain` predicts what `profile` then measures."""

import json

import lazy
from lazy import nn
from tests.oracles import normal, this_line


def test_explain_runs_nothing_and_names_the_lines(cpu):
    x = lazy.asarray(normal(301, 203))
    y, line = lazy.exp(x - x.max(axis=1, keepdims=True)).sum(axis=1), this_line()
    with lazy.profile() as profile:
        plan = lazy.explain(y)
    assert (profile.launches, profile.compiles, y.is_realized) == (0, 0, False)
    (kernel,) = plan.kernels
    assert (kernel.device, [str(each) for each in kernel.lines]) == ("cpu", [line])
    assert "exp(" in kernel.source
    assert str(plan).startswith("1 kernel on cpu")
    assert str(lazy.explain(y.realize())) == "nothing to run"


def test_explain_says_why_work_was_not_fused(cpu):
    x = lazy.asarray(normal(1000, 1000))
    assert "not fused: matmul runs by itself" in str(lazy.explain(lazy.exp(x @ x)))
    assert "independent row" in str(lazy.explain(x / x.sum()))


def test_a_training_step_is_as_explained(cpu):
    model = nn.Sequential(nn.Embedding(50, 64), nn.LayerNorm(64), nn.Linear(64, 50))
    optimizer, tokens = lazy.optim.AdamW(model.parameters()), lazy.arange(3000) % 50
    for _ in range(2):
        loss = nn.functional.cross_entropy(model(tokens), tokens)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        plan = lazy.explain(loss)
        with lazy.profile() as profile:
            loss.item()
        assert (len(plan.kernels), plan.peak_bytes) == (profile.launches, profile.peak_bytes)


def test_a_profile_counts_new_kernels_and_saves_a_trace(cpu, tmp_path):
    x = lazy.asarray(normal(4111))
    with lazy.profile() as outer:
        (x * 3).realize()
        with lazy.profile() as inner:
            (x * 4).realize()
    assert (outer.launches, outer.compiles, inner.launches, inner.compiles) == (2, 1, 1, 0)
    outer.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events] == ["multiply"] * 2
