"""Gives a link's kernel the pitches that rows have in its chain's scratch."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from lazy.fusion.ir.chains import Chain, Link
from lazy.fusion.ir.kernels import Array, Kernel, Load, Store
from lazy.fusion.ir.terms import Term
from lazy.fusion.passes.split import split_loops, substituted


def padded(link: Link, chain: Chain, pitches: Mapping[Array, int]) -> Kernel:
    kernel = link.kernel
    pairs = zip(kernel.inputs + kernel.outputs, link.inputs + link.outputs, strict=True)
    rows = {
        own: (chain.width_of(array), pitches[array])
        for own, array in pairs
        if array in pitches and pitches[array] != chain.width_of(array)
    }
    grown = {x: replace(x, size=x.size // width * pitch) for x, (width, pitch) in rows.items()}

    def moved(term: Term) -> Term:
        if not (isinstance(term, Load | Store) and term.array in rows):
            return term
        width, pitch = rows[term.array]
        offset = term.offset + term.offset // width * (pitch - width)
        return type(term)(grown[term.array], offset, *term.fields[2:])

    if not rows:
        return kernel
    inputs, outputs = (
        tuple(grown.get(x, x) for x in each) for each in (kernel.inputs, kernel.outputs)
    )
    stages = tuple(substituted(stage, {}, moved) for stage in kernel.stages)
    return split_loops(replace(kernel, stages=stages, inputs=inputs, outputs=outputs))
