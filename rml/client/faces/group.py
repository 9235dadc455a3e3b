"""What the blocking and the async groups have in common."""

from typing import Self

from rml.client.faces.face import BaseClient
from rml.client.groups.groups import Seat


class BaseGroup:
    def __init__(self, client: BaseClient, seat: Seat, local: bool = False) -> None:
        self._client, self._waiter = client, client._waiter
        self._seat = seat
        self._team = seat.member.teams[local]
        self.name = seat.name
        self.rank = self._team.rank
        self.size = len(self._team.members)
        self.members = list(self._team.members)

    @property
    def local(self) -> Self:
        """The members on this node."""
        return self if self._team.local else type(self)(self._client, self._seat, local=True)

    def leave(self) -> None:
        """Gives up the place. The others' later collectives raise PeerLost."""
        self._waiter.soon(self._waiter.engine.groups.leave, self._seat)
