"""The mail of groups, which has a lane of its own that all of a member's groups share.

A *context* keeps apart the collectives, or the messages by rank, of one group. It is a number, as
text, which stands in a source where the node would.
"""

from rml import limits
from rml.client.core.session import Session
from rml.client.groups.world import Launcher
from rml.client.mail.lane import Receive
from rml.client.mail.mail import Mail
from rml.client.mail.matching import Backlog
from rml.client.mail.queues import BY_NODE, Source
from rml.client.mail.receiving import Receiver
from rml.client.mail.sending import Sender


class Post:
    def __init__(self, session: Session, sender: Sender, receiver: Receiver) -> None:
        self.session = session
        self.sender = sender
        self.launcher = Launcher(sender, session.life)
        self.broken: set[str] = set()  # the contexts of such collectives, until we leave them
        self._receiver = receiver
        self.lane = receiver.group

    def receive(self, tag: int | None, source: Source, into: object, copy: bool) -> Receive:
        receive = self.lane.prepare(tag is not None, tag or 0, source, into)
        receive.borrows = not copy
        self.session.agenda.whole(_post, self._receiver, receive)
        if self.broken and not receive.finished:
            for context in self.broken:
                self._sweep(context)
        return receive

    def arrived(self) -> Backlog | None:
        """All that has come and has no receive; None if there is nothing to look at now."""
        self._receiver.pull(True)
        backlog = self.lane.backlog
        return backlog if backlog.count and not self.session.paused() else None

    def unreceived(self, context: str) -> list[Mail]:
        backlog = self.arrived()
        return [] if backlog is None else backlog.matching(BY_NODE, 0, Source(context, None))

    def waiting(self, source: Source) -> list[Receive]:
        """The receives that name it or one of it, once they have seen all that has come."""
        self._receiver.pull(True)
        return self.lane.posted.naming(source)

    def gathering(self, context: str) -> list[Receive]:
        return [each for each in self.lane.gatherers.values() if each.source.node == context]

    def drop(self, mail: Mail) -> None:
        self.lane.backlog.remove(mail)
        self._receiver.takings.mark(mail)

    def leave(self, context: str) -> None:
        self.broken.discard(context)
        self._sweep(context)
        left = self._receiver.left_groups
        left[context] = None
        if len(left) > 4 * limits.GROUPS:
            del left[next(iter(left))]
        self.sender.retire_routes(int(context))

    def _sweep(self, context: str) -> None:
        """Drops what nobody will receive, to keep the lane clear. A stream's sender ends that."""
        for mail in self.unreceived(context):
            if not mail.streamed():
                self.drop(mail)


def _post(receiver: Receiver, receive: Receive) -> None:
    receiver.post(receive)
