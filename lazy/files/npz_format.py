"""NumPy's npz files. NumPy itself does not map their members."""

from __future__ import annotations

import contextlib
import struct
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from lazy.files.mapping import CHUNK_BYTES, Contents, MappedFile, failed_checksum
from lazy.files.npy_format import PICKLED, Header, is_numeric, read_header, write_array
from lazy.files.outgoing import Outgoing
from lazy.files.unpacking import counted_arrays
from lazy.graph import dtypes

_SUFFIX = ".npy"
# What precedes a member, ending in the lengths of its name and of its extra fields.
_LOCAL_HEADER = struct.Struct("<26xHH")
_FIELD_HEADER = struct.Struct("<HH")  # An extra field's kind and length.
_PADDING_FIELD = 0xD935  # The kind that zipalign uses.
_ZIP64_FIELD_BYTES = 20
_DIRECTORY_ENTRY = b"PK\x01\x02"
_SIGNS_OF_DAMAGE = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, OSError, RuntimeError)
# The methods that NumPy writes, and the most that each can expand. `zipfile` would unpack the
# others in pieces of any size.
_EXPANSIONS = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}


class Pickled:
    """Stands for an array of Python objects, which is never loaded."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"<{self._name!r} {PICKLED}; numpy.load(..., allow_pickle=True) would>"

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise ValueError(repr(self)[1:-1])

    __array__ = __getitem__ = __iter__ = __len__ = item = tolist = _refuse


class _Member(NamedTuple):
    entry: zipfile.ZipInfo
    name: str
    header: Header | None  # None if it is not an array.

    @property
    def is_stored(self) -> bool:
        return self.entry.compress_type == zipfile.ZIP_STORED


def write(path: Path, arrays: Contents) -> None:
    with path.open("wb") as file, zipfile.ZipFile(file, "w") as archive:
        try:
            for name, array in arrays.items():
                _write_member(archive, file.tell(), name, array)
        except BaseException:
            archive.fp = None  # Closing it inside a member would raise, and hide an interrupt.
            raise


def _write_member(
    archive: zipfile.ZipFile, position: int, name: str, value: Outgoing | NDArray[Any] | bytes
) -> None:
    member = zipfile.ZipInfo(wanted := name if isinstance(value, bytes) else name + _SUFFIX)
    if member.filename != wanted or (isinstance(value, bytes) and name.endswith((_SUFFIX, "/"))):
        raise ValueError(f"npz cannot hold the name {name!r}; use .safetensors")
    if isinstance(value, bytes):
        return archive.writestr(member, value)
    member.extra = _padding(position, member.filename)
    with archive.open(member, "w", force_zip64=True) as stream:
        write_array(stream, name, value)


def _padding(position: int, name: str) -> bytes:
    """An extra field that aligns a member's elements, so that kernels can read them in place."""
    headers = _LOCAL_HEADER.size + len(name.encode()) + _FIELD_HEADER.size + _ZIP64_FIELD_BYTES
    length = -(position + headers) % npy.ARRAY_ALIGN
    return _FIELD_HEADER.pack(_PADDING_FIELD, length) + bytes(length)


def read(mapped: MappedFile, verify: bool) -> Contents:
    with _reporting_damage():
        archive, file_bytes = zipfile.ZipFile(mapped.file), len(mapped.watched.pages)
        listed = [_member(archive, entry, file_bytes) for entry in archive.infolist()]
    # As in NumPy, the last of a name counts: appending is how a zip's member gets replaced.
    members = {each.name: each for each in listed if not _is_clutter(each.entry)}
    _require_an_array(list(members.values()))
    packed = {
        name: each.header
        for name, each in members.items()
        if each.header and is_numeric(each.header.dtype) and not each.is_stored
    }
    layouts = [(each.array_bytes, dtypes.uint8) for each in packed.values()]
    rooms = dict(zip(packed, counted_arrays(layouts, mapped.file.name), strict=True))
    with _reporting_damage():
        return {
            name: _unpacked(each.entry, packed[name], archive, rooms[name])
            if name in packed
            else _value(each, archive, mapped, verify)
            for name, each in members.items()
        }


@contextlib.contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except _SIGNS_OF_DAMAGE as error:
        raise ValueError(f"it is cut off, damaged or not npz ({error})") from None


def _is_clutter(entry: zipfile.ZipInfo) -> bool:
    """Whether it is what archivers add by themselves."""
    return entry.is_dir() or entry.filename.startswith("__MACOSX/")


def _require_an_array(members: list[_Member]) -> None:
    if members and not any(each.header and not each.header.dtype.hasobject for each in members):
        if (first := members[0]).header:
            raise ValueError(f"{first.name!r} has the dtype object: it {PICKLED}")
        raise ValueError(f"its member {first.name!r} is not a NumPy array, nor is any other")


def _member(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, file_bytes: int) -> _Member:
    """Reads and checks a member's header."""
    if _DIRECTORY_ENTRY in entry.comment:
        raise zipfile.BadZipFile("one entry of its directory runs into the next")
    name = entry.filename.removesuffix(_SUFFIX)
    if entry.compress_type not in _EXPANSIONS:
        raise ValueError(f"{name!r} is damaged, or compressed by another method than deflate")
    if entry.file_size > _EXPANSIONS[entry.compress_type] * min(entry.compress_size, file_bytes):
        raise ValueError(f"{name!r} is damaged: it is longer than the file could hold")
    with archive.open(entry) as stream:  # This also compares the name with its second copy.
        if not entry.filename.endswith(_SUFFIX) or _is_clutter(entry):
            return _Member(entry, entry.filename, None)
        header = read_header(stream, repr(name))
    if not header.dtype.hasobject and header.nbytes + header.array_bytes != entry.file_size:
        raise ValueError(f"{name!r} is damaged: its size does not fit its shape {header.shape}")
    return _Member(entry, name, header)


def _value(member: _Member, archive: zipfile.ZipFile, mapped: MappedFile, verify: bool) -> Any:
    """Numbers stay in the file. The rest is what `numpy.load` gives."""
    entry, name, header = member
    if not header:
        return archive.read(entry)
    if header.dtype.hasobject:
        return Pickled(name)
    if not is_numeric(header.dtype):
        with archive.open(entry) as stream:
            return npy.read_array(stream, allow_pickle=False)
    (file := mapped.file).seek(entry.header_offset)
    start = sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))) + file.tell()
    if verify and mapped.crc32(start, entry.file_size) != entry.CRC:
        raise failed_checksum(name)
    return mapped.array(start + header.nbytes, header.shape, header.dtype, header.order)


def _unpacked(
    entry: zipfile.ZipInfo, header: Header, archive: zipfile.ZipFile, room: NDArray[np.uint8]
) -> NDArray[Any]:
    with archive.open(entry) as stream:
        stream.read(header.nbytes)
        for first in range(0, room.size, CHUNK_BYTES):
            part = room[first : first + CHUNK_BYTES]
            if len(data := stream.read(part.size)) < part.size:
                raise EOFError(f"{entry.filename!r} ends early")
            part[...] = np.frombuffer(data, np.uint8)
    elements = room.view(header.dtype)
    if not header.dtype.isnative:
        elements = elements.byteswap(inplace=True).view(header.dtype.newbyteorder("="))
    return elements.reshape(header.shape, order=header.order)
