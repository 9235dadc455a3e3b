"""Carrying a page's changes to every node, and finding out that they have arrived.

A wave floods the membership's tree, and its echo comes back the same way. So a daemon talks to five
others, however many there are. The echo is true if every node that the wave reached has the
version, and the same members as its origin: then all had the same tree, and it reached them all.
Or nearly: it names those that their neighbours could not reach, and the origin goes to them itself.
"""

from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from rml.protocol.links.calls import Call
from rml.protocol.links.contacts import ALIVE
from rml.protocol.links.conversation import Conversation, Respond
from rml.protocol.links.listings import Change
from rml.protocol.links.network import Network
from rml.protocol.services.neighbours import Neighbours
from rml.protocol.services.table import Page, Table
from rml.protocol.shapes import Natural

Echo = Callable[[list[str] | None], None]  # the nodes that were missed; None if it is not true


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
        self._pass_on(wave, own.node, True, partial(self._make_up, wave, {own.node}, echo))

    def _make_up(
        self, wave: Wave, tried: set[str], echo: Callable[[bool], None], missed: list[str] | None
    ) -> None:
        untried = sorted(set(missed or ()) - tried)
        if rest := [name for name in untried if self._network.state(name) in ALIVE]:
            self._send(wave, rest, [], partial(self._make_up, wave, tried.union(rest), echo))
        else:
            echo(missed is not None)

    def spread(self, conversation: Conversation, respond: Respond, wave: Wave) -> None:
        page = self._table.page(wave.node, wave.ident)
        if wave.number <= page.wave or wave.node == self._network.name:
            respond([] if wave.number == page.wave else None)  # its first coming speaks for us
            return
        page.wave = wave.number
        if wave.changes is not None and wave.version == page.version + 1:
            self._table.advance(page, wave.changes)
        behind = page.version < wave.version
        agreed = wave.members == self._network.membership.digest
        if behind or not agreed or page.version == 1:
            self._neighbours.stir(learnt=behind)
        self._pass_on(wave, conversation.node, agreed and not behind, respond)

    def _pass_on(self, wave: Wave, sender: str, well: bool, echo: Echo) -> None:
        reached, cut_off = self._neighbours.names()
        onward = [name for name in reached if name != sender]
        self._send(wave, onward, cut_off if well else None, echo)

    def _send(self, wave: Wave, names: list[str], missed: list[str] | None, echo: Echo) -> None:
        left = len(names) + 1

        def answered(result: Any) -> None:
            nonlocal left, missed
            well = missed is not None and isinstance(result, list)
            left, missed = left - 1, sorted({*(missed or ()), *result}) if well else None
            if not left:
                echo(missed)

        for name in names:
            self._network.conversation(name).request(answered, Call.SPREAD, wave)
        answered([])
