"""How the `run` of each launcher rank tells the others of a failure, and of the job's end.

They talk through rml itself, along a tree by rank. A failure spreads to every neighbour. DONE
climbs to rank 0 once a whole subtree's copies have ended, and END comes down with the job's
status: only then may a daemon stop. What a subtree's copies are doing climbs too. When rank 0
sees that restarted copies wait for a group which has no members left, STRANDED comes down.
"""

import contextlib
import enum
import math
from collections.abc import Callable

import trio

from rml.bootstrap.launcher import child_ranks, parent_rank
from rml.errors import Error
from rml.launch.plan import Plan
from rml.limits import JOIN_GRACE, RANK_REPORT_TIMEOUT
from rml.trio import Client

_FAILED, _DONE, _END, _ACTIVITY, _STRANDED = range(5)


class Activity(enum.IntEnum):
    """Of one copy. That of several is the greatest of theirs."""

    WAITING = 0  # in `world`, after a restart. If all do, it forms anew.
    ENDED = 1  # for good
    WORKING = 2


class Peers:
    def __init__(
        self,
        plan: Plan,
        client: Client,
        on_failure: Callable[[int, str | None], None],
        on_stranded: Callable[[], None],
    ) -> None:
        def address(rank: int) -> str:
            return f"{plan.first_node(rank)}/{plan.world}"

        here, size = plan.launcher.rank, plan.launcher.size
        parent = parent_rank(here)
        self.tolerated = 0  # the status of the first copy that the job went on without
        self._client = client
        self._on_failure = on_failure  # given a status, and the reason if it was seen here
        self._on_stranded = on_stranded
        self._parent = None if parent is None else address(parent)
        self._children = [address(rank) for rank in child_ranks(here, size)]
        self._neighbours = [*self._children, *([self._parent] if self._parent else [])]
        self._finished = {neighbour: trio.Event() for neighbour in self._neighbours}
        self._job_status: int | None = None
        self._activities = dict.fromkeys([None, *self._children], Activity.WORKING)  # None: here
        self._changed = trio.Event()
        self._following = trio.CancelScope()

    async def listen(self) -> None:
        async with trio.open_nursery() as nursery:
            for neighbour in self._neighbours:
                nursery.start_soon(self._listen_to, neighbour)
            with self._following:
                await self._follow_activity()

    def set_activity(self, activity: Activity, subtree: str | None = None) -> None:
        before = self._activity()
        self._activities[subtree] = activity
        if self._activity() is not before:
            self._changed.set()

    def tolerate(self, status: int) -> None:
        if status and not self.tolerated:
            self.tolerated = status
            self._changed.set()

    async def announce_failure(self, status: int) -> None:
        if self._job_status is None:
            await self._tell(self._neighbours, _FAILED, status)

    async def finish(self, status: Callable[[], int]) -> int:
        """Wait until every rank's copies have ended. Returns the status that all ranks share."""
        for child in self._children:
            await self._finished[child].wait()
        self._following.cancel()  # DONE says the rest
        if self._parent:
            await self._tell([self._parent], _DONE, status())
            await self._finished[self._parent].wait()
        final = self._job_status = self._job_status or status()
        await self._tell(self._children, _END, final)
        return final

    def _activity(self) -> Activity:
        return max(self._activities.values())

    async def _follow_activity(self) -> None:
        while True:
            # A copy that the last `regroup` took in may not have said so yet.
            stranded = not self._parent and self._activity() is Activity.ENDED
            with trio.move_on_after(JOIN_GRACE if stranded else math.inf):
                await self._changed.wait()
            if not self._changed.is_set():
                await self._spread_stranded()
                await self._changed.wait()
            self._changed = trio.Event()
            if self._parent:
                await self._tell([self._parent], _ACTIVITY)

    async def _spread_stranded(self) -> None:
        self._on_stranded()
        await self._tell(self._children, _STRANDED)

    async def _listen_to(self, neighbour: str) -> None:
        try:
            await self._client.watch(neighbour)  # so that the receive fails if it goes
            while True:
                message = await self._client.recv(source=neighbour)
                status, tolerated, activity = message.obj()
                if message.tag == _END:
                    self._job_status, self.tolerated = status, tolerated or self.tolerated
                    break
                if neighbour != self._parent:
                    self.tolerate(tolerated)
                    self.set_activity(Activity(activity), neighbour)
                elif message.tag == _STRANDED:
                    await self._spread_stranded()
                if status:
                    self._on_failure(status, None)
                if message.tag == _DONE:
                    self._finished[neighbour].set()
        except Error as error:
            if self._job_status is None:  # after the end, neighbours are meant to go
                node = neighbour.partition("/")[0]
                self._on_failure(1, f"lost touch with the job on {node}: {error}")
        self._finished[neighbour].set()

    async def _tell(self, neighbours: list[str], tag: int, status: int = 0) -> None:
        async def tell(neighbour: str) -> None:
            state = status, self.tolerated, int(self._activity())
            with contextlib.suppress(Error):  # a neighbour that has gone is noticed by its listener
                await self._client.send_obj(neighbour, tag, state, timeout=RANK_REPORT_TIMEOUT)
                await self._client.flush(neighbour, timeout=RANK_REPORT_TIMEOUT)

        async with trio.open_nursery() as nursery:
            for neighbour in neighbours:
                nursery.start_soon(tell, neighbour)
