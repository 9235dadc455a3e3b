"""Carrying a page's changes to every node, and finding out that they have arrived.

A wave floods the membership's tree, and its echo comes back the same way. So a daemon talks to five
others, however many there are. The echo is true if every node that the wave reached has the
version, and the same members as its origin: then all had the same tree, and it reached them all.
"""

from collections.abc import Callable
from itertools import count
from typing import Any, NamedTuple

from rml.protocol.links.calls import Call
from rml.protocol.links.conversation import Conversation, Respond
from rml.protocol.links.listings import Change
from rml.protocol.links.network import Network
from rml.protocol.services.neighbours import Neighbours
from rml.protocol.services.table import Page, Table
from rml.protocol.shapes import Natural


class Wave(NamedTuple):
    node: str
    ident: bytes
    number: Natural
    members: Natural  # the origin's digest of them
    version: Natural
    changes: list[Change] | None  # since the version before; None if it only asks who has it


class Waves:
    def __init__(self, network: Network, table: Table, neighbours: Neighbours) -> None:
        self._network = network
        self._table = table
        self._neighbours = neighbours
        self._numbers = count(1)

    def launch(self, own: Page, changes: list[Change] | None, echo: Callable[[bool], None]) -> None:
        own.wave, members = next(self._numbers), self._network.membership.digest
        wave = Wave(own.node, own.ident, own.wave, members, own.version, changes)
        self._pass_on(wave, own.node, True, echo)

    def spread(self, conversation: Conversation, respond: Respond, wave: Wave) -> None:
        page = self._table.page(wave.node, wave.ident)
        if wave.number <= page.wave or wave.node == self._network.name:
            respond(wave.number == page.wave)  # its first coming speaks for this node
            return
        page.wave = wave.number
        if wave.changes is not None and wave.version == page.version + 1:
            self._table.advance(page, wave.changes)
        behind = page.version < wave.version
        agreed = wave.members == self._network.membership.digest
        if behind or not agreed or page.version == 1:
            self._neighbours.stir(learnt=behind)
        self._pass_on(wave, conversation.node, agreed and not behind, respond)

    def _pass_on(self, wave: Wave, sender: str, well: bool, echo: Callable[[bool], None]) -> None:
        onward = [name for name in self._neighbours.names() if name != sender]
        left = len(onward) + 1

        def answered(result: Any) -> None:
            nonlocal left, well
            left, well = left - 1, well and result is True
            if not left:
                echo(well)

        for name in onward:
            self._network.conversation(name).request(answered, Call.SPREAD, wave)
        answered(True)
