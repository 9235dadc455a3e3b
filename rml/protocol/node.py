"""One node's protocol, put together. The daemon and the simulator both start from here."""

import logging
from collections.abc import Sequence
from math import inf

from rml.protocol.flows.post import Bounds, PostOffice
from rml.protocol.groups.seats import Groups
from rml.protocol.links.carrier import Carrier
from rml.protocol.links.conversation import Conversation
from rml.protocol.links.network import ALIVE, Network, NetworkSettings
from rml.protocol.links.rma import Mover
from rml.protocol.membership.table import Membership
from rml.protocol.regions.initiator import Transfers
from rml.protocol.regions.owner import Regions
from rml.protocol.timers import Alarm, Timers
from rml.protocol.watches import Watches

log = logging.getLogger(__name__)

_FATES = {"lost": "is lost", "left": "has left"}


class Node:
    def __init__(
        self,
        membership: Membership,
        carriers: Sequence[Carrier],
        timers: Timers,
        settings: NetworkSettings,
        bounds: Bounds,
    ) -> None:
        self.timers = timers
        self.network = network = Network(membership, carriers, timers, settings)
        mover = Mover(network)
        self.office = PostOffice(network, mover, bounds)
        self.regions = Regions(network, mover)
        self.transfers = Transfers(network, mover)
        self.watches = Watches(network, self.office)
        self.groups = Groups(network, self.office)
        self._missed: dict[str, str] = {}  # each with the state that was logged
        self._given_up: dict[str, bytes] = {}  # with the life that was
        self._back_at: dict[str, float] = {}  # when each was last found again
        self._greeting = Alarm(timers, self._greet_parent)
        network.on_change = self._node_changed
        network.handlers.calls["missed"] = self._was_missed
        network.handlers.requests["ping"] = lambda conversation, respond: respond(None)

    def _node_changed(self, name: str) -> None:
        state, member = self.network.state(name), self.network.membership.get(name)
        if member and state == "lost":
            self._given_up[name] = member.ident
        elif state != "suspect":
            former = self._given_up.pop(name, None)
            if member and state == "up" and member.ident == former:
                self._welcome_back(name)
        self._log_fate(name, state)
        self.office.node_changed(name)
        self.watches.node_changed(name)
        self.groups.node_changed(name)
        self._greeting.within(self.network.peer_timeout / 10)

    def _welcome_back(self, name: str) -> None:
        """A node that stood still may not know that we gave it up. Not every node says so, or one
        return would open a link from each."""
        network = self.network
        self._back_at[name] = self.timers.now
        if name in network.contacts or self.watches.covers(name):
            network.conversation(name).call("missed")

    def _was_missed(self, conversation: Conversation) -> None:
        name = conversation.node
        since = self.timers.now - self._back_at.get(name, -inf)
        if name not in self._given_up and since > self.network.peer_timeout:  # or we have said so
            log.warning("node %s had given this node up", name)
            self.watches.interrupt(name)

    def _log_fate(self, name: str, state: str | None) -> None:
        """Once, although the fabric and the membership may each give a node up."""
        if state in _FATES and self._missed.get(name) != state:
            self._missed[name] = state
            level = logging.WARNING if state == "lost" else logging.INFO
            log.log(level, "node %s %s", name, _FATES[state])
        elif state == "up" and name in self._missed:
            del self._missed[name]
            log.info("node %s is back", name)
        elif state is None:
            self._missed.pop(name, None)
            self._back_at.pop(name, None)

    def _greet_parent(self) -> None:
        """Tries the fabric once after joining, so that a closed port shows before any mail."""
        network = self.network
        parent = network.membership.parent()
        if parent is not None and network.state(parent) in ALIVE:
            link = network.link(network.peer(parent), None)
            if link.path is None:
                link.pathfinder.want()
