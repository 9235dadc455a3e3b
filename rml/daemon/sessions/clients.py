"""Takes in the clients that come to the socket, and knows those that are attached."""

import contextlib
import errno
import logging
import os
import socket
from itertools import count
from typing import Any

import trio

from rml import address, errors, limits
from rml.daemon.clock import PatientClock
from rml.daemon.progress import Progress
from rml.daemon.sessions.listener import Door
from rml.daemon.sessions.session import Session, Sessions
from rml.ipc import handshake, segment
from rml.protocol.node import Node

log = logging.getLogger(__name__)

_ACCEPT_PAUSE = 0.05


class Clients:
    def __init__(
        self,
        node: Node,
        progress: Progress,
        clock: PatientClock,
        *,
        most: int,
        mailbox_limit: int,
        welcome: dict[str, Any],
    ) -> None:
        self._node = node
        self._progress = progress
        self._clock = clock
        self.sessions = Sessions()
        self._most = most
        self._segment_size = segment.size_for(mailbox_limit)
        self._welcome = welcome
        self._serials = count(1)
        self._greeters: dict[trio.CancelScope, None] = {}

    async def serve(self, door: Door, listener: socket.socket) -> None:
        # Given up when descriptors run out, so that the client can still be told why.
        spare: int | None = os.dup(listener.fileno())
        self._progress.give_way_to(listener.fileno())
        try:
            async with trio.open_nursery() as nursery:
                while True:
                    await trio.lowlevel.wait_readable(listener)
                    with contextlib.suppress(OSError):
                        spare = os.dup(listener.fileno()) if spare is None else spare
                    try:
                        nursery.start_soon(self._greet, door, listener.accept()[0])
                    except OSError as error:
                        if spare is not None and error.errno in (errno.EMFILE, errno.ENFILE):
                            os.close(spare)
                            spare = None
                            with contextlib.suppress(OSError), listener.accept()[0] as connection:
                                _refuse(connection, _shortage(error))
                        else:
                            await trio.sleep(_ACCEPT_PAUSE)
        finally:
            self._progress.remove(listener.fileno())
            if spare is not None:
                os.close(spare)

    async def _greet(self, door: Door, connection: socket.socket) -> None:
        connection.setblocking(False)
        with contextlib.ExitStack() as unless_attached:
            unless_attached.callback(connection.close)
            try:
                _, user, group = handshake.credentials(connection)
                if not door.admits(user, group, connection):
                    raise errors.DaemonUnavailable(door.refusal())
                if greeting := await self._read_greeting(connection):
                    self.attach(connection, greeting.get("name"), bool(greeting.get("keep")))
                    unless_attached.pop_all()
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
                _refuse(connection, _shortage(OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))))

    async def _read_greeting(self, connection: socket.socket) -> dict[str, Any] | None:
        if len(self._greeters) >= limits.GREETERS:
            next(iter(self._greeters)).cancel()
        data = b""
        with trio.move_on_after(limits.GREETING_TIMEOUT) as scope:
            self._greeters[scope] = None
            try:
                while (greeting := handshake.decode(data)) is None:
                    try:
                        more = connection.recv(limits.GREETING)
                    except BlockingIOError:
                        await trio.lowlevel.wait_readable(connection)
                        continue
                    if not more:
                        return None
                    data += more
                return greeting
            finally:
                del self._greeters[scope]
        return None

    def attach(self, connection: socket.socket, name: object, keep: bool) -> None:
        self._progress.stir()
        if name is None:
            name = address.generated_name(
                self._node.network.membership.me.ident, next(self._serials)
            )
            keep = False
        elif address.is_generated(address.check_name(name)):
            raise ValueError("names of that form are only given out by the daemon")
        assert isinstance(name, str)
        self._make_room_for(name)
        descriptor = segment.create(f"rml:{name[:200]}", self._segment_size)
        try:
            mapping = segment.map_sealed(descriptor, self._segment_size)
            # The session comes first, so that the client's very first look finds waiting mail.
            session = Session(
                self._node,
                self._progress,
                self.sessions,
                connection,
                mapping,
                name,
                keep,
                self._clock.now,
            )
            welcome = {**self._welcome, "name": name, "size": self._segment_size}
            welcome["tight"] = not self._node.office.flows.allowance()
            try:
                socket.send_fds(connection, [handshake.encode(welcome)], [descriptor])
            except OSError:
                session.mailbox.keep = True  # its client has given up, and never had the mailbox
                session.finish()
        finally:
            os.close(descriptor)

    def _make_room_for(self, name: str) -> None:
        # The end of a client that has only just gone may not have been noticed yet.
        for session in list(self.sessions.values()) if len(self.sessions) >= self._most else ():
            session.finish_if_gone()
        if name in self.sessions:
            self.sessions[name].finish_if_gone()
        if name in self.sessions:
            raise errors.NameInUse(
                f"the name {name!r} is in use by process {self.sessions[name].pid}; "
                "close that client, or choose another name"
            )
        if len(self.sessions) >= self._most:
            raise errors.DaemonUnavailable(
                f"the daemon has its limit of {self._most} clients; see its setting max_clients"
            )

    def finish_all(self) -> None:
        self._progress.stir()
        for session in list(self.sessions.values()):
            session.reader.set_stopping()
            session.finish()


def _shortage(error: OSError) -> errors.Error:
    out_of_descriptors = error.errno in (errno.EMFILE, errno.ENFILE)
    remedy = "close some, or raise its limit with ulimit -n" if out_of_descriptors else "try later"
    text = f"the daemon cannot take another client: {error.strerror}; {remedy}"
    log.warning("%s", text)
    return errors.DaemonUnavailable(text)


def _refuse(connection: socket.socket, error: errors.Error) -> None:
    with contextlib.suppress(OSError):
        connection.send(handshake.encode({"error": errors.to_wire(error)}), socket.MSG_DONTWAIT)
