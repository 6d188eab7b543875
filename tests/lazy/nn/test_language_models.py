"""Quantized weights, grouped-query attention with a cache, and moments of eight bits."""

import copy

import numpy as np
import pytest

import lazy
from lazy import nn
from lazy.scheduler.attempts import plans_for
from tests.budgets import held_bytes
from tests.optional import required
from tests.oracles import assert_close, assert_same, normal
from tests.pytorch import torch

CONFIG = {
    "vocab_size": 97,
    "hidden_size": 48,
    "intermediate_size": 70,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": True,
}
TOKENS = np.random.default_rng(0).integers(97, size=(2, 11))


def llama():
    lazy.random.seed(0)
    return required("examples.finetune_llama").Llama(CONFIG)


def linear(taken, made, dtype="float32"):
    layer = nn.Linear(taken, made)
    layer.load_state_dict({"weight": normal(made, taken), "bias": normal(made)})
    return layer.to(dtype=dtype)


@pytest.mark.parametrize(("bits", "group_size"), [(8, 32), (4, 32), (4, 7), (8, 1000)])
def test_each_weight_is_within_one_step_of_its_group(bits, group_size, host_device):
    layer, weight = linear(100, 13), normal(13, 100)
    layer.weight.data[3] = weight[3] = 0
    nn.quantize(layer, bits, group_size)
    for start in range(0, 100, group_size):
        group = np.s_[:, start : start + group_size]
        step = abs(weight[group]).max(1, keepdims=True) / 2 ** (bits - 1)
        error = abs(layer.weight.numpy()[group] - weight[group])
        assert (error <= 1.001 * step).all() and error.mean() <= 0.3 * step.mean()
    assert not layer.weight.requires_grad and [n for n, _ in layer.named_parameters()] == ["bias"]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("bits", [8, 4])
def test_adapters_train_through_weights_that_are_never_stored_as_floats(bits, dtype, cpu):
    model = nn.Sequential(linear(320, 515, dtype), nn.Tanh(), linear(515, 300, dtype))
    nn.add_lora(model, "0", rank=3)
    nn.quantize(model, bits)
    x = normal(21, 320) / 30
    model(x).sum().backward()
    (scheduled,) = plans_for([model[0].lora_B.grad._node])
    assert max(slot.nbytes for slot in scheduled.executable.plan.slots) < 1.1 * 320 * 515

    first, second, bias, narrow = (
        each.detach().astype("float64").numpy()
        for each in (model[0].weight, model[2].weight, model[0].bias, model[0].lora_A)
    )
    slope = (1 - np.tanh(x @ first.T + bias) ** 2) * second.sum(0)
    assert_close(
        model[0].lora_B.grad, slope.T @ (x @ narrow.T), 1e-4 if dtype == "float32" else 1e-2
    )


@pytest.mark.parametrize("bits", [8, 4])
def test_short_rows_are_not_padded_to_a_long_group(bits):
    assert nn.quantize(linear(10, 13), bits, 128).quantized.codes.nbytes == 13 * 10 * bits // 8


def test_four_bits_are_decoded_on_every_device(device):
    layer, x = linear(70, 13), normal(5, 70)
    decoded = nn.quantize(layer, 4).weight.numpy()
    assert abs(decoded - normal(13, 70)).max() <= abs(decoded).max() / 8
    assert_close(layer(x).detach(), x @ np.float64(decoded).T + normal(13))


def test_only_frozen_weights_are_taken_once_any_is():
    model = nn.Sequential(linear(8, 8).requires_grad_(False), linear(8, 8))
    for _ in range(2):
        nn.quantize(model)
        assert model[0].quantized is not None and model[1].weight.requires_grad


def test_a_quantized_model_stays_tied_and_saves_and_loads(tmp_path):
    model, other = nn.quantize(llama(), 4), nn.quantize(llama(), 4)
    assert model.lm_head.quantized is model.embed_tokens.quantized
    assert_same(model.embed_tokens(TOKENS), model.lm_head.weight.numpy()[TOKENS])
    nn.init.zeros_(other.lm_head.quantized.scales)
    lazy.save(tmp_path / "model.safetensors", model.state_dict())
    other.load_state_dict(lazy.load(tmp_path / "model.safetensors"))
    with lazy.no_grad():
        expected = model(TOKENS).numpy()
        for each in other, copy.deepcopy(model), lazy.jit(model):
            assert_close(each(TOKENS), expected)
    with pytest.raises(ValueError, match="shape"):
        nn.quantize(llama(), 8).load_state_dict(model.state_dict())


def test_a_decoded_weight_refuses_writes_but_can_be_replaced_or_merged():
    model = nn.quantize(nn.Sequential(linear(40, 9)))
    decoded = model[0].weight.numpy()
    with pytest.raises(ValueError, match="would be lost"):
        model[0].weight[0] = 1
    nn.add_lora(model, "0")
    nn.merge_lora(model)
    np.testing.assert_array_equal(model[0].weight, decoded)
    nn.quantize(model)[0].weight = nn.Parameter(normal(9, 40))
    assert list(model.state_dict()) == ["0.bias", "0.weight"]


@pytest.mark.parametrize(
    "arguments", [{"bits": 3}, {"bits": 8.0}, {"group_size": 0}, {"model": nn.ReLU()}], ids=str
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(ValueError):
        nn.quantize(**{"model": linear(4, 4)} | arguments)


@pytest.mark.parametrize("capacity", [None, 14])
def test_llama_gives_the_logits_of_transformers_with_a_cache_or_without(cpu, capacity):
    transformers, model = required("transformers"), llama()
    twin = transformers.LlamaForCausalLM(transformers.LlamaConfig(**CONFIG))
    weights = {key: torch.tensor(each.numpy()) for key, each in model.state_dict().items()}
    twin.model.load_state_dict({key: each for key, each in weights.items() if "lm_head" not in key})
    expected, cache = twin(torch.tensor(TOKENS)).logits.detach().numpy(), nn.KVCache(capacity)
    with lazy.no_grad():
        assert_close(model(TOKENS), expected, 1e-4)
        pieces = [model(each, cache) for each in np.split(TOKENS, [6, 7], axis=1)]
    assert_close(lazy.concat(pieces, 1), expected, 1e-4)
    assert cache.length == 11


def test_a_cache_with_a_capacity_lets_jit_replay_each_token(cpu):
    model, cache = llama(), nn.KVCache(11)
    step = lazy.jit(lambda tokens: model(tokens, cache))
    with lazy.no_grad():
        pieces = [step(each) for each in np.split(TOKENS, range(4, 11), axis=1)]
        assert_close(lazy.concat(pieces, 1), model(TOKENS).numpy(), 1e-4)
        assert step.replays >= 5
        with pytest.raises(IndexError, match="11"):
            step(TOKENS[:, :1])
    assert cache.length == 11


@pytest.mark.parametrize("lengths", [(5,), (3, 2), (4, 1)])
def test_a_full_cache_refuses_more_and_keeps_what_it_has(lengths):
    attention, cache = nn.GroupedQueryAttention(16, 4, 2), nn.KVCache(4)
    with lazy.no_grad(), pytest.raises(IndexError, match="4"):
        for length in lengths:
            attention(lazy.asarray(normal(1, length, 16)), cache=cache).numpy()
    assert cache.length == sum(lengths[:-1])


def test_padding_and_gradients_are_the_same_with_a_capacity(host_device):
    attention, is_real = nn.GroupedQueryAttention(16, 4, 2), np.arange(9) >= [[0], [2]]

    def output_and_gradient(cache):
        x, outputs = lazy.asarray(normal(2, 7, 16), requires_grad=True), []
        for start, stop in (0, 4), (4, 5), (5, 7):
            mask = is_real if cache.capacity else is_real[:, :stop]
            outputs.append(attention(x[:, start:stop], cache=cache, key_mask=mask))
        lazy.square(output := lazy.concat(outputs, 1)[:, 2:]).sum().backward()
        return output.detach().numpy(), x.grad.numpy()

    for pair in zip(*map(output_and_gradient, (nn.KVCache(9), nn.KVCache())), strict=True):
        np.testing.assert_allclose(*pair, atol=1e-5)


@pytest.mark.parametrize("capacity", [None, 6])
@pytest.mark.parametrize("copied", [copy.copy, copy.deepcopy])
def test_a_copy_of_a_cache_continues_the_text_by_itself(capacity, copied):
    attention, cache = nn.GroupedQueryAttention(16, 4, 2), nn.KVCache(capacity)
    x = lazy.asarray(normal(2, 5, 16))
    with lazy.no_grad():
        attention(x[:, :3], cache=cache)
        branches = [(attention, copied(cache)), copy.deepcopy((attention, cache))]
        attention(x[:, :2], cache=cache)
        for layer, own in branches:
            assert_close(layer(x[:, 3:], cache=own), attention(x)[:, 3:].numpy(), 1e-5)
    assert cache.length == 5
    own, layer = copy.deepcopy((cache, attention))
    with pytest.raises(ValueError, match="other layers"):
        layer(x[:, :1], cache=own)


def test_a_cache_refuses_a_bad_capacity_and_another_batch():
    for capacity, error in (0, ValueError), (2.5, TypeError):
        with pytest.raises(error):
            nn.KVCache(capacity)
    attention, cache = nn.GroupedQueryAttention(16, 4, 2), nn.KVCache(4)
    attention(lazy.ones((3, 1, 16)), cache=cache)
    with pytest.raises(ValueError, match="do not continue"):
        attention(lazy.ones((1, 1, 16)), cache=cache)


def test_padding_is_hidden():
    attention, x = nn.GroupedQueryAttention(16, 4, 2), lazy.asarray(normal(1, 7, 16))
    rotary, is_real = nn.RotaryEmbedding(4), np.arange(7)[None] >= 2
    with lazy.no_grad():
        padded = attention(x, rotary(np.arange(7)[None] - 2), key_mask=is_real)
        assert_close(padded[:, 2:], attention(x[:, 2:], rotary(np.arange(5))).numpy())


def test_a_mask_that_misses_the_cached_keys_is_refused_and_the_cache_kept():
    attention, cache = nn.GroupedQueryAttention(16, 4, 2), nn.KVCache()
    attention(lazy.asarray(normal(1, 7, 16)), cache=cache)
    for mask, error in (np.ones((1, 1), bool), ValueError), (np.ones((1, 8), int), TypeError):
        with pytest.raises(error, match="key_mask"):
            attention(lazy.asarray(normal(1, 1, 16)), cache=cache, key_mask=mask)
    assert cache.length == 7


def test_a_rotation_needs_heads():
    with pytest.raises(ValueError, match="heads"):
        nn.RotaryEmbedding(8)(np.zeros((2, 6))).apply(lazy.ones((2, 6, 8)))


@pytest.mark.parametrize("mask_heads", [1, 6])
def test_shared_keys_are_those_of_pytorch(mask_heads):
    arrays = normal(2, 6, 5, 4), normal(2, 3, 7, 4), normal(2, 3, 7, 9), normal(2, mask_heads, 5, 7)
    ours, theirs = (
        each.nn.functional.scaled_dot_product_attention(*map(each.asarray, arrays), enable_gqa=True)
        for each in (lazy, torch)
    )
    assert_close(ours, theirs.numpy())


def trained(steps, bits, state=None, is_jitted=False):
    """Gradients that shrink a thousandfold, and differ as much within a block."""
    weight = nn.Parameter(np.zeros((30, 43), np.float32) if state is None else state[0])
    optimizer = lazy.optim.AdamW([weight], 0.01, (0.9, 0.99), state_bits=bits)
    if state is not None:
        optimizer.load_state_dict(state[1])

    def step(gradient):
        (weight * gradient).sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    step = lazy.jit(step) if is_jitted else step
    for number in steps:
        noisy = (normal(30, 43) + normal(30, 43, seed=number + 1)) * np.logspace(0, -3, 43)
        step(lazy.asarray(np.float32(noisy * 0.98**number)))
    return weight.detach().numpy(), optimizer.state_dict()


def test_eight_bit_moments_follow_exact_ones(cpu):
    (ours, state), (exact, _) = trained(range(350), 8, is_jitted=True), trained(range(350), 32)
    assert np.linalg.norm(ours - exact) < 0.07 * np.linalg.norm(exact)  # Noise, and no bias.
    assert abs((ours * exact).sum() / (exact * exact).sum() - 1) < 0.01
    kept = [each for each in state["state"][0].values() if isinstance(each, lazy.Tensor)]
    assert sum(each.nbytes for each in kept) < 2.1 * exact.size


def test_eight_bit_moments_resume_bit_for_bit(cpu):
    resumed, whole = trained(range(3, 6), 8, trained(range(3), 8)), trained(range(6), 8)
    np.testing.assert_array_equal(resumed[0], whole[0])
    with pytest.raises(ValueError, match="exp_avg_scales"):
        trained([], 32, whole)


def moved_by(gradients, bits):
    weight = nn.Parameter(np.zeros(256, np.float32))
    optimizer = lazy.optim.Adam([weight], 1.0, state_bits=bits)
    for gradient in gradients:
        weight.grad = lazy.asarray(gradient)
        optimizer.step()
    return weight.detach().numpy()


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e21])
def test_a_gradient_that_overflows_spares_the_rest_of_its_block(bad):
    gradients = normal(4, 256)
    gradients[1, 0] = bad
    np.testing.assert_allclose(moved_by(gradients, 8)[1:], moved_by(gradients, 32)[1:], atol=0.2)


def test_a_tiny_gradient_beside_a_large_one_moves_no_further_for_it():
    gradients = np.tile(np.float32([10] + [1e-14] * 255), (20, 1))
    assert (abs(moved_by(gradients, 8)) <= 1.001 * abs(moved_by(gradients, 32))).all()


def test_a_step_of_an_odd_size_stores_no_moments_as_floats(cpu):
    weight = nn.Parameter(normal(301, 703))
    optimizer = lazy.optim.Adam([weight], state_bits=8)
    for _ in range(2):
        weight.grad = lazy.asarray(normal(301, 703, seed=1))
        with lazy.profile() as profile:
            optimizer.step()
            weight.realize()
    assert "1 launch in" in str(profile)


def test_codes_that_exceed_the_budget_go_from_one_file_to_another(tmp_path, cpu):
    def new():
        return nn.Sequential(*(nn.Linear(512, 512, bias=False) for _ in range(12)))

    x = np.ones((2, 512), np.float32)
    first, second = tmp_path / "floats.safetensors", tmp_path / "codes.safetensors"
    lazy.save(first, (model := new()).state_dict())
    expected = nn.quantize(model)(x).tolist()
    del model
    with lazy.memory_budget(held_bytes() + 2_000_000):
        (model := new()).load_state_dict(lazy.load(first))
        lazy.save(second, nn.quantize(model).state_dict())
        model.load_state_dict(lazy.load(second))
        np.testing.assert_allclose(model(x).tolist(), expected, rtol=1e-4, atol=1e-8)


def test_the_first_step_with_moments_of_eight_bits_needs_no_more_than_later_ones(cpu):
    model = nn.Sequential(*(nn.Linear(256, 256, bias=False) for _ in range(8)))
    lazy.realize(list(model.parameters()))
    optimizer, peaks = lazy.optim.AdamW(model.parameters(), state_bits=8), []
    for _ in range(3):
        with lazy.profile() as profile:
            (loss := model(lazy.ones((4, 256), lazy.float32)).sum()).backward()
            optimizer.step()
            optimizer.zero_grad()
            loss.item()
        peaks.append(profile.peak_bytes)
    assert peaks[0] <= 1.02 * peaks[-1]
