"""Writes docs/reference.md from the signatures and docstrings of the public names."""

from __future__ import annotations

import importlib
import inspect
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

import lazy

PAGE = Path(__file__).parent.parent / "docs" / "reference.md"
INTRODUCTION = """\
# API reference

Every public name is here, and everything else is internal. An argument that is an array can be a
tensor or anything that `asarray` takes. `python tools/write_reference.py` writes this page from the
docstrings.
"""


class _Shown(str):
    """A default value's text, which must not hold an address or vary with a library's version."""

    __repr__ = str.__str__


def signature_of(function: Any) -> str:
    parameters = []
    for each in inspect.signature(function).parameters.values():
        default = each.default
        if isinstance(default, np.dtype):
            default = _Shown(default.name)
        elif default is not each.empty and " at 0x" in repr(default):
            default = _Shown(getattr(default, "__name__", "..."))
        if each.name not in ("self", "cls"):
            parameters.append(each.replace(annotation=each.empty, default=default))
    return str(inspect.Signature(parameters))


def is_ours(value: Any) -> bool:
    value = value.fget if isinstance(value, property) else value
    return str(getattr(value, "__module__", "")).startswith("lazy")


def entry(names: list[str], value: Any, indent: str = "") -> str:
    is_error = isinstance(value, type) and issubclass(value, BaseException)
    has_signature = callable(value) and is_ours(value) and not is_error
    text = f"`{names[0]}{signature_of(value) if has_signature else ''}`"
    text += "".join(f", also `{alias}`" for alias in names[1:])
    about = inspect.cleandoc(value.__doc__ or "") if is_ours(value) else ""
    if about and not about.startswith(f"{names[0]}("):  # A dataclass makes up such a docstring.
        text += ": " + about
    return f"{indent}- " + textwrap.indent(text, indent + "  ").lstrip()


def grouped(values: dict[str, Any]) -> list[tuple[list[str], Any]]:
    """Each value with all of its names, its own first."""
    names: dict[int, list[str]] = {}
    named = {name: getattr(value, "fget", value) for name, value in values.items()}
    for name in sorted(values, key=lambda name: getattr(named[name], "__name__", name) != name):
        names.setdefault(id(values[name]), []).append(name)
    return [(each, values[each[0]]) for each in sorted(names.values())]


def members_of(cls: type, public: set[type]) -> dict[str, Any]:
    """Its methods and properties, without those that a public base class lists."""
    listed = {base for each in cls.__mro__[1:] if each in public for base in each.__mro__}
    members = {}
    for owner in reversed(cls.__mro__):
        for name, member in vars(owner).items() if owner not in listed else ():
            if (
                not name.startswith("_")
                and name != "forward"
                and is_ours(member)
                and hasattr(cls, name)
            ):
                members[name] = getattr(cls, name)
    return members


def entries(module: ModuleType, names: list[str], public: set[type]) -> Iterator[str]:
    for known_as, value in grouped({name: getattr(module, name) for name in names}):
        if not isinstance(value, ModuleType):
            yield entry(known_as, value)
        if isinstance(value, type) and is_ours(value):
            yield from (entry(*each, "  ") for each in grouped(members_of(value, public)))


def namespaces(module: ModuleType) -> Iterator[ModuleType]:
    yield module
    for name in sorted(module.__all__):
        if isinstance(inner := getattr(module, name), ModuleType):
            yield from namespaces(inner)


def page() -> str:
    # These are not in `lazy.__all__`, because importing them joins MPI, and loads PyTorch.
    modules = [*namespaces(lazy), *map(importlib.import_module, ["lazy.distributed", "lazy.torch"])]
    values = (getattr(module, name) for module in modules for name in module.__all__)
    public = {value for value in values if isinstance(value, type)}
    parts = [INTRODUCTION]
    for module in modules:
        names = list(module.__all__)
        topics = list(lazy.functions.modules()) if module is lazy else ()
        for topic in topics:
            names = [name for name in names if name not in topic.__all__]
        sections = [(f"## {module.__name__}", module, names)]
        for topic in topics:
            title = topic.__name__.rpartition(".")[2].replace("_", " ").capitalize()
            sections.append((f"### {title}", topic, topic.__all__))
        for title, source, listed in sections:
            summary = inspect.cleandoc(source.__doc__ or "").partition("\n\n")[0]
            parts += [
                f"{title}\n",
                f"{summary}\n",
                "\n".join(entries(source, listed, public)) + "\n",
            ]
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
