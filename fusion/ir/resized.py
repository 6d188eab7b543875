"""Work whose sizes vary, at given lengths. Its numbers are worked out when it is looked at."""

from __future__ import annotations

import functools
from dataclasses import fields, replace
from typing import Any

from lazy.fusion.ir.chains import Chain, Link, Mask
from lazy.fusion.ir.kernels import Array, Kernel, Matmul, Stage
from lazy.fusion.ir.terms import Term, walk
from lazy.graph.sizes import Lengths, Size


class Resized:
    """Reads like the `general` work with a number for each size. Each is equal only to itself."""

    __hash__, __eq__ = object.__hash__, object.__eq__

    def __init__(self, general: Any, lengths: Lengths, launcher: Any = None) -> None:
        self.general: Any
        self.lengths: Lengths
        self.launcher: Any
        vars(self).update(general=general, lengths=lengths, launcher=launcher)


class ResizedKernel(Resized, Kernel):
    @property
    def in_place(self) -> bool:
        return self.general.in_place  # type: ignore[no-any-return]

    def __getattr__(self, name: str) -> Any:
        if name not in {each.name for each in fields(Kernel)}:
            raise AttributeError(name)
        vars(self)[name] = found = _with_numbers(getattr(self.general, name), self.lengths, {})
        return found


class ResizedMatmul(Resized, Matmul):
    def __init__(self, general: Matmul, lengths: Lengths, launcher: Any) -> None:
        super().__init__(general, lengths, launcher)
        epilogue = general.epilogue and ResizedKernel(general.epilogue, lengths)
        vars(self).update(vars(general.at(lengths.__getitem__, epilogue)))


class ResizedChain(Resized, Chain):
    @functools.cached_property
    def mask(self) -> Mask | None:
        return _with_numbers(self.general.mask, self.lengths, {})  # type: ignore[no-any-return]

    def __getattr__(self, name: str) -> Any:
        if name not in {each.name for each in fields(Chain)}:
            raise AttributeError(name)
        vars(self)[name] = found = _with_numbers(getattr(self.general, name), self.lengths, {})
        return found


Resizable = Kernel | Matmul | Chain


def resized(work: Resizable, lengths: Lengths, launcher: Any = None) -> Resizable:
    if isinstance(work, Matmul):
        return ResizedMatmul(work, lengths, launcher)
    return (ResizedKernel if isinstance(work, Kernel) else ResizedChain)(work, lengths, launcher)


def _with_numbers(item: Any, lengths: Lengths, made: dict[Term, Term]) -> Any:
    if isinstance(item, Term):
        for term in walk([item], made.__contains__):
            made[term] = type(term)(*_with_numbers(term.fields, lengths, made))
        return made[item]
    if isinstance(item, tuple):
        return tuple(_with_numbers(each, lengths, made) for each in item)
    if isinstance(item, Stage):
        return Stage(*_with_numbers((item.serial, item.parallel, item.stores), lengths, made))
    if isinstance(item, Kernel | Matmul):
        return resized(item, lengths)
    if isinstance(item, Link | Mask):
        return type(item)(*_with_numbers(tuple(vars(item).values()), lengths, made))
    if isinstance(item, Array):
        return replace(item, size=lengths[item.size])
    return lengths[item] if isinstance(item, Size) else item
