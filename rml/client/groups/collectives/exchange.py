"""What members say to each other in a collective, and how they find that they disagree.

The first message on each edge is a head, which names the call that it belongs to. So no data passes
between two calls. Only in a broadcast can a member finish before it has heard of all the others.

- If one sends and the other receives, the receiver reads the wrong name.
- Members may wait for the wrong ones. So whoever has waited for a while says for what, and looks at
  the heads that have come from anyone.
- If both ends of an edge of the tree send a broadcast, their next receive on it finds the stale
  head. In case both only go on sending, whoever has turned the edge's direction asks for an answer.

A broadcast runs only a little ahead of a receiver, and then knocks and waits for an answer. Credit
cannot do that: it bounds the lane as a whole, and a member that waits has to empty a full lane.
"""

from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from rml import errors, limits
from rml.client.core.arguments import Sink
from rml.client.core.operation import Operation, Steps
from rml.client.core.session import Session
from rml.client.groups.collectives import calls, head
from rml.client.groups.collectives.arithmetic import Blank, Copies
from rml.client.groups.collectives.head import Head
from rml.client.groups.collectives.layout import Layout
from rml.client.groups.links import Link
from rml.formats.records import Bytes

_HEADS, _PARTS = 0, 1  # tags
_OVERHEAD = 2 * limits.BATCH_OVERHEAD

# The first three bring a payload. A query also asks for an answer, and a knock's parts wait for it.
_DATA, _QUERY, _KNOCK, _ANSWER, _WAITING = range(5)
_WIDEST_ELEMENT = 32
_DISAGREE = "members disagree about collective {}: {} called {}, and rank {} ({}) called {}"
_TO_FILL, _TO_SEND = " into {} bytes", " with {} bytes"


class Disagreement(Exception):
    """Its arguments are the collective's serial number, and the text."""


def room_for(size: int, into: memoryview | None) -> tuple[Bytes, memoryview]:
    """What is to hold a payload, and a way to fill it."""
    if into is not None:
        return into, into
    blank = Blank(size)
    return blank.data, memoryview(blank)


class Edge:
    def __init__(self, rank: int, link: Link, below: bool) -> None:
        self.rank, self.link = rank, link
        self.ahead = 0  # bytes of broadcasts since the last knock
        self.outward = below  # the last payload went from here to there
        self.turned = False  # and nothing has shown yet that the other end expected that


class Exchange:
    """One member's side of all its edges."""

    def __init__(
        self, session: Session, layout: Layout, link_to: Callable[[int], Link], longest_head: int
    ) -> None:
        self.layout = layout
        self.serial = -1
        self.after_broadcast = False  # so a stale head may lie on an edge of the tree
        self._session, self._link_to = session, link_to
        self._me = f"rank {layout.rank} ({session.address})"
        self._edges: dict[int, Edge] = {}
        self._latest_edge: Edge | None = None
        self._lead = limits.GROUP_LEAD // (1 + layout.fan)
        self._step = min(
            limits.GROUP_PART, session.message_limit // _WIDEST_ELEMENT * _WIDEST_ELEMENT
        )
        self._inline = min(longest_head, self._step) - head.SIZE  # more follows, to spare a copy
        self._call = b""
        self._head = Head()
        self._payload: Any = None
        self._rest: Steps[None] | None = None  # of a payload that did not come with its head
        self._scratch = memoryview(b"")
        # Each from the serial at which it took over. No unread message is older than a knock.
        self._calls: deque[tuple[int, bytes]] = deque(maxlen=limits.GROUP_LEAD // _OVERHEAD)
        self._sends: deque[tuple[Operation, Link, memoryview | None]] = deque()  # None: a head
        self._receive: Operation | None = None
        self._fills = False  # it is for a part, and has a buffer
        self._copies: Copies | None = None
        self._awaited: Edge | None = None  # for a head that a reminder has to do with
        self._wanted = _DATA
        self._reminders = 0  # during this call

    def edge(self, rank: int) -> Edge:
        edge = self._latest_edge
        if edge is not None and edge.rank is rank:
            return edge
        edge = self._edges.get(rank)
        if edge is None:
            below = self.layout.parents[rank] == self.layout.rank
            edge = self._edges[rank] = Edge(rank, self._link_to(rank), below)
        self._latest_edge = edge
        return edge

    def begin(self, call: bytes, copies: Copies | None) -> None:
        self.serial += 1
        self._reminders, self._copies = 0, copies
        if call is not self._call and call != self._call:
            self._call = call
            self._calls.append((self.serial, call))

    def finish(self, one_way: bool) -> None:
        self._copies = None
        if not one_way:  # so it has heard from all
            self.after_broadcast = False
            while len(self._calls) > 1:
                self._calls.popleft()

    def end(self) -> None:
        """Takes back what a call that has failed leaves under way."""
        self._awaited = self._rest = self._payload = None
        receive, self._receive = self._receive, None
        if receive is not None and not receive.cancel() and receive.error is None:
            receive.collect()  # or its message would stay in the lane
        while self._sends:
            self._sends.pop()[0].cancel()
        self._copies, self._fills = None, False

    def go_on_with(self, copies: Copies) -> None:
        """The parts that are under way begin again, so that none touches the caller's memory."""
        self._copies, again, stuck = copies, [], set()
        for send, link, part in reversed(list(self._sends)):
            if part is None:
                continue
            if link not in stuck and send.cancel():
                self._sends.remove((send, link, part))
                again.append((link, part))
            else:
                stuck.add(link)  # an earlier part must not come behind this one
        for link, part in reversed(again):
            self._pour_part(link, part)
        if self._fills and self._receive is not None:
            self._receive.cancel()

    def own(self, view: memoryview) -> memoryview:
        """Where that part of the caller's memory is now."""
        return view if self._copies is None else self._copies.of(view)

    # Sending. None of these waits.

    def send(self, rank: int, payload: Bytes) -> None:
        edge = self.edge(rank)
        edge.outward, edge.turned = True, False
        self._send(edge, _DATA, payload)

    def _send(self, edge: Edge, word: int, payload: Bytes) -> None:
        if len(payload) <= self._inline:
            data = payload if isinstance(payload, bytes) else bytes(self.own(memoryview(payload)))
            self._keep(edge.link, self._send_head(edge, word, len(data), data))
        else:
            self._keep(edge.link, self._send_head(edge, word, len(payload), b""))
            self.pour(edge.rank, memoryview(payload))

    def _send_head(self, edge: Edge, word: int, size: int, payload: bytes) -> Operation:
        return edge.link.send(_HEADS, self._head.pack(self.serial, word, size, self._call, payload))

    def pour(self, rank: int, data: memoryview) -> None:
        """Bare bytes, for a member that knows of the call and of their size."""
        link, start, size = self.edge(rank).link, 0, len(data)
        while start < size:
            self._pour_part(link, data if size <= self._step else data[start : start + self._step])
            start += self._step

    def _pour_part(self, link: Link, part: memoryview) -> None:
        self._keep(link, link.send(_PARTS, self.own(part)), part)

    def _keep(self, link: Link, send: Operation, part: memoryview | None = None) -> None:
        if send.finished and send.error is None:
            link.reuse_send(send)
            return
        sends = self._sends
        while sends and sends[0][0].finished and sends[0][0].error is None:
            sends.popleft()
        sends.append((send, link, part))

    def _remark(self, edge: Edge, word: int) -> None:
        """The other may have finished, and gone, without."""
        try:
            self._send_head(edge, word, 0, b"")
        except errors.DeliveryError:
            return

    def unsettled(self, spared: int) -> Operation | None:
        """A send to wait for, if any is left but the latest."""
        while len(self._sends) > spared:
            send = self._sends[0][0]
            if not send.finished:
                return send
            self._sends.popleft()
            send.collect()
        return None

    def settle(self, spared: int = 0) -> Steps[None]:
        while (send := self.unsettled(spared)) is not None:
            yield send

    def spread(self, ranks: list[int], payload: Bytes) -> Steps[None]:
        """Sends a broadcast on."""
        self.review(ranks)
        words = [self._offer(self.edge(rank), payload) for rank in ranks]
        for index, rank in enumerate(ranks):
            if words[index] == _KNOCK:
                yield from self._hear(rank, _KNOCK)
                self.pour(rank, memoryview(payload))
        yield from self.settle()
        for index, rank in enumerate(ranks):
            try:
                if words[index] == _QUERY:
                    yield from self._hear(rank, _QUERY)
            except errors.Cancelled:
                continue  # it is late, and will find our message first

    def _offer(self, edge: Edge, payload: Bytes) -> int:
        word = self._word_for(edge, len(payload))
        if word == _KNOCK:
            self._keep(edge.link, self._send_head(edge, word, len(payload), b""))
        else:
            self._send(edge, word, payload)
        return word

    def _word_for(self, edge: Edge, size: int) -> int:
        doubted = edge.turned
        edge.turned, edge.outward = not edge.outward, True
        edge.ahead += size + _OVERHEAD
        if edge.ahead <= self._lead:
            return _QUERY if doubted else _DATA
        edge.ahead, edge.turned = 0, False
        return _KNOCK

    # Receiving.

    def receive(self, rank: int, into: memoryview | None = None) -> Steps[Any]:
        while (awaited := self.fetch(rank, into)) is not None:
            yield awaited
        return self.fetched()

    def fetch(self, rank: int, into: memoryview | None) -> Operation | None:
        """Gives what to wait for before the same call is made again, until a payload has come."""
        if self._rest is None:
            edge = self.edge(rank)
            heard = self._receive is not None and self._heard(edge, _DATA)
            while not heard:
                message = edge.link.take(_HEADS)
                if message is None:
                    return self._listen(edge, _DATA)
                heard = self._is_wanted(edge, message, _DATA)
            edge.outward = edge.turned = False
            size, self._payload = self._head.size, self._head.payload()
            if into is not None and len(into) != size:
                raise self.wrong_size(rank, len(into), size)
            if self._head.word != _DATA:
                self._remark(edge, _ANSWER)
            if self._payload is not None:
                return None
            self._payload, room = room_for(size, into)
            self._rest = self.take(rank, room)
        awaited = next(self._rest, None)
        if awaited is None:
            self._rest = None
        return awaited

    def fetched(self) -> Any:
        """That payload, as bytes unless it has filled `into`."""
        payload, self._payload = self._payload, None
        return payload

    def take(self, rank: int, into: memoryview) -> Steps[None]:
        """What that member pours."""
        while into:
            into = into[len((yield from self.part(rank, into, None))) :]

    def scratch(self, size: int) -> memoryview:
        if len(self._scratch) < size:
            self._scratch = memoryview(Blank(size))
        return self._scratch[:size]

    def part(self, rank: int, room: memoryview, sink: Sink | None) -> Steps[Bytes]:
        """Its next part, which may be empty, at the start of `room`.

        With a sink it may stay where it lies, or go to that sink and leave `room` as it was."""
        link, copies, room = self.edge(rank).link, self._copies, self.own(room)
        into = None if sink is not None and link.lends else room
        receive = self._receive = link.receive_part(_PARTS, into, sink)
        self._fills = into is not None
        yield receive
        self._receive, self._fills = None, False
        if copies is not self._copies and isinstance(receive.error, errors.Cancelled):
            return b""
        receipt, receive.result = receive.collect(), None
        part: Bytes = receipt.data if into is None else room[: receipt[2]]
        return part

    def _hear(self, rank: int, wanted: int) -> Steps[None]:
        edge = self.edge(rank)
        yield self._listen(edge, wanted)
        while not self._heard(edge, wanted):
            yield self._listen(edge, wanted)

    def _listen(self, edge: Edge, wanted: int) -> Operation:
        receive = self._receive = edge.link.receive(_HEADS, None, True)
        self._awaited, self._wanted = edge, wanted
        if wanted == _QUERY and self._reminders >= limits.ANSWER_PATIENCE:
            receive.cancel()
        return receive

    def _heard(self, edge: Edge, wanted: int) -> bool:
        receive, self._receive, self._awaited = self._receive, None, None
        assert receive is not None
        message = receive.collect().data
        edge.link.reuse_receive(receive)
        return self._is_wanted(edge, message, wanted)

    def _is_wanted(self, edge: Edge, message: bytes, wanted: int) -> bool:
        """Whether that head is a payload's; or with `_KNOCK` or `_QUERY`, the answer."""
        theirs = self._head
        theirs.read(message)
        if theirs.serial != self.serial or not theirs.names(self._call):
            self._check(edge, theirs.serial, theirs.call())
            return False
        return theirs.word != _WAITING and (theirs.word == _ANSWER) == (wanted != _DATA)

    # Finding a disagreement.

    def reminded(self, senders: Iterable[int]) -> None:
        """The call has been under way for a while. Heads may have come from these."""
        self.review(senders)
        for send, _, _ in self._sends:
            if send.error is not None:
                send.collect()
        self._reminders += 1
        if self._awaited is None or self._receive is None or self._wanted == _KNOCK:
            return  # a knock has said what we wait for
        if self._wanted == _QUERY:
            if self._reminders >= limits.ANSWER_PATIENCE:
                self._receive.cancel()
        elif self._reminders > 1:  # the first may come early
            edge, self._awaited = self._awaited, None
            self._remark(edge, _WAITING)

    def spare_answers(self) -> None:
        """The caller's time is up, which is no failure if all the data has gone out."""
        if self._receive is not None and self._awaited is not None and self._wanted == _QUERY:
            self._reminders = limits.ANSWER_PATIENCE
            self._receive.cancel()
            self._session.agenda.run_callbacks()

    def review(self, ranks: Iterable[int]) -> None:
        """Checks what these have sent so far, without waiting. What is still due stays."""
        for rank in ranks:
            edge = self.edge(rank)
            while mail := edge.link.oldest(_HEADS):
                self._head.read(mail.data)  # type: ignore[arg-type]
                serial, word = self._head.serial, self._head.word
                self._check(edge, serial, self._head.call())
                if not (word == _WAITING or (word == _ANSWER and serial < self.serial)):
                    break
                if serial > self.serial:
                    break
                edge.link.drop(mail)

    def _check(self, edge: Edge, serial: int, theirs: bytes) -> None:
        for since, ours in reversed(self._calls) if serial <= self.serial else ():
            if since <= serial:
                if ours != theirs:
                    raise Disagreement(serial, self._tell(serial, edge, ours, theirs))
                return

    def wrong_size(self, rank: int, ours: int, theirs: int) -> Disagreement:
        call, shielded = self._call, self._session.shielded
        sizes = shielded(_TO_FILL.format, ours), shielded(_TO_SEND.format, theirs)
        return Disagreement(
            self.serial, self._tell(self.serial, self.edge(rank), call, call, sizes)
        )

    def _tell(
        self, serial: int, edge: Edge, ours: bytes, theirs: bytes, more: tuple[str, str] = ("", "")
    ) -> str:
        shielded = self._session.shielded
        first, second = (
            shielded(calls.spell, ours) + more[0],
            shielded(calls.spell, theirs) + more[1],
        )
        other = edge.rank, edge.link.address, second
        return shielded(_DISAGREE.format, serial + 1, self._me, first, *other)
