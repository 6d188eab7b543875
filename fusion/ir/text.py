"""Writes the loop IR as text. Kernels with the same text are the same kernel."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Sequence

from lazy.fusion.ir.chains import Chain
from lazy.fusion.ir.index import Index, Quotient, Remainder, Within
from lazy.fusion.ir.kernels import (
    Apply,
    Argument,
    Array,
    Clamped,
    Constant,
    InRange,
    Kernel,
    Load,
    Matmul,
    Position,
    Reduce,
    Role,
    Store,
    Strided,
)
from lazy.fusion.ir.segments import Cursor, SegmentReduce
from lazy.fusion.ir.terms import Loop, Term, walk
from lazy.graph.node import decode
from lazy.graph.ops import Op


def kernel_text(kernel: Kernel) -> str:
    writer = _Writer()
    for array in (*kernel.inputs, *kernel.outputs):
        writer.line(0, f"{_array(array)}: {array.dtype}[{array.size}]")
    if kernel.in_place:
        writer.line(0, f"{_array(kernel.outputs[0])} starts as {_array(kernel.inputs[0])}")
    for array in kernel.scratch:
        writer.line(0, f"{_array(array)}: {array.dtype}[{array.size // kernel.rows}] for each row")
    for argument in kernel.arguments:
        writer.line(0, f"arg{argument.slot}: {argument.dtype}")

    names: dict[Term, str] = {}
    indent = writer.open("parallel", kernel.domain, 0)
    for stage in kernel.stages:
        writer.define(stage.stores, frozenset(kernel.domain), names, indent)
        inner = writer.open("for", stage.parallel, writer.open("in order", stage.serial, indent))
        bound = frozenset(kernel.domain + stage.serial + stage.parallel)
        local = dict(names)
        writer.define(stage.stores, bound, local, inner)
        for store in stage.stores:
            place = f"{_array(store.array)}[{local[store.offset]}]"
            writer.line(inner, f"{place} {'+=' if store.adds else '='} {local[store.value]}")
    return "\n".join(writer.lines)


def matmul_text(work: Matmul) -> str:
    left, right = (*work.batch, work.rows, work.depth), (*work.batch, work.depth, work.columns)
    product = (
        f"matmul of {work.dtype}{list(left)} with {_layout(work.left)}\n"
        f"      and {work.dtype}{list(right)} with {_layout(work.right)}"
    )
    for side, operand in ("left", work.left), ("right", work.right):
        if operand.prologue:
            product += (
                f"\nthe {side} is out0, a piece at a time, of:\n{kernel_text(operand.prologue)}"
            )
    if work.epilogue is None:
        return product
    finish = f"then, with each tile of the product as in{len(work.epilogue.inputs) - 1}:"
    return "\n".join([product, finish, kernel_text(work.epilogue)])


def _layout(operand: Strided) -> str:
    jumps = (
        f", {distance:+} every {period} {name}"
        for name, axis in zip(("rows", "columns"), operand.jumps, strict=True)
        for period, distance in axis
    )
    return f"strides {operand.strides}{''.join(jumps)}"


def chain_text(chain: Chain) -> str:
    lines = [f"for each block of rows, in {chain.matrices} matrices of {chain.rows} rows:"]
    if chain.mask:
        lines.append("  skip the columns that a mask hides, if that is shown to change nothing")
    for link in chain.links:
        writes, reads = (", ".join(map(_in_chain, each)) for each in (link.outputs, link.inputs))
        text = matmul_text(link.work) if isinstance(link.work, Matmul) else kernel_text(link.work)
        lines.append(f"  {writes} {'+=' if link.sums_rows else '='} this stage of {reads}:")
        lines.append(textwrap.indent(text, "    "))
    return "\n".join(lines)


def _in_chain(array: Array) -> str:
    return f"block{array.slot}" if array.role is Role.SCRATCH else _array(array)


class _Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._values = 0

    def line(self, indent: int, text: str) -> None:
        self.lines.append("  " * indent + text)

    def open(self, word: str, loops: Sequence[Loop], indent: int) -> int:
        if loops:
            self.line(indent, f"{word} {_ranges(loops)}:")
        return indent + bool(loops)

    def define(
        self, roots: Iterable[Term], bound: frozenset[Loop], names: dict[Term, str], indent: int
    ) -> None:
        """Names every term under the roots that the bound loops determine."""
        for term in walk(roots, names.__contains__):
            if isinstance(term, Store) or not term.loops <= bound:
                continue
            if isinstance(term, Reduce):
                names[term] = self._new_name()
                over = _ranges(term.over)
                if isinstance(term, SegmentReduce):
                    over = f"{names[term.start]} <= {_loop(term.over[0])} < {names[term.stop]}"
                self.line(indent, f"{names[term]} = {term.combine} over {over}:")
                local = dict(names)
                self.define([term.body], bound.union(term.over), local, indent + 1)
                self.line(indent + 1, f"yield {local[term.body]}")
            elif isinstance(term, Apply | Load | Clamped | Quotient | Remainder):
                names[term] = self._new_name()
                self.line(indent, f"{names[term]} = {_spell(term, names)}")
            else:
                names[term] = _spell(term, names)

    def _new_name(self) -> str:
        self._values += 1
        return f"v{self._values}"


def _spell(term: Term, names: dict[Term, str]) -> str:
    match term:
        case Loop():
            return _loop(term)
        case Index():
            return _sum(term, names)
        case Quotient(dividend, divisor):
            return f"({names[dividend]}) // {divisor}"
        case Remainder(dividend, divisor):
            return f"({names[dividend]}) % {divisor}"
        case Within(index, _):
            return f"({names[index]})"
        case Cursor(counter):
            return names[counter]
        case Position(index, dtype):
            return f"{dtype}({names[index]})"
        case Clamped(value, low, high):
            return f"clamp({names[value]}, {low}, {high})"
        case InRange(index, size):
            return f"(0 <= {names[index]} < {size})"
        case Constant(bits, dtype):
            return f"{dtype}({decode(bits, dtype).item()!r})"
        case Argument(slot, _):
            return f"arg{slot}"
        case Load(array, offset, guard):
            return f"{_array(array)}[{names[offset]}]" + (f" if {names[guard]}" if guard else "")
    assert isinstance(term, Apply)
    function = (
        term.dtype if term.op is Op.CAST else term.function.name if term.function else term.op
    )
    return f"{function}({', '.join(names[operand] for operand in term.operands)})"


def _sum(index: Index, names: dict[Term, str]) -> str:
    terms = sorted((-abs(weight), names[atom], weight) for atom, weight in index.terms())
    words = [name if weight == 1 else f"{weight}*{name}" for _, name, weight in terms]
    if index.constant or not words:
        words.append(str(index.constant))
    return " + ".join(words).replace("+ -", "- ")


def _array(array: Array) -> str:
    return f"{array.role}{array.slot}"


def _loop(loop: Loop) -> str:
    level, *halves = loop.depth
    return ("ijklmn"[level] if level < 6 else f"n{level}_") + "".join(map(str, halves))


def _ranges(loops: Sequence[Loop]) -> str:
    return ", ".join(f"{_loop(loop)} < {loop.extent}" for loop in loops)
