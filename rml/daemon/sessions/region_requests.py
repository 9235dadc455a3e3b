"""A client's requests about regions: its own, and those that it puts to and gets from."""

import os
from collections import deque
from collections.abc import Callable
from functools import partial

from rml import address, errors, limits
from rml.daemon.sessions.connection import Connection
from rml.daemon.sessions.reader import Reader
from rml.daemon.sessions.staging import Staging
from rml.daemon.sessions.windows import Window
from rml.formats import records
from rml.formats.notes import Notice
from rml.formats.region_key import SECRET_SIZE, RegionKey
from rml.protocol.flows.table import FlowKey
from rml.protocol.links.conversation import Respond
from rml.protocol.node import Node
from rml.protocol.regions.accesses import Access, Atomic, Transfer
from rml.protocol.regions.order import after_all
from rml.protocol.regions.owner import Region
from rml.protocol.shapes import Natural
from rml.protocol.timers import nothing


class RegionRequests:
    def __init__(
        self, node: Node, reader: Reader, connection: Connection, staging: Staging
    ) -> None:
        self._node = node
        self._name = reader.mailbox.name
        self._address = f"{node.network.name}/{self._name}"
        self._reader = reader
        self._notify = reader.notify
        self._connection = connection
        self._staging = staging
        self._regions: dict[int, Region] = {}
        self._accesses: dict[int, list[Access]] = {}  # by number, the unfinished parts
        self._abandons_heard = 0
        self._held: list[Access] = []  # until we have heard of all
        # By node. Notes go out in the order in which their puts were made.
        self._puts: dict[str, deque[list[Callable[[], None]]]] = {}

    def close(self) -> None:
        for number in self._accesses:
            self._abandon(number)
        self._start_held()
        while self._regions:
            self._node.regions.withdraw(self._regions.popitem()[1], nothing)
        self._staging.release()
        del self._staging  # a request that is still unanswered must not keep the segment mapped

    def do_expose(
        self, respond: Respond, number: Natural, inode: Natural, size: Natural, access: str
    ) -> None:
        memory = self._connection.map(inode, size, "the region")
        full = len(self._regions) >= limits.REGIONS
        if full or not number or number in self._regions or access not in ("r", "w", "rw"):
            raise ValueError("it exposed a region that it may not")
        key = RegionKey(self._address, size, access, os.urandom(SECRET_SIZE))
        region = Region(key, memory, Window)
        encoded = self._node.regions.expose(region)
        self._regions[number] = region
        respond(encoded)

    def do_withdraw(self, respond: Respond, number: Natural) -> None:
        if region := self._regions.pop(number, None):
            self._node.regions.withdraw(region, partial(respond, None))
        else:
            respond(None)

    def locate(self, region: int, offset: int, size: int) -> memoryview:
        """Memory in one of the client's regions, or with region 0 in its staging area."""
        if not region:
            try:
                return self._staging.part(offset, size)
            except MemoryError as error:
                raise errors.Error(f"the daemon {error}") from None
        owner = self._regions.get(region)
        if owner is None:
            raise errors.AccessDenied("the region that holds the local buffer has been closed")
        if offset + size > len(owner.view):
            raise ValueError("it names memory outside its region")
        return owner.view[offset : offset + size]

    def _transfer(
        self,
        respond: Respond,
        number: int,
        key: bytes,
        offset: int,
        place: tuple[int, int, int],
        write: bool,
    ) -> None:
        def done(error: Exception | None) -> None:
            self._forget_finished(number)
            respond(error)

        region, start, size = place
        staging = self._staging

        def unstage() -> None:
            """Staging pages are the client's again only when it is told: `done` may come sooner."""
            if size and not region:
                self._notify(Notice.UNSTAGED, start)

        def quiet() -> None:
            unstage()
            staging.release()

        try:
            transfer = Transfer(key, offset, self.locate(*place), write, done, quiet, self)
        except errors.Error as error:
            done(error)
            unstage()
            return
        if region:
            transfer.region = self._regions[region], start
        staging.hold()
        self._start(number, transfer)

    def _start(self, number: int, access: Access) -> None:
        self._accesses.setdefault(number, []).append(access)
        self._held.append(access)
        if len(self._accesses[number]) > limits.TRANSFER_STEPS:
            raise ValueError("one of its transfers has too many parts")
        if self._reader.abandons == self._abandons_heard:
            self._start_held()

    def _start_held(self) -> None:
        held, self._held = self._held, []
        for access in held:
            self._node.initiator.start(access)

    def _forget_finished(self, number: int) -> None:
        if unfinished := [each for each in self._accesses.pop(number, ()) if not each.finished]:
            self._accesses[number] = unfinished

    def _abandon(self, number: int) -> None:
        for access in self._accesses.get(number, ()):
            access.abandon()

    def do_abandon(self, number: Natural) -> None:
        self._abandon(number)
        self._abandons_heard += 1
        if self._reader.abandons == self._abandons_heard:
            self._start_held()

    def do_fence(self, respond: Respond, node: str) -> None:
        ours = (each for parts in self._accesses.values() for each in parts)
        pinned = [each for each in ours if each.error and each.pinned and each.node == node]
        after_all(pinned, partial(self._node.initiator.settle, node, respond))

    def do_get(
        self,
        respond: Respond,
        number: Natural,
        key: bytes,
        offset: Natural,
        region: Natural,
        start: Natural,
        size: Natural,
    ) -> None:
        self._transfer(respond, number, key, offset, (region, start, size), write=False)

    def do_put(
        self,
        respond: Respond,
        number: Natural,
        key: bytes,
        offset: Natural,
        region: Natural,
        start: Natural,
        size: Natural,
        tag: Natural | None,
        note: bytes,
    ) -> None:
        if tag is None:
            self._transfer(respond, number, key, offset, (region, start, size), write=True)
            return
        node, name = address.split(RegionKey.decode(key).owner, self._node.network.name)
        if len(note) > limits.NOTE_SIZE:
            raise ValueError("its note is too long")
        flow = self._node.office.flows.get(self._note_flow(node, name))
        if (
            flow
            and not flow.settled
            and self._node.office.flows.totals.queued > 2 * limits.OUTBOUND_POOL
        ):
            if size and not region:
                self._notify(Notice.UNSTAGED, start)
            raise errors.Error(f"{node}/{name} has not received the notes of earlier puts")
        turns = self._puts.setdefault(node, deque())
        turn: list[Callable[[], None]] = []
        turns.append(turn)

        def written(error: Exception | None) -> None:
            tell = partial(self._send_note, respond, node, name, records.encode(tag, note))
            turn.append(partial(respond, error) if error else tell)
            while turns and turns[0]:
                turns.popleft()[0]()
            if not turns:
                self._puts.pop(node, None)

        self._transfer(written, number, key, offset, (region, start, size), write=True)

    def _note_flow(self, node: str, name: str) -> FlowKey:
        return FlowKey(self._name, node, name, records.NOTE, None)

    def _send_note(self, respond: Respond, node: str, name: str, record: bytes) -> None:
        flow = self._node.office.flow(self._note_flow(node, name))
        flow.send(1, record)
        flow.when_stored(respond)

    def do_atomic(
        self,
        respond: Respond,
        number: Natural,
        key: bytes,
        offset: Natural,
        expected: Natural | None,
        value: Natural,
    ) -> None:
        def done(result: object) -> None:
            self._forget_finished(number)
            respond(result)

        self._start(number, Atomic(key, offset, expected, value, done, self))
