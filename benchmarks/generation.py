"""Times a Llama-style model as it writes with quantized weights, beside llama.cpp at equal bits.

Each token reads every weight once, so the machine's bandwidth is the limit. For the peer, put
`llama-bench` on the PATH, and install the `gguf` package to write its file.
"""

from __future__ import annotations

import argparse
import json
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

import lazy
from benchmarks.machine import peak_gigabytes
from examples.finetune_llama import Llama, folder_of, pretrained
from lazy.devices.registry import device_named

TOKENS, WARM_UP = 32, 8


@lazy.no_grad()
def seconds_a_token(model: Llama, is_jitted: bool) -> float:
    cache = lazy.nn.KVCache(WARM_UP + TOKENS if is_jitted else None)

    def likeliest(tokens: np.ndarray) -> lazy.Tensor:
        return model(tokens, cache)[0, -1].argmax()

    token, step, times = 1, lazy.jit(likeliest) if is_jitted else likeliest, []
    for _ in range(WARM_UP + TOKENS):
        start = time.perf_counter()
        token = step(np.array([[token]])).item()
        times.append(time.perf_counter() - start)
    return statistics.median(times[WARM_UP:])


def write_gguf(folder: Path, path: Path, bits: int) -> None:
    """For timing only: it has no vocabulary, and its heads are not in llama.cpp's order."""
    import gguf

    config, file = json.loads((folder / "config.json").read_text()), gguf.GGUFWriter(path, "llama")
    file.add_context_length(config["max_position_embeddings"])
    file.add_embedding_length(config["hidden_size"])
    file.add_feed_forward_length(config["intermediate_size"])
    file.add_block_count(layers := config["num_hidden_layers"])
    file.add_head_count(config["num_attention_heads"])
    file.add_head_count_kv(config["num_key_value_heads"])
    file.add_layer_norm_rms_eps(config["rms_norm_eps"])
    file.add_vocab_size(config["vocab_size"])
    file.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    kind = gguf.GGMLQuantizationType[f"Q{bits}_0"]
    for key, weight in lazy.load(folder).items():
        name, floats = names.get_name(key, [".weight"]), weight.astype(lazy.float32).numpy()
        if weight.ndim == 1:
            file.add_tensor(name, floats)
        else:
            file.add_tensor(name, gguf.quantize(floats, kind), raw_dtype=kind)
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()


def llama_cpps_seconds(path: Path) -> float:
    threads = device_named("cpu").pool.size  # type: ignore[attr-defined]
    options = f"-p 0 -n {TOKENS} -r 3 -t {threads} -o json".split()
    printed = subprocess.check_output(["llama-bench", "-m", path, *options])
    return float(1 / max(json.loads(printed)[0]["samples_ts"]))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.generation", description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B", help="a name or a folder")
    parser.add_argument("--bits", type=int, choices=[4, 8], default=8)
    options = parser.parse_args()
    model = lazy.nn.quantize(pretrained(folder := folder_of(options.model)), options.bits)
    weights = {id(each): each for each in (*model.parameters(), *model.buffers())}.values()
    lazy.realize(list(weights))
    gigabytes, bandwidth = sum(each.nbytes for each in weights) / 1e9, peak_gigabytes()
    times = {
        name: min(seconds_a_token(model, is_jitted) for _ in range(3))
        for name, is_jitted in (("lazy, under jit", True), ("lazy, plain calls", False))
    }
    if shutil.which("llama-bench"):
        with tempfile.TemporaryDirectory() as scratch:
            write_gguf(folder, path := Path(scratch, "model.gguf"), options.bits)
            times["llama.cpp"] = llama_cpps_seconds(path)
    print(f"The weights take {gigabytes:.2f} GB, and the machine moves {bandwidth:.1f} GB/s.\n")
    print("| | A token, ms | Share of the bandwidth |\n|---|--:|--:|")
    for engine, seconds in times.items():
        print(f"| {engine} | {1e3 * seconds:.1f} | {gigabytes / seconds / bandwidth:.0%} |")


if __name__ == "__main__":
    main()
