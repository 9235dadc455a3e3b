"""What a member and its neighbours in a group's tree say to each other.

Every collective uses every edge of the tree, and every message names the call that it belongs to.
So if any two members disagree, two neighbours do, and one of them finds out:

- If one sends and the other receives, the receiver reads the wrong name.
- If both receive, neither would hear anything. So whoever has waited for a while says for what.
- If both send, the next receive on that edge finds the stale message. In case both only go on
  sending, whoever has turned the edge's direction asks for an answer in its next broadcast.

The messages have a lane of their own, which all of a member's groups share. So that none fills it,
a sender runs only a little ahead of a receiver, and then knocks and waits for an answer. Credit
cannot do that: it bounds the lane as a whole, and a member that waits has to empty a full lane.
"""

import struct
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

from rml import errors, limits
from rml.client.core.operation import Operation, Steps, outcome
from rml.client.groups.post import Post, tags_of
from rml.client.mail.destination import Destination
from rml.client.mail.queues import BY_TAG, Source
from rml.formats import records
from rml.formats.notes import Command

BARRIER, BROADCAST, ALLGATHER = range(3)

_OVERHEAD = 2 * limits.BATCH_OVERHEAD

# The call's place among the group's, its kind and root, a word, and how many parts follow.
_HEAD = struct.Struct("<QBIBI")
_INLINE = limits.EAGER_LIMIT - _HEAD.size  # a longer payload follows its head, to spare a copy
# The first three bring a payload. A query also asks for an answer, and a knock's parts wait for it.
_DATA, _QUERY, _KNOCK, _ANSWER, _WAITING = range(5)


class Call(NamedTuple):
    kind: int
    root: int = 0

    def __str__(self) -> str:
        return ("barrier()", f"broadcast(root={self.root})", "allgather()")[self.kind]


class Disagreement(Exception):
    def __init__(self, serial: int, text: str) -> None:
        super().__init__(text)
        self.serial = serial


class Reminder:
    """A client has no clock of its own, so its daemon tells it when a while has passed."""

    def __init__(self, post: Post, seat: int) -> None:
        self.due = False
        self._session = post.session
        self._seat = seat

    def ask(self) -> None:
        if not self.due:
            self.due = True
            self._session.tell(Command.REMIND, self._seat)


class Neighbour:
    def __init__(self, team: int, rank: int, address: str, *, below: bool) -> None:
        node, _, name = address.partition("/")
        self.rank = rank
        self.address = address
        self.destination = Destination(node, name, records.GROUP, None, team)
        self.source = Source(str(team), address)
        self.heads, self.parts = tags_of(team)
        self.ahead = 0  # bytes sent since the last knock
        self.outward = below  # the last payload went from here to there
        self.turned = False  # and nothing has shown yet that the other end expected that


class Exchange:
    """One member's side of all its edges."""

    def __init__(self, post: Post, reminder: Reminder, me: str, fan: int) -> None:
        self._post = post
        self._me = me
        self._lead = limits.GROUP_LEAD // (1 + fan)
        self._reminder = reminder
        self._serial = -1
        # Each from the serial at which it took over. No unread message is older than a knock.
        self._calls: deque[tuple[int, Call]] = deque(maxlen=limits.GROUP_LEAD // _OVERHEAD)
        self._reminders = 0  # during this call
        self._waiting: tuple[Operation, Neighbour, int] | None = None  # and for which word

    def begin(self, call: Call) -> None:
        self._serial += 1
        self._reminders = 0
        if not self._calls or self._calls[-1][1] != call:
            self._calls.append((self._serial, call))

    def heard_from_all(self) -> None:
        while len(self._calls) > 1:
            self._calls.popleft()

    def send(self, payloads: Iterable[tuple[Neighbour, bytes]]) -> Steps[None]:
        sends: list[Operation] = []
        knocked, queried = [], []
        step = min(limits.GROUP_PART, self._post.session.message_limit)
        inline = min(_INLINE, step - _HEAD.size)
        try:
            for to, payload in payloads:
                word = self._word_for(to, len(payload), step)
                if word == _QUERY:
                    queried.append(to)
                if word != _KNOCK and len(payload) <= inline:
                    sends.append(self._say(to, word, 0, payload))
                    continue
                view = memoryview(payload)
                parts = [view[start : start + step] for start in range(0, len(view), step)]
                sends.append(self._say(to, word, len(parts)))
                if word == _KNOCK:
                    yield from outcome(sends[-1])
                    knocked.append((to, parts))
                else:
                    sends += self._post_parts(to, parts)
            for to, parts in knocked:
                yield from self._hear(to, _KNOCK)
                sends += self._post_parts(to, parts)
            for send in sends:
                yield from outcome(send)
            for to in queried:
                try:
                    yield from self._hear(to, _QUERY)
                except errors.Cancelled:
                    continue  # it is late, and will find our message first
        finally:
            for send in reversed(sends):
                send.cancel()

    def _word_for(self, to: Neighbour, size: int, step: int) -> int:
        one_way = self._calls[-1][1].kind == BROADCAST  # the other calls also receive on each edge
        doubted = one_way and to.turned
        to.turned = one_way and not to.outward
        to.outward = True
        to.ahead += size + _OVERHEAD
        if to.ahead <= self._lead and size <= step:
            return _QUERY if doubted else _DATA
        to.ahead, to.turned = 0, False
        return _KNOCK

    def _say(self, to: Neighbour, word: int, parts: int = 0, data: bytes = b"") -> Operation:
        head = _HEAD.pack(self._serial, *self._calls[-1][1], word, parts)
        return self._post.sender.post(to.destination, to.heads, head + data)

    def _post_parts(self, to: Neighbour, parts: list[memoryview]) -> list[Operation]:
        return [self._post.sender.post(to.destination, to.parts, part) for part in parts]

    def receive(self, source: Neighbour) -> Steps[bytes]:
        word, count, data = yield from self._hear(source, _DATA)
        source.outward = source.turned = False
        if word == _KNOCK:
            yield from outcome(self._say(source, _ANSWER))
        elif word == _QUERY:
            self._say(source, _ANSWER)  # it may have gone on, and gone, without
        if not count:
            return data[_HEAD.size :]
        parts = []
        for _ in range(count):
            parts.append((yield from outcome(self._post.receive(source.parts, source.source))).data)
        return b"".join(parts)

    def _hear(self, source: Neighbour, wanted: int) -> Steps[tuple[int, int, bytes]]:
        """The next payload's head; or with `_KNOCK` or `_QUERY`, the answer to that."""
        while True:
            receive = self._post.receive(source.heads, source.source)
            if wanted == _QUERY and self._reminders >= limits.ANSWER_PATIENCE:
                receive.cancel()
            if not receive.finished and wanted != _KNOCK:  # a knock has said what we wait for
                self._waiting = receive, source, wanted
                self._reminder.ask()
            try:
                data = (yield from outcome(receive)).data
            finally:
                self._waiting = None
            serial, word, count = self._check(source, data)
            if serial == self._serial and word != _WAITING:
                return word, count, data

    def reminded(self) -> None:
        if self._waiting is None:
            return
        receive, source, wanted = self._waiting
        self._reminders += 1
        patience = limits.ANSWER_PATIENCE if wanted == _QUERY else 2  # the first may come early
        if self._reminders < patience:
            self._reminder.ask()
            return
        self._waiting = None
        if wanted == _QUERY:
            receive.cancel()
        else:
            self._say(source, _WAITING)

    def spare_answers(self) -> None:
        """The caller's time is up, which is no failure if all the data has gone out."""
        if self._waiting is not None and self._waiting[2] == _QUERY:
            self._reminders = limits.ANSWER_PATIENCE
            self._waiting[0].cancel()
            self._post.session.agenda.run_callbacks()

    def review(self, neighbours: Iterable[Neighbour]) -> None:
        """Checks what these have sent so far, without waiting. Payloads stay where they are."""
        if (backlog := self._post.arrived()) is None:
            return
        for source in neighbours:
            while mail := backlog.oldest(BY_TAG | source.source.shape, source.heads, source.source):
                if self._check(source, mail.data)[1] not in (_ANSWER, _WAITING):
                    break
                self._post.drop(mail)

    def _check(self, source: Neighbour, data: Any) -> tuple[int, int, int]:
        """A head's serial, word and number of parts."""
        serial, kind, root, word, count = _HEAD.unpack_from(data)
        calls = reversed(self._calls) if serial <= self._serial else ()
        for since, ours in calls:
            if since > serial:
                continue
            if ours == (kind, root):
                break
            theirs = serial, kind, root
            raise Disagreement(
                serial, self._post.session.shielded(self._tell, source, ours, *theirs)
            )
        return serial, word, count

    def _tell(self, source: Neighbour, ours: Call, serial: int, kind: int, root: int) -> str:
        return (
            f"members disagree about collective {serial + 1}: {self._me} called {ours}, "
            f"and rank {source.rank} ({source.address}) called {Call(kind, root)}"
        )
