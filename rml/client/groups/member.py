"""One seat with the daemon: what a group and its part on this node share."""

from rml import errors
from rml.client.channels.crowd import Crowd
from rml.client.channels.end import End
from rml.client.channels.table import Channels
from rml.client.core.operation import Operation
from rml.client.groups import links
from rml.client.groups.by_rank import ALL_GONE, ByRank
from rml.client.groups.collectives.team import Team
from rml.client.groups.post import Post
from rml.client.mail.queues import Source
from rml.formats import records, tallies
from rml.formats.notes import Command

_LEFT = "this member has left it"


class Member:
    def __init__(self, post: Post, seat: int, slot: int) -> None:
        self.post, self.seat, self.slot = post, seat, slot
        self.teams: tuple[Team, ...] = ()  # those two, once the group has formed
        self.by_rank: tuple[ByRank, ...] = ()
        self.direct = False
        self.opening: Operation | None = None  # of a direct group's channels
        self.tally = post.session.segment.tally(slot)
        for word in range(tallies.WORDS):
            self.tally[word] = 0
        self._session = post.session
        self._channels: Channels | None = None
        self._ends: dict[str, list[End]] = {}  # for collectives and for messages, by address
        self._followed = {post.session.address}
        self._reminder_due = self._broken = self._left = False

    def form(self, group: int, members: list[str], direct: bool) -> None:
        here = [each for each in members if each.startswith(f"{self._session.node}/")]
        self.direct = direct
        self.teams = (
            Team(self, group, members, local=False, direct=direct),
            Team(self, group + 1, here, local=True, direct=False),
        )
        self.by_rank = tuple(
            [ByRank(self.post, team.number, team.ranks, self._follow) for team in self.teams]
        )

    def counts(self) -> list[int]:
        attached = self._session.life.state.attached
        return list(self.tally) if attached else [0] * tallies.WORDS

    def leave(self) -> None:
        self._left = True
        if self.opening is not None:
            self.opening.finish(None)
        for team in self.teams:
            team.departed(0, _LEFT)
        self.end_messages(_LEFT)
        if self._session.life.state.attached:
            self._session.agenda.whole(self._end_collectives)

    def end_messages(self, why: str) -> None:
        if self._session.life.state.attached:
            for by_rank in self.by_rank:
                self._session.agenda.whole(by_rank.leave, f"the group is broken: {why}")
            self._session.agenda.whole(self._abort_channels, 1)

    def _end_collectives(self) -> None:
        for team in self.teams:
            self.post.leave(team.context)
        self._abort_channels(0)

    def _abort_channels(self, which: int) -> None:
        for ends in self._ends.values():
            if self._channels is not None and which < len(ends):
                self._channels.abort(ends[which].number)

    # A direct group's channels.

    def begin_opening(self, channels: Channels) -> list[End]:
        """The ends that the caller is to connect. Another may have begun to, and timed out."""
        if self.opening is None and not self._left:
            self._ask_for_channels(channels)
        if self.opening is None or self.opening.finished:
            return []
        return [end for ends in self._ends.values() for end in ends]

    def _ask_for_channels(self, channels: Channels) -> None:
        self.opening, self._channels = Operation(self._session.agenda), channels
        team = self.teams[0]
        for member in team.members:
            if member != self._session.address:
                node, _, name = member.partition("/")
                ends = self._ends[member] = []
                # Both ends of a collective are waiting, and then two copies are the faster.
                for context in team.number, team.number | records.BY_RANK:
                    single_copy = context != team.number
                    ends.append(
                        channels.open(next(channels.numbers), node, name, single_copy, context)
                    )
        if self._broken:
            self.broke()

    def opened(self) -> None:
        """A channel that a member's going has kept from opening leaves a broken group."""
        team, by_rank = self.teams[0], self.by_rank[0]
        if self.opening is None or self.opening.finished:
            return
        own, error = Source(self._session.node, self._session.name), errors.PeerLost(ALL_GONE)
        by_rank.crowd = crowd = Crowd(self._session.agenda, own, team.ranks, error)
        for member, (collective, messages) in self._ends.items():
            rank = team.ranks[member]
            team.channels[rank], by_rank.links[rank] = links.over(collective), links.over(messages)
            if collective.line is not None:
                collective.line.reads_on_send = False
            else:
                team.spoil(0, self._session.shielded(str, collective.fate.error), member)
            if messages.line is not None:
                crowd.add(messages.line.inbox)
        self.opening.finish(None)

    # What the daemon says. A client has no clock, so the daemon tells it when a while has passed.

    def remind(self) -> None:
        if not self._reminder_due:
            self._reminder_due = True
            self._session.tell(Command.REMIND, self.seat)

    def reminded(self) -> None:
        self._reminder_due = False
        for team in self.teams:
            team.reminded()

    def broke(self) -> None:
        self._broken = True
        if self._left:
            return
        for by_rank in self.by_rank:
            by_rank.broke()
        if self.opening is not None and not self.opening.finished:
            for member in self._ends:
                self._follow(member)

    def _follow(self, member: str) -> None:
        if member not in self._followed:
            self._followed.add(member)
            self._session.tell(Command.FOLLOW, self.seat, member)

    def gone(self, member: str, why: str) -> None:
        for by_rank in self.by_rank:
            by_rank.gone(member, why)
        for end in self._ends.get(member, ()):
            if not end.introduction.finished:
                end.conclude(self._session.shielded(errors.PeerLost, why, member), None)

    def check_receives(self) -> None:
        for by_rank in self.by_rank:
            by_rank.check_receives()

    def cut_off(self, member: str, error: errors.DeliveryError, lost: bool) -> None:
        if lost:
            self._session.tell(Command.CUT_OFF, self.seat, member, error.args[0])
        if lost or isinstance(error, errors.PeerLost):
            for by_rank in self.by_rank:
                by_rank.cut_off(member, error.args[0])
