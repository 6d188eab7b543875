"""Writes docs/numpy-functions.md, by calling each public function of NumPy on pending tensors."""

from __future__ import annotations

import contextlib
import copy
import io
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import lazy
from lazy.graph.ops import Op
from lazy.graph.traversal import topological
from lazy.handle import heat
from lazy.semantics import conversion
from lazy.trees import leaves, map_leaves

PAGE = Path(__file__).parent.parent / "docs" / "numpy-functions.md"
VERSION = ".".join(np.__version__.split(".")[:2])
MODULES = {
    "": (np, np.__all__),
    "linalg.": (np.linalg, np.linalg.__all__),
    "fft.": (np.fft, np.fft.__all__),
    "lib.stride_tricks.": (np.lib.stride_tricks, ["as_strided", "sliding_window_view"]),
}
STATUSES = {
    "native": "Composed of the primitives. Nothing is computed.",
    "native, with a library call": "A step is a deferred [library call](arrays.md#library-calls).",
    "native, reads a number": "It reads a [count or flag](arrays.md#what-realizes), but no array.",
    "fallback": "The tensors are realized for NumPy, with a warning.",
    "fallback, undispatched": "NumPy converts the tensor, and offers the call to no library.",
    "refused": "It raises.",
}

# These have no argument that is an array of numbers, and so are not called.
TAKE_NO_ARRAY = """
arange bartlett base_repr binary_repr blackman broadcast_shapes busday_count busday_offset
datetime_as_string datetime_data diag_indices empty eye fft.fftfreq fft.rfftfreq
format_float_positional format_float_scientific frombuffer fromfile fromfunction fromiter frompyfunc
fromregex fromstring genfromtxt get_include get_printoptions getbufsize geterr geterrcall hamming
hanning identity indices info is_busday isdtype isnat issubdtype kaiser load loadtxt mask_indices
mintypecode ones printoptions promote_types set_printoptions setbufsize seterr seterrcall
show_config show_runtime test tri tril_indices triu_indices typename zeros
""".split()  # noqa: SIM905

MATRIX = np.array([[0.9, 0.2, 0.1], [0.2, 0.8, 0.3], [0.1, 0.3, 0.7]])
VECTOR, INTEGERS = np.array([0.1, 0.4, 0.8]), np.array([2, 0, 1])
# A function gets the first of these that NumPy accepts, unless it has arguments of its own below.
USUAL = [
    *((MATRIX,), (VECTOR,), (INTEGERS,), (MATRIX, MATRIX), (VECTOR, VECTOR), (INTEGERS, INTEGERS)),
    *((MATRIX, 1), (MATRIX, INTEGERS), (MATRIX, 0, 1), (VECTOR, VECTOR, VECTOR)),
]
OWN = {
    **dict.fromkeys(["save", "savetxt", "savez", "savez_compressed"], (io.BytesIO(), MATRIX)),
    **dict.fromkeys(["einsum", "einsum_path"], ("ij,jk", MATRIX, MATRIX)),
    **dict.fromkeys(["reshape", "resize"], (MATRIX, (1, 9))),
    **dict.fromkeys(["block", "bmat"], ([[MATRIX, MATRIX]],)),
    **dict.fromkeys(["putmask", "place"], (MATRIX, MATRIX > 0.5, VECTOR)),
    **dict.fromkeys(["apply_along_axis"], (np.sum, 0, MATRIX)),
    **dict.fromkeys(["split", "array_split", "hsplit", "vsplit"], (MATRIX, 3)),
    **dict.fromkeys(["delete", "repeat", "roll", "tile", "partition", "argpartition"], (MATRIX, 1)),
    "apply_over_axes": (np.sum, MATRIX, 0),
    "astype": (MATRIX, np.float32),
    "broadcast_to": (MATRIX, (2, 3, 3)),
    "can_cast": (MATRIX, np.float32),
    "choose": (INTEGERS, MATRIX),
    "clip": (MATRIX, 0.2, 0.5),
    "dsplit": (MATRIX[None], 3),
    "full": ((2, 3), VECTOR),
    "insert": (VECTOR, INTEGERS, VECTOR),
    "linalg.multi_dot": ([MATRIX] * 3,),
    "linalg.tensorinv": (MATRIX, 1),
    "nested_iters": (MATRIX, [[0], [1]]),
    "piecewise": (VECTOR, [VECTOR > 0.3], [np.exp, 0]),
    "polyfit": (VECTOR, VECTOR**2, 1),
    "put": (MATRIX, INTEGERS, VECTOR),
    "put_along_axis": (VECTOR, INTEGERS, VECTOR**2, 0),
    "ravel_multi_index": ((INTEGERS, INTEGERS), (3, 3)),
    "select": ([VECTOR > 0.3], [VECTOR]),
    "lib.stride_tricks.sliding_window_view": (VECTOR, 2),
    "take_along_axis": (VECTOR, INTEGERS, 0),
    "unpackbits": (INTEGERS.astype(np.uint8),),
    "unravel_index": (INTEGERS, (2, 2)),
    "where": (MATRIX > 0.5, MATRIX, VECTOR),
}


class Finding(NamedTuple):
    status: str
    gives_arrays: bool


def functions() -> Iterator[tuple[str, Any]]:
    for prefix, (module, names) in MODULES.items():
        for name in sorted(set(names)):
            if callable(found := getattr(module, name)) and not isinstance(found, type):
                yield prefix + name, found


def results_of(function: Any, arguments: Any) -> list[Any]:
    """What it gives or, if that is nothing, the argument that it may have written to."""
    result = function(*arguments)
    return leaves(arguments[0] if result is None else result)


def example_for(name: str, function: Any) -> tuple[Any, list[Any]]:
    """Arguments that NumPy accepts, and its results."""
    for arguments in [OWN[name]] if name in OWN else USUAL:
        if isinstance(function, np.ufunc) and len(arguments) != function.nin:
            continue
        with contextlib.suppress(TypeError, ValueError, IndexError):
            return arguments, results_of(function, copy.deepcopy(arguments))
    raise LookupError(f"numpy.{name} needs an entry in OWN or TAKE_NO_ARRAY")


def pending(leaf: Any) -> Any:
    if not isinstance(leaf, np.ndarray):
        return copy.deepcopy(leaf)
    return lazy.where(True, lazy.asarray(leaf), lazy.asarray(leaf))


def status_of(function: Any, arguments: Any, gives_arrays: bool) -> str:
    heat.floor.level += 1 << 20  # Else these many small calls would look like a hot loop.
    tensors = map_leaves(pending, arguments)
    with (
        warnings.catch_warnings(record=True, action="always") as caught,
        mock.patch.object(conversion, "to_host", wraps=conversion.to_host) as to_host,
    ):
        try:
            results = results_of(function, tensors)
        except (TypeError, ValueError, AttributeError):
            return "refused"
    read = [call.args[0].size for call in to_host.call_args_list]
    nodes = [each._node for each in results if isinstance(each, lazy.Tensor)]
    if any("realized for NumPy" in str(each.message) for each in caught):
        return "fallback"
    if max(read, default=0) > 2 or (gives_arrays and not nodes):  # Two are the ends of a range.
        return "fallback, undispatched"
    if read:
        return "native, reads a number"
    has_call = any(node.op is Op.CALL for node in topological(nodes, lambda node: node.inputs))
    return "native, with a library call" if has_call else "native"


def findings() -> dict[str, Finding]:
    found = {}
    with warnings.catch_warnings(action="ignore"):
        for name, function in functions():
            if name not in TAKE_NO_ARRAY:
                arguments, results = example_for(name, function)
                gives_arrays = any(isinstance(each, np.ndarray | np.generic) for each in results)
                found[name] = Finding(status_of(function, arguments, gives_arrays), gives_arrays)
    return found


def native_share(found: dict[str, Finding]) -> tuple[int, int]:
    """Of the functions that take and give arrays, how many are native, and how many there are."""
    statuses = [each.status for each in found.values() if each.gives_arrays]
    return sum(status.startswith("native") for status in statuses), len(statuses)


def listed(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def table(found: dict[str, Finding], gives_arrays: bool) -> str:
    names = defaultdict(list)
    for name, finding in found.items():
        if finding.gives_arrays == gives_arrays:
            names[finding.status].append(name)
    rows = (f"| {status} | {listed(names[status])} |" for status in STATUSES if names[status])
    return "\n".join(["| Status | Functions |", "|---|---|", *rows])


def page(found: dict[str, Finding]) -> str:
    native, total = native_share(found)
    counts = Counter(each.status for each in found.values() if each.gives_arrays)
    summary = "\n".join(
        f"| {name} | {counts[name]} | {about} |" for name, about in STATUSES.items()
    )
    others = [name for name, _ in functions() if name not in found]
    converted = [name for name, each in found.items() if each.status == "fallback, undispatched"]

    def is_ours(name: str) -> bool:
        module, _, last = name.rpartition(".")
        return last in (lazy.fft if module == "fft" else lazy).__all__ and name != "load"

    return f"""\
# NumPy's functions on tensors

NumPy {VERSION} has {len(found) + len(others)} public functions and ufuncs in `numpy`,
`numpy.linalg`, `numpy.fft` and `numpy.lib.stride_tricks`, counting each name. Of the {total} that
take arrays of numbers and give or write them, **{native} ({native / total:.1%}) are native**.
Classes, and other modules such as `numpy.ma`, `numpy.emath` and `numpy.polynomial`, are left out.

`python tools/write_numpy_table.py` writes this page. It calls each function once, on small, real,
pending tensors, and watches what is computed. [Rarer arguments](arrays.md#numpys-functions) may
still fall back.

| Status | Count | Meaning |
|---|---|---|
{summary}

## Arrays to arrays

{table(found, gives_arrays=True)}

Of the undispatched ones, `lazy` has its own, which stay pending, for
{listed([*filter(is_ours, converted)])}.

## Arrays to other things

These give Python's numbers, shapes, dtypes, text or files.

{table(found, gives_arrays=False)}

## No array among the arguments

NumPy never sees a tensor in these.

| In `lazy` | Functions |
|---|---|
| Yes | {listed([name for name in others if is_ours(name)])} |
| No | {listed([name for name in others if not is_ours(name)])} |
"""


if __name__ == "__main__":
    PAGE.write_text(page(findings()), "utf-8")
