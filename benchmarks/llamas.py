"""Gets a Llama-style model ready for a benchmark, and measures a process from outside.

The measuring process imports no engine, since a child's peak starts from its parent's.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

RANDOM_7B = "random-7B"
LLAMA_2_7B = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "vocab_size": 32000,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": False,
}
_SHARDS, _TOKENS = 8, 100_000


def in_own_process(module: str, *arguments: object, **settings: str) -> tuple[Any, float]:
    """The JSON that a module prints last, and its peak resident MB. Linux only."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | settings) as child:
        assert child.stdout
        printed = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise SystemExit(f"{' '.join(command)} failed")
    return json.loads(printed.splitlines()[-1]), usage.ru_maxrss * 1024 / 1e6


def prepared(model: str, scratch: Path) -> tuple[Path, Path]:
    """The model's folder, and an npy file of tokens for it."""
    (folder, tokens), _ = in_own_process("benchmarks.llamas", model, scratch)
    return Path(folder), Path(tokens)


def _write_random(folder: Path, config: dict[str, Any]) -> None:
    """Shards of bfloat16 weights, drawn as transformers draws those of a new model."""
    import lazy
    from examples.finetune_llama import Llama

    folder.mkdir(parents=True, exist_ok=True)
    shapes = {key: each.shape for key, each in Llama(config).state_dict().items()}
    index = {}
    for number, keys in enumerate(np.array_split(list(shapes), _SHARDS), 1):
        name, weights = f"model-{number:05}-of-{_SHARDS:05}.safetensors", {}
        for key in map(str, keys):
            shape = shapes[key]
            drawn = lazy.random.normal(shape) * 0.02 if len(shape) > 1 else lazy.ones(shape)
            weights["model." * (key != "lm_head.weight") + key] = drawn.astype(lazy.bfloat16)
        lazy.save(folder / name, weights)
        index |= dict.fromkeys(weights, name)
    listing = {"metadata": {}, "weight_map": index}
    (folder / "model.safetensors.index.json").write_text(json.dumps(listing))
    (folder / "config.json").write_text(json.dumps(config))


def _prepare(model: str, scratch: Path) -> tuple[Path, Path]:
    from pydoc_data.topics import topics

    from tokenizers import Tokenizer

    from examples.finetune_llama import folder_of

    name, _, layers = model.partition("/")
    if name == RANDOM_7B:
        if not ((folder := scratch / (name + layers)) / "config.json").exists():
            _write_random(folder, LLAMA_2_7B | {"num_hidden_layers": int(layers or 32)})
        tokens = np.random.default_rng(0).zipf(1.3, _TOKENS) % LLAMA_2_7B["vocab_size"]
    else:
        tokenizer = Tokenizer.from_file(str((folder := folder_of(model)) / "tokenizer.json"))
        tokens = np.array(tokenizer.encode("\n\n".join(topics.values())).ids)
    np.save(path := scratch / f"tokens-{os.getpid()}.npy", tokens)
    return folder, path


if __name__ == "__main__":
    print(json.dumps([str(each) for each in _prepare(sys.argv[1], Path(sys.argv[2]))]))
