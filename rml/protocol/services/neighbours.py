"""Keeping the directory level with that of each neighbour in the membership's tree.

Waves carry the changes. This is for what they have passed by: a node that joins or returns, and
the far side of a partition. Two neighbours compare digests, and exchange the pages that differ.
Whoever learns something compares again with all. While the directory is empty nobody says a word.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from rml.protocol.links.calls import Call
from rml.protocol.links.contacts import ALIVE
from rml.protocol.links.conversation import Conversation, Respond
from rml.protocol.links.listings import Copy
from rml.protocol.links.network import Network
from rml.protocol.services.table import Table
from rml.protocol.shapes import Natural
from rml.protocol.timers import Alarm

_PAUSE = 0.01  # seconds for which news gathers


@dataclass
class _Edge:
    conversation: Conversation
    level: int = -1  # how much we had learnt when the last comparison that succeeded began
    busy: bool = False


class Neighbours:
    def __init__(self, network: Network, table: Table) -> None:
        self._network = network
        self._table = table
        self._edges: dict[str, _Edge] = {}
        self._learnt = 0
        self._waiting: list[Callable[[], None]] = []
        self._tending = Alarm(network.timers, self._tend)

    def names(self) -> tuple[list[str], list[str]]:
        """Those that the fabric reaches, and those that it does not.

        With the nodes behind the latter, and behind any that is suspect."""
        membership = self._network.membership
        found: list[str] = []
        cut_off: list[str] = []
        passed, seen = [membership.me], {self._network.name}
        for member in passed:
            for name in membership.tree.neighbours(member):
                if name in seen:
                    continue
                seen.add(name)
                state = self._network.state(name)
                (found if state in ALIVE else cut_off).append(name)
                if state != "up" and (other := membership.get(name)) is not None:
                    passed.append(other)
        return found, cut_off

    def _elder(self) -> str | None:
        """The nearest of those above us. It is older, so waiting for it makes no circle."""
        membership = self._network.membership
        name = membership.tree.parent(membership.me)
        while name and self._network.state(name) not in ALIVE and (above := membership.get(name)):
            name = membership.tree.parent(above)
        return name

    def when_current(self, action: Callable[[], None]) -> None:
        """Once this copy has all that the others had when this node came among them."""
        if not self._waiting and self._is_current():
            action()
        else:
            self._waiting.append(action)
            self._tending.within(0)

    def _is_current(self) -> bool:
        elder = self._elder()
        edge = self._edges.get(elder or "")
        return elder is None or bool(edge and edge.level >= 0 and not edge.conversation.fate)

    def stir(self, learnt: bool = False) -> None:
        """The neighbours may have changed; or with `learnt`, they may differ from us."""
        self._learnt += learnt
        if learnt or self._waiting or self._edges or self._table.digest:
            self._tending.within(_PAUSE)

    def _tend(self) -> None:
        elder = self._elder()
        names = self.names()[0] if self._table.digest or self._learnt else []
        if elder and (self._waiting or elder in self._edges):
            names.append(elder)
        former, self._edges = self._edges, {}
        for name in dict.fromkeys(names):
            edge = former.get(name)
            if edge is None or edge.conversation.fate:
                edge = _Edge(self._network.conversation(name))
            self._edges[name] = edge
            if edge.level < self._learnt and not edge.busy:
                edge.busy = True
                compared = partial(self._compared, edge, self._learnt)
                edge.conversation.request(compared, Call.COMPARE, self._table.digest)
        if self._waiting and self._is_current():
            waiting, self._waiting = self._waiting, []
            for action in waiting:
                action()

    def _compared(self, edge: _Edge, level: int, theirs: Any) -> None:
        """`theirs` has the version of each page, by its ident; None if the digests agree."""
        if not isinstance(theirs, dict):
            self._exchanged(edge, level, theirs or [])
            return
        ours = {page.ident: page for page in self._table.pages.values()}
        newer = [page.copy() for ident, page in ours.items() if page.version > theirs.get(ident, 0)]
        wanted = [
            ident
            for ident, version in theirs.items()
            if version > (ours[ident].version if ident in ours else 0)
        ]
        exchanged = partial(self._exchanged, edge, level)
        edge.conversation.request(exchanged, Call.EXCHANGE, newer, wanted)

    def _exchanged(self, edge: _Edge, level: int, copies: Any) -> None:
        edge.busy = False
        if isinstance(copies, Exception):
            self._tending.within(self._network.peer_timeout / 100)
            return
        self._merge(copies)
        edge.level = level
        self._tending.within(0 if self._waiting else _PAUSE)

    def _merge(self, copies: list[Copy]) -> None:
        if sum(map(self._table.merge, copies)):
            self.stir(learnt=True)

    # What a neighbour asks.

    def compare(self, conversation: Conversation, respond: Respond, digest: Natural) -> None:
        def answer() -> None:
            pages = self._table.pages.values()
            same = digest == self._table.digest
            respond(None if same else {page.ident: page.version for page in pages})

        self.when_current(answer)

    def exchange(
        self, conversation: Conversation, respond: Respond, copies: list[Copy], wanted: list[bytes]
    ) -> None:
        idents = set(wanted)
        respond([page.copy() for page in self._table.pages.values() if page.ident in idents])
        self._merge(copies)
