"""NumPy's npz files. NumPy itself does not map their members."""

from __future__ import annotations

import math
import struct
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from lazy.files.mapping import Arrays, MappedFile, failed_checksum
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


def write(path: Path, arrays: Arrays) -> None:
    with path.open("wb") as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            if array.dtype == dtypes.bfloat16:
                raise TypeError(f"{name!r} is bfloat16, which npz cannot hold; use .safetensors")
            member = zipfile.ZipInfo(name + _SUFFIX)
            if member.filename != name + _SUFFIX:
                raise ValueError(f"npz cannot hold the name {name!r}; use .safetensors")
            member.extra = _padding(file.tell(), member.filename)
            with archive.open(member, "w", force_zip64=True) as stream:
                npy.write_array(stream, np.asarray(array, order="C"), allow_pickle=False)


def _padding(position: int, name: str) -> bytes:
    """An extra field that aligns a member's elements, so that kernels can read them in place."""
    headers = _LOCAL_HEADER.size + len(name.encode()) + _FIELD_HEADER.size + _ZIP64_FIELD_BYTES
    length = -(position + headers) % npy.ARRAY_ALIGN
    return _FIELD_HEADER.pack(_PADDING_FIELD, length) + bytes(length)


def read(file: BinaryIO, verify: bool) -> Arrays:
    mapped, arrays = MappedFile(file), {}
    try:
        with zipfile.ZipFile(file) as archive:
            for member in archive.infolist():
                if not member.filename.endswith(_SUFFIX):
                    raise ValueError(f"its member {member.filename!r} is not a NumPy array")
                if _DIRECTORY_ENTRY in member.comment:
                    raise zipfile.BadZipFile("one entry of its directory runs into the next")
                name = member.filename.removesuffix(_SUFFIX)
                with archive.open(member) as stream:
                    shape, is_fortran, dtype = _header(stream, name, member.file_size)
                    if member.compress_type != zipfile.ZIP_STORED:
                        arrays[name] = _unpacked(stream)
                        continue
                    header_bytes = stream.tell()
                file.seek(member.header_offset)
                start = sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))) + file.tell()
                if verify and mapped.crc32(start, member.file_size) != member.CRC:
                    raise failed_checksum(name)
                order: Any = "F" if is_fortran else "C"
                arrays[name] = mapped.array(start + header_bytes, shape, dtype, order)
    except _SIGNS_OF_DAMAGE as error:
        raise ValueError(f"it is cut off, damaged or not npz ({error})") from None
    return arrays


def _header(stream: IO[bytes], name: str, member_bytes: int) -> tuple[Shape, bool, DType]:
    is_first_version = npy.read_magic(stream) == (1, 0)
    reader = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, is_fortran, dtype = reader(stream)
    if dtype.newbyteorder("=") not in dtypes.ALL | dtypes.COMPLEX:
        raise ValueError(f"{name!r} has the dtype {dtype}, which is not supported")
    if stream.tell() + math.prod(shape) * dtype.itemsize != member_bytes:
        raise ValueError(f"{name!r} is damaged: its size does not fit its shape {shape}")
    return shape, is_fortran, dtype


def _unpacked(stream: IO[bytes]) -> NDArray[Any]:
    stream.seek(0)
    return npy.read_array(stream, allow_pickle=False)
