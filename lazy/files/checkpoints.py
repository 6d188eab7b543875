"""Everything that a training run needs to go on, in one file: tensors, and JSON for the rest."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lazy import random, trees
from lazy.devices.shortage import retried
from lazy.devices.watched_files import WatchedFile, file_under
from lazy.files.damage import naming_damage
from lazy.files.mapping import Arrays
from lazy.files.tensors import PathLike, as_loaded, opened, save
from lazy.functions.creation import asarray
from lazy.graph.dtypes import is_weak, weak
from lazy.scheduler.lock import lock
from lazy.scheduler.ownership import has_room_for
from lazy.scheduler.reading import reading
from lazy.tensor import Tensor

FORMAT_VERSION = 1
_MANIFEST = "lazy.checkpoint"  # The JSON, as a tensor of bytes, so that it has a checksum too.


def save_checkpoint(path: PathLike, /, **parts: Any) -> None:
    """Saves the parts and the state of `lazy.random`, as `save` does: whole or not at all.

    A part is anything with a `state_dict`, a NumPy generator, or plain data: tensors, arrays,
    numbers, strings and None, in lists, tuples and dicts.
    """
    tensors: dict[str, Any] = {_MANIFEST: None}
    with lock:  # No other thread takes a step between one part and the next.
        encoded = {name: _encoded(state_of(part), name, tensors) for name, part in parts.items()}
        manifest = {"version": FORMAT_VERSION, "random": random.get_state(), "parts": encoded}
    text = json.dumps(manifest, default=float)  # For floats that a jitted function has stored.
    tensors[_MANIFEST] = np.frombuffer(text.encode(), np.uint8)
    save(path, tensors)


def load_checkpoint(path: PathLike, /, **objects: Any) -> dict[str, Any]:
    """Restores the objects, by their names, and `lazy.random`. Gives the parts not asked for.

    If the file is damaged or does not fit one of the objects, none of them changes.
    """
    for name, each in objects.items():
        if not (hasattr(each, "load_state_dict") or isinstance(each, np.random.Generator)):
            raise TypeError(f"{name} cannot be restored in place; it is in the result instead")
    with opened(Path(path), verify=True) as arrays, reading(_files_of(arrays)):
        manifest = _manifest(arrays)
        if missing := [name for name in objects if name not in manifest["parts"]]:
            raise ValueError(f"it has no part {missing[0]!r}, only {list(manifest['parts'])}")
        # Restored state is copied for good: a budget does not count mapped memory, so it would
        # plan the next step differently from the run that was saved.
        restored = _decoded([manifest["parts"][name] for name in objects], arrays, as_loaded)
        sizes = (each.nbytes for each in trees.leaves(restored) if isinstance(each, Tensor))
        fits = has_room_for(sum(sizes), alone=True)  # It replaces state.
        owned = asarray if fits else as_loaded
        parts = {
            name: _decoded(part, arrays, owned if name in objects else as_loaded)
            for name, part in manifest["parts"].items()
        }
    with naming_damage(path):
        _restore_all(objects, parts, manifest["random"])
    return {name: part for name, part in parts.items() if name not in objects}


def state_of(part: Any) -> Any:
    if isinstance(part, np.random.Generator):
        return part.bit_generator.state
    return part.state_dict() if hasattr(part, "state_dict") else part


def _restore(target: Any, state: Any) -> None:
    if isinstance(target, np.random.Generator):
        target.bit_generator.state = state
    else:
        target.load_state_dict(state)


def _restore_all(objects: dict[str, Any], parts: dict[str, Any], stream: Any) -> None:
    before = []
    try:
        for name, target in objects.items():
            before.append((target, state_of(target)))
            try:
                _restore(target, parts[name])
            except (ValueError, TypeError) as error:
                raise ValueError(f"in {name!r}, {error}") from None
        random.set_state(stream)
    except BaseException:
        for target, state in reversed(before):
            _restore(target, state)
        raise


def _files_of(arrays: Arrays) -> set[WatchedFile]:
    mapped = (file_under(each) for each in arrays.values() if isinstance(each, np.ndarray))
    return set(filter(None, mapped))


def _manifest(arrays: Arrays) -> Any:
    if _MANIFEST not in arrays:
        raise ValueError("it holds only tensors, which load() reads")
    manifest = json.loads(arrays[_MANIFEST].tobytes())
    if manifest["version"] != FORMAT_VERSION:
        raise ValueError(
            f"its format is version {manifest['version']}, and this release reads {FORMAT_VERSION}"
        )
    return manifest


def _encoded(value: Any, name: str, tensors: dict[str, Any]) -> Any:
    """JSON in which each object is `{kind: content}`. Arrays go to `tensors`, by dotted name."""
    if isinstance(value, Tensor | np.ndarray):
        while name in tensors:
            name += "'"
        tensors[name] = value
        if isinstance(value, np.ndarray):
            return {"array": name}
        return {"tensor": name, "weak": True} if is_weak(value.dtype) else {"tensor": name}
    if isinstance(value, Mapping):
        pairs = (((key, each), f"{name}.{key}") for key, each in value.items())
        return {"dict": [[_encoded(x, place, tensors) for x in pair] for pair, place in pairs]}
    if isinstance(value, list | tuple):
        items = [_encoded(each, f"{name}.{n}", tensors) for n, each in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, int | float | str | None):
        raise TypeError(f"a checkpoint cannot hold {name!r}, a {type(value).__name__}")
    return value


def _decoded(value: Any, arrays: Arrays, as_tensor: Callable[[Any], Any]) -> Any:
    match value:
        case {"tensor": name, "weak": True}:
            tensor = as_tensor(arrays[name])
            return tensor.astype(weak(tensor.dtype))
        case {"tensor": name}:
            return as_tensor(arrays[name])
        case {"array": name}:
            return retried(arrays[name].copy)
        case {"dict": pairs}:
            return dict(_decoded(pairs, arrays, as_tensor))
        case {"tuple": items}:
            return tuple(_decoded(items, arrays, as_tensor))
        case list():
            return [_decoded(each, arrays, as_tensor) for each in value]
        case dict():
            raise ValueError(f"it has a part of the unknown kind {list(value)}")
    return value
