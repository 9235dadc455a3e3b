"""The way to one other member: by the daemons, in the lane of groups, or by a channel."""

from typing import Any

from rml import errors
from rml.client.channels.end import End
from rml.client.core.arguments import Sink
from rml.client.core.operation import Operation, unattached
from rml.client.groups.post import Post
from rml.client.mail.destination import Destination
from rml.client.mail.mail import Mail
from rml.client.mail.queues import BY_TAG, Source
from rml.formats import records


class Link:
    def __init__(self, address: str, lends: bool = False) -> None:
        self.address = address
        self.lends = lends  # it can show a large message where that lies

    def send(self, tag: int, data: object) -> Operation:
        raise NotImplementedError

    def receive(self, tag: int | None, into: object, copy: bool) -> Operation:
        raise NotImplementedError

    def take(self, tag: int) -> bytes | None:
        """A small message, if this kind of link can give one without a receive."""
        return None

    def receive_part(self, tag: int, into: object, sink: Sink | None) -> Operation:
        """It borrows, if there is no buffer. The sink is only an offer."""
        return self.receive(tag, into, into is not None)

    def reuse_send(self, send: Any) -> None:
        """One that has succeeded, and to which nothing else refers. Likewise for a receive."""

    def reuse_receive(self, receive: Any) -> None:
        pass

    def oldest(self, tag: int) -> Mail | None:
        """Of the small messages that no receive has taken."""
        raise NotImplementedError

    def drop(self, mail: Mail) -> None:
        raise NotImplementedError


class MailLink(Link):
    def __init__(
        self, post: Post, context: str, address: str, ranks: dict[str, int] | None
    ) -> None:
        super().__init__(address, True)
        node, _, name = address.partition("/")
        fields = node, name, records.GROUP, None, int(context)
        self.destination: Destination = post.session.shielded(Destination, *fields)
        self.source = Source(context, address)
        self.source.ranks = ranks
        self._post = post

    def send(self, tag: int, data: object) -> Operation:
        return self._post.sender.post(self.destination, tag, data)

    def receive(self, tag: int | None, into: object, copy: bool) -> Operation:
        return self._post.receive(tag, self.source, into, copy)

    def reuse_send(self, send: Any) -> None:
        self._post.sender.reuse(send)

    def reuse_receive(self, receive: Any) -> None:
        self._post.lane.reuse(receive)

    def oldest(self, tag: int) -> Mail | None:
        backlog = self._post.arrived()
        shape = BY_TAG | self.source.shape
        return None if backlog is None else backlog.oldest(shape, tag, self.source)

    def drop(self, mail: Mail) -> None:
        self._post.drop(mail)


class ChannelLink(Link):
    def __init__(self, end: End) -> None:
        assert end.line is not None
        super().__init__(end.fate.peer)
        self._line = end.line

    def send(self, tag: int, data: object) -> Operation:
        return self._line.send(tag, data)

    def receive(self, tag: int | None, into: object, copy: bool) -> Operation:
        return self._line.receive(tag, into, copy, False)

    def take(self, tag: int) -> bytes | None:
        receive = self._line.prepare(tag, None, True, False)
        message: Any = self._line.take(receive)
        self._line.inbox.reuse(receive)
        return None if message is None else message.data

    def receive_part(self, tag: int, into: object, sink: Sink | None) -> Operation:
        receive = self._line.prepare(tag, into, True, False)
        receive.sink = sink
        return self._line.post(receive)

    def reuse_send(self, send: Any) -> None:
        self._line.outbox.reuse(send)

    def reuse_receive(self, receive: Any) -> None:
        self._line.inbox.reuse(receive)

    def oldest(self, tag: int) -> Mail | None:
        self._line.advance()
        return self._line.inbox.oldest(tag)

    def drop(self, mail: Mail) -> None:
        self._line.inbox.drop(mail)


class DeadLink(Link):
    """For a channel that never opened."""

    def __init__(self, end: End) -> None:
        super().__init__(end.fate.peer)
        self._error = end.fate.error or errors.Closed("the group's channels are not open")

    def send(self, tag: int, data: object) -> Operation:
        raise unattached(self._error)

    def receive(self, tag: int | None, into: object, copy: bool) -> Operation:
        raise unattached(self._error)

    def oldest(self, tag: int) -> Mail | None:
        return None


def over(end: End) -> Link:
    return DeadLink(end) if end.line is None else ChannelLink(end)
