"""Methods take the keywords that those of NumPy's arrays take."""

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
"""


@pytest.mark.parametrize("call", [n for line in CALLS.split("\n") for n in line.split("; ") if n])
def test_a_method_gives_and_writes_what_numpys_does(call):
    def outcome(convert):
        x, row = convert(normal(3, 4)), convert(np.zeros(4, np.float32))
        result = eval(call, {"x": x, "row": row})
        if result.ndim:
            result[...] = result + 1  # This shows whether it is a view, or the `out`.
        return result, x, row

    for found, expected in zip(outcome(lazy.asarray), outcome(np.array), strict=True):
        assert isinstance(found, lazy.Tensor) and found.dtype == expected.dtype
        assert_close(found, expected)


def test_a_keyword_that_numpy_lacks_is_refused():
    for call in ("sum(order='F')", "max(dtype=float)", "topk(1, out=x)", "flatten(where=x)"):
        with pytest.raises(TypeError, match="keyword"):
            eval(f"x.{call}", {"x": lazy.ones(3)})
