"""The training examples run as a user would run them, on small models in folders."""

import json
import re
import sys

import pytest

import lazy
from tests.optional import required

tokenizers = required("tokenizers")
classify_image, finetune_gpt2, train_digits = (
    required(f"examples.{name}") for name in ("classify_image", "finetune_gpt2", "train_digits")
)


@pytest.fixture
def run(monkeypatch, capsys):
    def run(example, *arguments):
        monkeypatch.setattr(sys, "argv", ["example", *map(str, arguments)])
        example.main()
        return capsys.readouterr().out

    return run


@pytest.fixture
def tiny_gpt2(tmp_path):
    """Arguments that fine-tune a random model of ten letters on a text that repeats them."""
    sizes = {"n_embd": 16, "n_head": 2, "n_layer": 1, "n_positions": 16, "vocab_size": 10}
    config = sizes | {"model_type": "gpt2", "layer_norm_epsilon": 1e-5}
    letters = {
        "type": "BPE",
        "vocab": {each: n for n, each in enumerate("abcdefghij")},
        "merges": [],
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "tokenizer.json").write_text(json.dumps({"version": "1.0", "model": letters}))
    (tmp_path / "text").write_text("abcdefghij" * 30)
    lazy.random.seed(0)
    lazy.save(tmp_path / "model.safetensors", finetune_gpt2.GPT2(config).state_dict())
    return [
        tmp_path / "text",
        "--model",
        tmp_path,
        "--context",
        16,
        "--prompt",
        "ab",
        "--sample",
        20,
    ]


def test_gpt2_learns_and_is_saved_where_it_can_be_loaded(run, tiny_gpt2, tmp_path):
    printed = run(
        finetune_gpt2, *tiny_gpt2, "--steps", 60, "--lr", 0.03, "--save", tmp_path / "new"
    )
    before, after = map(float, re.search(r"loss: (\S+) before, (\S+) after", printed).groups())
    assert after < 0.1 < before
    again = run(finetune_gpt2, *tiny_gpt2, "--steps", 0, "--model", tmp_path / "new")
    assert printed.endswith(again)
    assert "cdefgh" in again.replace(" ", "")


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json", "config.json"])
def test_a_cut_off_file_is_named(name, run, tiny_gpt2, tmp_path):
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-9])
    with pytest.raises(SystemExit, match=name):
        run(finetune_gpt2, *tiny_gpt2)


def test_a_context_that_is_too_long_is_refused(run, tiny_gpt2):
    with pytest.raises(SystemExit, match="at most 16"):
        run(finetune_gpt2, *tiny_gpt2, "--context", 17)


def test_pictures_are_classified_by_a_model_in_a_folder(run, tmp_path):
    settings = {"input_size": [3, 32, 32], "crop_pct": 0.9, "mean": [0.5] * 3, "std": [0.2] * 3}
    config = {"num_classes": 2, "pretrained_cfg": settings, "id2label": {"1": "flower"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    state = classify_image.ResNet18(2).state_dict() | {"fc.bias": lazy.asarray([0.0, 30.0])}
    lazy.save(tmp_path / "model.safetensors", state)
    arguments = ["--model", tmp_path, "--labels", tmp_path]
    assert run(classify_image, *arguments).split()[-5:] == [
        "100.0%",
        "flower",
        "0.0%",
        "class",
        "0",
    ]
    with pytest.raises(SystemExit, match=r"config\.json"):
        run(classify_image, *arguments, tmp_path / "config.json")


def test_the_digits_are_learnt(run):
    assert float(re.findall(r"accuracy (\S+)%", run(train_digits, "--epochs", 3))[-1]) > 96
