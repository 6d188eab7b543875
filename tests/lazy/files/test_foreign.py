"""Files as other tools write and edit them."""

import io
import json
import zipfile

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import lazy
from tests.budgets import held_bytes
from tests.lazy.files.released.run import FOLDER
from tests.optional import required
from tests.processes import python

INDEX = "model.safetensors.index.json"
SHARDS = {
    "model-00001-of-00002.safetensors": {"b": [1, 2], "a": [3]},
    "model-00002-of-00002.safetensors": {"c": [4]},
}
WHOLE = {"a": [3], "b": [1, 2], "c": [4]}


def listed(tensors):
    return {name: each.tolist() for name, each in tensors.items()}


def write(path, lists):
    save_file({name: np.int32(each) for name, each in lists.items()}, path)


@pytest.fixture
def model(tmp_path):
    (folder := tmp_path / "modèle v1.5").mkdir()
    for name, lists in SHARDS.items():
        write(folder / name, lists)
    homes = {tensor: name for name, lists in SHARDS.items() for tensor in lists}
    (folder / INDEX).write_text(json.dumps({"weight_map": homes}), "utf-8-sig")
    (folder / "config.json").write_text("{}")
    (folder / "._model-00001-of-00002.safetensors").write_text("what macOS leaves")
    return folder


def test_shards_load_by_their_index_their_folder_or_their_numbers(model):
    write(model / "consolidated.safetensors", {"other": [0]})
    assert listed(lazy.load(model / INDEX)) == listed(lazy.load(str(model))) == WHOLE
    (model / INDEX).unlink()
    with pytest.raises(ValueError, match="pass one of its files consolidated"):
        lazy.load(model)
    (model / "consolidated.safetensors").unlink()
    assert listed(lazy.load(model)) == WHOLE


def test_a_cache_of_links_to_hashes_loads(model, tmp_path):
    for number, file in enumerate(list(model.iterdir())):
        file.rename(tmp_path / f"{number:040x}")
        file.symlink_to(f"../{number:040x}")
    assert listed(lazy.load(model)) == listed(lazy.load(model / INDEX)) == WHOLE


def test_a_folder_with_one_model_loads_it(tmp_path):
    write(tmp_path / "adapter_model.safetensors", {"a": [1]})
    assert listed(lazy.load(tmp_path)) == {"a": [1]}
    write(tmp_path / "model.safetensors", WHOLE)
    assert listed(lazy.load(tmp_path)) == WHOLE


def test_what_the_index_does_not_list_is_kept_and_what_it_lists_decides(model):
    write(model / "model-00002-of-00002.safetensors", {"c": [4], "a": [0], "extra": [5]})
    assert listed(lazy.load(model)) == WHOLE | {"extra": [5]}
    (model / INDEX).unlink()
    with pytest.raises(ValueError, match=r"'a' is in both model-00001.* and model-00002"):
        lazy.load(model)


def test_an_incomplete_model_is_explained(model):
    write(second := model / "model-00002-of-00002.safetensors", {})
    with pytest.raises(ValueError, match="'c' is not in model-00002"):
        lazy.load(model)
    second.write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(ValueError, match=r"model-00002.*git lfs pull"):
        lazy.load(model)
    for gone in (second, model / INDEX):
        gone.unlink()
        with pytest.raises(FileNotFoundError, match="missing model-00002-of-00002"):
            lazy.load(model)
    (model / "model-00001-of-00002.safetensors").rename(model / "pytorch_model.bin")
    with pytest.raises(FileNotFoundError, match=r"no \.safetensors file.*pytorch_model\.bin"):
        lazy.load(model)
    with pytest.raises(FileNotFoundError, match="absent"):
        lazy.load(model / "absent")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{}", "no 'weight_map'"),
        ('{"weight_map": {"a": ', "cut off"),
        ('{"weight_map": []}', "malformed"),
        ('{"weight_map": {"a": "../a.safetensors"}}', "outside its folder"),
        ('{"weight_map": {"a": "a.bin"}}', "'a.bin' is not a .safetensors file"),
    ],
)
def test_a_bad_index_is_explained(text, message, tmp_path):
    (tmp_path / INDEX).write_text(text)
    with pytest.raises(ValueError, match=f"{INDEX}: .*{message}"):
        lazy.load(tmp_path)


def test_every_8_bit_float_widens_to_what_pytorch_makes_of_it(tmp_path, host_device):
    torch, writer = required("torch"), required("safetensors.torch")
    codes = torch.arange(256 * 9).to(torch.uint8).reshape(9, 256)
    kinds = ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"]
    saved = {kind: codes.clone().view(getattr(torch, f"float8_{kind}")) for kind in kinds}
    odd = {"scalar": saved["e5m2"][0, 60].clone(), "empty": saved["e5m2"][:0].clone()}
    writer.save_file(saved | odd, tmp_path / "a.safetensors")
    for name, tensor in lazy.load(tmp_path / "a.safetensors").items():
        assert tensor.dtype == lazy.bfloat16
        expected = (saved | odd)[name].float().numpy()
        np.testing.assert_array_equal(tensor.astype(lazy.float32).numpy(), expected, strict=True)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f4", ">f8", ">i2", "?", ">c8"])
def test_npy_in_any_order_comes_back(order, dtype, tmp_path):
    path = tmp_path / "x.npy"
    for shape in [(3, 4, 5), (), (0, 2)]:
        array = np.arange(np.prod(shape)).reshape(shape).astype(dtype, order=order)
        native = array.astype(array.dtype.newbyteorder("="))
        np.save(path, array)
        np.testing.assert_array_equal(lazy.load(path).numpy(), native, strict=True)
        lazy.save(path, lazy.load(path))
        np.testing.assert_array_equal(np.load(path), native, strict=True)


def test_npy_in_fortran_order_is_read_in_place(tmp_path, cpu):
    array = np.asfortranarray(np.arange(600_000, dtype=np.float32).reshape(600, 1000))
    np.save(tmp_path / "x.npy", array)
    with lazy.memory_budget(held_bytes() + array.nbytes // 4):
        np.testing.assert_array_equal(lazy.load(tmp_path / "x.npy").max(0), array.max(0))


def test_a_bad_npy_is_explained(tmp_path):
    np.save(path := tmp_path / "x.npy", np.arange(3))
    whole = path.read_bytes()
    np.save(path, np.array([{}]))
    wrong = {path.read_bytes(): "Python objects", whole * 2: "several arrays", b"a,b\n": "not npy"}
    for data, message in (wrong | {whole[:n]: "cut off" for n in range(1, len(whole))}).items():
        path.write_bytes(data)
        with pytest.raises(ValueError, match=rf"x\.npy: .*{message}"):
            lazy.load(path)
    with pytest.raises(TypeError, match="holds one tensor"):
        lazy.save(path, {"x": 1})


OTHERS = {
    "names": np.array(["cat", "狗"]),
    "title": np.array(b"pets"),
    "days": np.array(["2020-02-29"], "datetime64[D]"),
    "rows": np.array([(1, 2.5)], [("n", "i4"), ("x", ">f8")]),
}


@pytest.mark.parametrize("writer", [np.savez, np.savez_compressed])
def test_what_is_not_numbers_stays_a_numpy_array_and_can_be_saved_again(writer, tmp_path):
    writer(tmp_path / "a.npz", x=np.arange(3), **OTHERS)
    lazy.save(tmp_path / "b.npz", loaded := lazy.load(tmp_path / "a.npz"))
    assert isinstance(loaded["x"], lazy.Tensor) and loaded["x"].tolist() == [0, 1, 2]
    for found in (loaded, dict(np.load(tmp_path / "b.npz"))):
        for name, array in OTHERS.items():
            np.testing.assert_array_equal(found[name], array, strict=True)
    with pytest.raises(TypeError, match="'names' is <U3, which safetensors cannot hold"):
        lazy.save(tmp_path / "b.safetensors", loaded)


class Loud:
    def __reduce__(self):
        return pytest.fail, ("it was unpickled",)


def test_python_objects_are_not_unpickled_and_raise_when_used(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.arange(3), things=np.array([Loud()]))
    loaded = lazy.load(tmp_path / "a.npz")
    assert loaded["x"].tolist() == [0, 1, 2]
    for use in (np.asarray, lazy.asarray, list, lambda things: things[0]):
        with pytest.raises(ValueError, match="'things' holds Python objects"):
            use(loaded["things"])
    with pytest.raises(TypeError, match="cannot save 'things'"):
        lazy.save(tmp_path / "b.npz", loaded)


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_an_npz_that_an_archiver_added_to_loads(tmp_path):
    lazy.save(path := tmp_path / "a.npz", {"x": [1], "y": [2]})
    np.save(newer := io.BytesIO(), np.arange(2))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("y.npy", newer.getvalue())
        archive.writestr("notes.txt", "é")
        archive.writestr("__MACOSX/._x.npy", "a resource fork")
        archive.mkdir("folder")
    lazy.save(path, lazy.load(path))
    loaded = lazy.load(path)
    assert loaded.pop("notes.txt") == "é".encode()
    assert listed(loaded) == {"x": [1], "y": [0, 1]}


def rewrite(source, target, edit):
    with safe_open(source, "numpy") as file:
        metadata = file.metadata()
    save_file(edited := edit(load_file(source)), target, metadata)
    return edited


EDITS = {
    "added": lambda old: old | {"new": np.ones(2)},
    "dropped": lambda old: {"w": old["w"]},
    "renamed": lambda old: {"w": old["w"], "bias": old["b"]},
    "cast": lambda old: old | {"b": old["b"].astype(np.float16)},
    "reshaped": lambda old: old | {"b": old["b"].reshape(2, 2)},
    "scaled": lambda old: old | {"b": old["b"] * 3},
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_our_file_loads_after_an_edit_that_kept_its_metadata_and_damage_is_still_seen(
    edit, tmp_path
):
    path = tmp_path / "a.safetensors"
    lazy.save(path, {"w": np.full(900, 65, np.uint8), "b": np.float32([1, 2, 3, 4])})
    expected = listed(rewrite(path, path, edit))
    assert listed(lazy.load(path)) == expected
    path.write_bytes(path.read_bytes().replace(b"A" * 900, b"A" * 899 + b"B"))
    with pytest.raises(ValueError, match=r"'w' is damaged.*verify=False"):
        lazy.load(path)


def test_damage_to_a_whole_tensor_is_not_taken_for_an_edit(tmp_path):
    lazy.save(path := tmp_path / "a.safetensors", {"w": np.full(900, 65, np.uint8)})
    path.write_bytes(path.read_bytes().replace(b"A" * 900, bytes(900)))
    with pytest.raises(ValueError, match="'w' is damaged"):
        lazy.load(path)


def test_the_first_releases_checksums_allow_additions_and_still_see_damage(tmp_path):
    rewrite(FOLDER / "run.safetensors", path := tmp_path / "a.safetensors", EDITS["added"])
    assert lazy.load(path)["new"].tolist() == [1, 1]
    path.write_bytes(path.read_bytes().replace(b'"version": 1', b'"version": 2'))
    with pytest.raises(ValueError, match=r"'lazy\.checkpoint' is damaged"):
        lazy.load(path)


def test_more_files_can_be_held_than_the_process_has_descriptors(tmp_path):
    for number in range(100):
        np.save(tmp_path / f"{number}.npy", np.arange(number))
    script = """
import resource, sys, lazy
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
held = [lazy.load(f"{sys.argv[1]}/{number}.npy") for number in range(100)]
print([each.tolist() for each in held] == [list(range(number)) for number in range(100)])
"""
    assert python("-c", script, tmp_path).strip() == "True"
