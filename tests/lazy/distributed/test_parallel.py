"""Data-parallel training on real processes, against one process with the same global batches."""

import json
import re
from pathlib import Path

import pytest

from tests.lazy.distributed.launch import run, succeed
from tests.lazy.distributed.training_runs import RUNS

ON_BOTH = ["even", "uneven", "sharded", "sharded and resumed"]
NAMES = {
    None: list(RUNS),
    2: [*ON_BOTH, "jitted", "rank 0 on a budget"],
    3: [*ON_BOTH, "an empty shard", "sharded LAMB", "accumulated and clipped"],
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    known = {}

    def on(ranks):
        if ranks not in known:
            path = tmp_path_factory.mktemp("ranks") / "run.safetensors"
            script = Path(__file__).with_name("training_runs.py")
            output = succeed(ranks, script, path, *NAMES[ranks], timeout=300)
            known[ranks] = json.loads(output.splitlines()[-1])
        return known[ranks]

    return on


@pytest.mark.parametrize(("ranks", "name"), [(n, name) for n in (2, 3) for name in NAMES[n]])
def test_ranks_follow_the_loss_curve_of_one_process(ranks, name, results):
    alone, together = results(None)[name], results(ranks)[name]
    assert together["losses"] == pytest.approx(alone["losses"], abs=1e-4)
    assert alone["losses"][-1] < alone["losses"][0] - 0.5
    assert together["drift"] == 0


@pytest.mark.parametrize("ranks", [2, 3])
def test_sharded_state_takes_one_ranks_share_of_the_memory(ranks, results):
    (whole,) = results(None)["even"]["state bytes"]
    assert results(ranks)["even"]["state bytes"] == [whole] * ranks != [0] * ranks
    for name in ("sharded", "sharded and resumed"):
        assert results(ranks)[name]["state bytes"] == pytest.approx([whole / ranks] * ranks, 0.01)


@pytest.mark.parametrize("ranks", [2, 3])
def test_sharded_state_resumes_bit_for_bit(ranks, results):
    assert results(ranks)["sharded and resumed"]["losses"] == results(ranks)["sharded"]["losses"]


def test_jit_replays_a_step_with_its_collectives(results):
    assert results(2)["jitted"]["calls"] <= 4


def test_the_rank_on_a_budget_had_another_plan(results):
    assert results(2)["rank 0 on a budget"]["launches"] > 1.5 * results(2)["sharded"]["launches"]


MODEL = """
import lazy
from lazy import distributed as d, nn
model = nn.Sequential(*(nn.Linear(64, 64) for _ in range(6)), nn.BatchNorm1d(64))
model[0].weight.requires_grad = False
model[-1].running_mean += d.rank()
optimizer = lazy.optim.SGD(list(model.parameters())[1:], lr=0.1)
d.data_parallel(optimizer, model, bucket_size="16kB")
x = lazy.random.normal((32, 64)).realize()
"""


def test_ranks_start_alike_and_buckets_travel_during_the_backward_pass():
    script = """
for each in model.state_dict().values():
    copies = d.all_gather(each[None]).numpy()
    assert (copies[0] == copies[1]).all()
with lazy.use_device("cpu"):
    (model(x) ** 3).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    if d.rank() == 0:
        plan = lazy.explain(list(model.parameters()))
        print(*(each.name for each in plan.kernels), sep="; ")
"""
    steps = succeed(2, "-c", MODEL + script).strip().split("; ")
    starts, waits, products = (
        [place for place, name in enumerate(steps) if name.startswith(kind)]
        for kind in ("all_reduce", "wait for", "matmul")
    )
    assert len(starts) == len(waits) == 6
    for start, wait in list(zip(starts, waits, strict=True))[:4]:
        assert any(start < place < wait for place in products), steps


def test_a_step_holds_only_a_few_buckets_and_sharding_lowers_its_peak():
    script = """
import sys, lazy
from lazy import distributed as d, nn
model = nn.Sequential(*(nn.Linear(256, 256, bias=False) for _ in range(16)))
optimizer = lazy.optim.AdamW(model.parameters())
d.data_parallel(optimizer, shard_state=sys.argv[1] == "sharded", bucket_size="100kB")
for _ in range(2):
    with lazy.use_device("cpu"), lazy.profile() as profile:
        (loss := model(lazy.ones((4, 256))).sum()).backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()
d.rank() or print(profile.peak_bytes / sum(each.nbytes for each in model.parameters()))
"""
    # In sizes of the model. Weights and moments are 3, or 2 if sharded; all gradients would be 1.
    assert float(succeed(2, "-c", script, "whole")) < 3.5
    assert float(succeed(2, "-c", script, "sharded")) < 3


def test_ranks_that_used_different_layers_are_told_so():
    script = "model[d.rank() + 1](x).sum().backward(); optimizer.step(); d.barrier()"
    status, output = run(2, "-c", MODEL + script)
    assert status != 0
    assert re.search(r"rank 1: all_reduce of gradients after 0 steps, for 2 parameters", output)
