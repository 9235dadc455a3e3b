# cython: nonecheck=False, overflowcheck=False
"""The inboxes of a direct group's channels, and one for what a member sends itself."""

from rml import errors, limits
from rml.client.channels.inbox import Inbox, Receive, Roamers
from rml.client.channels.outbox import Fate
from rml.client.channels.wire import Wire
from rml.client.core.arguments import Buffer
from rml.client.core.operation import Agenda, unattached
from rml.client.mail.matching import Posted
from rml.client.mail.queues import Source

_NO_ROOM = "this member has sent itself more than it may leave unreceived; receive some first"


class Crowd(Roamers):
    def __init__(
        self, agenda: Agenda, own: Source, ranks: dict[str, int], deserted: BaseException
    ) -> None:
        self.ranks, self.posted = ranks, Posted()
        self._agenda, self._error = agenda, deserted
        nowhere = Wire()
        nowhere.mute = True
        self._own = Inbox(agenda, nowhere, Fate(own.address), own)
        self._inboxes: list[Inbox] = []
        self._next = 0  # so that each sender gets its turn
        self._open = 0 if len(ranks) == 1 else -1  # a member on its own is never deserted
        self.add(self._own)

    def add(self, inbox: Inbox) -> None:
        inbox._crowd = self
        self._inboxes.append(inbox)
        self._open += not inbox._ended

    def loop_back(self, tag: int, data: bytes) -> None:
        """A message to this member itself."""
        own, payload = self._own, Buffer()
        payload.hold(data)
        held = (
            [mail.size for mail in own._backlog.all()]
            if payload.size > limits.CHANNEL_UNASKED
            else []
        )
        if own.is_full() or sum(held) > limits.GROUP_EARLY:
            raise errors.Error(_NO_ROOM)
        self._agenda.whole(_deliver, own, tag, payload)

    def receive(self, tag: int | None, into: object, copy: bool, roams: bool) -> Receive:
        """From anyone if it roams, or else from this member itself."""
        receive = self._own.prepare(tag is not None, tag or 0, into, copy, False)
        receive.roams = roams
        receive.enlist()
        self._agenda.whole(_search, self._own, receive)
        return receive

    def search(self, receive: Receive) -> None:
        for _ in range(len(self._inboxes)):
            inbox = self._inboxes[self._next]
            self._next = (self._next + 1) % len(self._inboxes)
            mail = inbox._backlog.oldest(receive.shape, receive.tag, inbox._peer)
            if mail is not None and not (inbox._ended and mail.number in inbox._arrivals):
                inbox._match(receive, mail)
                return
        if self._open:
            self.posted.add(receive)
        else:
            receive.fail(unattached(self._error))

    def thin(self) -> None:
        self._open -= 1
        for receive in () if self._open else self.posted.all():
            receive.cancel(unattached(self._error))

    def end(self, error: BaseException) -> None:
        for inbox in self._inboxes:
            for receive in inbox.receives():
                receive.cancel(unattached(error))
        for receive in self.posted.all():
            receive.cancel(unattached(error))


def _deliver(inbox: Inbox, tag: int, payload: Buffer) -> None:
    inbox.on_message(tag, payload)


def _search(inbox: Inbox, receive: Receive) -> None:
    inbox.search(receive)
