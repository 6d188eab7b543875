"""Links a shader with the functions that it calls from the `wgsl` folder."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from importlib import resources
from string import Template

from lazy.graph.traversal import topological

_WORDS = [
    {"I": "i32", "U": "u32", "BITS": "32u", "LIMIT": "2147483648.0"},
    {"I": "i64", "U": "u64", "BITS": "64u", "LIMIT": "9223372036854775808.0"},
]
_FLOATS = [
    {"F": "f32", "FRACTION": "23u", "EPSILON": "0x1p-23f"}
    | {"SIGN": "0x80000000u", "INFINITY": "0x7f800000u"},
    {"F": "f64", "FRACTION": "52u", "EPSILON": f"{2.0**-52!r}lf"}
    | {"SIGN": "0x8000000000000000lu", "INFINITY": "0x7ff0000000000000lu"},
]
# Each file, with every way of filling in its `$` names.
_FILES: dict[str, list[dict[str, str]]] = {
    "floats": [word | form for word, form in zip(_WORDS, _FLOATS, strict=True)],
    "integers": [word | {"T": word[kind]} for word in _WORDS for kind in "IU"],
    "truncation": [word | form for word in _WORDS for form in _FLOATS],
    "narrow": [{}],
    "exponentials": [{}],
    "trigonometry": [{}],
}
# A function is one line, or ends with a brace at the start of a line.
_FUNCTION = re.compile(r"^fn (\w+)(?:.*\}$|(?s:.*?)^\})", re.MULTILINE)
_CALL = re.compile(r"(\w+)\(")


def functions_called_by(source: str) -> list[str]:
    """The WGSL library functions that a shader calls, directly or not.

    Only these are compiled, so a shader needs no type that it does not use.
    """
    functions = _functions()

    def calls(text: str) -> list[str]:
        return [name for name in dict.fromkeys(_CALL.findall(text)) if name in functions]

    def callees(name: str) -> list[str]:
        return calls(functions[name].partition("{")[2])

    return [functions[name] for name in topological(calls(source), callees)]


@functools.cache
def _functions() -> dict[str, str]:
    return {match[1]: match[0] for text in _texts() for match in _FUNCTION.finditer(text)}


def _texts() -> Iterator[str]:
    for name, fillings in _FILES.items():
        template = Template((resources.files(__package__) / "wgsl" / f"{name}.wgsl").read_text())
        yield from map(template.substitute, fillings)
