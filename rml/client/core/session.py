# cython: nonecheck=False, overflowcheck=False
"""A client's end of its session with the daemon: the shared memory, and notes and their answers."""

import os
import socket
from collections.abc import Callable
from typing import Any

from rml import errors, limits
from rml.client.core.operation import Agenda, Operation
from rml.client.core.port import Port
from rml.client.core.results import ProviderInfo
from rml.client.core.state import Life
from rml.formats.notes import Command
from rml.ipc import descriptors, segment
from rml.ipc.notes import NoteWriter
from rml.ipc.segment import Segment

Answered = Callable[[Exception | None, Any], None]

WITHDRAWALS = segment.WITHDRAWALS
_TOO_MANY_QUERIES = f"the daemon has {limits.QUERIES} requests of this client to answer"


class Query(Operation):
    def answered(self, error: Exception | None, answer: Any) -> None:
        self.finish(answer) if error is None else self.fail(error)


class Session:
    def __init__(
        self,
        connection: socket.socket,
        shared: Segment,
        welcome: dict[str, Any],
        path: str,
        keep: bool,
    ) -> None:
        self.connection = connection  # it does not block, and whoever waits on it closes it
        self.segment = shared
        self.words = shared.words
        self.node: str = welcome["node"]
        self.name: str = welcome["name"]
        self.address = f"{self.node}/{self.name}"
        self.message_limit: int = welcome["message_limit"]
        self.hot_window: float = welcome["hot_window"]
        self.peer_timeout: float = welcome["peer_timeout"]
        self.providers = [ProviderInfo.of(*fields) for fields in welcome["providers"]]
        self.known_providers: list[str] = welcome["known_providers"]  # open here or not
        self.tight: bool = welcome["tight"]  # the daemon is short of room, so new routes wait
        self.mailbox_stays = keep  # with what no caller has had, when we end
        self.gone = f"the daemon at {path} has stopped, or has dropped this client"
        self.life = Life()
        self.agenda = Agenda(self.life)
        self.notes = NoteWriter(shared.outbound)
        self.shielded = self.agenda.guard.shielded
        self.port = Port(shared, self.notes)
        self.withdrawals = 0  # that we have dealt with
        self.held_up = False  # something was put off because of a pause
        self._serial = 0
        self._asked: dict[int, Answered] = {}

    def paused(self) -> bool:
        """The daemon has taken back mail, and we have yet to read which."""
        if self.port.word(WITHDRAWALS) == self.withdrawals:
            return False
        self.held_up = True
        return True

    def tell(self, command: Command, *arguments: Any) -> None:
        if self.life.state.attached:
            self.notes.write(command, arguments)

    def call(self, answered: Answered, command: Command, *arguments: Any) -> None:
        if len(self._asked) >= limits.QUERIES:
            raise errors.Error(_TOO_MANY_QUERIES)
        self._serial += 1
        self.notes.write(command, (self._serial, *arguments))
        self._asked[self._serial] = answered

    def ask(self, command: Command, *arguments: Any) -> Query:
        query = Query(self.agenda)
        try:
            if not self.life.state.attached:
                raise errors.DaemonUnavailable(self.gone)
            self.call(query.answered, command, *arguments)
        except errors.Error as error:
            query.fail(error)
        return query

    def on_answer(self, serial: int, error: list[str] | None, result: Any) -> None:
        self._asked.pop(serial)(self.shielded(errors.from_wire, error) if error else None, result)

    def pass_descriptor(self, descriptor: int) -> int:
        """Gives its inode, by which a request names it."""
        inode: int = self.shielded(os.fstat, descriptor).st_ino
        descriptors.send(self.connection, descriptor)
        return inode

    def share(self, name: str, size: int) -> tuple[memoryview, int]:
        """New memory whose descriptor the daemon gets, and its inode."""
        descriptor = segment.create(name, size)
        try:
            memory = segment.view_of(self.shielded(segment.map_sealed, descriptor, size))
            return memory, self.pass_descriptor(descriptor)
        finally:
            os.close(descriptor)

    def shut_down(self) -> None:
        """That wakes a thread that sleeps on the socket, and tells the daemon even if a child that
        was forked behind Python's back holds a copy."""
        try:
            self.connection.shutdown(socket.SHUT_RDWR)
        except OSError:
            return
