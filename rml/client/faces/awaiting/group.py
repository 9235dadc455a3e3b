"""A group's calls."""

# mypy: warn-return-any=False

from typing import Any

from rml.client.core.hints import Data, Seconds
from rml.client.faces.face import BaseClient
from rml.client.faces.group import BaseGroup


class Group(BaseGroup):
    """Every member makes the same calls in the same order. One that times out can be repeated."""

    async def barrier(self, timeout: Seconds = None) -> None:
        await self._waiter.run[timeout, self._team.barrier]

    async def broadcast(
        self, data: "Data | None" = None, root: int = 0, timeout: Seconds = None
    ) -> bytes:
        return await self._waiter.run[timeout, self._team.broadcast, data, root]

    async def allgather(self, data: Data, timeout: Seconds = None) -> list[bytes]:
        return await self._waiter.run[timeout, self._team.allgather, data]

    async def regroup(
        self, *, min_size: int = 1, patience: Seconds = None, timeout: Seconds = None
    ) -> "Group":
        """Every living member calls it. Gives the next group: the survivors, then the joiners."""
        terms = self._seat, self._team.local, min_size, patience
        return await enter(self._client, timeout, self._waiter.engine.groups.regroup, *terms)


async def enter(client: BaseClient, timeout: Seconds, *asking: Any) -> Group:
    """Every new group comes from here. `asking` is what gives its `Seat`, and the arguments."""
    return await client._waiter.make[(Group, client, timeout, *asking)]
