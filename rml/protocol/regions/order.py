"""Keeps the writes of this node's clients from overtaking each other.

A client may have failed or died before its daemon knows. So a put or an atomic waits for every
earlier one of another client to the same bytes. Each client keeps order among its own.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count

from rml.protocol.links.conversation import Conversation
from rml.protocol.links.network import Network
from rml.protocol.regions.accesses import Access


def after_all(accesses: list[Access], action: Callable[[], object]) -> None:
    while accesses and accesses[-1].finished:
        accesses.pop()
    if accesses:
        accesses[-1].followers.append(partial(after_all, accesses, action))
    else:
        action()


class _Writes:
    """One client's, to one region. The bounds spare clients with separate parts a search."""

    def __init__(self, first: Access) -> None:
        self.unfinished: dict[Access, None] = {}
        self.low = self.high = first.offset


class Order:
    def __init__(self, network: Network) -> None:
        self.unsettled: set[str] = set()  # nodes with which a conversation ended in mid-write
        self._network = network
        self._writes: dict[bytes, dict[object, _Writes]] = {}  # by key and client
        self._serials = count(1)

    def enter(self, access: Access) -> None:
        clients = self._writes.setdefault(access.key, {})
        if access.client not in clients:
            clients[access.client] = _Writes(access)
        writes = clients[access.client]
        writes.unfinished[access] = None
        writes.low = min(writes.low, access.offset)
        writes.high = max(writes.high, access.offset + access.size)
        access.serial = next(self._serials)

    def obstacle(self, access: Access) -> Access | None:
        start, end = access.offset, access.offset + access.size
        for client, writes in self._writes[access.key].items():
            if client is not access.client and writes.low < end and start < writes.high:
                for other in reversed(writes.unfinished):
                    meets = other.offset < end and start < other.offset + other.size
                    follows = access.atomic and other.in_line
                    if meets and other.serial < access.serial and not follows:
                        return other
        return None

    def finish(self, access: Access, sent_in: Conversation | None) -> None:
        if sent_in and sent_in.fate and access.write:
            self.unsettled = {sent_in.node, *filter(self._network.state, self.unsettled)}
        access.finished = True
        if access.serial:
            clients = self._writes[access.key]
            unfinished = clients[access.client].unfinished
            del unfinished[access]
            if not unfinished:
                del clients[access.client]
                if not clients:
                    del self._writes[access.key]
        for follower in access.followers:
            self._network.timers.soon(follower)
        access.followers.clear()

    def __iter__(self) -> Iterator[Access]:
        for clients in self._writes.values():
            for writes in clients.values():
                yield from writes.unfinished
