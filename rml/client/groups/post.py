"""The mail of collectives, which has a lane of its own that all of a member's groups share."""

from rml import limits
from rml.client.core.session import Session
from rml.client.groups.world import Launcher
from rml.client.mail.lane import Receive
from rml.client.mail.mail import Mail
from rml.client.mail.matching import Backlog
from rml.client.mail.queues import Source
from rml.client.mail.receiving import Receiver
from rml.client.mail.sending import Sender


def tags_of(team: int) -> tuple[int, int]:
    """For a team's heads, and for the parts that follow them."""
    return team << 1, team << 1 | 1


class Post:
    def __init__(self, session: Session, sender: Sender, receiver: Receiver) -> None:
        self.session = session
        self.sender = sender
        self.launcher = Launcher(sender, session.life)
        self.broken: set[int] = set()  # the numbers of such teams, until we leave them
        self._left: dict[int, None] = {}  # those of the latest teams that we have left
        self._receiver = receiver
        self._lane = receiver.group

    def receive(self, tag: int, source: Source) -> Receive:
        receive = self._lane.prepare(True, tag, source, None)
        self.session.agenda.whole(self._receiver.post, receive)
        if not receive.finished and (self._left or self.broken):
            self._sweep()
        return receive

    def arrived(self) -> Backlog | None:
        """All that has come and has no receive; None if there is nothing to look at now."""
        self._receiver.pull(True)
        backlog = self._lane.backlog
        return backlog if backlog.count and not self.session.paused() else None

    def drop(self, mail: Mail) -> None:
        self._lane.backlog.remove(mail)
        self._receiver.takings.mark(mail)

    def leave(self, team: int, in_mid_call: bool) -> None:
        self.broken.discard(team)
        self._left[team] = None
        if len(self._left) > limits.GROUPS:
            del self._left[next(iter(self._left))]
        self.sender.retire_routes(team)
        if in_mid_call:  # large parts may be waiting for it
            self._receiver.pull(True)
            self._sweep()

    def _sweep(self) -> None:
        """Drops what was sent for collectives that will never finish, to keep the lane clear."""
        for mail in self._lane.backlog.all():
            team = mail.tag >> 1
            if team in self._left or team in self.broken:
                self.drop(mail)
