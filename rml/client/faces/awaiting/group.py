"""A group's calls."""

# mypy: warn-return-any=False

import contextlib
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from rml import errors
from rml.client.core import arguments
from rml.client.core.hints import Data, Seconds, Writable
from rml.client.core.results import Envelope
from rml.client.faces.awaiting.requests import Request
from rml.client.faces.channel import connect
from rml.client.faces.deadline import Deadline
from rml.client.faces.face import BaseClient
from rml.client.faces.group import BaseGroup
from rml.client.groups.groups import Seat
from rml.formats import objects
from rml.ipc._native import Message

if TYPE_CHECKING:
    from rml.client.groups.member import Member

Targets = Writable | Sequence[Writable] | None


class Group(BaseGroup):
    """All make the same collectives in the same order. One that times out can be repeated."""

    # Between two members.

    async def send(self, data: Data, *, rank: int, tag: int = 0, timeout: Seconds = None) -> None:
        await self._run[timeout, self._by_rank.send, data, rank, tag]

    async def send_obj(
        self, obj: object, *, rank: int, tag: int = 0, timeout: Seconds = None
    ) -> None:
        await self.send(objects.encode(obj), rank=rank, tag=tag, timeout=timeout)

    def isend(self, data: Data, *, rank: int, tag: int = 0) -> Request[None]:
        return self._hold[Request, self, self._by_rank.send, data, rank, tag]

    async def recv(
        self,
        *,
        rank: int | None = None,
        tag: int | None = None,
        timeout: Seconds = None,
        copy: bool = True,
    ) -> Message:
        """Takes the oldest message that matches. From NOBODY it gives None."""
        return await self._run[timeout, self._by_rank.receive, rank, tag, None, copy]

    async def recv_into(
        self,
        buffer: Writable,
        *,
        rank: int | None = None,
        tag: int | None = None,
        timeout: Seconds = None,
    ) -> Envelope:
        if buffer is None:
            arguments.span(buffer)  # which says what is wrong
        return await self._run[timeout, self._by_rank.receive, rank, tag, buffer, True]

    def irecv(
        self, *, rank: int | None = None, tag: int | None = None, into: Writable | None = None
    ) -> Request[Any]:
        """Its result is a Message, or with `into` an Envelope."""
        return self._hold[Request, self, self._by_rank.receive, rank, tag, into, True]

    async def sendrecv(
        self,
        data: Data,
        *,
        to: int,
        into: Writable | None = None,
        source: int | None = None,
        tag: int = 0,
        timeout: Seconds = None,
    ) -> Any:
        """Both at once. Gives what `recv`, or with `into` what `recv_into`, would."""
        return await self._run[timeout, self._by_rank.swap, data, to, into, source, tag]

    # Collectives that move bytes.

    async def barrier(self, timeout: Seconds = None) -> None:
        await self._run[timeout, self._team.barrier, True]

    def ibarrier(self) -> Request[None]:
        return self._hold[Request, self, self._team.barrier, False]

    async def broadcast(
        self,
        data: "Data | None" = None,
        root: int = 0,
        timeout: Seconds = None,
        *,
        into: Writable | None = None,
    ) -> Any:
        """Gives the root's bytes; or `into`, which a root with no data sends."""
        return await self._run[timeout, self._team.broadcast, True, data, root, into]

    def ibroadcast(
        self, data: "Data | None" = None, root: int = 0, *, into: Writable | None = None
    ) -> Request[Any]:
        return self._hold[Request, self, self._team.broadcast, False, data, root, into]

    async def allgather(self, data: Data, timeout: Seconds = None, *, into: Targets = None) -> Any:
        """Gives a list of bytes; or `into`: a list of buffers, or one that is split evenly."""
        return await self._run[timeout, self._team.allgather, data, into]

    async def gather(
        self, data: Data, root: int = 0, timeout: Seconds = None, *, into: Targets = None
    ) -> Any:
        """Likewise at the root, and None elsewhere."""
        return await self._run[timeout, self._team.gather, data, root, into]

    async def scatter(
        self,
        parts: Iterable[Data] | None = None,
        root: int = 0,
        timeout: Seconds = None,
        *,
        into: Writable | None = None,
    ) -> Any:
        """Gives this rank's part as bytes; or `into`."""
        return await self._run[timeout, self._team.scatter, parts, root, into]

    async def alltoall(
        self, parts: Iterable[Data], timeout: Seconds = None, *, into: Targets = None
    ) -> Any:
        """Sends a part to each rank, and gives the part from each, as `allgather` does."""
        return await self._run[timeout, self._team.alltoall, parts, into]

    # The same for objects.

    async def broadcast_obj(
        self, obj: object = None, root: int = 0, timeout: Seconds = None, *, into: object = None
    ) -> Any:
        data = objects.encode(obj) if self._is(root) else None
        return objects.decode(await self.broadcast(data, root, timeout), into)

    async def allgather_obj(self, obj: object, timeout: Seconds = None) -> list[Any]:
        return [objects.decode(each) for each in await self.allgather(objects.encode(obj), timeout)]

    async def gather_obj(
        self, obj: object, root: int = 0, timeout: Seconds = None
    ) -> list[Any] | None:
        parts = await self.gather(objects.encode(obj), root, timeout)
        return None if parts is None else [objects.decode(each) for each in parts]

    async def scatter_obj(
        self, objs: Iterable[object] | None = None, root: int = 0, timeout: Seconds = None
    ) -> Any:
        parts = None
        if self._is(root):
            parts = [objects.encode(each) for each in arguments.one_for_each(objs, self.size)]
        return objects.decode(await self.scatter(parts, root, timeout))

    def _is(self, root: int) -> bool:
        return arguments.integer(root, "root", 0, self.size - 1) == self.rank

    # Reductions.

    async def allreduce(
        self, array: Any, op: str = "sum", *, out: Any = None, timeout: Seconds = None
    ) -> Any:
        """Gives `out`, which may be `array`; or else a new array, or number, of the same kind."""
        return await self._run[timeout, self._team.allreduce, True, array, op, out]

    def iallreduce(self, array: Any, op: str = "sum", *, out: Any = None) -> Request[Any]:
        return self._hold[Request, self, self._team.allreduce, False, array, op, out]

    async def reduce(
        self,
        array: Any,
        op: str = "sum",
        *,
        root: int = 0,
        out: Any = None,
        timeout: Seconds = None,
    ) -> Any:
        """Gives None away from the root."""
        return await self._run[timeout, self._team.reduce, array, op, out, root]

    async def reduce_scatter(
        self, array: Any, op: str = "sum", *, out: Any = None, timeout: Seconds = None
    ) -> Any:
        """Gives this rank's rows of the result, as `numpy.array_split` shares them out."""
        return await self._run[timeout, self._team.reduce_scatter, array, op, out]

    # Other groups.

    async def split(
        self, color: int | str | None, key: int = 0, timeout: Seconds = None
    ) -> "Group | None":
        """The group of the members that gave this colour, by key and rank. None is in no group."""
        asking = self._waiter.engine.groups.split, self._seat, self._team.local, color, key
        return await enter(self._client, timeout, *asking, parent=self._seat)

    async def regroup(
        self, *, min_size: int = 1, patience: Seconds = None, timeout: Seconds = None
    ) -> "Group":
        """Every living member calls it. Gives the next group: the survivors, then the joiners."""
        client, groups, deadline = self._client, self._waiter.engine.groups, Deadline(timeout)
        asking = groups.regroup, self._seat, self._team.local, min_size, patience
        successor = await self._waiter.make[(Group, client, timeout, *asking)]
        if successor.direct:  # if this times out, the next call goes on with it
            await _open_channels(client, successor._seat.member, deadline)
        self._waiter.call[groups.succeed, self._seat]
        return successor


async def enter(
    client: BaseClient, timeout: Seconds, *asking: Any, parent: Seat | None = None
) -> Any:
    """`asking` is what gives a new group's `Seat`, if any, and its arguments."""
    deadline = Deadline(timeout)
    group = await client._waiter.make[(_group_with, client, timeout, *asking)]
    if group is not None and group.direct:
        try:
            await _open_channels(client, group._seat.member, deadline)
        except BaseException as error:
            failed = isinstance(error, errors.Error) and not isinstance(error, errors.Timeout)
            if parent is None or failed:
                group.leave()
            else:
                client._waiter.soon(client._waiter.engine.groups.suspend_split, parent, group._seat)
            raise
    return group


def _group_with(client: BaseClient, seat: Seat | None) -> Group | None:
    return None if seat is None else Group(client, seat)


async def _open_channels(client: BaseClient, member: "Member", deadline: Deadline) -> None:
    waiter = client._waiter
    ends = waiter.call[member.begin_opening, waiter.engine.channels]
    for end in ends:
        with contextlib.suppress(errors.PeerLost, errors.Closed):
            await waiter.result[end.introduction, deadline.left()]
            connect(client, end)
    for end in ends:
        with contextlib.suppress(errors.PeerLost, errors.Closed):
            await waiter.result[end.opening, deadline.left()]
    waiter.within(member.opened)
