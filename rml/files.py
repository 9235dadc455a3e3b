"""Messages from and to files. Files are mapped, so their size does not matter to memory."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import mmap
import os
import select
import stat
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import rml
from rml import limits, stdio
from rml.client.receiving import Receive
from rml.client.sending import Send

Progress = Callable[[int], None]  # is told the bytes moved so far
Render = Callable[[rml.Envelope, memoryview], bytes | memoryview]

TICK = 0.1  # seconds between reports of progress
READ_SIZE = 1 * limits.MIB
SPOOL_IN_MEMORY = 64 * limits.MIB  # more than this from a pipe waits in a temporary file

NOT_SENT = "and nothing was delivered; send it again once nothing writes to it"


class Input:
    """The rest of an open file, as one message. It is sent as it was at one moment, or not at all.

    Time stamps miss some writes, such as those through a mapping. So a file is read twice, and the
    two readings must agree.
    """

    def __init__(self, fd: int, limit: int) -> None:
        self._fd, self._limit = fd, limit
        self._before = info = os.fstat(fd)
        self._regular = stat.S_ISREG(info.st_mode)
        self._start = os.lseek(fd, 0, os.SEEK_CUR) if self._regular else 0
        self._expected: int | None = None  # the checksum of a mapped file's first reading
        self._sent = self._checksum = 0
        size = info.st_size - self._start
        if self._regular and size > READ_SIZE and (mapped := self._map(size)):
            self.data, self._expected = mapped, self._checksum_of_file()
        else:
            self.data = self._read_to_end()
            # Files in /proc and /sys misstate their size, and are made anew for each reading.
            stored = self._regular and (info.st_blocks or 0 < size == len(self.data))
            if stored and self._checksum_of_file() != zlib.crc32(self.data):
                raise self._change() or _changed("was changed")
        if error := self._change():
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
        with tempfile.SpooledTemporaryFile(SPOOL_IN_MEMORY) as spool:
            while chunk := _read(self._fd):
                self._check_size(spool.tell() + len(chunk))
                spool.write(chunk)
            size = spool.tell()
            spool.seek(0)
            if size > SPOOL_IN_MEMORY:
                return _map_for_reading(spool.fileno(), size)
            return memoryview(spool.read())

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            raise self._change() or ValueError(
                f"the input is over the message limit of {self._limit} bytes: "
                "split it, or raise rmld's --message-limit"
            )

    def _checksum_of_file(self) -> int:
        checksum, offset, end = 0, self._start, self._before.st_size
        while chunk := os.pread(self._fd, min(READ_SIZE, max(end - offset, 0)), offset):
            checksum, offset = zlib.crc32(chunk, checksum), offset + len(chunk)
        return checksum

    def _change(self) -> rml.Error | None:
        before, now = self._before, os.fstat(self._fd)
        if not self._regular:
            return None
        if now.st_size != before.st_size:
            return _changed("was cut short" if now.st_size < before.st_size else "has grown")
        return _changed("was changed") if now.st_mtime_ns != before.st_mtime_ns else None

    def _inspect(self, piece: memoryview) -> rml.Error | None:
        """Sees each piece once it is copied. Until the last has left, nothing is delivered."""
        self._sent += len(piece)
        self._checksum = zlib.crc32(piece, self._checksum)
        differs = self._sent == len(self.data) and self._checksum != self._expected
        return self._change() or (_changed("was changed") if differs else None)

    def send(
        self,
        route: rml.Client | rml.Conduit,
        address: str,
        tag: int,
        progress: Progress,
        timeout: float | None,
    ) -> None:
        """`route` has sent nothing to `address` yet, so no piece leaves before `isend` returns."""

        def watch(moved: int) -> None:
            progress(moved)
            if (error := self._change()) and request.cancel():
                raise error

        request = route.isend(address, tag, self.data)
        if self._expected is not None:
            assert isinstance(request._operation, Send) and not request.transferred
            request._operation.inspect = self._inspect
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


def finish(request: rml.Request[None], progress: Progress, timeout: float | None) -> None:
    _see_through(request, progress, timeout)
    request.wait()


def _see_through(request: rml.Request[Any], progress: Progress, timeout: float | None) -> None:
    """Waits, and leaves the result uncollected. Cancels once nothing has moved for `timeout`."""
    moved, moved_at = 0, time.monotonic()
    try:
        while True:
            with contextlib.suppress(rml.Timeout):
                rml.wait_any([request], TICK)
                return
            if request.transferred != moved:
                moved, moved_at = request.transferred, time.monotonic()
            progress(moved)
            if timeout is not None and time.monotonic() - moved_at > timeout and request.cancel():
                raise rml.Timeout(
                    f"nothing moved for {timeout:g} s, after {moved} bytes: "
                    "check that the other end is running"
                )
    except BaseException:
        request.cancel()
        raise


class Output(Protocol):
    """Somewhere to put messages."""

    def take(
        self, client: rml.Client, envelope: rml.Envelope, progress: Progress, timeout: float | None
    ) -> None:
        """Receive the message that `probe` announced. It leaves its mailbox once it is stored."""

    def close(self) -> None: ...


def open_output(path: str, count: int | None = None) -> Output:
    """Fails now, before any message is taken, if `path` cannot be written."""
    # A file behind a descriptor belongs to the shell's redirection, and so does the place in it.
    if (descriptor := stdio.descriptor_named(path)) is not None:
        os.stat(path)  # for an error that names the path
        return StreamOutput(os.dup(descriptor), path)
    if stdio.is_stream(path):
        return StreamOutput(os.open(path, os.O_WRONLY), path)
    return FileOutput(path, count)


@contextlib.contextmanager
def _received(
    client: rml.Client,
    envelope: rml.Envelope,
    into: memoryview,
    progress: Progress,
    timeout: float | None,
) -> Iterator[memoryview]:
    """Gives the filled part of `into`. The message is collected only if the block ends well."""
    request = client.irecv(envelope.tag, envelope.source, into=into)
    assert isinstance(request._operation, Receive)
    request._operation.taken_on_sight = False
    on_its_way = not request.test()
    if on_its_way:
        client.watch(envelope.source)  # a sender that dies must end this wait, but no later one
    try:
        _see_through(request, progress, timeout)
        if request._operation.error is None:
            yield into[: request.transferred]
        request.wait()
    except rml.PeerLost as error:
        client.unwatch(envelope.source)
        text = f"a message of {envelope.size} bytes broke off: {error}"
        raise rml.PeerLost(text, envelope.source) from None
    if on_its_way:
        client.unwatch(envelope.source)


class FileOutput:
    """A regular file that only ever holds whole messages.

    It gets its name with the last of `count` messages, or on `close`.
    """

    def __init__(self, path: str, count: int | None) -> None:
        self._path = os.path.realpath(path)
        self._temporary = os.path.join(
            os.path.dirname(self._path), f".rml-{os.urandom(6).hex()}.part"
        )
        self._count = count
        self._size = self._messages = 0
        self._settled = False
        try:
            if path.endswith("/") or os.path.isdir(self._path):
                raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
            old = self._file_to_replace()
            flags = os.O_RDWR | os.O_CREAT | os.O_EXCL
            self._fd = os.open(self._temporary, flags, old.st_mode & 0o700 if old else 0o666)
            if old:
                self._take_over_access(old)
        except OSError as error:
            raise rml.Error(
                f"cannot write {path}: {error.strerror}; choose another path"
            ) from error

    def _file_to_replace(self) -> os.stat_result | None:
        try:
            os.close(os.open(self._path, os.O_WRONLY))  # renaming would ignore its permissions
        except FileNotFoundError:
            return None
        return os.stat(self._path)

    def _take_over_access(self, old: os.stat_result) -> None:
        for owner in (-1, old.st_gid), (old.st_uid, -1):
            with contextlib.suppress(OSError):  # only root may give a file away
                os.fchown(self._fd, *owner)
        mode = old.st_mode & 0o777
        if os.fstat(self._fd).st_gid != old.st_gid:  # ours gets no more than anybody had
            mode &= ~stat.S_IRWXG | mode << 3
        with contextlib.suppress(PermissionError):  # some file systems have no modes
            os.fchmod(self._fd, mode)

    def take(
        self, client: rml.Client, envelope: rml.Envelope, progress: Progress, timeout: float | None
    ) -> None:
        room = self._make_room(envelope.size)
        with _received(client, envelope, room, progress, timeout) as data:
            self._size += len(data)
            self._messages += 1
            if self._messages == self._count:
                self._settle()

    def _make_room(self, size: int) -> memoryview:
        if size == 0:
            return memoryview(bytearray())
        lead = self._size % mmap.ALLOCATIONGRANULARITY
        try:
            # Without real blocks behind it, a full disk would kill us in mid-copy with SIGBUS.
            os.posix_fallocate(self._fd, self._size, size)
            return memoryview(mmap.mmap(self._fd, lead + size, offset=self._size - lead))[lead:]
        except OSError as error:
            raise rml.Error(
                f"cannot store {size} bytes in {self._path}: {error.strerror}; "
                "the message stays in its mailbox"
            ) from error

    def _settle(self) -> None:
        try:
            if self._messages:
                os.ftruncate(self._fd, self._size)
                os.fsync(self._fd)
                os.replace(self._temporary, self._path)
            else:
                os.unlink(self._temporary)
            self._settled = True
        except OSError as error:
            self._settled = True  # a second fsync would report no error
            raise rml.Error(
                f"cannot finish {self._path}: {error.strerror}; the data is in {self._temporary}"
            ) from error

    def close(self) -> None:
        try:
            if not self._settled:
                self._settle()
        finally:
            os.close(self._fd)


class StreamOutput:
    """A pipe, terminal or device. `render` turns a message into what is written."""

    def __init__(self, fd: int, name: str, render: Render = lambda envelope, data: data) -> None:
        if fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            os.close(fd)
            raise rml.Error(f"cannot write to {name}: it is open for reading only; choose another")
        self._fd, self._name, self._render = fd, name, render

    def take(
        self, client: rml.Client, envelope: rml.Envelope, progress: Progress, timeout: float | None
    ) -> None:
        self._check_for_reader()
        room, failure = memoryview(bytearray(envelope.size)), None
        with _received(client, envelope, room, progress, timeout) as data:
            try:
                self._write(memoryview(self._render(envelope, data)))
            except (OSError, KeyboardInterrupt, SystemExit) as error:
                cause = error.strerror if isinstance(error, OSError) else "stopped by a signal"
                failure = f"cannot write to {self._name}: {cause}; "
                failure += f"the message from {envelope.source} is saved in {_save(data, failure)}"
        if failure:
            raise rml.Error(failure)

    def _check_for_reader(self) -> None:
        poller = select.poll()
        poller.register(self._fd, 0)  # errors and hang-ups are reported unasked
        if poller.poll(0):
            raise rml.Error(f"{self._name} is closed; the next message stays in its mailbox")

    def _write(self, data: memoryview) -> None:
        while data:
            try:
                data = data[os.write(self._fd, data) :]
            except BlockingIOError:  # whoever shares the descriptor made it non-blocking
                select.select([], [self._fd], [])

    def close(self) -> None:
        os.close(self._fd)


def _save(data: memoryview, failure: str) -> str:
    """A part of the message may have been written, so the next command should not repeat it."""
    try:
        with contextlib.ExitStack() as undo:
            fd, path = tempfile.mkstemp(prefix="rml-message-")
            undo.callback(os.unlink, path)
            with open(fd, "wb") as file:
                file.write(data)
            undo.pop_all()
    except OSError as error:
        raise rml.Error(
            f"{failure}no copy can be saved either ({error.strerror}), so the message was not taken"
        ) from error
    return path
