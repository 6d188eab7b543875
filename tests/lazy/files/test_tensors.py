"""`save` and `load`, against NumPy's and safetensors' own readers and writers."""

import os
import signal
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import safetensors.numpy

import lazy
from lazy.devices.host import flattening_bytes
from lazy.devices.usage import Usage
from lazy.graph import dtypes
from tests.budgets import held_bytes

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files and signals")
READERS = {".npz": lambda path: dict(np.load(path)), ".safetensors": safetensors.numpy.load_file}


@pytest.fixture(params=READERS)
def path(request, tmp_path):
    return tmp_path / f"modèle 1{request.param}"


def samples():
    values = np.random.default_rng(0).uniform(0, 100, (3, 5))
    kinds = sorted(dtypes.ALL - {dtypes.bfloat16}, key=str)
    return {dtype.name: values.astype(dtype) for dtype in kinds} | {
        "complex": np.complex64([1 + 2j]),
        "scalar": np.array(2.5),
        "empty": np.zeros((0, 3), np.float32),
        "transposed": values.T,
        "a/ü.file": np.float32([np.nan, -0.0, np.inf]),
    }


def contents(arrays):
    arrays = {name: np.asarray(each) for name, each in arrays.items()}
    return {name: (each.dtype, each.shape, each.tobytes()) for name, each in arrays.items()}


def test_what_is_saved_comes_back_in_order_and_others_can_read_it(path):
    lazy.save(path, samples())
    assert list(lazy.load(path)) == list(samples())
    assert contents(lazy.load(str(path))) == contents(READERS[path.suffix](path))
    assert contents(lazy.load(path)) == contents(samples())
    lazy.save(path, {})
    assert lazy.load(path) == {}


def test_pending_tensors_are_saved_and_loaded_ones_compute(path, device):
    x = np.arange(3000, dtype=np.float32).reshape(30, 100)
    lazy.save(path, {"byte": np.uint8([1]), "x": (lazy.asarray(x, requires_grad=True) + 1).T})
    np.testing.assert_array_equal(lazy.load(path)["x"] * 2, (x.T + 1) * 2)


@pytest.mark.parametrize("writer", [np.savez, np.savez_compressed])
def test_numpys_files_load(writer, tmp_path, cpu):
    writer(tmp_path / "a.npz", **samples(), swapped=np.arange(3, dtype=">i4"))
    loaded = lazy.load(tmp_path / "a.npz")
    assert (loaded.pop("swapped") + 1).tolist() == [1, 2, 3]
    assert contents(loaded) == contents(samples())
    np.testing.assert_array_equal(loaded["transposed"] * 2, samples()["transposed"] * 2)


@pytest.mark.parametrize(
    ("writer", "dtype"),
    [(np.savez_compressed, "<f4"), (np.savez_compressed, ">f4"), (np.savez, ">f4")],
)
def test_what_is_unpacked_counts_or_is_refused_or_spilled(writer, dtype, tmp_path):
    values = (np.arange(500_000) % 7).astype(dtype)
    writer(path := tmp_path / "packed.npz", a=values, b=values)
    before = held_bytes()
    Usage.peak = live = Usage.live
    with (
        lazy.memory_budget(before + 3_000_000),
        pytest.raises(lazy.BudgetError, match=r"packed\.npz unpacks to 4\.0 MB") as refusal,
    ):
        lazy.load(path)
    assert Usage.peak == live
    with lazy.memory_budget(before + 1_000_000, spill_dir=tmp_path):
        spilled = lazy.load(path)
    assert held_bytes() == before
    with lazy.memory_budget(refusal.value.minimum_bytes):
        loaded = lazy.load(path)
    assert before + 4_000_000 <= held_bytes() <= refusal.value.minimum_bytes
    np.testing.assert_array_equal([loaded["b"].numpy(), spilled["b"].numpy()], [values, values])


def test_the_safetensors_librarys_files_load(tmp_path):
    arrays = {name: each.copy() for name, each in samples().items()}
    arrays["brain"] = np.array([1.5, -3e30], dtypes.bfloat16)
    safetensors.numpy.save_file(arrays, tmp_path / "a.safetensors")
    lazy.save(tmp_path / "b.safetensors", lazy.load(tmp_path / "a.safetensors"))
    assert contents(lazy.load(tmp_path / "b.safetensors")) == contents(arrays)


def test_loading_holds_no_memory_and_kernels_read_the_file_in_place(path, cpu):
    lazy.save(path, {"odd": np.uint8([1, 2, 3]), "large": np.ones(2_000_000)})
    before, large = held_bytes(), lazy.load(path)["large"]
    assert held_bytes() <= before
    assert flattening_bytes(large._node.buffer) == 0
    with lazy.memory_budget(before + 1_000_000):
        assert large.sum().item() == 2_000_000


@posix
def test_saving_over_a_loaded_file_keeps_its_tensors_links_and_permissions(path):
    lazy.save(path, {"x": np.arange(5000)})
    path.with_name("plain").touch()
    assert path.stat().st_mode == path.with_name("plain").stat().st_mode
    path.chmod(0o640)
    (link := path.with_stem("latest")).symlink_to(path)
    x = lazy.load(link)["x"]
    lazy.save(link, {"x": x[:2] + 7})
    assert (x.tolist(), lazy.load(path)["x"].tolist()) == (list(range(5000)), [7, 8])
    assert path.stat().st_mode & 0o777 == 0o640


def test_a_file_cut_off_anywhere_is_named(path):
    lazy.save(path, {"w": np.arange(6.0), "b": np.int8([1])})
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"cannot load .*modèle 1.*(cut off|empty)"):
            lazy.load(path)


def test_no_damaged_byte_gives_wrong_values(path, fine_clock):
    saved = {"w": np.arange(6, dtype=np.int32).reshape(2, 3), "b": np.int8([1])}
    lazy.save(path, saved)
    whole = path.read_bytes()
    for position in range(len(whole)):
        for flipped in (0x01, 0x9C):
            damaged = bytearray(whole)
            damaged[position] ^= flipped
            path.write_bytes(damaged)
            try:
                assert contents(lazy.load(path)) == contents(saved), position
            except ValueError as error:
                assert path.name in str(error)


def test_a_damaged_tensor_is_named_and_can_still_be_salvaged(path):
    lazy.save(path, {"sound": np.ones(3), "hurt": np.full(9000, 65, np.uint8)})
    path.write_bytes(path.read_bytes().replace(b"A" * 9000, b"A" * 8999 + b"B"))
    with pytest.raises(ValueError, match="'hurt' is damaged"):
        lazy.load(path)
    assert lazy.load(path, verify=False)["hurt"][-2:].tolist() == [65, 66]


def test_files_of_other_kinds_are_explained(tmp_path):
    np.savez(tmp_path / "objects.npz", things=np.array([{}], object))
    with zipfile.ZipFile(tmp_path / "torch.npz", "w") as archive:
        archive.writestr("archive/data.pkl", b"")
    (tmp_path / "lfs.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    header = b'{"z": {"dtype": "F4", "shape": [2], "data_offsets": [0, 1]}}'
    (tmp_path / "float4.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + b"0")
    for name, message in {
        "objects.npz": "'things' has the dtype object",
        "torch.npz": "data.pkl' is not a NumPy array",
        "lfs.safetensors": "git lfs pull",
        "float4.safetensors": "'z' has the dtype F4",
        "model.pt": "must end in .safetensors or .npz",
    }.items():
        with pytest.raises(ValueError, match=message):
            lazy.load(tmp_path / name)
    with pytest.raises(FileNotFoundError, match="absent"):
        lazy.load(tmp_path / "absent.npz")


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ([1.0], "dict of named tensors"),
        ({1: 1.0}, "must be strings"),
        ({"layer": {"w": 1.0}}, "'layer', a dict"),
        ({"a": 1.0, "b": np.ones(1, dtypes.bfloat16)}, "'b' is bfloat16"),
    ],
)
def test_a_refused_save_leaves_the_earlier_file_and_nothing_else(tensors, message, tmp_path):
    lazy.save(tmp_path / "a.npz", {"x": 1})
    with pytest.raises(TypeError, match=message):
        lazy.save(tmp_path / "a.npz", tensors)
    assert os.listdir(tmp_path) == ["a.npz"]
    assert lazy.load(tmp_path / "a.npz")["x"].item() == 1


def test_only_npz_holds_complex128(tmp_path):
    lazy.save(tmp_path / "a.npz", {"z": np.complex128([1e300j])})
    with pytest.raises(TypeError, match="'z' is complex128"):
        lazy.save(tmp_path / "a.safetensors", lazy.load(tmp_path / "a.npz"))


def test_a_missing_folder_is_named(path):
    with pytest.raises(FileNotFoundError, match=r"absent\W+modèle 1"):
        lazy.save(path.parent / "absent" / path.name, {})


SAVE_PAST_A_LIMIT = """
import resource, signal, sys, numpy, lazy
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))
lazy.save(sys.argv[1], {"x": numpy.ones(1_000_000)})
"""


@posix
@pytest.mark.parametrize("handler", ["SIG_DFL", "SIG_IGN"], ids=["killed", "disk full"])
def test_a_save_that_stops_halfway_leaves_the_earlier_file_whole(path, handler):
    lazy.save(path, {"x": [1, 2]})
    command = [sys.executable, "-c", SAVE_PAST_A_LIMIT, path, handler]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert lazy.load(path)["x"].tolist() == [1, 2]
    if handler == "SIG_DFL":
        assert ended.returncode == -signal.SIGXFSZ
    else:
        assert "OSError" in ended.stderr and path.name in ended.stderr.splitlines()[-1]
        assert os.listdir(path.parent) == [path.name]


def test_the_first_step_overwrites_weights_that_were_not_aligned_in_their_file(tmp_path, cpu):
    model = lazy.nn.Sequential(*(lazy.nn.Linear(256, 256, bias=False) for _ in range(8)))
    values = np.arange(8 << 16, dtype=np.float32).reshape(8, 256, 256) / 1e9
    (path := tmp_path / "odd").write_bytes(b"." + values.tobytes())
    mapped = np.memmap(path, np.float32, "r", 1, values.shape)
    model.load_state_dict({f"{n}.weight": lazy.asarray(each) for n, each in enumerate(mapped)})
    np.testing.assert_array_equal(model[7].weight.numpy(), values[7])
    optimizer = lazy.optim.SGD(model.parameters(), 0.1)
    with lazy.memory_budget(held_bytes() + values.nbytes // 2):
        (loss := model(lazy.ones((2, 256), lazy.float32)).sum()).backward()
        optimizer.step()
        optimizer.zero_grad()
        assert loss.item() > 0
