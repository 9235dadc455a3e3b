"""Files and streams that take messages.

`take` receives the message that `probe` announced. It leaves its mailbox only once it is stored.
"""

import contextlib
import errno
import fcntl
import mmap
import os
import select
import stat
import tempfile
from collections.abc import Callable, Iterator

import rml
from rml import stdio
from rml.files.waiting import Progress, see_through

Render = Callable[[rml.Envelope, memoryview], bytes | memoryview]


def open_output(path: str, count: int | None = None) -> "FileOutput | StreamOutput":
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
    request = client.irecv(envelope.tag, envelope.source, into=into, confirm=True)
    on_its_way = not request.test()
    if on_its_way:
        client.watch(envelope.source)  # a sender that dies must end this wait, but no later one
    try:
        see_through(request, progress, timeout)
        if not request.failed:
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
                rest = memoryview(self._render(envelope, data))
                while rest:
                    rest = rest[stdio.write_some(self._fd, rest) :]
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
