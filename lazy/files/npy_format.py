"""NumPy's npy files, which are also the members of an npz."""

from __future__ import annotations

import io
import math
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, Literal, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from lazy.files.mapping import Contents, MappedFile
from lazy.files.outgoing import Outgoing
from lazy.graph import dtypes
from lazy.graph.dtypes import DType
from lazy.graph.node import Shape

NAME = "array"  # Of a file's one array, which has none of its own.
PICKLED = "holds Python objects, and unpickling them could run any code"
_MOST_HEADER_BYTES = 10_000  # NumPy's own limit, which it applies only after reading a header.


class Header(NamedTuple):
    shape: Shape
    order: Literal["C", "F"]
    dtype: DType
    nbytes: int  # Its own.

    @property
    def array_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def is_numeric(dtype: DType) -> bool:
    """Whether a tensor can hold such elements, in this machine's byte order."""
    return (dtype if dtype.isnative else dtype.newbyteorder("=")) in dtypes.ALL | dtypes.COMPLEX


def write(path: Path, arrays: Contents) -> None:
    with path.open("wb") as file:
        write_array(file, NAME, arrays[NAME])


def write_array(stream: IO[bytes], name: str, array: Outgoing | NDArray[Any]) -> None:
    if array.dtype == dtypes.bfloat16:
        raise TypeError(f"{name!r} is bfloat16, which NumPy's files cannot hold; use .safetensors")
    if not isinstance(array, Outgoing):
        return npy.write_array(stream, np.asarray(array, order="C"), allow_pickle=False)
    header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
    npy.write_array_header_1_0(stream, header)
    array.send(stream.write)


def read(mapped: MappedFile, verify: bool) -> Contents:
    header = read_header(mapped.file, "its array")
    if header.dtype.hasobject:
        raise ValueError(f"it {PICKLED}")
    if (stored := len(mapped.watched.pages) - header.nbytes) < header.array_bytes:
        raise ValueError(f"it is cut off: its shape {header.shape} needs more than {stored} bytes")
    if stored > header.array_bytes:
        raise ValueError("it is damaged, or holds several arrays; numpy.load reads those in turn")
    if not is_numeric(header.dtype):
        mapped.file.seek(0)
        return {NAME: npy.read_array(mapped.file, allow_pickle=False)}
    return {NAME: mapped.array(header.nbytes, header.shape, header.dtype, header.order)}


def read_header(stream: IO[bytes], subject: str) -> Header:
    """Reads no further: at a member's end `zipfile` would check it, even unasked."""
    magic = stream.read(npy.MAGIC_LEN)
    is_first_version = magic.endswith(b"\1\0")
    length = stream.read(2 if is_first_version else 4)
    text = stream.read(min(int.from_bytes(length, "little"), _MOST_HEADER_BYTES))
    reader = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    try:
        npy.read_magic(header := io.BytesIO(magic + length + text))
        shape, is_fortran, dtype = reader(header)
    # It is a Python literal, whose parser reports deep nesting as a lack of memory.
    except (ValueError, SyntaxError, TokenError, MemoryError) as error:
        raise ValueError(f"{subject} is cut off, damaged or not npy ({error})") from None
    if min(shape, default=0) < 0 or dtype.shape or not dtype.itemsize:
        raise ValueError(f"{subject} is damaged: it has the shape {shape} and the dtype {dtype}")
    return Header(shape, "F" if is_fortran else "C", dtype, header.tell())
