"""Keeps the writes of this node's clients from overtaking each other.

A client may have failed or died before its daemon knows. So a put or an atomic waits for every
earlier one of another client to the same bytes. Each client keeps order among its own.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial

from rml.protocol.links.conversation import Conversation
from rml.protocol.links.network import Network
from rml.protocol.regions.accesses import Access
from rml.protocol.regions.spans import Spans


def after_all(accesses: list[Access], action: Callable[[], object]) -> None:
    while accesses and accesses[-1].finished:
        accesses.pop()
    if accesses:
        accesses[-1].followers.append(partial(after_all, accesses, action))
    else:
        action()


class _Writes:
    """The unfinished ones to one region."""

    def __init__(self) -> None:
        self.clients: Counter[object] = Counter()
        self.puts = Spans()
        self.atomics = Spans()
        self.unsent_atomics = Spans()  # no later atomic can overtake one that has been sent


class Order:
    def __init__(self, network: Network) -> None:
        self.unsettled: set[str] = set()  # nodes with which a conversation ended in mid-write
        self._network = network
        self._by_key: dict[bytes, _Writes] = {}
        self._by_node: dict[str, dict[Access, None]] = {}
        self._newest = 0

    def enter(self, access: Access) -> None:
        access.serial = self._newest = self._newest + 1
        if access.key not in self._by_key:
            self._by_key[access.key] = _Writes()
        writes = self._by_key[access.key]
        writes.clients[access.client] += 1
        for spans in (writes.atomics, writes.unsent_atomics) if access.atomic else (writes.puts,):
            spans.add(access)
        self._by_node.setdefault(access.node, {})[access] = None

    def obstacle(self, access: Access) -> Access | None:
        writes, is_newest = self._by_key[access.key], access.serial == self._newest
        if len(writes.clients) == 1:
            return None
        atomics = writes.unsent_atomics if access.atomic else writes.atomics
        return atomics.earlier(access, is_newest) or writes.puts.earlier(access, is_newest)

    def sent(self, atomic: Access) -> None:
        atomic.in_line = True
        self._by_key[atomic.key].unsent_atomics.remove(atomic)
        self._wake_followers(atomic)

    def finish(self, access: Access, sent_in: Conversation | None) -> None:
        if sent_in and sent_in.fate and access.write and sent_in.node not in self.unsettled:
            self.unsettled = {sent_in.node, *filter(self._network.state, self.unsettled)}
        access.finished = True
        if access.serial:
            self._forget(access)
        self._wake_followers(access)

    def _forget(self, access: Access) -> None:
        writes = self._by_key[access.key]
        (writes.atomics if access.atomic else writes.puts).remove(access)
        if access.atomic and not access.in_line:
            writes.unsent_atomics.remove(access)
        writes.clients[access.client] -= 1
        if not writes.clients[access.client]:
            del writes.clients[access.client]
            if not writes.clients:
                del self._by_key[access.key]
        del self._by_node[access.node][access]
        if not self._by_node[access.node]:
            del self._by_node[access.node]

    def _wake_followers(self, access: Access) -> None:
        for follower in access.followers:
            self._network.timers.soon(follower)
        access.followers.clear()

    def unfinished(self, node: str) -> Iterable[Access]:
        return self._by_node.get(node, ())
