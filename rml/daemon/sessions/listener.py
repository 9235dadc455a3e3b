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
        with self._explained():
            os.makedirs(self._folder, 0o700 if self._group is None else 0o755, exist_ok=True)
            if path == default_socket() and os.lstat(self._folder).st_uid != os.geteuid():
                raise SetupError(f"{self._folder} is another user's; give --socket another path")
            self._is_stale()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise SetupError(
                f"cannot make the socket {self.path}: {error.strerror}; give --socket another path"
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
    def open(self) -> Iterator[socket.socket]:
        with socket.socket(socket.AF_UNIX) as listener:
            with self._explained(), self._folder_locked():
                if self._is_stale():
                    os.unlink(self.path)
                os.fchmod(listener.fileno(), 0o600)  # the file is made with this mode
                listener.bind(self.path)
                listener.listen(socket.SOMAXCONN)
                made = os.lstat(self.path)
            listener.setblocking(False)
            try:
                if self._group is not None:
                    with self._explained():
                        os.chown(self.path, -1, self._group.gr_gid)
                        os.chmod(self.path, 0o660)
                yield listener
            finally:
                with contextlib.suppress(OSError):
                    if os.path.samestat(made, os.lstat(self.path)):
                        os.unlink(self.path)

    @contextlib.contextmanager
    def _folder_locked(self) -> Iterator[None]:
        """Two daemons that start together must not both find the socket stale."""
        folder = os.open(self._folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            # Lustre and NFS may have no such lock. It only guards a race over a stale socket.
            with contextlib.suppress(OSError):
                fcntl.flock(folder, fcntl.LOCK_EX)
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
        return f"the daemon at {self.path} admits only the user {user} {others}"


def folder_for_sockets() -> str:
    """The temporary folder, unless its path is too long, as batch systems make it."""
    folder = tempfile.gettempdir()
    return folder if len(folder) < limits.SOCKET_PATH // 2 else "/tmp"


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
