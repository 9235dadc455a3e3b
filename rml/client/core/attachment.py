"""Attaching to the daemon, in steps, so that each face can wait between them in its own way."""

import errno
import os
import socket
from collections.abc import Iterator
from time import monotonic
from typing import Any

from rml import address, errors, limits, stdio
from rml.client.core.session import Session
from rml.ipc import handshake, segment, shortage
from rml.ipc.descriptors import Inlet

Path = str | os.PathLike[str] | None

_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 0.1  # between knocks at a daemon that is not up yet


class Attachment(Inlet):
    connection: socket.socket

    def __init__(self, name: str | None, path: Path, keep: bool) -> None:
        if name is not None and address.is_generated(name := address.check_name(name)):
            raise ValueError(f"bad name {name!r}: only the daemon gives out names of that form")
        self.path = os.fspath(path or os.environ.get("RML_SOCKET") or address.default_socket())
        self.keep = bool(keep) and name is not None
        try:
            stdio.hold_closed_descriptors()
            super().__init__(socket.socket(socket.AF_UNIX))
        except OSError as error:
            raise _short_of(error) from None
        self.welcome: dict[str, Any] = {}
        self._received = b""
        self._greeting = handshake.encode({"name": name, "keep": bool(keep)})

    def waits(self, seconds: float, at_least: float, patient: bool) -> Iterator[tuple[bool, float]]:
        """Until the welcome has come: whether to wait on the socket, and for how long at most."""
        deadline, pause = monotonic() + seconds, _FIRST_PAUSE
        while absence := self._knock():
            left = deadline - monotonic()
            if not patient or left <= 0:
                raise errors.DaemonUnavailable(
                    f"after {seconds:g} s, {absence}" if patient else absence
                )
            yield False, min(pause, left)
            pause = min(2 * pause, _LONGEST_PAUSE)
        self._greet()
        deadline = max(deadline, monotonic() + at_least)
        while not self._read():
            if (left := deadline - monotonic()) <= 0:
                raise self._unavailable(f"did not answer within {seconds:g} s; is it stopped?")
            yield True, left

    def _knock(self) -> str | None:
        """Connects; or says what is amiss, if a daemon that starts would mend it."""
        self.connection.setblocking(False)
        try:
            self.connection.connect(self.path)
        except PermissionError:
            raise self._unavailable("belongs to another user; see rmld's --socket-group") from None
        except BlockingIOError:
            return str(self._unavailable("is not taking in clients; try again"))
        except OSError as error:
            remedy = "start rmld, or name its socket in $RML_SOCKET"
            if any(name in os.environ for name in ("PMI_RANK", "PMIX_RANK", "SLURM_STEP_ID")):
                remedy += "; under a launcher, use rml-cli run or rml.mpi.connect(comm)"
            absence = f"no daemon at {self.path} ({error.strerror or error}); {remedy}"
            if isinstance(error, FileNotFoundError | ConnectionRefusedError):
                return absence
            raise errors.DaemonUnavailable(absence) from None
        return None

    def _greet(self) -> None:
        # Anyone can make the default folder first.
        owner = handshake.credentials(self.connection)[1]
        if self.path == address.default_socket() and owner != os.geteuid():
            raise self._unavailable(f"is run by user {owner}, not by you")
        try:
            self.connection.send(self._greeting, socket.MSG_NOSIGNAL)
        except ConnectionError:
            return  # it has refused already, and what it said is still to be read

    def _unavailable(self, how: str) -> errors.DaemonUnavailable:
        return errors.DaemonUnavailable(f"the daemon at {self.path} {how}")

    def _read(self) -> bool:
        """True once the daemon has welcomed the client."""
        try:
            # The welcome comes with descriptors, so the read ends before any doorbell.
            data, dropped = self.receive(limits.GREETING, limits.SEGMENT_FILES)
        except BlockingIOError:
            return False
        except ConnectionError:
            data, dropped = b"", False
        if dropped:
            raise _short_of(shortage.of(errno.EMFILE))
        if not data:
            raise self._unavailable("closed the connection; its log may say why")
        self._received += data
        try:
            self.welcome = handshake.decode(self._received) or {}
        except handshake.OtherVersion as error:
            raise self._unavailable(
                f"speaks protocol version {error.version}, and this client version "
                f"{limits.RING_VERSION}; use the same release of rml for both"
            ) from None
        except ValueError:
            raise errors.DaemonUnavailable(f"what listens at {self.path} is not rmld") from None
        if "error" in self.welcome:
            raise errors.from_wire(self.welcome["error"])
        return bool(self.welcome)

    def session(self) -> Session:
        arena, fd = self.welcome["arena"], self.connection.fileno()
        try:
            shared = segment.Segment(self.arrived, arena, fd, daemon=False)
        except OSError as error:
            raise _short_of(error) from None
        self.close_arrived()
        return Session(self.connection, shared, self.welcome, self.path, self.keep)


def _short_of(error: OSError) -> errors.Error:
    return errors.Error(f"this process cannot have another client: {shortage.reason(error)}")
