"""NumPy's npz files. NumPy itself does not map their members."""

from __future__ import annotations

import contextlib
import io
import math
import struct
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, BinaryIO, Literal, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from lazy.files.mapping import CHUNK_BYTES, Arrays, MappedFile, failed_checksum
from lazy.files.unpacking import counted_arrays
from lazy.graph import dtypes
from lazy.graph.dtypes import DType
from lazy.graph.node import Shape

_SUFFIX = ".npy"
# What precedes a member, ending in the lengths of its name and of its extra fields.
_LOCAL_HEADER = struct.Struct("<26xHH")
_FIELD_HEADER = struct.Struct("<HH")  # An extra field's kind and length.
_PADDING_FIELD = 0xD935  # The kind that zipalign uses.
_ZIP64_FIELD_BYTES = 20
_DIRECTORY_ENTRY = b"PK\x01\x02"
_SIGNS_OF_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, struct.error, EOFError, OSError, RuntimeError),
    *(SyntaxError, TokenError),  # An npy header is a Python literal.
)
# The methods that NumPy writes, and the most that each can expand. `zipfile` would unpack the
# others in pieces of any size.
_EXPANSIONS = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}
_MOST_HEADER_BYTES = 10_000  # NumPy's own limit, which it applies only after reading a header.


class _Member(NamedTuple):
    entry: zipfile.ZipInfo
    name: str
    shape: Shape
    order: Literal["C", "F"]
    dtype: DType
    header_bytes: int

    @property
    def is_mappable(self) -> bool:
        return self.entry.compress_type == zipfile.ZIP_STORED and self.dtype.isnative


def write(path: Path, arrays: Arrays) -> None:
    with path.open("wb") as file, zipfile.ZipFile(file, "w") as archive:
        try:
            for name, array in arrays.items():
                _write_member(archive, file.tell(), name, array)
        except BaseException:
            archive.fp = None  # Closing it inside a member would raise, and hide an interrupt.
            raise


def _write_member(archive: zipfile.ZipFile, position: int, name: str, array: NDArray[Any]) -> None:
    if array.dtype == dtypes.bfloat16:
        raise TypeError(f"{name!r} is bfloat16, which npz cannot hold; use .safetensors")
    member = zipfile.ZipInfo(name + _SUFFIX)
    if member.filename != name + _SUFFIX:
        raise ValueError(f"npz cannot hold the name {name!r}; use .safetensors")
    member.extra = _padding(position, member.filename)
    with archive.open(member, "w", force_zip64=True) as stream:
        npy.write_array(stream, np.asarray(array, order="C"), allow_pickle=False)


def _padding(position: int, name: str) -> bytes:
    """An extra field that aligns a member's elements, so that kernels can read them in place."""
    headers = _LOCAL_HEADER.size + len(name.encode()) + _FIELD_HEADER.size + _ZIP64_FIELD_BYTES
    length = -(position + headers) % npy.ARRAY_ALIGN
    return _FIELD_HEADER.pack(_PADDING_FIELD, length) + bytes(length)


def read(file: BinaryIO, verify: bool) -> Arrays:
    mapped, file_bytes = MappedFile(file), file.seek(0, io.SEEK_END)
    with _reporting_damage():
        archive = zipfile.ZipFile(file)
        members = [_member(archive, entry, file_bytes) for entry in archive.infolist()]
    packed = [each for each in members if not each.is_mappable]
    layouts = [(math.prod(each.shape), each.dtype.newbyteorder("=")) for each in packed]
    rooms = iter(counted_arrays(layouts, file.name))
    with _reporting_damage():
        return {
            each.name: _in_place(each, file, mapped, verify)
            if each.is_mappable
            else _unpacked(each, archive, next(rooms))
            for each in members
        }


@contextlib.contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except _SIGNS_OF_DAMAGE as error:
        raise ValueError(f"it is cut off, damaged or not npz ({error})") from None


def _member(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, file_bytes: int) -> _Member:
    """Reads and checks a member's header."""
    if not entry.filename.endswith(_SUFFIX):
        raise ValueError(f"its member {entry.filename!r} is not a NumPy array")
    if _DIRECTORY_ENTRY in entry.comment:
        raise zipfile.BadZipFile("one entry of its directory runs into the next")
    name = entry.filename.removesuffix(_SUFFIX)
    if entry.compress_type not in _EXPANSIONS:
        raise ValueError(f"{name!r} is damaged, or compressed by another method than deflate")
    if entry.file_size > _EXPANSIONS[entry.compress_type] * min(entry.compress_size, file_bytes):
        raise ValueError(f"{name!r} is damaged: it is longer than the file could hold")
    with archive.open(entry) as stream:
        start = _header_bytes(stream)
    is_first_version = npy.read_magic(header := io.BytesIO(start)) == (1, 0)
    reader = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    try:
        shape, is_fortran, dtype = reader(header)
    except MemoryError:  # Python's parser reports deep nesting so.
        raise ValueError(f"{name!r} is damaged: its header is nested too deeply") from None
    if dtype.newbyteorder("=") not in dtypes.ALL | dtypes.COMPLEX:
        raise ValueError(f"{name!r} has the dtype {dtype}, which is not supported")
    nbytes = entry.file_size - header.tell()
    if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize != nbytes:
        raise ValueError(f"{name!r} is damaged: its size does not fit its shape {shape}")
    return _Member(entry, name, shape, "F" if is_fortran else "C", dtype, header.tell())


def _header_bytes(stream: IO[bytes]) -> bytes:
    """A member's magic, length and header. Reading on to its end would check it, even unasked."""
    magic = stream.read(npy.MAGIC_LEN)
    length = stream.read(2 if magic.endswith(b"\1\0") else 4)
    return magic + length + stream.read(min(int.from_bytes(length, "little"), _MOST_HEADER_BYTES))


def _in_place(member: _Member, file: BinaryIO, mapped: MappedFile, verify: bool) -> NDArray[Any]:
    file.seek(member.entry.header_offset)
    start = sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))) + file.tell()
    if verify and mapped.crc32(start, member.entry.file_size) != member.entry.CRC:
        raise failed_checksum(member.name)
    return mapped.array(start + member.header_bytes, member.shape, member.dtype, member.order)


def _unpacked(member: _Member, archive: zipfile.ZipFile, room: NDArray[Any]) -> NDArray[Any]:
    step = CHUNK_BYTES // room.itemsize
    with archive.open(member.entry) as stream:
        stream.read(member.header_bytes)
        for first in range(0, room.size, step):
            part = room[first : first + step]
            if len(data := stream.read(part.nbytes)) < part.nbytes:
                raise EOFError(f"{member.name!r} ends early")
            part[...] = np.frombuffer(data, member.dtype)
    return room.reshape(member.shape, order=member.order)
