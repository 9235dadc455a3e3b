"""A file or a pipe as one message."""

import mmap
import os
import select
import stat
import tempfile
import zlib

import rml
from rml import limits
from rml.files.waiting import Progress, finish

READ_SIZE = 1 * limits.MIB

NOT_SENT = "and nothing was delivered; send it again once nothing writes to it"


class Input:
    """The rest of an open file, as one message. It is sent as it was at one moment, or not at all.

    Time stamps miss some writes, such as those through a mapping, and show harmless ones, such as
    appending. So a file is read twice, and the two readings must agree.
    """

    def __init__(self, fd: int, limit: int) -> None:
        self._fd, self._limit = fd, limit
        info = os.fstat(fd)
        self._end = info.st_size
        self._regular = stat.S_ISREG(info.st_mode)
        self._start = os.lseek(fd, 0, os.SEEK_CUR) if self._regular else 0
        self._expected: int | None = None  # the checksum of a mapped file's first reading
        self._sent = self._checksum = 0
        size = info.st_size - self._start
        if self._regular and size > READ_SIZE and (mapped := self._map(size)):
            self.data, self._expected = mapped, self._checksum_of_file(size)
        else:
            self.data = self._read_to_end()
            # Files in /proc and /sys misstate their size, and are made anew for each reading.
            stored = self._regular and (info.st_blocks or 0 < size == len(self.data))
            if stored and self._checksum_of_file(len(self.data)) != zlib.crc32(self.data):
                raise self._cut() or _changed("was changed")
        if error := self._cut():
            raise error

    def _map(self, size: int) -> memoryview | None:
        """None if the file system maps no files, or the file has shrunk already."""
        self._check_size(size)
        try:
            return _map_for_reading(self._fd, self._start + size)[self._start :]
        except (OSError, ValueError):
            return None

    def _read_to_end(self) -> memoryview:
        """A message starts with its size, so a pipe cannot be passed on as it comes."""
        with tempfile.SpooledTemporaryFile(limits.SPOOL_IN_MEMORY) as spool:
            while chunk := _read(self._fd):
                self._check_size(spool.tell() + len(chunk))
                spool.write(chunk)
            size = spool.tell()
            spool.seek(0)
            if size > limits.SPOOL_IN_MEMORY:
                return _map_for_reading(spool.fileno(), size)
            return memoryview(spool.read())

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            raise self._cut() or ValueError(
                f"the input is over the message limit of {self._limit} bytes: "
                "split it, or raise rmld's --message-limit"
            )

    def _checksum_of_file(self, size: int) -> int:
        checksum, offset, end = 0, self._start, self._start + size
        while chunk := os.pread(self._fd, min(READ_SIZE, end - offset), offset):
            checksum, offset = zlib.crc32(chunk, checksum), offset + len(chunk)
        return checksum

    def _cut(self) -> rml.Error | None:
        shrunk = self._regular and os.fstat(self._fd).st_size < self._end
        return _changed("was cut short") if shrunk else None

    def _inspect(self, piece: memoryview) -> None:
        """Sees each piece once it is copied. Until the last has left, nothing is delivered."""
        self._sent += len(piece)
        self._checksum = zlib.crc32(piece, self._checksum)
        differs = self._sent == len(self.data) and self._checksum != self._expected
        if error := self._cut() or (_changed("was changed") if differs else None):
            raise error

    def send(
        self,
        route: rml.Client | rml.Conduit,
        address: str,
        tag: int,
        progress: Progress,
        timeout: float | None,
    ) -> None:
        def watch(moved: int) -> None:
            progress(moved)
            if (error := self._cut()) and request.cancel():
                raise error

        inspect = None if self._expected is None else self._inspect
        request = route.isend(address, tag, self.data, inspect=inspect)
        finish(request, watch, timeout)


def _changed(how: str) -> rml.Error:
    return rml.Error(f"the file {how} while it was being sent, {NOT_SENT}")


def _read(fd: int) -> bytes:
    while True:
        try:
            return os.read(fd, READ_SIZE)
        except BlockingIOError:  # whoever shares the descriptor made it non-blocking
            select.select([fd], [], [])


def _map_for_reading(fd: int, size: int) -> memoryview:
    mapping = mmap.mmap(fd, size, access=mmap.ACCESS_READ)
    mapping.madvise(mmap.MADV_SEQUENTIAL)
    return memoryview(mapping)
