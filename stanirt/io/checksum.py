"""The checksum at the end of a saved file.

The trailer is `MARKER` and the CRC-32 of all preceding bytes, in hexadecimal. HDF5 ignores it,
because it lies beyond the end address in the file's superblock. It detects accidental corruption,
and is not a signature.
"""

import os
import zlib
from pathlib import Path
from typing import BinaryIO

from stanirt.core.errors import StanirtError

MARKER = b"\nstanirt crc32 "
TRAILER_BYTES = len(MARKER) + 8
BUFFER_BYTES = 2**20


def append_checksum(path: Path) -> None:
    """Append the trailer to a complete file."""
    with path.open("r+b") as file:
        trailer = _compute_trailer(file, file.seek(0, os.SEEK_END))
        file.write(trailer)


def verify_checksum(path: Path) -> bool:
    """Return whether the file has a checksum. Raise `StanirtError` if it does not match."""
    with path.open("rb") as file:
        content_bytes = max(0, file.seek(0, os.SEEK_END) - TRAILER_BYTES)
        file.seek(content_bytes)
        trailer = file.read()
        if not trailer.startswith(MARKER):
            return False
        if trailer != _compute_trailer(file, content_bytes):
            raise StanirtError(
                "Its checksum does not match, so it is corrupt or was modified after it was "
                "saved. Restore it from a copy, or save it again."
            )
    return True


def _compute_trailer(file: BinaryIO, content_bytes: int) -> bytes:
    checksum = 0
    file.seek(0)
    for offset in range(0, content_bytes, BUFFER_BYTES):
        content = file.read(min(BUFFER_BYTES, content_bytes - offset))
        checksum = zlib.crc32(content, checksum)
    return MARKER + f"{checksum:08x}".encode()
