"""Methods take the arguments that those of NumPy's arrays take."""

import numpy as np
import pytest

import lazy
from tests.oracles import assert_close, normal

CALLS = """
x.sum(where=x > 0); x.sum(1, initial=5); x.prod(0, out=row); x.mean(0, where=x > -9, keepdims=True)
x.max(1, where=x < 0, initial=-9); x.min(initial=-9); x.var(0, dtype="f8"); x.std(0, out=row)
x.cumsum(0, out=x); x.clip(-1, 1, out=x); x.round(1, out=x); x[0].dot(x.T @ x, out=row)
(x > 0).all(0, where=x < 1); (x > 0).any(where=x < 0); x.argsort(kind="stable")
x.take([1, 99], mode="wrap"); x.reshape(2, 6, order="F"); x.T.reshape(-1, order="A")
x.ravel("F"); x.T.ravel(order="K"); x.flatten("F"); x.T.flatten("K"); x.copy("F").ravel("K")
x.sort(0, kind="stable") or x; x.sort(stable=True) or x; x[:0].T.reshape(2, 0, order="F")
x.sum(0, None, row); x.std(0, None, None, 1); x.max(0, None, True); x.clip(0, 1, x); x.round(1, x)
x.argsort(0, "stable"); x.take(indices=[2]); x.repeat(repeats=2); x.var(0, mean=row[None])
x.compress([0, 1], 0, row[None]); x.partition(range(4), kind="introselect") or x
x.flatten(None); x.round(400); +x.diagonal(np.uint8(1)); x.trace(np.uint64(1))
np.tile(x, 99).var(ddof=np.uint8(1))
np.tensordot(x, x, np.eye(2, 1, 2, int))
x.astype("f8", "F").ravel("K"); x.T.astype("f4", order="C", copy=False).ravel("K")
x.T.astype("f4", order="F", copy=False); x.astype("f8", casting="safe"); x.astype("f4", "C")
x.T.flat[5]; x.T.flat[-2::-3]; x.flat[[[1], [7]]]; x.flat[x.ravel() > 0]; x.flat.copy()
xp.zeros((2, 3), order="F").T; xp.ones((2, 3), int, "F").ravel(); xp.array(x, order="F").ravel("K")
xp.full((2, 3), x[0, :3], order="F").ravel("K"); xp.array(x.T, order="C").ravel("K")
"""
WRITES = """
x.flat[::5] += 2; x.T.flat[1] = 9; x[::-1, 1:].flat[[0, 4, 8]] = 1, 2; x.flat = 1, 2, 3, 4, 5
x.T.flat = x.flat; x.flat[x.ravel() > 0] = 0; x.flat[:] = []; x[:0].flat = 1; x.flat[-1] *= 2
"""
VALUES = """
x.T.item(5); x.item(1, -2); x.item((2, 0)); x[0, 0].item(0); x.T.tobytes(); x.tobytes("F")
x.T.tobytes("A"); x[:0].tobytes(); bytes(x[0].argsort()); bytes(x.argmax()); None in x
[float(each) for each in x.T.flat]; len(x.flat); x[0, 0].is_integer(); x.round()[0, 0].is_integer()
np.sum(x.flat).item(); (x.flat == x[0, 1]).tolist(); xp.finfo("f2").nmant; xp.finfo(float).epsneg
"""
REFUSED = """
x.astype(int, casting="safe"); x.astype(int, order="Z"); x.flat[12]; x.item(-13); x.item(0, 0, 0)
x.max(1, True); x.sort(None); xp.bincount([1], minlength=-1); xp.array(x, order="F", copy=False)
x.argsort(-1, True); x.any(0, False); np.sum(x, out=3)
"""


def listed(calls):
    return [call for line in calls.split("\n") for call in line.split("; ") if call]


def names_in(xp):
    return {"x": xp.array(normal(3, 4)), "row": xp.zeros(4, np.float32), "xp": xp, "np": np}


@pytest.mark.parametrize("call", listed(CALLS))
def test_a_method_gives_and_writes_what_numpys_does(call):
    def outcome(xp):
        with np.errstate(all="ignore"):
            result = eval(call, names := names_in(xp))
        if result.ndim:
            result[...] = result + 1  # This shows whether it is a view, or the `out`.
        return result, names["x"], names["row"]

    for found, expected in zip(outcome(lazy), outcome(np), strict=True):
        assert isinstance(found, lazy.Tensor) and found.dtype == expected.dtype
        assert_close(found, expected)


@pytest.mark.parametrize("write", listed(WRITES))
def test_a_write_through_flat_reaches_the_array(write):
    exec(write, found := names_in(lazy))
    exec(write.replace("= x.flat", "= x.copy().flat"), expected := names_in(np))
    assert_close(found["x"], expected["x"])


@pytest.mark.parametrize("call", listed(VALUES))
def test_pythons_values_are_numpys(call):
    assert eval(call, names_in(lazy)) == eval(call, names_in(np))


@pytest.mark.parametrize("call", listed(REFUSED))
def test_what_numpy_refuses_is_refused_alike(call):
    with pytest.raises((IndexError, TypeError, ValueError)) as numpys:
        eval(call, names_in(np))
    with pytest.raises(numpys.type):
        eval(call, names_in(lazy))


def test_tofile_writes_what_fromfile_reads(tmp_path):
    lazy.asarray(values := normal(3, 4)).T.tofile(tmp_path / "x")
    assert np.fromfile(tmp_path / "x", np.float32).tolist() == values.T.ravel().tolist()


def test_a_gradient_flows_through_flat():
    def ridge(x):
        (square := x * x).flat[::3] += x.flat[1]
        return square.sum()

    assert lazy.grad(ridge)(lazy.ones((2, 2))).tolist() == [[2, 4], [2, 2]]


def test_a_keyword_that_numpy_lacks_is_refused():
    for call in ("sum(order='F')", "max(dtype=float)", "topk(1, out=x)", "flatten(where=x)"):
        with pytest.raises(TypeError, match="keyword"):
            eval(f"x.{call}", {"x": lazy.ones(3)})
