"""What must hold of a kernel in the loop IR."""

import functools

from lazy.fusion.ir.kernels import Apply, Argument, Load, Role, trips
from lazy.fusion.ir.terms import walk
from lazy.fusion.ir.text import kernel_text
from lazy.graph import dtypes
from lazy.graph.ops import COMPARISONS, Op


@functools.lru_cache(maxsize=4096)
def verify_kernel(kernel):
    try:
        _verify(kernel)
    except AssertionError as error:
        raise AssertionError(f"{error}, in\n{kernel_text(kernel)}") from None


def _verify(kernel):
    declared, written = {*kernel.inputs, *kernel.outputs, *kernel.scratch}, {}
    if kernel.in_place:
        base, (output,) = kernel.inputs[0], kernel.outputs
        assert (base.dtype, base.size) == (output.dtype, output.size), "a write changes its base"
        written[output] = output.size
    for stage in kernel.stages:
        loops = {*kernel.domain, *stage.serial, *stage.parallel}
        stored = {store.array for store in stage.stores}
        for term in walk(stage.stores):
            if isinstance(term, Load):
                assert term.array in declared, f"{term.array} is not declared"
                is_ready = term.array in written or (
                    term.guard and term.array in stored
                )  # A cumsum.
                assert is_ready or term.array.role is Role.INPUT, f"{term.array} is read too early"
                if term.guard is None:
                    _verify_bounds(kernel, term)
            elif isinstance(term, Argument):
                assert term in kernel.arguments, "an argument is not declared"
            elif isinstance(term, Apply):
                _verify_dtypes(term)
        for store in stage.stores:
            assert store.array in declared - {*kernel.inputs}, f"{store.array} cannot be written"
            assert store.loops <= loops, "a store uses a loop that is not around it"
            assert store.value.dtype == store.array.dtype, "a store changes its value's dtype"
            assert store.array in written or not store.adds, "a store adds to nothing"
            _verify_bounds(kernel, store)
            written[store.array] = written.get(store.array, 0) + trips(frozenset(loops))
    for array in kernel.outputs:
        assert written.get(array, 0) >= array.size, f"{array} is not all written"


def _verify_bounds(kernel, access):
    offset, size = access.offset, access.array.size
    if access.array.role is Role.SCRATCH:
        offset, size = kernel.row_offset(access.array, offset), size // kernel.rows
    assert 0 <= offset.low <= offset.high < size, f"an access to {access.array} is out of bounds"


def _verify_dtypes(term):
    operands = [operand.dtype for operand in term.operands]
    if term.op is Op.WHERE:
        assert operands.pop(0) == dtypes.bool_, "a condition is not a bool"
    assert len(set(operands)) == 1, f"{term.op} mixes dtypes"
    result = dtypes.bool_ if term.op in COMPARISONS else operands[0]
    assert term.op is Op.CAST or term.dtype == result, f"{term.op} has the wrong dtype"
