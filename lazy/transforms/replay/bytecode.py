"""Reads from a code object which variables, attributes and modules it can look up."""

from __future__ import annotations

import dis
import functools
import re
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

ANY_NAME = "*"  # Stands for an attribute whose name is computed, as in `getattr(layer, name)`.
# Stands for the attributes of a `SimpleNamespace`, whose `==` and `repr` read them all in C.
AS_A_WHOLE = "=="

_GLOBALS = {
    *("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS", "STORE_GLOBAL", "DELETE_GLOBAL")
}
_LOCALS = {"LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_BORROW", "LOAD_DEREF"}
_ATTRIBUTES = {"LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "DELETE_ATTR"}
_BY_STRING = {"getattr", "hasattr", "setattr", "delattr", "vars", "dir"}
_READ_ANYTHING = {
    *("__dict__", "__getattribute__", "__getstate__", "__reduce__", "__reduce_ex__"),
    *("attrgetter", "methodcaller"),
}
_FORMATTING = {"FORMAT_VALUE", "FORMAT_SIMPLE", "FORMAT_WITH_SPEC"}
_READ_WHOLES = {"repr", "str", "ascii", "format", "eq", "ne", "index", "count", "contains"}
_FORMAT_FIELD = re.compile(r"\{[^{}:!]*")  # Such as "{0.rate", for `str.format`.
_JUMPS = {*dis.hasjrel, *dis.hasjabs}


class DottedName(NamedTuple):
    """Such as `self.config.rate`. Its root is a global, or a local that is never assigned."""

    root: str
    is_global: bool
    attributes: tuple[str, ...]
    is_called: bool


class CodeNames(NamedTuple):
    dotted: list[DottedName]
    loose: set[str]  # Attributes of objects that the code alone does not identify.
    stored: set[str]  # The attributes and outer variables that it assigns to.
    imports: list[tuple[str, int]]  # Each with its number of leading dots.


class _Bytecode(NamedTuple):
    name: str
    argument: Any = None
    stack_effect: int = 0
    is_jump: bool = False
    is_target: bool = False
    starts_call: bool = False  # Whether it loads something in order to call it.


@functools.lru_cache(maxsize=1024)
def names_in(code: CodeType) -> CodeNames:
    ops = _with_string_lookups(list(_decoded(code)))
    stores = [op for op in ops if op.name.startswith(("STORE_", "DELETE_"))]
    count = code.co_argcount + code.co_kwonlyargcount
    fixed = {*code.co_varnames[:count], *code.co_freevars}
    fixed -= {op.argument for op in stores if op.name not in _ATTRIBUTES}
    names = CodeNames([], set(), {op.argument for op in stores if "FAST" not in op.name}, [])

    position = 0
    while position < len(ops):
        op, end = ops[position], position + 1
        if op.name in _GLOBALS or (op.name in _LOCALS and op.argument in fixed):
            while ops[end].name in _ATTRIBUTES and not ops[end].is_target:
                end += 1
                if not ops[end - 1].name.startswith("LOAD"):
                    break
            path = tuple(_attribute(each.argument) for each in ops[position + 1 : end])
            is_called = _is_called(ops, position, end)
            names.dotted.append(DottedName(op.argument, op.name in _GLOBALS, path, is_called))
        elif op.name in _ATTRIBUTES or op.name in ("LOAD_SUPER_ATTR", "IMPORT_FROM"):
            names.loose.add(_attribute(op.argument))
        elif op.name == "IMPORT_NAME":
            names.imports.append((op.argument, ops[position - 2].argument))
        elif op.name == "LOAD_CONST" and isinstance(op.argument, str):
            for field in _FORMAT_FIELD.findall(op.argument):
                names.loose.update(re.findall(r"\.(\w+)", field))
        elif op.name == "MATCH_CLASS":
            names.loose.add(ANY_NAME)
        position = end
    if not {"attrgetter", "methodcaller", "__getattribute__"}.isdisjoint(code.co_names):
        names.loose.add(ANY_NAME)
    if not _READ_WHOLES.isdisjoint(code.co_names) or any(map(_reads_a_whole, ops, ops[1:])):
        names.loose.add(AS_A_WHOLE)
    return names._replace(dotted=list(dict.fromkeys(names.dotted)))


def _reads_a_whole(before: _Bytecode, op: _Bytecode) -> bool:
    """Whether the second may format an object, or compare it with other than a constant."""
    if op.name == "CONTAINS_OP" or (op.name == "COMPARE_OP" and op.argument in ("==", "!=")):
        return before.name not in ("LOAD_CONST", "LOAD_SMALL_INT")
    return op.name in _FORMATTING or (type(op.argument) is str and "%" in op.argument)


def _attribute(name: str) -> str:
    return ANY_NAME if name in _READ_ANYTHING else name


def _is_called(ops: list[_Bytecode], start: int, end: int) -> bool:
    null = ops[end] if sys.version_info >= (3, 13) else ops[start - 1]
    return ops[start].starts_call or ops[end - 1].starts_call or null.name == "PUSH_NULL"


def _decoded(code: CodeType) -> Iterator[_Bytecode]:
    is_target = False
    for each in dis.get_instructions(code):
        is_target |= each.is_jump_target
        if each.opname == "EXTENDED_ARG":
            continue
        if each.opname.count("_FAST") == 2:  # Python 3.13 pairs the loads and stores of locals.
            kinds = [word for word in each.opname.split("_") if word in ("LOAD", "STORE")]
            for kind, variable in zip(kinds, each.argval, strict=True):
                yield _Bytecode(f"{kind}_FAST", variable, 1 if kind == "LOAD" else -1)
        else:
            effect = dis.stack_effect(each.opcode, each.arg)
            starts_call = each.opname.startswith("LOAD") and effect > (each.opname != "LOAD_ATTR")
            starts_call |= each.opname == "LOAD_METHOD"
            is_jump = each.opcode in _JUMPS
            yield _Bytecode(each.opname, each.argval, effect, is_jump, is_target, starts_call)
        is_target = False


def _with_string_lookups(ops: list[_Bytecode]) -> list[_Bytecode]:
    """Rewrites `getattr(a, "b")` and its kin, so that `a` is followed by a load of `b`."""
    for position in reversed(range(len(ops))):
        op = ops[position]
        if op.name not in _GLOBALS or op.argument not in _BY_STRING:
            continue
        ends = _argument_ends(ops, position + 1) if op.starts_call else {}
        if 1 not in ends:
            ops.insert(position, _Bytecode("LOAD_ATTR", ANY_NAME, is_target=True))
            continue
        second = ops[ends[1] : ends.get(2, 0)]
        is_constant = len(second) == 1 and second[0].name == "LOAD_CONST"
        name = str(second[0].argument) if is_constant else ANY_NAME
        kind = "STORE_ATTR" if op.argument in ("setattr", "delattr") else "LOAD_ATTR"
        ops.insert(ends[1], _Bytecode(kind, name))
    return ops


def _argument_ends(ops: list[_Bytecode], start: int) -> dict[int, int]:
    """Where each argument of a call ends, numbered from one. Empty if any has a branch."""
    depth, ends = 0, dict[int, int]()
    for position in range(start, len(ops)):
        if ops[position].is_jump or ops[position].name == "CALL_FUNCTION_EX":
            break
        if (depth := depth + ops[position].stack_effect) <= 0:
            return ends
        ends[depth] = position + 1
    return {}
