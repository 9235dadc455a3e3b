"""Messages between two members. They go on in a broken group, for as long as both are there."""

from collections.abc import Callable
from typing import Any

from rml import errors
from rml.address import NOBODY
from rml.client.channels.crowd import Crowd
from rml.client.core import arguments
from rml.client.core.arguments import Checks
from rml.client.core.operation import Operation
from rml.client.groups.links import Link, MailLink
from rml.client.groups.post import Post
from rml.client.mail.queues import Source
from rml.formats import records

ALL_GONE = "all the other members of the group have gone"


class _Both(Operation):
    """A send and a receive. Unless both succeed, the message that it has received is put back."""

    def __init__(self, send: Operation, receive: Operation) -> None:
        super().__init__(send.agenda)
        self.returnable = True
        self._send, self._receive = send, receive
        for half in send, receive:
            if not half.finished:
                half.when_done(self._look)
        self._look()

    def _look(self) -> None:
        error = self._send.error or self._receive.error
        if self.finished:
            return
        if error is not None:
            self.abandon(error)
        elif self._send.finished and self._receive.finished:
            self.finish(None)

    def awaited(self) -> str:
        if not self._send.finished:
            return self._send.awaited()
        return f"{self._receive.awaited()}, having sent its own"

    def instead(self) -> str:
        return self._receive.instead() if self._send.finished else ""

    def parts(self) -> list[Operation]:
        return [self._send, self._receive]

    def abandon(self, error: BaseException) -> None:
        self.fail(error)
        self._send.abandon(error)
        self._receive.abandon(error)
        if isinstance(error, errors.Timeout):
            error.sent = self._send.error is None

    def collect(self) -> Any:
        super().collect()
        return self._receive.collect()


class ByRank:
    def __init__(
        self, post: Post, number: int, ranks: dict[str, int], follow: Callable[[str], None]
    ) -> None:
        self.context = str(number | records.BY_RANK)
        self.crowd: Crowd | None = None  # of a direct group's channels, once they are open
        self.links: dict[int, Link] = {}
        self._post, self._ranks, self._members, self._follow = post, ranks, list(ranks), follow
        self._rank = ranks[post.session.address]
        self._anyone = Source(self.context, None)
        self._anyone.ranks = ranks
        self._checks = Checks()
        self._gone: dict[int, str] = {}  # and why
        self._unreachable: dict[int, str] = {}  # for sends, which hear of it sooner
        self._broken = self._hears_anyone = self._follows_all = False
        self._left = ""

    def _checked(self, rank: object) -> int:
        if type(rank) is int and (0 <= rank < len(self._members) or rank == NOBODY):
            return rank
        if arguments.integer(rank, "rank", -(2**63)) == NOBODY:
            return NOBODY
        return arguments.integer(rank, "rank", 0, len(self._members) - 1)

    def _link(self, rank: int) -> Link:
        link = self.links.get(rank)
        if link is None:
            link = MailLink(self._post, self.context, self._members[rank], self._ranks)
            self.links[rank] = link
            if self._broken:
                self._follow(link.address)
        return link

    def _done(self) -> Operation:
        operation = Operation(self._post.session.agenda)
        operation.finish(None)
        return operation

    def _lost(self, why: str, rank: int | None) -> errors.PeerLost:
        self._post.launcher.tell_of_broken_group()
        gone = "" if rank is None else self._members[rank]
        return self._post.session.shielded(errors.PeerLost, why, gone)

    # The calls.

    def send(self, data: object, rank: object, tag: object) -> Operation:
        to, checked = self._checked(rank), self._checks.tag(tag)
        if self._left:
            raise errors.PeerLost(self._left)
        if to == NOBODY:
            return self._done()
        if to in self._unreachable:
            raise self._lost(self._unreachable[to], to)
        if to == self._rank and self.crowd is not None:
            self.crowd.loop_back(checked, arguments.joined(data))
            return self._done()
        return self._link(to).send(checked, data)

    def receive(self, rank: object, tag: object, into: object, copy: bool) -> Operation:
        source = None if rank is None else self._checked(rank)
        checked = None if tag is None else self._checks.tag(tag)
        if self._left:
            raise errors.PeerLost(self._left)
        if source == NOBODY:
            return self._done()
        if self.crowd is not None:
            if source is None or source == self._rank:
                return self.crowd.receive(checked, into, copy, source is None)
            return self._link(source).receive(checked, into, copy)
        if source is None:
            receive: Operation = self._post.receive(checked, self._anyone, into, copy)
            self._hears_anyone = True
            self._follow_all()
        else:
            receive = self._link(source).receive(checked, into, copy)
        if self._gone and not receive.finished:
            self._fail_if_gone(receive, source)
        return receive

    def swap(self, data: object, to: object, into: object, source: object, tag: object) -> _Both:
        self._checks.tag(tag)
        receive = self.receive(source, tag, into, True)
        try:
            return _Both(self._done() if receive.error else self.send(data, to, tag), receive)
        except BaseException as error:
            receive.abandon(error)
            raise

    # Members that go. The daemons are asked about them only once the group is broken.

    def broke(self) -> None:
        if not (self._broken or self._left or self.crowd):
            self._broken = True
            for link in self.links.values():
                self._follow(link.address)
            self._follow_all()

    def _follow_all(self) -> None:
        if self._broken and self._hears_anyone and not self._follows_all:
            self._follows_all = True
            for member in self._members:
                self._follow(member)

    def gone(self, member: str, why: str) -> None:
        """All that it sent has come."""
        rank = self._ranks.get(member)
        if rank is None or self.crowd is not None:
            return
        self._gone[rank] = why
        self.cut_off(member, why)
        for receive in self._post.waiting(Source(self.context, member)):
            self._fail_if_gone(receive, rank)
        if len(self._gone) == len(self._members) - 1:
            self.check_receives()

    def check_receives(self) -> None:
        for receive in self._post.waiting(self._anyone) if self._gone else ():
            self._fail_if_gone(receive, self._ranks.get(receive.source.name or ""))

    def _fail_if_gone(self, receive: Any, rank: int | None) -> None:
        """During a pause it may not have seen all that has come, and is checked again after it."""
        if receive.stream is not None or receive.finished or self._post.session.paused():
            return
        if rank in self._gone:
            receive.cancel(self._lost(self._gone[rank], rank))
        elif rank is None and len(self._gone) == len(self._members) - 1:
            receive.cancel(self._lost(ALL_GONE, None))

    def cut_off(self, member: str, why: str) -> None:
        """No later message may pass one that was lost."""
        rank = self._ranks.get(member)
        if rank is not None and self.crowd is None:
            self._unreachable.setdefault(rank, why)
            self._cancel_sends(rank, why)

    def _cancel_sends(self, rank: int, why: str) -> None:
        link = self.links.get(rank)
        if isinstance(link, MailLink) and (route := self._post.sender.routes.get(link.destination)):
            for send in reversed(route.unfinished()):
                send.cancel(self._lost(why, rank))

    def leave(self, why: str) -> None:
        if self._left:
            return
        self._left, error = why, self._post.session.shielded(errors.PeerLost, why)
        if self.crowd is not None:
            self.crowd.end(error)
            return
        for receive in self._post.waiting(self._anyone) + self._post.gathering(self.context):
            receive.cancel(error)
        for rank in self.links:
            self._cancel_sends(rank, why)
        self._post.leave(self.context)
