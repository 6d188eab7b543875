"""Files whose checksums are right, but whose contents make no sense."""

import json
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest

import lazy
from tests.lazy.files.released.run import FOLDER, new_run

NESTED = "[" * 50_000 + "]" * 50_000
ODD_VALUES = [None, -1, 10**30, "x", [], [[]], {}, {"x": 1}]


def write_npz(path, header, data=b"", method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", method) as archive:
        archive.writestr("w.npy", b"\x93NUMPY\2\0" + struct.pack("<I", len(header)) + header + data)


def header_of(descr="'<f4'", shape="(1,)"):
    return f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}".encode()


def mutations(value):
    """Copies of a JSON value, in each of which one part is replaced by an odd value."""
    yield from ODD_VALUES
    if isinstance(value, dict):
        for key, part in value.items():
            yield from (value | {key: each} for each in mutations(part))
    elif isinstance(value, list):
        for at, part in enumerate(value):
            yield from ([*value[:at], each, *value[at + 1 :]] for each in mutations(part))


def refuses(path, load=lazy.load, **parts):
    try:
        load(path, **parts)
    except ValueError as error:
        assert str(path) in str(error)
        return True
    return False


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_an_odd_npy_header_is_refused(method, tmp_path):
    dtypes = ["()", "('<f4',)", "[()]", "[1]", "{}", "None", "('<f4', (1,))", "'f4,,'", "'<U2'"]
    shapes = ["(-1, -1)", "(True,)", "(1,) * 2", str((1,) * 65), f"({10**30},)", "[1]"]
    others = [b"{{}: 0}", b"~" * 9000 + b"0", b"(" * 900, b"{1: 2, 'a': 3}", b"\0", b"\xff", b""]
    for header in [*map(header_of, dtypes), *(header_of(shape=n) for n in shapes), *others]:
        write_npz(path := tmp_path / "odd.npz", header, bytes(4), method)
        assert refuses(path), header
    write_npz(path, header_of(shape=f"(0, {10**30})"), b"", method)
    assert refuses(path)


def test_what_would_unpack_without_bound_is_refused_unread(tmp_path):
    write_npz(long := tmp_path / "long.npz", b" " * 20_000_000, method=zipfile.ZIP_DEFLATED)
    bzip2 = tmp_path / "bzip2.npz"
    write_npz(bzip2, header_of(shape="(1000000,)"), bytes(4_000_000), zipfile.ZIP_BZIP2)
    tracemalloc.start()
    try:
        assert refuses(long) and refuses(bzip2)
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


def test_an_odd_safetensors_header_loads_or_is_refused(tmp_path):
    def is_refused(header):
        text = json.dumps(header).encode()
        path.write_bytes(struct.pack("<Q", len(text)) + text + bytes(8))
        return refuses(path)

    path, entry = (
        tmp_path / "odd.safetensors",
        {"dtype": "I64", "shape": [1], "data_offsets": [0, 8]},
    )
    assert not is_refused({"w": entry})
    assert is_refused({"w": [*entry.values()]}) and is_refused({"w": entry | {"shape": [1] * 65}})
    accepted = [each for each in mutations({"w": entry}) if not is_refused(each)]
    assert accepted == [{"w": entry | {"shape": []}}]
    for checksums in [NESTED, *map(json.dumps, mutations({"w": 0}))]:
        assert is_refused({"__metadata__": {"lazy.crc32.v1": checksums}, "w": entry})


def test_an_odd_checkpoint_loads_or_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    tensors, path, run = (
        lazy.load(FOLDER / "run.safetensors"),
        tmp_path / "odd.safetensors",
        new_run(0),
    )
    manifest = json.loads(tensors["lazy.checkpoint"].numpy().tobytes())

    def is_refused(text):
        lazy.save(path, tensors | {"lazy.checkpoint": np.frombuffer(text.encode(), np.uint8)})
        return refuses(path, lazy.load_checkpoint, **run)

    assert is_refused(NESTED) and is_refused(json.dumps(manifest | {"parts": []}))
    sample = list(mutations(manifest))[::11]
    assert sum(is_refused(json.dumps(each)) for each in sample) > len(sample) // 2
