"""The Unix socket's place in the file system, and who may use it."""

import contextlib
import fcntl
import grp
import os
import pwd
import socket
import stat
import tempfile
from collections.abc import Iterator

from rml import limits
from rml.address import default_socket
from rml.errors import SetupError
from rml.ipc import shortage
from rml.stdio import encodable


class Door:
    def __init__(self, path: str, group: str | None) -> None:
        """Refuses at once what `open` would refuse later."""
        self.path = path
        self._folder = os.path.dirname(os.path.abspath(path))
        self._group = None if group is None else find_group(group)
        if len(os.fsencode(path)) > limits.SOCKET_PATH:
            raise SetupError(
                f"the socket path {path} is longer than {limits.SOCKET_PATH} bytes; "
                "give --socket a shorter one"
            )
        self._made: os.stat_result | None = None  # the socket's file
        with self._explained():
            self._make_folder()
            self._is_stale()

    def _make_folder(self) -> None:
        os.makedirs(self._folder, 0o700 if self._group is None else 0o755, exist_ok=True)
        if self.path == default_socket() and os.lstat(self._folder).st_uid != os.geteuid():
            raise SetupError(f"{self._folder} is another user's; give --socket another path")

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            remedy = shortage.remedy(error.errno) or "give --socket another path"
            raise SetupError(
                f"cannot make the socket {self.path}: {error.strerror}; {remedy}"
            ) from None

    def _is_stale(self) -> bool:
        try:
            mode = os.lstat(self.path).st_mode
        except FileNotFoundError:
            return False
        if not stat.S_ISSOCK(mode):
            raise SetupError(f"{self.path} exists and is no socket; give --socket another path")
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            try:
                probe.connect(self.path)
            except (ConnectionRefusedError, FileNotFoundError):
                return True
            except BlockingIOError:
                pass
        raise SetupError(
            f"the socket {self.path} is in use by a running daemon; "
            "stop that one, or give --socket another path"
        )

    @contextlib.contextmanager
    def open(self) -> Iterator[None]:
        """Meanwhile `listener` is its socket."""
        self.listener = self._bind(fcntl.LOCK_EX)
        try:
            yield
        finally:
            self._close(self.listener)

    def is_there(self) -> bool:
        """Whether the path still leads here: a cleaner of /tmp may have removed the file."""
        try:
            return self._made is not None and os.path.samestat(self._made, os.lstat(self.path))
        except OSError:
            return False

    def open_again(self) -> socket.socket:
        """Gives the former listener, to be closed. It does not wait, as mail would."""
        former, self.listener = self.listener, self._bind(fcntl.LOCK_EX | fcntl.LOCK_NB)
        return former

    def _bind(self, lock: int) -> socket.socket:
        with self._explained(), contextlib.ExitStack() as undo:
            self._make_folder()
            listener = socket.socket(socket.AF_UNIX)
            undo.callback(self._close, listener)
            with self._folder_locked(lock):
                if self._is_stale():
                    os.unlink(self.path)
                os.fchmod(listener.fileno(), 0o600)  # the file is made with this mode
                listener.bind(self.path)
                listener.listen(socket.SOMAXCONN)
                self._made = os.lstat(self.path)
            listener.setblocking(False)
            if self._group is not None:
                os.chown(self.path, -1, self._group.gr_gid)
                os.chmod(self.path, 0o660)
            undo.pop_all()
        return listener

    def _close(self, listener: socket.socket) -> None:
        with listener, contextlib.suppress(OSError):
            if self.is_there():
                os.unlink(self.path)
        self._made = None  # another's file may get its number

    @contextlib.contextmanager
    def _folder_locked(self, lock: int) -> Iterator[None]:
        """Two daemons that start together must not both find the socket stale."""
        folder = os.open(self._folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            try:
                fcntl.flock(folder, lock)
            except BlockingIOError:
                raise
            except OSError:
                pass  # Lustre and NFS may have no such lock, and it only guards a rare race
            yield
        finally:
            os.close(folder)

    def admits(self, user: int, group: int, connection: socket.socket) -> bool:
        if user == os.geteuid():
            return True
        return self._group is not None and self._group.gr_gid in (group, *_groups_of(connection))

    def refusal(self) -> str:
        try:
            user = pwd.getpwuid(os.geteuid()).pw_name
        except KeyError:
            user = str(os.geteuid())
        others = f"and the group {self._group.gr_name}" if self._group else "(see --socket-group)"
        return encodable(f"the daemon at {self.path} admits only the user {user} {others}")


def folder_for_sockets() -> str:
    """The temporary folder, unless its path is too long, as batch systems make it."""
    folder = tempfile.gettempdir()
    return folder if len(os.fsencode(folder)) < limits.SOCKET_PATH // 2 else "/tmp"


def find_group(name: str) -> grp.struct_group:
    try:
        return grp.getgrgid(int(name)) if name.isdecimal() else grp.getgrnam(name)
    except KeyError:
        raise SetupError(f"no Unix group is called {name!r}", "mend --socket-group") from None


_SO_PEERGROUPS = 59


def _groups_of(connection: socket.socket) -> list[int]:
    try:
        return list(
            memoryview(connection.getsockopt(socket.SOL_SOCKET, _SO_PEERGROUPS, 1024)).cast("I")
        )
    except OSError:  # more than 256 groups
        return []
