"""Attaching to the daemon, in steps, so that each face can wait between them in its own way."""

import os
import socket
from collections.abc import Iterator
from time import monotonic
from typing import Any

from rml import address, errors, limits
from rml.client.core.session import Session
from rml.ipc import handshake, segment

Path = str | os.PathLike[str] | None


class Attachment:
    def __init__(self, name: str | None, path: Path, keep: bool) -> None:
        if name is not None and address.is_generated(name := address.check_name(name)):
            raise ValueError(f"bad name {name!r}: only the daemon gives out names of that form")
        self.path = os.fspath(path or os.environ.get("RML_SOCKET") or address.default_socket())
        self.keep = bool(keep) and name is not None
        self.connection = socket.socket(socket.AF_UNIX)
        self.welcome: dict[str, Any] = {}
        self._received = b""
        self._descriptors: list[int] = []
        self._greeting = handshake.encode({"name": name, "keep": bool(keep)})

    def abandon(self) -> None:
        try:
            while self._descriptors:
                os.close(self._descriptors.pop())
        finally:
            os.close(self.connection.detach())

    def waits(self, seconds: float, at_least: float) -> Iterator[float]:
        """Until the welcome has come: the longest to wait for the socket to be readable."""
        deadline = monotonic() + max(seconds, at_least)
        self._knock()
        while not self._read():
            if (left := deadline - monotonic()) <= 0:
                raise self._unavailable(f"did not answer within {seconds:g} s; is it stopped?")
            yield left

    def _knock(self) -> None:
        self.connection.setblocking(False)
        try:
            self.connection.connect(self.path)
        except PermissionError:
            raise self._unavailable("belongs to another user; see rmld's --socket-group") from None
        except BlockingIOError:
            raise self._unavailable("is not taking in clients; try again") from None
        except OSError as error:
            raise errors.DaemonUnavailable(
                f"no daemon at {self.path} ({error.strerror or error}); "
                "start rmld, or name its socket in $RML_SOCKET"
            ) from None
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
            # The welcome comes with a descriptor, so the read ends before any doorbell.
            data, descriptors, _, _ = socket.recv_fds(self.connection, limits.GREETING, 1)
        except BlockingIOError:
            return False
        except ConnectionError:
            data, descriptors = b"", []
        self._descriptors += descriptors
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
        if not self._descriptors:
            raise errors.Error("this process is out of descriptors; raise its limit with ulimit -n")
        descriptor = self._descriptors.pop()
        try:
            mapping = segment.map_sealed(descriptor, self.welcome["size"])
        except OSError as error:
            size = self.welcome["size"] // limits.MIB
            raise errors.Error(
                f"cannot map {size} MiB of address space: {error.strerror}; see ulimit -v"
            ) from None
        finally:
            os.close(descriptor)
        shared = segment.Segment(mapping, self.connection.fileno(), daemon=False)
        return Session(self.connection, shared, self.welcome, self.path, self.keep)
