"""What the blocking and the async groups have in common."""

from typing import Self

from rml.client.faces.face import BaseClient
from rml.client.groups.groups import Seat


class BaseGroup:
    def __init__(self, client: BaseClient, seat: Seat, local: bool = False) -> None:
        self._client, self._waiter = client, client._waiter
        self._seat = seat
        self._team = seat.member.teams[local]
        self._by_rank = seat.member.by_rank[local]
        self._run, self._hold = self._waiter.run, self._waiter.hold
        self.name = seat.name
        self.direct = seat.member.direct and not local
        self.rank = self._team.rank
        self.size = len(self._team.members)
        self.members = list(self._team.members)
        self.epoch = seat.epoch
        everyone = seat.member.teams[0].members
        new = set(everyone[len(everyone) - seat.joined :])
        self.joined = [rank for rank, member in enumerate(self.members) if member in new]

    @property
    def waiting(self) -> int:
        """How many clients are known to wait in `join`. Members may differ for a moment."""
        return self._waiter.engine.groups.waiting(self._seat)

    @property
    def local(self) -> Self:
        """The members on this node."""
        return self if self._team.local else type(self)(self._client, self._seat, local=True)

    def leave(self) -> None:
        """Gives up the place. The others' later collectives raise PeerLost."""
        self._waiter.soon(self._waiter.engine.groups.leave, self._seat)
