"""What `jit` knows of objects and functions that are written in C. It distrusts all others."""

from __future__ import annotations

import _thread
import collections
import re
import struct
import sys
import types
from typing import Any

import numpy as np

from lazy.graph.dtypes import is_weak
from lazy.scheduler.atomic import setting

# The commonest immutable types, which can be told by a set lookup.
SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})
_IMMUTABLE = (*SCALARS, range, np.number, np.bool_, np.dtype, types.EllipsisType)

# Instances of these have no state that could change what a function gives.
STATELESS = (
    *_IMMUTABLE,
    *(types.CodeType, types.NotImplementedType, types.GenericAlias, types.UnionType),
    *(types.MemberDescriptorType, types.GetSetDescriptorType, types.WrapperDescriptorType),
    *(re.Pattern, struct.Struct, np.generic, BaseException, _thread.LockType, _thread.RLock),
    type(vars(collections.namedtuple("Pair", "first second"))["first"]),
)
_STATELESS_MODULES = {"_abc", "typing", "functools"}  # The last for the links of an `lru_cache`.

# What their functions give and change depends only on the arguments.
_PURE_MODULES = {
    *("builtins", "math", "cmath", "operator", "itertools", "functools", "collections", "types"),
    *("abc", "typing", "weakref", "contextvars", "struct", "heapq", "bisect", "re", "sre", "json"),
    *("string", "unicodedata", "codecs", "binascii", "zlib", "hashlib", "blake2", "statistics"),
    *("numpy", "ml_dtypes"),
}
_IMPURE_NAMES = {
    *("print", "input", "open", "breakpoint", "eval", "exec", "globals", "__import__"),
    *("fromfile", "tofile", "dump", "datetime64"),
}
_PURE_NAMES = {
    "sys": {
        *("_getframe", "_getframemodulename", "exc_info", "exception"),
        *("getrecursionlimit", "getrefcount", "intern"),
    },
    "thread": {
        *("get_ident", "allocate_lock", "RLock", "lock"),
        *("acquire", "release", "__enter__", "__exit__"),
    },
    "gc": {"isenabled", "enable", "disable", "get_threshold", "set_threshold"},
    "posix": {"fspath"},
    "nt": {"fspath"},
}
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


def is_own(module: object) -> bool:
    """Whether a module of this name is part of this package."""
    return str(module).partition(".")[0] == "lazy"


def is_library(module: object) -> bool:
    package = str(module).partition(".")[0]
    return package in sys.stdlib_module_names or package == "numpy"


def is_native(kind: type) -> bool:
    """Whether a class is written in C."""
    if kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) != _HEAP_TYPE:
        return True
    new = vars(kind).get("__new__")
    return isinstance(new, types.BuiltinFunctionType) and new.__self__ is kind


def native_base(kind: type) -> type:
    """The class in C that lays out an instance, which is `object` for most."""
    return next(filter(is_native, kind.__mro__))


def is_stateless(kind: type) -> bool:
    return issubclass(kind, STATELESS) or kind.__module__ in _STATELESS_MODULES


def name_of(function: Any) -> tuple[str, str]:
    """The module and the name of a class, function or method that is written in C."""
    owner = getattr(function, "__objclass__", None) or getattr(function, "__self__", None)
    if isinstance(function, type) or owner is None:
        module = getattr(function, "__module__", None) or type(function).__module__
    elif issubclass(type(owner), types.ModuleType):
        module = owner.__name__
    else:
        module = native_base(owner if issubclass(type(owner), type) else type(owner)).__module__
    return module, getattr(function, "__name__", type(function).__name__)


def is_pure(function: Any) -> bool:
    """Whether a callable in C reads and changes nothing but its arguments and its `__self__`."""
    if type(getattr(function, "__self__", None)) is setting:
        return True
    module, name = name_of(function)
    package = module.partition(".")[0].lstrip("_")
    if package in _PURE_MODULES:
        return name not in _IMPURE_NAMES and not module.startswith("numpy.random")
    return name in _PURE_NAMES.get(package, ())


def fingerprint(value: Any) -> Any:
    """A key of an immutable value, under which 0.0 is not -0.0 and 1 is not True; else None."""
    kind = type(value)
    if kind is tuple or kind is slice:
        items = value if kind is tuple else (value.start, value.stop, value.step)
        parts = list(map(fingerprint, items))
        return None if None in parts else (kind, *parts)
    if not (kind in SCALARS or (issubclass(kind, _IMMUTABLE) and is_native(kind))):
        return None
    if issubclass(kind, np.dtype):
        return kind, value, is_weak(value)
    return kind, repr(value) if issubclass(kind, float | complex | range | np.inexact) else value
