"""Modules own their state: names, saving, loading, freezing, tying, casting and hooks."""

import copy

import numpy as np
import pytest

import lazy
from lazy import nn
from lazy.nn import functional as F
from tests.oracles import assert_close, assert_same, normal


class Tied(nn.Module):
    def __init__(self):
        self.embedding, self.norm = nn.Embedding(9, 4), nn.BatchNorm1d(4)
        self.head = nn.Linear(4, 9, bias=False)
        self.head.weight = self.embedding.weight
        self.register_buffer("scratch", np.ones(2), persistent=False)

    def forward(self, tokens):
        return self.head(self.norm(self.embedding(tokens)))


def values_of(module):
    return {key: value.tolist() for key, value in module.state_dict().items()}


def test_state_has_pytorchs_keys_and_is_a_snapshot():
    model = Tied()
    state, before = model.state_dict(), values_of(model)
    norm = ["weight", "bias", "running_mean", "running_var", "num_batches_tracked"]
    assert list(state) == ["embedding.weight", *(f"norm.{name}" for name in norm), "head.weight"]
    model(np.arange(9)).max().backward()
    lazy.optim.SGD(model.parameters(), 1).step()
    assert values_of(model) != before
    model.load_state_dict(state)
    assert values_of(model) == before


def test_a_tied_weight_stays_tied_and_needs_one_name():
    model, state = copy.deepcopy(Tied()), Tied().state_dict()
    del state["head.weight"]
    assert model.load_state_dict(state) == ([], [])
    assert model.head.weight is model.embedding.weight
    assert model.head.weight.requires_grad
    assert_same(model.head.weight, state["embedding.weight"].numpy())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("norm.bias"), "missing key 'norm.bias'"),
        (lambda state: state.update(extra=np.ones(1)), "unexpected key 'extra'"),
        (lambda state: state.update({"head.weight": np.ones((4, 9))}), r"'head.weight'.*\(4, 9\)"),
        (lambda state: state.update({"norm.bias": "text"}), "'norm.bias' is not an array"),
        (lambda state: state.update({"norm.bias": None}), "'norm.bias' is not an array"),
        (lambda state: state.update({"norm.num_batches_tracked": 0.5}), "tracked' holds float64"),
    ],
)
def test_a_bad_entry_is_named_and_nothing_is_loaded(change, message):
    model, state = Tied(), Tied().state_dict()
    before = values_of(model)
    change(state)
    with pytest.raises(ValueError, match=message):
        model.load_state_dict(state)
    assert values_of(model) == before


def test_loading_loosely_reports_what_did_not_match():
    layer = nn.Linear(2, 2)
    assert layer.load_state_dict({"bias": [1, 2], "gain": 3}, strict=False) == (
        ["weight"],
        ["gain"],
    )
    assert_same(layer.bias, np.float32([1, 2]))


def test_no_work_is_planned_for_frozen_layers(cpu):
    model = nn.Sequential(nn.Linear(40, 40), nn.Linear(40, 40))
    frozen, optimizer = (
        values_of(model[0].requires_grad_(False)),
        lazy.optim.AdamW(model.parameters()),
    )
    with lazy.profile() as profile:
        (loss := (model(normal(30, 40)) ** 2).sum()).backward()
        optimizer.step()
        loss.item()
    assert sum("matmul" in event.name for event in profile.events) == 2 + 1
    assert values_of(model[0]) == frozen


def test_casting_keeps_parameters_identity_and_integers():
    model = Tied()
    weight = model.head.weight
    assert model.bfloat16().head.weight is weight
    assert {str(each.dtype) for each in model.state_dict().values()} == {
        "bfloat16",
        "float32",
        "int64",
    }
    assert model(np.arange(9)).dtype == model.norm.weight.dtype == lazy.bfloat16
    assert model.to("cpu", lazy.float64).head.weight.device == "cpu"
    assert weight.requires_grad


def test_containers_own_and_renumber_their_members():
    layers = nn.ModuleList([nn.Linear(1, 1, bias=False), nn.ReLU()])
    layers.insert(0, nn.PReLU())
    del layers[1]
    layers.append(nn.ModuleDict({"a": nn.ParameterList([nn.Parameter(1.0)])}))
    layers[1] = nn.ParameterDict({"b": nn.Parameter(2.0)})
    assert list(layers.state_dict()) == ["0.weight", "1.b", "2.a.0"]
    assert (len(layers), "a" in layers[-1], type(layers[1:])) == (3, True, nn.ModuleList)
    assert "(0): PReLU(weight=float32[1])" in repr(layers)
    with pytest.raises(TypeError, match="function"):
        layers.append(F.relu)
    with pytest.raises(ValueError, match="'keys'"):
        nn.ModuleDict({"keys": nn.ReLU()})


def test_a_list_counts_and_indexes_members_that_change_as_attributes():
    first, second, third = (nn.Tanh() for _ in range(3))
    layers = nn.Sequential({"a": first, "b": second})
    twin = copy.copy(layers)
    layers.a, layers.c, layers.width = None, third, 4
    assert len(layers) == 2 and [layers[0], layers[-1]] == [second, third]
    layers.a = first
    del layers.b
    assert [layers[n] for n in range(len(layers))] == list(layers) == [first, third]
    assert [twin[n] for n in range(len(twin))] == [first, second]


def test_indexing_and_appending_do_not_search_the_members(monkeypatch):
    layers, named = nn.ModuleList([nn.Tanh()]), nn.ModuleDict({"a": nn.Tanh()})
    monkeypatch.delattr(nn.Module, "_own")
    layers.append(named)
    assert len(layers) == 2 and layers[1] is named and "a" in named
    assert layers.get_submodule("1.a") is named["a"]


def test_hooks_see_and_change_a_call_until_they_are_removed():
    layer, x = nn.ReLU(), lazy.asarray([-1.0, 2.0], "float32")
    before = layer.register_forward_pre_hook(lambda module, args: -args[0])
    with layer.register_forward_hook(lambda module, args, output: output + args[0]):
        assert layer(x).tolist() == [2, -2]
    before.remove()
    assert layer(x).tolist() == [0, 2]


def test_lora_starts_as_the_model_trains_little_and_merges_back(cpu):
    model, x = nn.TransformerEncoderLayer(16, 2, 24, dropout=0), lazy.asarray(normal(5, 3, 16))
    keys, before = list(model.state_dict()), model(x).numpy()
    nn.add_lora(model, ["linear1", "self_attn.out_proj"], rank=2, alpha=4)
    assert_close(model(x), before)
    assert sum(each.size for each in model.parameters() if each.requires_grad) == 2 * (40 + 32)
    model(x).max().backward()
    lazy.optim.SGD(model.parameters(), 1).step()
    after = model(x).numpy()
    nn.merge_lora(model)
    assert abs(after - before).max() > 0.01
    assert_close(model(x), after)
    assert list(model.state_dict()) == keys
    with pytest.raises(ValueError, match="'inear1'"):
        nn.add_lora(model, ["inear1"])


def test_dropout_of_channels_keeps_or_drops_each_whole(cpu):
    lazy.random.seed(0)
    kept = nn.Dropout2d(0.2)(np.ones((40, 50, 3, 3), np.float32)).numpy()
    assert set(kept.mean((2, 3)).ravel()) == {0, 1.25}
    assert abs(kept.mean() - 1) < 0.05


def test_statistics_cannot_change_inside_vmap():
    norm = nn.BatchNorm1d(4)
    before = values_of(norm)
    with pytest.raises(TypeError, match="eval"):
        lazy.vmap(norm)(lazy.asarray(normal(2, 3, 4)))
    assert values_of(norm) == before


def test_an_activation_that_is_kept_in_a_buffer_still_passes_gradients():
    class Remembering(nn.Module):
        def forward(self, x):
            self.last = x = x * 3
            return x

    layer, x = Remembering(), nn.Parameter([1.0])
    layer.register_buffer("last", lazy.zeros(1, "float32"))
    layer(x).sum().backward()
    assert x.grad.tolist() == layer.state_dict()["last"].tolist() == [3]


IMAGE = np.ones((2, 3, 5, 5), np.float32)


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("3 channels", lambda: nn.Conv2d(4, 4, 3)(IMAGE)),
        (r"window of \(7, 7\).*\(5, 5\)", lambda: nn.Conv2d(3, 4, 7)(IMAGE)),
        ("1 spatial", lambda: nn.Conv1d(3, 4, 3)(IMAGE)),
        ("2 groups", lambda: nn.Conv2d(3, 4, 3, groups=2)),
        ("stride", lambda: nn.Conv2d(3, 4, 3, stride=0)),
        ("same", lambda: nn.Conv2d(3, 4, 3, 2, "same")),
        ("output_padding", lambda: nn.ConvTranspose2d(3, 4, 3, 2, output_padding=2)(IMAGE)),
        ("half a window", lambda: F.max_pool2d(IMAGE, 2, padding=2)),
        ("either size", lambda: F.interpolate(IMAGE)),
        ("'linear'", lambda: F.interpolate(IMAGE, 3, mode="linear")),
        ("4 channels", lambda: nn.BatchNorm2d(4)(IMAGE)),
        ("one value", lambda: nn.BatchNorm1d(3)(IMAGE[:1, :, 0, 0])),
        (r"\(1, 3, 4\)", lambda: nn.GRU(5, 4)(IMAGE[0, :, :3], np.ones((3, 4)))),
        (r"\(5, 1\).*\(5,\)", lambda: F.mse_loss(np.ones((5, 1)), np.ones(5))),
        ("probabilities", lambda: F.binary_cross_entropy(IMAGE * 2, IMAGE).item()),
        ("'avg'", lambda: F.l1_loss(IMAGE, IMAGE, reduction="avg")),
    ],
)
def test_a_mistake_is_named_where_it_is_made(message, call):
    with pytest.raises(ValueError, match=message):
        call()
