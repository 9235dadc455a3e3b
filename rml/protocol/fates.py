"""What a node says, in its log and to the other, when it has lost a node or found it again."""

import logging
from math import inf

from rml.protocol.links.calls import Call
from rml.protocol.links.conversation import Conversation
from rml.protocol.links.network import Network
from rml.protocol.watches import Watches

log = logging.getLogger(__name__)

_FATES = {"lost": "is lost", "left": "has left"}


class Fates:
    def __init__(self, network: Network, watches: Watches) -> None:
        self._network = network
        self._watches = watches
        self._missed: dict[str, str] = {}  # each with the state that was logged
        self._given_up: dict[str, bytes] = {}  # with the life that was
        self._back_at: dict[str, float] = {}  # when each was last found again

    def node_changed(self, name: str) -> None:
        state, member = self._network.state(name), self._network.membership.get(name)
        if member and state == "lost":
            self._given_up[name] = member.ident
        elif state != "suspect":
            former = self._given_up.pop(name, None)
            if member and state == "up" and member.ident == former:
                self._welcome_back(name)
        self._log(name, state)

    def _welcome_back(self, name: str) -> None:
        """A node that stood still may not know that we gave it up. Not every node says so, or one
        return would open a link from each."""
        network = self._network
        self._back_at[name] = network.timers.now
        if name in network.contacts or network.contacts.is_watched(name):
            network.conversation(name).call(Call.MISSED)

    def missed(self, conversation: Conversation) -> None:
        name, network = conversation.node, self._network
        since = network.timers.now - self._back_at.get(name, -inf)
        if name not in self._given_up and since > network.peer_timeout:  # or we have said so
            log.warning("node %s had given this node up", name)
            self._watches.interrupt(name)

    def _log(self, name: str, state: str | None) -> None:
        """Once, although the fabric and the membership may each give a node up."""
        if state in _FATES and self._missed.get(name) != state:
            self._missed[name] = state
            level = logging.WARNING if state == "lost" else logging.INFO
            why = self._network.membership.why_lost(name)
            log.log(level, "node %s %s%s", name, _FATES[state], f": {why}" if why else "")
        elif state == "up" and name in self._missed:
            del self._missed[name]
            log.info("node %s is back", name)
        elif state is None:
            self._missed.pop(name, None)
            self._back_at.pop(name, None)
