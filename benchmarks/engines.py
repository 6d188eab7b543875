"""Gives each engine the same small namespace, and runs a workload on it to completion."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

Function = Callable[..., Sequence[Any]]


class Engine(NamedTuple):
    upload: Callable[[np.ndarray], Any]
    download: Callable[[Any], np.ndarray]
    # Turns a workload's function into one that takes arrays and waits for its results.
    prepare: Callable[[Function], Function]


def _namespace(module: Any, **others: Any) -> SimpleNamespace:
    names = ("exp", "log", "sqrt", "tanh", "where", "sum", "mean", "max", "min")
    shared = {name: getattr(module, name) for name in names if name not in others}
    return SimpleNamespace(**shared, **others)


def _functional_grad(grad: Any) -> Callable[[Function, Sequence[Any]], list[Any]]:
    return lambda loss, arrays: list(grad(lambda each: loss(*each))(list(arrays)))


def _waiting(function: Function, wait: Callable[[Any], Any]) -> Function:
    def run(*arrays: Any) -> Sequence[Any]:
        results = function(*arrays)
        wait(results)
        return results

    return run


def _lazy(jitted: bool = False, device: str | None = None) -> Engine:
    import lazy

    xp = _namespace(lazy, erf=lazy.erf, permute=lazy.permute_dims, grad=_functional_grad(lazy.grad))

    def prepare(function: Function) -> Function:
        bound = partial(function, xp)
        return _waiting(lazy.jit(bound) if jitted else bound, lazy.realize)

    return Engine(lambda a: lazy.asarray(a, device=device).realize(), np.asarray, prepare)


def _numpy() -> Engine:
    def erf(x: np.ndarray) -> Any:
        return importlib.import_module("scipy.special").erf(x)

    xp = _namespace(np, erf=erf, permute=np.transpose)
    return Engine(np.asarray, np.asarray, lambda f: partial(f, xp))


def _cupy() -> Engine:
    import cupy
    from cupyx.scipy.special import erf

    xp = _namespace(cupy, erf=erf, permute=cupy.transpose)

    def prepare(function: Function) -> Function:
        return _waiting(partial(function, xp), lambda _: cupy.cuda.Stream.null.synchronize())

    return Engine(cupy.asarray, cupy.asnumpy, prepare)


def _jax() -> Engine:
    import jax

    jnp, erf = jax.numpy, jax.scipy.special.erf
    xp = _namespace(jnp, erf=erf, permute=jnp.transpose, grad=_functional_grad(jax.grad))

    def prepare(function: Function) -> Function:
        return _waiting(jax.jit(partial(function, xp)), jax.block_until_ready)

    def upload(array: np.ndarray) -> Any:
        if array.dtype.kind == "f":
            jax.config.update("jax_enable_x64", array.dtype == np.float64)
        return jnp.asarray(array)

    return Engine(upload, np.asarray, prepare)


def _torch(compiled: bool, device: str = "cpu") -> Engine:
    import torch

    grad = _functional_grad(torch.func.grad)
    xp = _namespace(
        torch, erf=torch.erf, permute=torch.permute, max=torch.amax, min=torch.amin, grad=grad
    )

    def prepare(function: Function) -> Function:
        def run(*arrays: Any) -> Sequence[Any]:
            return function(xp, *arrays)

        torch.compiler.reset()
        ready = torch.compile(run, dynamic=False) if compiled else run
        wait = torch.get_device_module(device).synchronize
        return _waiting(ready, lambda _: wait())

    return Engine(partial(torch.as_tensor, device=device), lambda x: x.cpu().numpy(), prepare)


def _tinygrad() -> Engine:
    from tinygrad import Device, Tensor, TinyJit

    def reduction(name: str) -> Callable[..., Any]:
        return lambda x, axis, keepdims=False: getattr(x, name)(axis, keepdim=keepdims)

    reductions = {name: reduction(name) for name in ("sum", "mean", "max", "min")}
    xp = _namespace(
        Tensor,
        erf=Tensor.erf,
        permute=Tensor.permute,
        grad=lambda loss, arrays: loss(*arrays).gradient(*arrays),
        **reductions,
    )

    def prepare(function: Function) -> Function:
        jitted = TinyJit(lambda *arrays: [each.contiguous() for each in function(xp, *arrays)])
        return _waiting(jitted, lambda _: Device[Device.DEFAULT].synchronize())

    return Engine(lambda a: Tensor(a).realize(), Tensor.numpy, prepare)


def _mlx() -> Engine:
    import mlx.core as mx

    xp = _namespace(mx, erf=mx.erf, permute=mx.transpose, grad=_functional_grad(mx.grad))
    return Engine(mx.array, np.array, lambda f: _waiting(partial(f, xp), mx.eval))


# Each engine's package, and how to open it.
ENGINES: dict[str, tuple[str, Callable[[], Engine]]] = {
    "lazy": ("lazy", _lazy),
    "lazy jit": ("lazy", partial(_lazy, True)),
    "numpy": ("numpy", _numpy),
    "jax": ("jax", _jax),
    "torch": ("torch", partial(_torch, False)),
    "torch.compile": ("torch", partial(_torch, True)),
    "tinygrad": ("tinygrad", _tinygrad),
    "mlx": ("mlx", _mlx),
}


def engines_on(device: str) -> dict[str, Callable[[], Engine]]:
    """lazy on a device, and the peers that can use the same hardware."""
    engines = {"lazy": partial(_lazy, False, device), "lazy jit": partial(_lazy, True, device)}
    if device == "cuda":
        engines["cupy"] = _cupy
    if device in ("cuda", "cpu"):
        engines["torch"] = partial(_torch, False, device)
        engines["torch.compile"] = partial(_torch, True, device)
    return engines
