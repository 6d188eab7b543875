"""Makes a PyTorch spelling that fails say what to write instead. Working code pays nothing."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from types import ModuleType
from typing import Any, NoReturn

from lazy.tensor.spellings import DIFFERENT, FUNCTIONS, KEYWORDS, TOPICS

_UNCHANGED = "To run PyTorch code unchanged, use lazy.torch."

absent_names: set[str] = set()  # Of the methods that PyTorch has, and a tensor lacks.


def spellings() -> list[tuple[str, str]]:
    """The whole table but its keywords: PyTorch's code, and ours."""
    return [
        *(row for rows in TOPICS.values() if rows is not KEYWORDS for row in rows),
        *((f"x.{name}()", f"lazy.{name}(x)") for name in FUNCTIONS),
        *((theirs, ours) for theirs, _, ours in DIFFERENT),
    ]


def _about(name: str) -> list[tuple[str, str]]:
    return [row for row in spellings() if name_in(row[0]) == name]


def name_in(spelling: str) -> str:
    """The method, attribute or function that a spelling is about."""
    if (last := spelling.rpartition(").")[2]).isidentifier():
        return last
    return spelling.split(".")[1].partition("(")[0].partition(" ")[0]


def keyword_in(call: str) -> str:
    """The last argument, as in `dim=d`."""
    before, _, value = call.removesuffix(")").partition("=")
    return f"{before.replace('(', ' ').split()[-1]}={value}"


def _with_hint(message: str, rows: Collection[tuple[str, str]]) -> str:
    if not rows or _UNCHANGED in message:
        return message
    hints = (f"For PyTorch's `{theirs}`, write `{ours}`." for theirs, ours in rows)
    return " ".join([f"{message}.", *hints, _UNCHANGED])


def no_attribute(owner: str, name: str, *, is_function: bool) -> AttributeError:
    """Most of PyTorch's methods are functions too, so one row serves for both."""
    rows = _about(name)
    closest = [row for row in rows if row[0].startswith("torch.") == is_function]
    return AttributeError(_with_hint(f"{owner} has no attribute {name!r}", closest or rows))


def add_hint(error: Exception, name: str, args: Sequence[Any], keywords: Collection[str]) -> None:
    """Adds to the message of a failed call, if its arguments look like PyTorch's."""
    message = str(error)
    unknown = [*keywords] if "unexpected keyword argument" in message else []
    pairs = ((keyword_in(theirs), keyword_in(ours)) for theirs, ours in KEYWORDS)
    rows = [row for row in pairs if row[0].partition("=")[0] in unknown]
    has_axis = any("dim" in each for each in unknown) or int in map(type, args[1:])
    if (rows or has_axis) and name not in absent_names:
        rows += _about(name)
    if rows:
        error.args = (_with_hint(message, rows),)


def add_hint_for(error: Exception, name: str) -> None:
    """Adds what to write for PyTorch's method of this name."""
    error.args = (_with_hint(str(error), _about(name)),)


class Absent:
    """An attribute that only raises. A `__getattr__` would slow the look-up of all the others."""

    __slots__ = ("_name",)

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, tensor: object, kind: type) -> NoReturn:
        raise no_attribute(f"{kind.__name__!r} object", self._name, is_function=False)


def add_absent_methods(kind: type) -> None:
    own = set(dir(kind))
    for theirs, _ in spellings():
        if not theirs.startswith("torch.") and (name := name_in(theirs)) not in own:
            absent_names.add(name)
            setattr(kind, name, Absent(name))


class TensorPackage(ModuleType):
    """`lazy.tensor` is this package, where `torch.tensor` is a function."""

    def __call__(self, *args: Any, **options: Any) -> NoReturn:
        add_hint_for(error := TypeError("lazy.tensor is a module, and not a function"), "tensor")
        raise error
