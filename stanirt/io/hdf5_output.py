"""Writing of HDF5 files such that HDF5 never sees a write error, on which it can crash."""

import io
import os
from collections.abc import Buffer, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


class DeferredErrorFile(io.FileIO):
    """A file whose writes always appear to succeed, until `raise_deferred_error` is called.

    After an error, such as a full disk, writes are kept in memory, so HDF5 still reads back what
    it wrote. The writer bounds that memory by calling `raise_deferred_error` after each chunk.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path, "w+")
        self._error: OSError | None = None
        self._unwritten_blocks: list[tuple[int, bytes]] = []  # with their offsets

    def raise_deferred_error(self) -> None:
        """Raise the first error of a write, if there was one."""
        if self._error is not None:
            raise self._error

    def write(self, buffer: Buffer, /) -> int:
        content = memoryview(buffer).cast("B")
        offset = self.tell()
        written_count = 0
        while self._error is None and written_count < len(content):
            try:
                written_count += os.pwrite(
                    self.fileno(), content[written_count:], offset + written_count
                )
            except OSError as error:
                self._error = error.with_traceback(None)  # The frame refers to HDF5's buffer.
        if self._error is not None:
            self._unwritten_blocks.append((offset, bytes(content)))
        self.seek(offset + len(content))
        return len(content)

    def readinto(self, buffer: Buffer, /) -> int:
        content = memoryview(buffer).cast("B")
        offset = self.tell()
        read_count = super().readinto(content) or 0
        # HDF5 expects zeros in space that it has allocated but not yet written.
        content[read_count:] = bytes(len(content) - read_count)
        for block_offset, block in self._unwritten_blocks:
            start = max(offset, block_offset)
            stop = min(offset + len(content), block_offset + len(block))
            if start < stop:
                overlap = block[start - block_offset : stop - block_offset]
                content[start - offset : stop - offset] = overlap
        return len(content)

    def truncate(self, size: int | None = None, /) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self._error = self._error or error
            return size or 0


def write_hdf5(path: Path, write_content: Callable[[DeferredErrorFile], None]) -> None:
    """Call `write_content` with the open file, and raise any `OSError` of its writes."""
    # In the main thread, a KeyboardInterrupt inside a file method would reach HDF5 as an error.
    with DeferredErrorFile(path) as file, ThreadPoolExecutor(1) as executor:
        executor.submit(write_content, file).result()
        file.raise_deferred_error()
