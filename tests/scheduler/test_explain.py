"""`explain` predicts what `profile` then measures, in the user's terms."""

import gc
import json
import random
import re
import weakref
from contextlib import nullcontext

import networkx
import numpy as np
import pytest

import lazy
from lazy import nn
from lazy.devices.usage import Usage
from lazy.scheduler.attempts import plans_for
from lazy.scheduler.plan.scratch import scratch_in
from tests.oracles import normal, this_line
from tests.plans import trainer
from tests.random_programs import Program


def saved(plan, folder):
    plan.save(folder / "plan.json")
    return json.loads((folder / "plan.json").read_text())


def assert_runs_as_explained(*tensors):
    plan = lazy.explain(tensors)
    # A plan sets room aside for what NumPy allocates inside an op, which a profile cannot see.
    unseen = [
        scratch_in(own, step, None)
        for each in plans_for([tensor._node for tensor in tensors])
        for own, step, _ in each.executable.plan.launches()
    ]
    with lazy.profile() as profile:
        lazy.realize(tensors)
    assert plan.launches == profile.launches
    assert 0 <= plan.peak_bytes - profile.peak_bytes <= max(unseen, default=0)
    return plan


def test_explain_runs_nothing_and_names_the_lines(cpu, tmp_path):
    x = lazy.asarray(normal(301, 203))
    y, line = lazy.exp(x - x.max(axis=1, keepdims=True)).sum(axis=1), this_line()
    with lazy.profile() as profile:
        plan = lazy.explain(y)
        plan.save(tmp_path / "plan.html")
    assert (profile.launches, profile.compiles, y.is_realized) == (0, 0, False)
    (kernel,) = plan.kernels
    assert (kernel.device, [str(each) for each in kernel.lines]) == ("cpu", [line])
    assert kernel.name == "max, subtract, exp, sum"
    assert "exp(" in kernel.source
    assert "define " in kernel.code
    assert str(plan).startswith("1 kernel on cpu")
    assert "y, line = lazy.exp(x - x.max" in str(plan)
    assert str(lazy.explain(y.realize())) == "nothing to run"


def test_explain_says_why_work_was_not_fused(cpu):
    x = lazy.asarray(normal(1000, 1000))
    assert "a matmul in kernel 2 reads it many times" in str(lazy.explain(lazy.exp(x) @ x))
    total = str(lazy.explain(x / x.sum()))
    assert "kernel 1 does the sum in parts, and kernel 2 needs all of them" in total
    assert "kernel 3 on cpu: divide" in total
    assert "kernel 3 needs the finished sum over axes 0, 1 from kernel 2" in total
    assert "the cumsum in kernel 1 needs loops of its own" in str(lazy.explain(x.cumsum(0) * x))
    with lazy.use_device("numpy"):
        assert "not fused: numpy runs one op at a time" in str(lazy.explain(lazy.exp(x) * x))


def assert_reasons_fit(plan):
    """Each names both kernels, and what it says of any kernel is so in the plan's graph."""
    graph, kernels = plan.to_networkx(), dict(enumerate(plan.kernels, 1))
    for reader, kernel in kernels.items():
        for read in (each for each in kernel.reads if each.writer is not None):
            writer, why = read.writer + 1, read.unfused
            named = set(map(int, re.findall(r"kernel (\d+)", why)))
            assert named >= {writer, reader}, why
            for third in named - {writer, reader}:
                assert networkx.has_path(graph, f"kernel {writer}", f"kernel {third}"), why
                assert graph.has_edge(f"kernel {third}", f"kernel {reader}"), why
            for before, after in re.findall(r"matmul in kernel (\d+)|kernel (\d+) is a chain", why):
                assert "matmul" in kernels[int(before or after)].source, why
            assert ("for each of" in why) <= (kernels[writer].loops != kernel.loops), why
            assert "planned separately" not in why


def test_reasons_fit_a_training_step_under_any_budget(cpu):
    loss = trainer(layers=2)()
    gc.collect()
    assert_reasons_fit(free := lazy.explain(loss))
    for share in (2, 5):
        with lazy.memory_budget(Usage.live + free.peak_bytes // share):
            assert_reasons_fit(lazy.explain(loss))


def test_the_blocks_that_are_reported_add_up_to_the_axis(cpu, tmp_path):
    x = lazy.asarray(normal(1009, 16))  # A prime, so the last block is smaller.
    y = lazy.exp(x @ x.T).cumsum(axis=1).max(axis=1)
    gc.collect()
    with lazy.memory_budget(Usage.live + 2_000_000):
        data = saved(plan := lazy.explain(y), tmp_path)
    cuts = [(loop["blocks"], loop["cut"]) for loop in data["loops"]]
    assert len(cuts) == 2
    assert sum(n * cut["shapes"][str(cut["op"])][cut["axis"]] for n, cut in cuts) == 1009
    assert "reads  all, and a block, of float32[1009, 16]" in str(plan)
    assert not any(kernel.recomputed for kernel in plan.kernels)


def test_what_is_recomputed_is_the_arithmetic_that_a_checkpoint_adds(cpu):
    x, w = lazy.asarray(normal(300, 200)), lazy.asarray(normal(200, 200))

    def layers(w):
        return lazy.tanh(lazy.tanh(x @ w) @ w) @ w

    def kernels(function):
        return lazy.explain(lazy.grad(lambda w: (function(w) ** 2).sum())(w)).kernels

    plain, lean = kernels(layers), kernels(lazy.checkpoint(layers))
    added = sum(each.flops for each in lean) - sum(each.flops for each in plain)
    assert sum(each.recomputed_flops for each in plain) < 0.01 * added
    assert sum(each.recomputed_flops for each in lean) == pytest.approx(added, rel=0.01)


def test_bytes_and_arithmetic_are_those_of_the_formula(cpu):
    x, bias = lazy.asarray(normal(300, 200)), lazy.asarray(normal(200))
    (fused,) = lazy.explain(lazy.exp(x + bias).sum(axis=1)).kernels
    assert (fused.bytes_moved, fused.flops) == (4 * (300 * 200 + 200 + 300), 3 * 300 * 200)
    (product,) = lazy.explain(x[:100] @ x.T).kernels
    assert product.bytes_moved == 4 * (100 * 200 + 200 * 300 + 100 * 300)
    assert product.flops == 2 * 100 * 200 * 300


def test_a_training_step_is_as_explained(host_device):
    step = trainer(layers=1)
    for _ in range(2):
        plan = assert_runs_as_explained(step())
        assert len(plan.kernels) == plan.launches


@pytest.mark.parametrize("rule", [lazy.optim.AdamW, lazy.optim.SGD])
def test_a_first_step_which_also_makes_the_weights_is_as_explained(cpu, rule):
    model = nn.Sequential(nn.Linear(64, 64), nn.BatchNorm1d(64), nn.LayerNorm(64), nn.LayerNorm(64))
    optimizer, loss = rule(model.parameters()), model(lazy.asarray(normal(500, 64))).var()
    loss.backward()
    optimizer.step()
    assert len(assert_runs_as_explained(loss).choices) == 2


def test_a_step_in_blocks_is_as_explained(cpu):
    step = trainer(layers=1)
    gc.collect()
    loss = step()
    budget = Usage.live + lazy.explain(loss).peak_bytes // 4
    with lazy.memory_budget(budget):
        plan = assert_runs_as_explained(loss)
    assert plan.launches > len(plan.kernels)
    assert "for each of" in str(plan)


@pytest.mark.parametrize("is_budgeted", [False, True])
def test_a_jitted_step_is_as_explained(cpu, tmp_path, is_budgeted):
    plain = trainer(layers=1)
    step = lazy.jit(plain)
    with pytest.raises(ValueError, match="call it"):
        lazy.explain(step)
    step()
    gc.collect()
    with (
        lazy.memory_budget(Usage.live + lazy.explain(step).peak_bytes // 4)
        if is_budgeted
        else nullcontext()
    ):
        step()
        with lazy.profile() as profile:
            plan = lazy.explain(step)
            assert profile.launches == 0
            step()
    assert (plan.launches, plan.peak_bytes) == (profile.launches, profile.peak_bytes)
    assert (plan.launches > len(plan.kernels)) == is_budgeted
    assert {phase for each in plan.kernels for phase in each.phases} == {
        "forward",
        "backward",
        "update",
    }
    plan.save(tmp_path / "plan.json", profile=profile)
    data = json.loads((tmp_path / "plan.json").read_text())
    weights = [each["nbytes"] for each in data["buffers"] if each["role"] == "weights"]
    assert sum(weights) == sum(each.nbytes for each in plain.model.parameters())


def test_a_step_can_be_explained_while_it_is_traced(cpu):
    plain, plans = trainer(layers=1), []

    @lazy.jit
    def step():
        plans.append(lazy.explain(loss := plain()))
        return loss

    assert step().item() > 0
    assert {phase for each in plans[0].kernels for phase in each.phases} >= {"forward", "update"}


def test_random_programs_are_as_explained(host_device, tmp_path):
    for seed in range(40):
        tensors = [tensor for _, tensor in Program(random.Random(seed)).values[::2]]
        plan = assert_runs_as_explained(*tensors)
        plan.save(tmp_path / "plan.dot")
        assert_reasons_fit(plan)
        assert plan.peak_bytes >= max((each.held_bytes for each in plan.kernels), default=0)


def test_kernels_know_their_phase_and_module(cpu):
    step = trainer()
    kernels = lazy.explain(step()).kernels
    layer = ("Model", "blocks", "1", "mlp", "0")
    products = [
        each.phase for each in kernels if each.module[:4] == layer[:4] and "matmul" in each.name
    ]
    assert products == ["forward"] * 2 + ["backward"] * 4
    updates = [each for each in kernels if each.module == layer and "update" in each.phases]
    assert len(updates) == 2  # The weight's and the bias's.


def test_an_update_is_recognised_without_an_optimizer(cpu):
    w, x = lazy.asarray(normal(200, 200)), lazy.asarray(normal(300, 200))
    gradient = lazy.grad(lambda w: lazy.tanh(x @ w).sum())(w)
    phases = [each.phases[-1] for each in lazy.explain(w - 0.1 * gradient).kernels]
    assert phases[-1] == "update"
    assert "backward" in phases
    assert "update" not in [each.phases[-1] for each in lazy.explain(0.1 * gradient).kernels]


def test_the_buffers_at_the_peak_account_for_it(cpu, tmp_path):
    step = trainer()
    data = saved(lazy.explain(step()), tmp_path)
    by_role = {}
    for each in data["holdings"]:
        if each["first"] <= data["peak_kernel"] <= each["last"]:
            role = data["buffers"][each["buffer"]]["role"]
            by_role[role] = by_role.get(role, 0) + each["nbytes"]
    weights = sum(each.nbytes for each in step.model.parameters())
    assert (by_role["weights"], by_role["optimizer state"]) == (weights, 2 * weights)
    assert max(by_role, key=by_role.get) == "saved for backward"
    assert 0.8 * data["peak_bytes"] < sum(by_role.values()) <= data["peak_bytes"]
    assert max(each["held_bytes"] for each in data["kernels"]) == data["peak_bytes"]


def test_a_copy_between_devices_is_a_kernel_of_its_own(device):
    x = lazy.asarray(normal(50, 50))
    there = lazy.exp(x)
    with lazy.use_device("cpu"):
        kernels = lazy.explain(there @ there).kernels
    copies = [each.source for each in kernels if each.is_copy]
    assert copies[-1:] == ([] if device in ("numpy", "cpu") else ["copy to cpu"])
    assert [each.device for each in kernels if not each.is_copy] == [device, "cpu"]


def test_the_copy_of_a_strided_input_is_counted(host_device):
    borrowed = lazy.asarray(normal(300, 400)[::2, ::3], copy=False)
    assert_runs_as_explained(lazy.exp(borrowed).sum(axis=0))


@pytest.mark.parametrize("device", ["webgpu"], indirect=True)
def test_a_gpus_share_is_set_against_the_budget(device):
    with lazy.use_device("cpu"):
        x = lazy.asarray(normal(500, 500))
    with lazy.memory_budget("1GB"):
        plan = assert_runs_as_explained(lazy.exp(x))
    assert repr(plan).endswith("peak 3.0 MB, with 2.0 MB of 1.0 GB on webgpu")


def test_an_explanation_and_a_profile_keep_no_array_alive(cpu):
    x = lazy.asarray(np.ones(5000, np.float32))
    buffer, plan = weakref.ref(x._node.buffer), lazy.explain(x * 2)
    with lazy.profile() as profile:
        (x * 2).realize()
    del x
    assert (buffer(), plan.launches, profile.launches) == (None, 1, 1)


def test_explain_takes_only_tensors():
    with pytest.raises(TypeError, match="expected tensors"):
        lazy.explain(object())
    with pytest.raises(TypeError, match="explain what it returns"):
        lazy.explain(nn.ReLU())
