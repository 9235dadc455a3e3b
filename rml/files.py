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
from collections.abc import Callable, Iterator
from typing import IO, Any, Protocol

import rml
from rml import limits, stdio

Progress = Callable[[int], None]  # is told the bytes moved so far

TICK = 0.1  # seconds between reports of progress
READ_SIZE = 1 * limits.MIB
SPOOL_IN_MEMORY = 64 * limits.MIB  # more than this from a pipe waits in a temporary file


def contents(file: IO[bytes], limit: int) -> memoryview:
    """The rest of `file`. A pipe is read to its end first, since a message starts with its size."""
    info = os.fstat(file.fileno())
    # Files in /proc and /sys misstate their size and cannot be mapped; they all claim to be small.
    if stat.S_ISREG(info.st_mode) and info.st_size > READ_SIZE:
        return _map_for_reading(file)[file.tell() :]
    with tempfile.SpooledTemporaryFile(SPOOL_IN_MEMORY) as spool:
        while chunk := file.read(READ_SIZE):
            if spool.tell() + len(chunk) > limit:
                raise ValueError(
                    f"the input is over the message limit of {limit} bytes: "
                    "split it, or raise rmld's --message-limit"
                )
            spool.write(chunk)
        size = spool.tell()
        spool.seek(0)
        return _map_for_reading(spool) if size > SPOOL_IN_MEMORY else memoryview(spool.read())


def _map_for_reading(file: IO[bytes]) -> memoryview:
    mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    mapping.madvise(mmap.MADV_SEQUENTIAL)
    return memoryview(mapping)


def has_shrunk(data: memoryview) -> bool:
    """Whether the file behind what `contents` gave is now shorter than that."""
    return isinstance(data.obj, mmap.mmap) and data.obj.size() < len(data.obj)


def finish(request: rml.Request[Any], progress: Progress, timeout: float | None) -> Any:
    """The result of `request`. It is cancelled once no byte has moved for `timeout` seconds."""
    moved, moved_at = 0, time.monotonic()
    try:
        while True:
            with contextlib.suppress(rml.Timeout):
                return request.wait(TICK)
            if request.transferred != moved:
                moved, moved_at = request.transferred, time.monotonic()
            progress(moved)
            if timeout is not None and time.monotonic() - moved_at > timeout and request.cancel():
                raise rml.Timeout(
                    f"nothing moved for {timeout:g} s, after {moved} bytes: "
                    "check that the other end is running"
                )
    except (KeyboardInterrupt, SystemExit):
        request.cancel()
        raise


class Output(Protocol):
    """Somewhere to put messages."""

    def take(
        self, client: rml.Client, envelope: rml.Envelope, progress: Progress, timeout: float | None
    ) -> None:
        """Receive the message that `probe` announced, if it can be stored."""

    def close(self) -> None: ...


def open_output(path: str) -> Output:
    """Fails now, before any message is taken, if `path` cannot be written."""
    # A file behind a descriptor belongs to the shell's redirection, and so does the place in it.
    if (descriptor := stdio.descriptor_named(path)) is not None:
        os.stat(path)  # for an error that names the path
        return StreamOutput(os.dup(descriptor), path)
    if stdio.is_stream(path):
        return StreamOutput(os.open(path, os.O_WRONLY), path)
    return FileOutput(path)


@contextlib.contextmanager
def _posted(
    client: rml.Client, envelope: rml.Envelope, into: memoryview | None = None
) -> Iterator[rml.Request[Any]]:
    request = client.irecv(envelope.tag, envelope.source, into=into)
    on_its_way = not request.test()
    if on_its_way:
        client.watch(envelope.source)  # a sender that dies must end this wait, but no later one
    try:
        yield request
    except rml.PeerLost as error:
        client.unwatch(envelope.source)
        text = f"a message of {envelope.size} bytes broke off: {error}"
        raise rml.PeerLost(text, envelope.source) from None
    if on_its_way:
        client.unwatch(envelope.source)


class FileOutput:
    """A regular file, which gets its name on `close` and only ever holds whole messages."""

    def __init__(self, path: str) -> None:
        self._path = os.path.realpath(path)
        self._temporary = os.path.join(
            os.path.dirname(self._path), f".rml-{os.urandom(6).hex()}.part"
        )
        self._size = self._messages = 0
        try:
            if path.endswith("/") or os.path.isdir(self._path):
                raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
            mode = self._mode_to_keep()
            flags = os.O_RDWR | os.O_CREAT | os.O_EXCL
            self._fd = os.open(self._temporary, flags, 0o666 if mode is None else mode)
            if mode is not None:
                with contextlib.suppress(PermissionError):  # some file systems have no modes
                    os.fchmod(self._fd, mode)  # which the umask has cut
        except OSError as error:
            raise rml.Error(
                f"cannot write {path}: {error.strerror}; choose another path"
            ) from error

    def _mode_to_keep(self) -> int | None:
        try:
            os.close(os.open(self._path, os.O_WRONLY))  # renaming would ignore its permissions
        except FileNotFoundError:
            return None
        return stat.S_IMODE(os.stat(self._path).st_mode)

    def take(
        self, client: rml.Client, envelope: rml.Envelope, progress: Progress, timeout: float | None
    ) -> None:
        room = self._make_room(envelope.size)
        with _posted(client, envelope, room) as request:
            self._size += finish(request, progress, timeout).size
            self._messages += 1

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

    def close(self) -> None:
        try:
            if not self._messages:
                os.unlink(self._temporary)
                return
            os.ftruncate(self._fd, self._size)
            os.fsync(self._fd)
            os.replace(self._temporary, self._path)
        except OSError as error:
            raise rml.Error(
                f"cannot finish {self._path}: {error.strerror}; the data is in {self._temporary}"
            ) from error
        finally:
            os.close(self._fd)


class StreamOutput:
    """A pipe, terminal or device. `render` turns a message into what is written."""

    def __init__(
        self, fd: int, name: str, render: Callable[[rml.Message], bytes] = lambda m: m.data
    ) -> None:
        if fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            os.close(fd)
            raise rml.Error(f"cannot write to {name}: it is open for reading only; choose another")
        self._fd, self._name, self._render = fd, name, render

    def take(
        self, client: rml.Client, envelope: rml.Envelope, progress: Progress, timeout: float | None
    ) -> None:
        self._check_for_reader()
        with _posted(client, envelope) as request:
            self._pass_on(finish(request, progress, timeout))

    def _pass_on(self, message: rml.Message) -> None:
        try:
            self._write(memoryview(self._render(message)))
        except (OSError, KeyboardInterrupt, SystemExit) as error:
            # A stream gives no warning of this, and the message cannot go back in its place.
            with tempfile.NamedTemporaryFile(prefix="rml-message-", delete=False) as rescue:
                rescue.write(message.data)
            cause = error.strerror if isinstance(error, OSError) else "stopped by a signal"
            raise rml.Error(
                f"cannot write to {self._name}: {cause}; "
                f"the message from {message.source} is saved in {rescue.name}"
            ) from error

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
