"""xarray's objects hold tensors, keep them pending, and pass gradients on."""

import re

import numpy as np
import pytest

import lazy
from tests.optional import required
from tests.oracles import normal

xr = required("xarray")
VALUES = normal(6, 4, 5, dtype="f8")
VALUES[1, 2, 3] = VALUES[4, 0, 0] = np.nan


def labelled(data):
    coords = {
        "time": np.arange("2020-01-29", "2020-02-04", dtype="M8[D]").astype("M8[ns]"),
        "y": [10.0, 20.0, 35.0, 40.0],
        "x": np.arange(5),
        "kind": ("x", list("abbab")),
    }
    return xr.DataArray(data, coords, ("time", "y", "x"), "heat")


def assigned(a):
    a = a.copy()
    a.loc[{"y": 20}] = 0
    a[0] += a[1]
    a[{"x": xr.DataArray([0, 2]), "y": xr.DataArray([3, 2])}] = 7
    return a


def calls(text):
    return re.split(r"; |\n", text.strip())


DEFERRED = calls("""
a + a.mean("time") * 2; a ** 2 / (1 + abs(a)); -a % 3; a > 0; np.exp(a); np.maximum(a, a[0])
a * a.y; a.y * a; a - a.shift(x=1); a[:, 1:] + a[:, :-1]; a.round(1); a.clip(-1, 1); a.conj()
a.real; a.sum(); a.sum("x", skipna=False); a.sum("x", min_count=5); a.prod("x")
a.prod("x", min_count=5); a.mean(); a.mean(["x", "y"], skipna=False); a.std("x")
a.var("x", ddof=1); a.std("x", skipna=False); a.min("x"); a.max(); a.median("x"); a.median()
a.median("y", skipna=False); a.count("x"); a.quantile(0.3, "x")
a.quantile([0.1, 0.9], ["x", "y"], skipna=False); a.quantile(0.5, method="nearest")
(a > 0).any("x"); (a > 0).all(); a.argmax("x"); a.argmin(...)["y"]; a.fillna(0).argsort()
a.cumsum("x"); a.cumprod("y"); a.cumsum(); a.cumulative("x").sum(); a.diff("y"); a.diff("x", 2)
a.isel(x=0); a.isel(x=[3, 1], y=slice(2)); a.sel(y=20); a.sel(y=[12, 33], method="nearest")
a.sel(time="2020-02"); a.isel(x=xr.DataArray([0, 2]), y=xr.DataArray([1, 3])); a[::-1]; a.head(x=2)
a.isel(x=[0, 1], y=[3, 2]); a.isel(x=a.x > 1); a.drop_sel(x=2); a.thin(2)
a.sortby("y", ascending=False); a.T; a.transpose("x", ...); a.expand_dims(z=2); a[:1].squeeze()
a.rename(x="z"); a.swap_dims(x="kind"); a.stack(z=("y", "x")); a.stack(z=("y", "x")).unstack()
a.stack(z=("y", "x"))[:, 1:].unstack(); a.roll(x=2); a.shift(y=-1, fill_value=0); a.pad(x=1)
a.pad(x=(1, 2), mode="reflect"); a.pad(x=1, mode="mean"); a.where(a > 0); a.where(a.x > 1, -a)
a.where(a.x > 1, drop=True); xr.where(a > 0, a, 0); xr.where(a > 0, 1.0, 2); a.isnull()
a.notnull(); a.fillna(0); a.fillna(a.mean("x")); a.isin([0, 1]); a.combine_first(a[::-1] * 2)
a.astype("f4"); a.fillna(0).astype(int); a.copy(); xr.zeros_like(a); xr.full_like(a, 2, dtype=int)
a.reindex(x=[1, 7, 0]); a.reindex(y=[11, 38], method="nearest"); a[..., :3].reindex_like(a)
a[0].broadcast_like(a); xr.broadcast(a[0], a[:, 0])[1]; xr.align(a[1:], a[:-1], join="outer")[0]
xr.concat([a, a * 2], "x"); xr.concat([a, a * 2], "run"); a.groupby("kind").mean()
a.groupby("time.month").sum(); a.groupby("kind") - a.groupby("kind").max()
a.groupby_bins("y", [0, 25, 50]).std(); a.groupby("kind").map(lambda g: g / g.sum())
a.groupby("kind").quantile(0.5); a.groupby("kind").cumsum(); a.groupby("kind").count()
a.resample(time="2D").mean(); a.resample(time="12h").ffill(); a.rolling(x=3).mean()
a.rolling(x=3, center=True, min_periods=1).sum(); a.rolling(x=2, y=2).max()
a.rolling(time=3).std(); a.rolling(x=2).construct("window"); a.rolling(x=3).median()
a.rolling(x=2).count(); a.coarsen(y=2).mean(); a.coarsen(y=3, boundary="pad").max()
a.coarsen(time=4, boundary="trim").sum(); a.weighted(a.y).mean("y"); a.weighted(a.y).std("y")
a.weighted(a.y).sum(["x", "y"]); a.dot(a, "x"); a @ a.y; xr.dot(a, a.y, a.x, dim="y")
xr.cov(a, a * a, "x"); xr.corr(a, a * a, "time")
xr.cross(a[:3], a[3:].drop_vars("time"), dim="time"); a.differentiate("y")
a.differentiate("time", datetime_unit="D"); a.integrate("y"); a.cumulative_integrate("y")
a.reduce(np.ptp, "x"); a.pipe(np.tanh); assigned(a); np.any(a > 0); np.all(a); np.sum(a); np.std(a)
np.mean(a, axis=0); np.cumsum(a, 1); np.max(a)
xr.apply_ufunc(np.sort, a, input_core_dims=[["x"]], output_core_dims=[["x"]])
a.to_dataset().mean("x").heat; a.to_dataset("y").to_dataarray()
xr.merge([a, (a * 2).rename("b")]).b
a.to_dataset().assign(b=lambda d: d.heat**2).groupby("kind").mean().b; a.to_dataset().map(abs).heat
a.drop_duplicates("x"); a.fillna(0).astype(int).mean("x")
a.fillna(0).astype(int).where(a > 0); a.astype("f4").where(a > 0)
a.fillna(0).astype("i2").shift(x=1); (a > 0).sum(); (a > 0).where(a.x > 1); (a > 0).mean("x")
a.astype("f4").rolling(x=2).mean(); a.astype("f4").fillna(1)
xr.polyval(a, xr.DataArray([1.0, 2, 3], {"degree": range(3)}))
""")
# xarray reads these arrays itself, or hands them to pandas or SciPy.
READING = calls("""
a.dropna("x"); a.isel(x=a.argmax("x")); a.sortby(a[0, 0]); a.groupby("kind").first()
a.resample(time="3D").last(); a.interp(y=[15, 22]); a.interpolate_na("x"); np.round(a, 1)
a.weighted(a.y).quantile(0.5, dim="y"); a.polyfit("y", 1).polyfit_coefficients; a.compute()
a.idxmax("y"); a.idxmin("x")
""")


def applied(call, data):
    return eval(call, globals(), {"a": labelled(data)})


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("call", DEFERRED)
def test_a_call_computes_nothing_and_has_a_gradient(call):
    leaf = lazy.asarray(VALUES, requires_grad=True)
    found, expected = applied(call, x := leaf * 1), applied(call, VALUES.copy())
    assert isinstance(found.data, lazy.Tensor)
    assert not x._node.was_computed and not x.is_realized
    assert found.dtype == expected.dtype
    xr.testing.assert_allclose(found.copy(data=found.data.numpy()), expected, atol=1e-7)
    if found.dtype != np.float64:
        return

    def loss(values):
        result = applied(call, values).data
        return np.nansum(result * normal(result.size, dtype="f8").reshape(result.shape))

    # A missing value would make NaN of the gradients around it, as it does in PyTorch.
    point, step = np.nan_to_num(VALUES, nan=0.3), normal(*VALUES.shape, dtype="f8", seed=1) * 1e-6
    gradient = lazy.grad(lambda x: loss(x) + 0 * x.sum())(lazy.asarray(point))
    rise = loss(point + step) - loss(point - step)
    assert np.vdot(gradient.numpy(), 2 * step) == pytest.approx(rise, 1e-4, 1e-9)


@pytest.mark.filterwarnings("ignore:lazy has no", "ignore::RuntimeWarning")
@pytest.mark.parametrize("call", READING)
def test_a_call_that_needs_values_gets_them(call):
    found = applied(call, lazy.asarray(VALUES) * 1)
    xr.testing.assert_allclose(found.as_numpy(), applied(call, VALUES.copy()))


def test_skipping_missing_values_keeps_them_out_of_the_gradient():
    x = lazy.asarray(VALUES, requires_grad=True)
    a = labelled(x)
    (a.std("x").sum() + a.rolling(y=2, min_periods=1).mean().sum() + a.median()).data.backward()
    assert np.isfinite(x.grad.numpy()).all()


def test_showing_an_array_computes_nothing():
    a = labelled(lazy.asarray(VALUES) * 2)
    assert "pending" in repr(a) and "pending" in repr(a.to_dataset())
    assert not a.data.is_realized
