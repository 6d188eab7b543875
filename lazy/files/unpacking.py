"""Finds room for the arrays of a file that cannot be used where they lie."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lazy.devices.disk import LEAST_FILE_BYTES, DiskBuffer
from lazy.devices.host import HostDevice, PooledBuffer
from lazy.devices.registry import HOST, pools_within
from lazy.devices.watched_files import WatchedFile, file_under
from lazy.files.mapping import Arrays, Contents
from lazy.graph.dtypes import DType
from lazy.scheduler.memory.budget import BudgetError, budget_for, format_size
from lazy.scheduler.reading import reading

_MARGIN = 1.01  # Blocks are a little larger than their arrays.


def copied(contents: Contents, file: WatchedFile, *, everything: bool) -> Arrays:
    """Copies of the mapped arrays that are in the other byte order, or of them all."""
    arrays = {
        name: each
        for name, each in contents.items()
        if isinstance(each, np.ndarray) and (everything or not each.dtype.isnative)
        if file_under(each) is file or not each.size
    }
    layouts = [(each.size, each.dtype.newbyteorder("=")) for each in arrays.values()]
    rooms, copies = counted_arrays(layouts, file.path), {}
    with reading([file] if arrays else ()):
        for (name, array), room in zip(arrays.items(), rooms, strict=True):
            copies[name] = room.reshape(array.shape)
            copies[name][...] = array
    return copies


def counted_arrays(layouts: Sequence[tuple[int, DType]], path: str) -> list[NDArray[Any]]:
    """An unfilled flat array of each size and dtype, all within the budget, or a `BudgetError`."""
    if not layouts:
        return []
    memory, budget = HostDevice.memory, budget_for(())
    held, needed = memory.held_bytes(), sum(size * dtype.itemsize for size, dtype in layouts)
    obtainable = memory.obtainable_bytes()
    limit = budget.limit if budget else None if obtainable is None else held + obtainable
    is_too_large, folder = limit is not None and held + needed > limit, budget and budget.spill_dir
    if limit is not None and is_too_large and not folder:
        minimum = math.ceil((held + needed) * _MARGIN)
        raise BudgetError(
            f"{path} unpacks to {format_size(needed)}, which does not fit "
            f"{'a budget of' if budget else 'the available'} {format_size(limit)} beside the "
            f"{format_size(held)} that tensors hold; {format_size(minimum)} ({minimum} bytes) "
            "would do. A file that lazy.save wrote is mapped instead, and takes none",
            minimum,
        )

    def flat_array(size: int, dtype: DType) -> NDArray[Any]:
        if is_too_large and folder and size * dtype.itemsize >= LEAST_FILE_BYTES:
            return DiskBuffer(size, dtype, folder).view((size,))
        return PooledBuffer(size, dtype).view((size,))

    with pools_within({} if limit is None else {HOST: limit}):
        return [flat_array(size, dtype) for size, dtype in layouts]
