"""Keeps a link's large transfers to the cards that work.

A card has failed when it is silent while another answers. If all are silent, it is the peer that
is in doubt, and that is the failover's matter.
"""

import logging
from math import inf

from rml.fragment import frame
from rml.protocol.links.contacts import Contacts
from rml.protocol.links.link import Link
from rml.protocol.links.paths import Path
from rml.protocol.links.spread import Rail, Spread

log = logging.getLogger(__name__)

# Shares of the peer time-out.
OVERDUE = 1 / 100  # a receipt; and the time between questions then
KEEPALIVE = 1 / 10
SILENCE = 1 / 10
LONGEST_REST = 4


class CardWatch:
    def __init__(self, link: Link, contacts: Contacts, peer_timeout: float) -> None:
        self._link = link
        self._contacts = contacts
        self._timers = contacts.shared.timers
        self._timeout = peer_timeout
        self._asked_at = -inf
        self._failed: set[Rail] = set()

    @property
    def rails(self) -> list[Rail]:
        spread = self._link.conversation.spread
        return spread.rails if spread else []

    def arrange(self, path: Path) -> None:
        """Around the path that the link is about to use, which has just answered."""
        link, known = self._link, {rail.path: rail for rail in self.rails}
        paths = [] if path.via else self._contacts.direct_paths(link.peer, path.carrier.name)
        if len(paths) < 2:
            link.conversation.spread = None
            return
        rails = [known.get(each) or Rail(each, self._timers, link.signal) for each in paths]
        link.conversation.spread = Spread(rails)
        self._failed.intersection_update(rails)
        for rail in rails:
            if rail.path is path:
                rail.up, rail.failed = True, False
            elif rail.path not in known:
                self._ask(rail)

    def ask_all(self) -> None:
        self._asked_at = self._timers.now
        for rail in self.rails:
            self._ask(rail)

    def _ask(self, rail: Rail) -> None:
        if rail.failed:
            rail.clear()
        self._link.signal(rail.path, frame.QUESTION, rail.load(0))

    def look(self, in_doubt: bool) -> Path | None:
        """The path on which to carry on, if a card has gone with what was on it."""
        link, rails, now = self._link, self.rails, self._timers.now
        if link.path is None or not rails:
            return None
        paths = self._contacts.direct_paths(link.peer, link.path.carrier.name)
        renewed = next((path for path in paths if path.key == link.path.key), None)
        if renewed and paths != [rail.path for rail in rails]:  # the peer has reopened an endpoint
            return renewed
        for rail in [rail for rail in self._failed if rail.up]:
            self._failed.remove(rail)
            log.info("the link to node %s uses %s again", link.peer.name, rail.path)
        silent = [rail for rail in rails if not rail.failed and self._is_silent(rail, rails)]
        for rail in silent:
            self._fail(rail)
        oldest = min((rail.waiting_since for rail in rails if not rail.failed), default=inf)
        hurry = in_doubt or now - oldest >= self._timeout * OVERDUE
        if now - self._asked_at >= self._timeout * (OVERDUE if hurry else KEEPALIVE):
            self.ask_all()
        if not silent:
            return None
        working = [rail.path for rail in rails if rail.up]
        return link.path if link.path in working or not working else working[0]

    def _is_silent(self, rail: Rail, rails: list[Rail]) -> bool:
        silence = self._timeout * SILENCE
        return self._timers.now - rail.waiting_since >= silence and any(
            other.up and other.heard_at >= rail.waiting_since + silence / 2 for other in rails
        )

    def _fail(self, rail: Rail) -> None:
        """Each failure holds up the whole link, so a card that keeps failing rests for longer."""
        now, timeout = self._timers.now, self._timeout
        again = now - rail.failed_at < rail.rest + timeout
        rest = 2 * rail.rest if again else timeout * SILENCE
        rail.rest = min(rest, timeout * LONGEST_REST)
        rail.failed_at, rail.up, rail.failed = now, False, True
        rail.clear()
        self._failed.add(rail)
        log.warning(
            "no answer from node %s over %s, so its other cards take over",
            *(self._link.peer.name, rail.path),
        )
