"""Takes in the clients that come to the socket, and knows those that are attached."""

import contextlib
import logging
import os
import socket
from itertools import count
from typing import Any

import trio

from rml import address, errors, limits
from rml.daemon.clock import PatientClock
from rml.daemon.progress import Progress
from rml.daemon.sessions.greeters import Greeters
from rml.daemon.sessions.listener import Door
from rml.daemon.sessions.session import Session, Sessions
from rml.ipc import handshake, segment
from rml.protocol.node import Node

log = logging.getLogger(__name__)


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
        self._arena = segment.arena_for(mailbox_limit)
        self._file_sizes = segment.file_sizes(self._arena)
        self._welcome = welcome
        self._serials = count(1)
        self._obstacle = ""  # to binding the socket again, that the log has told of

    async def serve(self, door: Door) -> None:
        self._progress.stir()
        greeters = Greeters(door, self._progress, self._node.timers, self.attach)
        with contextlib.closing(greeters):
            while True:
                await trio.sleep(limits.SOCKET_CHECK)
                if not door.is_there():
                    self._open_again(door, greeters)

    def _open_again(self, door: Door, greeters: Greeters) -> None:
        self._progress.stir()
        try:
            with door.open_again():
                greeters.follow_door()
        except errors.SetupError as error:
            if self._obstacle != str(error):
                log.warning("no new client can come, as the socket's file has gone: %s", error)
            self._obstacle = str(error)
        else:
            self._obstacle = ""
            log.warning("the socket %s had been removed, and is there again", door.path)

    def attach(self, connection: socket.socket, name: object, keep: bool) -> None:
        if name is None:
            name = address.generated_name(
                self._node.network.membership.me.ident, next(self._serials)
            )
            keep = False
        elif address.is_generated(address.check_name(name)):
            raise ValueError("names of that form are only given out by the daemon")
        assert isinstance(name, str)
        self._make_room_for(name)
        files: list[int] = []
        try:
            for size in self._file_sizes:
                files.append(segment.create(f"rml:{name[:200]}", size))
            shared = segment.Segment(files, self._arena, connection.fileno(), daemon=True)
            # The session comes first, so that the client's very first look finds waiting mail.
            session = Session(
                self._node,
                self._progress,
                self.sessions,
                connection,
                shared,
                name,
                keep,
                self._clock.now,
            )
            welcome = {**self._welcome, "name": name, "arena": self._arena}
            welcome["tight"] = not self._node.office.flows.totals.allowance()
            try:
                socket.send_fds(connection, [handshake.encode(welcome)], files)
            except OSError:
                session.mailbox.keep = True  # its client has given up, and never had the mailbox
                session.finish()
        finally:
            for descriptor in files:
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
