"""The connections to the socket that have yet to say who they are.

The progress loop serves them, as a client would wait for several of its turns if a task did.
"""

import contextlib
import errno
import logging
import os
import socket
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from rml import errors, limits
from rml.daemon.progress import Progress
from rml.daemon.sessions.listener import Door
from rml.ipc import handshake, shortage
from rml.protocol.timers import Alarm, Timers

log = logging.getLogger(__name__)

_ACCEPT_PAUSE = 0.05

Attach = Callable[[socket.socket, object, bool], None]  # the name, and whether its mail is kept


@dataclass
class _Greeter:
    deadline: float
    said: bytes = b""


class Greeters:
    def __init__(
        self,
        door: Door,
        progress: Progress,
        timers: Timers,
        attach: Attach,
    ) -> None:
        self._door = door
        self._listener = door.listener
        self._progress = progress
        self._timers = timers
        self._attach = attach
        self._waiting: dict[socket.socket, _Greeter] = {}  # oldest first
        self._expiry = Alarm(timers, self._drop_overdue)
        self._pause = Alarm(timers, self._listen)
        # Given up when descriptors run out, so that the client can still be told why.
        self._spare: int | None = os.open(os.devnull, os.O_PATH)
        self._listen()

    def close(self) -> None:
        self._expiry.cancel()
        self._pause.cancel()
        if self._listening:
            self._progress.remove(self._listener.fileno())
        for connection in list(self._waiting):
            self._drop(connection)
        if self._spare is not None:
            os.close(self._spare)

    def follow_door(self) -> None:
        """It has a new listener."""
        if self._listening:
            self._progress.remove(self._listener.fileno())
        self._listener = self._door.listener
        if self._listening:
            self._listen()

    def _listen(self) -> None:
        self._listening = True
        self._progress.add(self._listener.fileno(), self._accept)

    def _accept(self) -> None:
        if self._spare is None:
            with contextlib.suppress(OSError):
                self._spare = os.open(os.devnull, os.O_PATH)
        try:
            connection = self._listener.accept()[0]
        except BlockingIOError:
            return
        except OSError as error:
            self._cannot_accept(error)
            return
        if len(self._waiting) >= limits.GREETERS:
            self._drop(next(iter(self._waiting)))
        self._serve(self._admit, connection)

    def _cannot_accept(self, error: OSError) -> None:
        if self._spare is not None and error.errno in (errno.EMFILE, errno.ENFILE):
            os.close(self._spare)
            self._spare = None
            with contextlib.suppress(OSError), self._listener.accept()[0] as connection:
                _refuse(connection, _shortage(error))
        else:
            self._listening = False
            self._progress.remove(self._listener.fileno())
            self._pause.within(_ACCEPT_PAUSE)

    def _serve(self, step: Callable[[socket.socket], None], connection: socket.socket) -> None:
        """If the step fails, the client is told why, and its connection ends."""
        try:
            step(connection)
            return
        except errors.Error as error:
            _refuse(connection, error)
        except (ValueError, TypeError) as error:
            log.warning("refused a connection to the socket: %s", error)
            _refuse(connection, errors.DaemonUnavailable(f"the daemon refused: {error}"))
        except ConnectionError:
            pass
        except OSError as error:
            _refuse(connection, _shortage(error))
        except MemoryError:
            _refuse(connection, _shortage(shortage.of(errno.ENOMEM)))
        self._drop(connection)

    def _admit(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        _, user, group = handshake.credentials(connection)
        if not self._door.admits(user, group, connection):
            raise errors.DaemonUnavailable(self._door.refusal())
        self._progress.add(connection.fileno(), partial(self._serve, self._read, connection))
        self._waiting[connection] = _Greeter(self._timers.now + limits.GREETING_TIMEOUT)
        self._expiry.within(limits.GREETING_TIMEOUT)
        self._read(connection)

    def _read(self, connection: socket.socket) -> None:
        greeter = self._waiting[connection]
        try:
            more = connection.recv(limits.GREETING)
        except BlockingIOError:
            return
        greeter.said += more
        if not more:
            self._drop(connection)
        elif (greeting := handshake.decode(greeter.said)) is not None:
            self._forget(connection)
            self._attach(connection, greeting.get("name"), bool(greeting.get("keep")))

    def _drop_overdue(self) -> None:
        for connection, greeter in list(self._waiting.items()):
            if greeter.deadline > self._timers.now:
                self._expiry.within(greeter.deadline - self._timers.now)
                return
            self._drop(connection)

    def _forget(self, connection: socket.socket) -> None:
        if self._waiting.pop(connection, None):
            self._progress.remove(connection.fileno())

    def _drop(self, connection: socket.socket) -> None:
        self._forget(connection)
        connection.close()


def _shortage(error: OSError) -> errors.Error:
    remedy = shortage.remedy(error.errno) or "close some, or try later"
    text = f"the daemon cannot take another client: {error.strerror}; {remedy}"
    log.warning("%s", text)
    return errors.DaemonUnavailable(text)


def _refuse(connection: socket.socket, error: errors.Error) -> None:
    with contextlib.suppress(OSError):
        connection.send(handshake.encode({"error": errors.to_wire(error)}), socket.MSG_DONTWAIT)
