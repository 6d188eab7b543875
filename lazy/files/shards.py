"""Finds the safetensors files of a model, from its folder or its index as Hugging Face has them.

No link is resolved: in Hugging Face's cache, links lead to files whose names are only hashes.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from lazy.files.damage import naming_damage, require_contents

_USUAL_NAMES = ("model.safetensors", "model.safetensors.index.json")  # As transformers tries them.
_NUMBERED = re.compile(r"(.+)-(\d+)-of-(\d+)\.safetensors")
_MOST_NAMED = 10


class Shards(NamedTuple):
    files: list[Path]
    homes: dict[str, Path]  # The file of each tensor that an index lists.


def is_model(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() == ".json" or not (path.suffix or path.exists())


def shards_of(path: Path) -> Shards:
    shards = _in_folder(path) if path.is_dir() else _in_index(path)
    if missing := [file.name for file in shards.files if not file.exists()]:
        raise FileNotFoundError(f"cannot load {path}: it is missing {_listed(missing)}")
    return shards


def joined(shards: Shards, contents: Mapping[Path, Mapping[str, Any]]) -> dict[str, Any]:
    """All the files' tensors. If two have the same name, the index must say which is meant."""
    homes = dict(shards.homes)
    for name, file in homes.items():
        if name not in contents[file]:
            raise ValueError(f"{name!r} is not in {file.name}, where the index has it")
    for file, tensors in contents.items():
        for name in tensors:
            if homes.setdefault(name, file) != file and name not in shards.homes:
                raise ValueError(f"{name!r} is in both {homes[name].name} and {file.name}")
    return {name: contents[file][name] for name, file in homes.items()}


def _in_index(path: Path) -> Shards:
    with path.open("rb") as file, naming_damage(path):
        require_contents(file)
        try:
            index = json.load(file)
        except ValueError as error:
            raise ValueError(f"it is cut off, damaged or not JSON ({error})") from None
        if not isinstance(index, dict) or "weight_map" not in index:
            raise ValueError("it has no 'weight_map', so it is not an index of safetensors files")
        for name in index["weight_map"].values():
            if Path(name).is_absolute() or ".." in Path(name).parts:
                raise ValueError(f"its shard {name!r} is outside its folder")
            if Path(name).suffix != ".safetensors":
                raise ValueError(f"its shard {name!r} is not a .safetensors file")
        homes = {tensor: path.parent / name for tensor, name in index["weight_map"].items()}
    return Shards(list(dict.fromkeys(homes.values())), homes)


def _in_folder(folder: Path) -> Shards:
    # Hidden files are drafts, or what macOS leaves beside each file.
    names = sorted(each.name for each in folder.iterdir() if not each.name.startswith("."))
    files = [name for name in names if name.endswith(".safetensors")]
    indexes = [name for name in names if re.fullmatch(r".+\.safetensors\.index\..*json", name)]
    found = [name for name in _USUAL_NAMES if name in names][:1] or indexes or files
    if len(found) == 1 and found[0] not in files:
        return _in_index(folder / found[0])
    if numbered := found and _NUMBERED.fullmatch(found[0]):
        stem, number, count = numbered.groups()
        numbers = range(1, min(int(count), len(found) + _MOST_NAMED) + 1)
        series = [f"{stem}-{n:0{len(number)}}-of-{count}.safetensors" for n in numbers]
        if set(found) <= set(series):
            return Shards([folder / name for name in series], {})
    if len(found) == 1:
        return Shards([folder / found[0]], {})
    if found:
        raise ValueError(f"cannot load {folder}: pass one of its files {_listed(found)}")
    others = f", only {_listed(names)}" if names else ""
    raise FileNotFoundError(f"cannot load {folder}: it has no .safetensors file{others}")


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + ", and more" * (len(names) > _MOST_NAMED)
