"""Says when a launch may write an output over one of its inputs."""

from __future__ import annotations

from lazy.fusion.ir.chains import Chain
from lazy.fusion.ir.kernels import Array, Kernel, Matmul, Role, Store
from lazy.fusion.ir.terms import Loop


def may_overwrite(work: object, input_number: int, output_number: int) -> bool:
    """Whether no old element is read once the new one is there, when a row's stages run in order.

    The stage that first writes the output may read the input at the offset that it writes, and
    earlier stages anywhere in their own row. A buffer that is several of a launch's inputs, as
    when a matmul's epilogue reads an operand, must pass for each.
    """
    if isinstance(work, Chain):
        return _chain_may_overwrite(work, work.inputs[input_number], work.outputs[output_number])
    if isinstance(work, Matmul) and work.epilogue and input_number >= 2:
        is_own = input_number <= len(work.epilogue.inputs)  # And not a prologue's.
        return is_own and may_overwrite(work.epilogue, input_number - 2, output_number)
    if not isinstance(work, Kernel):
        return False
    if work.in_place:
        return input_number == 0 and (Role.INPUT, 0) not in work.accesses
    source, target = work.inputs[input_number], work.outputs[output_number]
    if (source.size, source.nbytes) != (target.size, target.nbytes):
        return False
    first, written = next(
        (number, term.offset)
        for number, term in work.accesses[target.role, target.slot]
        if isinstance(term, Store)
    )
    if not all(isinstance(atom, Loop) for atom in written.atoms):
        return False  # It might write an element twice.
    for number, load in work.accesses.get((source.role, source.slot), ()):
        if number < first:
            if not work.row_offset(source, load.offset).is_within(source.size // work.rows):
                return False
        elif number > first or load.offset is not written:
            return False
    return True


def _chain_may_overwrite(chain: Chain, old: Array, new: Array) -> bool:
    """Only the link that writes may read, and once: under a mask a block may run again."""
    readers = [link for link in chain.links for each in link.inputs if each == old]
    if chain.mask or len(readers) != 1 or new not in (link := readers[0]).outputs:
        return False
    return may_overwrite(link.work, link.inputs.index(old), link.outputs.index(new))
