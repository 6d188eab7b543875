"""A PyTorch spelling that fails says what to write, and that gives what PyTorch gives."""

import re
import runpy

import numpy as np
import pytest

import lazy
from lazy.tensor.hints import keyword_in, name_in, spellings
from lazy.tensor.spellings import DIFFERENT, KEYWORDS
from tests.optional import required
from tests.processes import ROOT

ROWS = [*spellings(), *KEYWORDS]
NUMPYS = [theirs for theirs, _, _ in DIFFERENT]
RANDOM = re.compile(r"rand|normal|uniform|multinomial")


def outcome(code, library):
    """The value of an expression, or `x` after a statement. `torch` names the library."""
    random, make = np.random.default_rng(0), library.asarray
    x, y = random.uniform(-2, 2, (2, 3, 6, 4)).astype(np.float32)
    names = {"x": make(x), "y": make(y), "m": make(abs(y[0])), "array": y, "v": 0.5, "n": 2}
    names |= {"d": 1, "e": 2, "i": make(random.integers(0, 4, (3, 2, 4)))}
    names |= {"torch": library, "lazy": lazy}
    if "grad" in code:
        names["x"].requires_grad = True
    if "is_cpu" in code or "x.device" in code:
        names["x"] = names["x"].to("cpu")
    if re.search(r" [-+*/]?= ", code):
        exec(code, names)
        return names["x"]
    value = eval(code, names)
    return names["x"] if value is None and re.search("fill|put_", code) else value


def as_arrays(value):
    if isinstance(value, list | tuple) and not all(isinstance(each, int) for each in value):
        return [array for each in value for array in as_arrays(each)]
    if not hasattr(value, "detach"):
        return [np.asarray(value)]
    if "bfloat16" in str(value.dtype):
        return [np.array("bfloat16"), np.array(value.tolist())]
    return [value.detach().numpy()]


def agree(first, second):
    first, second = as_arrays(first), as_arrays(second)
    return len(first) == len(second) and all(
        (a.shape, a.dtype) == (b.shape, b.dtype)
        and (
            np.allclose(a, b, 1e-5, 1e-6, equal_nan=True) if a.dtype.kind == "f" else (a == b).all()
        )
        for a, b in zip(first, second, strict=True)
    )


@pytest.mark.parametrize(("theirs", "ours"), ROWS)
def test_what_to_write_gives_what_pytorch_gives(theirs, ours):
    torch = required("torch")
    expected, found = (
        outcome(code.replace("cuda", "cpu"), library)
        for code, library in ((theirs, torch), (ours, lazy))
    )
    if isinstance(expected, torch.dtype | torch.device):
        assert str(found) == str(expected).removeprefix("torch.")
    elif name_in(theirs) == "manual_seed":
        first = lazy.random.normal(3).numpy()
        assert outcome(f"{ours} or lazy.random.normal(3)", lazy).tolist() == first.tolist()
    elif name_in(theirs) == "inference_mode":
        for block, library in ((expected, torch), (found, lazy)):
            leaf = library.ones(2, requires_grad=True)
            with block:
                assert not (leaf * 2).requires_grad
    elif name_in(theirs) in ("zeros", "ones"):  # A float that nobody chose is weak here.
        assert found.tolist() == expected.tolist()
    elif RANDOM.search(theirs):
        assert (found.shape, found.numpy().dtype) == (expected.shape, expected.numpy().dtype)
        torch.manual_seed(0)
        lazy.random.seed(0)
        first, second = (
            np.concatenate([outcome(code, library).numpy().ravel() for _ in range(50)], dtype=float)
            for code, library in ((theirs, torch), (ours, lazy))
        )
        assert first.mean() == pytest.approx(second.mean(), abs=0.3 * first.std())
        assert first.std() == pytest.approx(second.std(), rel=0.2)
    else:
        assert agree(found, expected)


@pytest.mark.parametrize(("theirs", "ours"), [row for row in ROWS if row[0] not in NUMPYS])
def test_the_error_says_what_to_write(theirs, ours):
    with pytest.raises((AttributeError, TypeError, ValueError)) as raised:
        outcome(theirs, lazy)
    if (theirs, ours) in KEYWORDS:
        theirs, ours = keyword_in(theirs), keyword_in(ours)
    assert f"`{theirs}`, write `{ours}`" in str(raised.value)
    assert str(raised.value).count("lazy.torch") == 1


@pytest.mark.parametrize("code", [each for each in NUMPYS if not re.search("size|transp", each)])
def test_numpys_meaning_stands_and_is_not_pytorchs(code):
    found = outcome(code, lazy)
    assert agree(found, outcome(code, np))
    assert not agree(found, outcome(code, required("torch")))


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("x.transpose(0, 1)", "swapaxes"),
        ("x.flatten(start_dim=1)", "reshape"),
        ("x.repeat(2, 1, 1)", "lazy.tile"),
        ("x.mean(dim=-1, keepdim=True)", "axis=d.*keepdims=True"),
        ("x.max(dim=1)", "axis=d.*x.max.d..0."),
        ("x.var(dim=1)", "axis=d.*ddof=1"),
        ("x.argsort(dim=1)", "axis=d"),
        ("x.topk(2, dim=1)", "axis=d"),
        ("x.to(y)", "astype"),
        ("torch.stack([x, y], dim=1)", "axis=d"),
        ("torch.unsqueeze(x, 0)", "expand_dims"),
        ("torch.nn.Parameter(x).view(-1)", "'Parameter' object.*reshape"),
    ],
)
def test_a_row_serves_for_its_variants(code, expected):
    with pytest.raises((AttributeError, TypeError, ValueError), match=f"{expected}.*lazy.torch"):
        outcome(code, lazy)


@pytest.mark.parametrize(
    "code",
    [
        "x.nothing",
        "torch.nothing",
        "x.sum(nothing=1)",
        "x.to('tpu')",
        "torch.zeros(2, 'no')",
        "torch.add(None, 1)",
    ],
)
def test_other_mistakes_get_no_hint(code):
    with pytest.raises((AttributeError, TypeError, ValueError)) as raised:
        outcome(code, lazy)
    assert "torch" not in str(raised.value).lower()


def test_the_missing_names_stay_missing_and_slow_no_other():
    x = lazy.ones(3)
    for name in ("view", "cuda", "values", "exp"):
        assert not (hasattr(x, name) or hasattr(lazy.Tensor, name) or name in dir(x))
    assert not hasattr(lazy, "cat")
    assert "reshape" in dir(x)
    assert not hasattr(lazy.Tensor, "__getattr__")
    x.values = 1
    assert x.values == 1


def test_the_page_is_current():
    tool = runpy.run_path(str(ROOT / "tools" / "write_pytorch_table.py"))
    assert tool["PAGE"].read_text("utf-8") == tool["page"](), "run tools/write_pytorch_table.py"
