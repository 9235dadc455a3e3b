"""This node's links: which nodes can be talked to, and over what."""

from collections.abc import Sequence
from dataclasses import dataclass

from rml import errors, limits
from rml.fragment.fifo import Fifo
from rml.fragment.multiplexer import Multiplexer, Sleeper
from rml.protocol.links.carrier import Carrier
from rml.protocol.links.contacts import ALIVE, Contact, Contacts
from rml.protocol.links.conversation import Conversation, Traffic
from rml.protocol.links.failover import Failover
from rml.protocol.links.intake import Intake
from rml.protocol.links.link import Link, Shared
from rml.protocol.links.pairing import shared_providers
from rml.protocol.links.rma import Rma
from rml.protocol.links.scheduler import Scheduler
from rml.protocol.membership import sealing
from rml.protocol.membership.table import Membership
from rml.protocol.timers import Timers


@dataclass(frozen=True)
class NetworkSettings:
    secret: bytes
    peer_timeout: float = limits.PEER_TIMEOUT
    transmit_slots: int = 8
    transmit_quota: int = limits.MIB


class Network:
    def __init__(
        self,
        membership: Membership,
        carriers: Sequence[Carrier],
        timers: Timers,
        settings: NetworkSettings,
    ) -> None:
        self.membership = membership
        self.timers = timers
        self.name = membership.me.name
        self.peer_timeout = settings.peer_timeout
        self.shared = Shared(timers)
        self.contacts = Contacts(membership, carriers, self.shared, settings.secret)
        self.rma = Rma(self.contacts)
        self.loopback = Conversation(self.name, Multiplexer(Sleeper(Fifo())), Traffic())
        self.intake = Intake(self.contacts, self.failover)
        self.scheduler = Scheduler(self.shared, settings.transmit_slots, settings.transmit_quota)
        self._failovers: dict[Link, Failover] = {}

    def state(self, node: str) -> str | None:
        return self.contacts.state(node)

    def obstacle(self, node: str) -> errors.DeliveryError | None:
        """Why nothing can be said to `node` now."""
        state, link = self.state(node), self.contacts.default_link(node)
        if state in ALIVE:
            return None
        if state is None:
            return errors.NoSuchAddress(
                f"no node is called {node!r}; `rml-cli status` lists the known ones", node
            )
        why = f": {link.problem}" if link and link.given_up else self._why_lost(node)
        fate = {"left": "has left", "expected": "has not joined yet"}.get(state, "is lost")
        return errors.PeerLost(f"node {node} {fate}{why}", node)

    def _why_lost(self, node: str) -> str:
        why = self.membership.why_lost(node)
        return f": {why}" if why else ""

    def link(self, node: str, providers: Sequence[str] | None = None) -> Link | None:
        """The default one, or that on the best of `providers` which the node has too.

        None for this node. Raises DeliveryError if there can be none."""
        if node == self.name:
            return None
        contact = self.contacts.get(node)
        link = contact.links.get(None) if contact and contact.state in ALIVE else None
        if link and providers is None and not link.given_up:
            return link
        if error := self.obstacle(node):
            raise error
        if providers is None:
            return self.contacts.link(node)
        member = self.contacts.peer(node).member
        for provider, _ in shared_providers(self.membership.me, member):
            if provider in providers:
                return self.contacts.link(node, provider)
        offered = ", ".join(dict.fromkeys(advert.provider for advert in member.endpoints))
        raise errors.DeliveryError(
            f"node {node} cannot be reached over {' or '.join(providers)}: it has {offered}", node
        )

    def conversation(self, node: str, providers: Sequence[str] | None = None) -> Conversation:
        link = self.link(node, providers)
        return link.conversation if link else self.loopback

    def failover(self, link: Link) -> Failover:
        if link not in self._failovers:
            self._failovers[link] = Failover(link, self.contacts, self.peer_timeout)
        return self._failovers[link]

    def ask_cards(self, node: str) -> None:
        """Whether they still lead to that node. Their rails will show it."""
        failover = self.failover(self.contacts.link(node))
        failover.cards.ask_all()
        failover.watch()

    def uses_rma(self, carrier: Carrier, node: str | None = None) -> bool:
        """Whether `node`, or else any node, may reach our memory over it. RMA cannot be sealed."""
        if node is None:
            return carrier.rma and not sealing.always_sealed(self.membership.me, carrier.name)
        contact = self.contacts.get(node)
        return carrier.rma and contact is not None and carrier.name in contact.peer.clear_on

    def quiet(self) -> bool:
        """Whether all that was said on working links has been acknowledged."""
        return not any(
            link.path and (link.conversation.outgoing.queued or link.sending.in_flight)
            for link in (*self.contacts.links_in_use, *self.shared.stirred)
        )

    def peer_moved(self, conversation: Conversation) -> None:
        if (arrival := self.intake.arrival) is not None:
            self.failover(self.contacts.link(arrival.peer.name)).follow(arrival)

    def take_news(self) -> list[str]:
        """The nodes whose state may have changed. Links to those that have gone are ended."""
        membership, contacts = self.membership, self.contacts
        names = [*membership.changed, *contacts.changed]
        membership.changed.clear()
        contacts.changed.clear()
        for name in names:
            if name in contacts:
                self._update(contacts[name])
        return names

    def _update(self, contact: Contact) -> None:
        contacts, peer, former = self.contacts, contact.peer, contact.state
        member, contact.state = self.membership.get(peer.name), self.membership.state(peer.name)
        self.intake.forget()
        same_life = member is not None and member.ident == peer.member.ident
        gone = not same_life or (former in ALIVE and contact.state not in ALIVE)
        if gone or (member is not None and member.endpoints != peer.member.endpoints):
            contacts.forget_paths(peer)
        if member is not None and same_life:
            peer.update(self.membership.me, member)
        else:
            contacts.forget(peer, may_return=member is None)
        if gone:
            fate = "has left" if contact.state == "left" else "is lost"
            text = f"node {peer.name} {fate if same_life else 'has restarted'}"
            text += self._why_lost(peer.name)
            for link in list(contact.links.values()):
                failover = self.failover(link)
                failover.stop()
                failover.restart(errors.PeerLost(text, peer.name))
                if not same_life:
                    del self._failovers[link]
        elif contact.state in ALIVE and former != "up" and contact.state != former:
            if former not in ALIVE:
                self.failover(contacts.link(peer.name)).want()  # to tell it of the new epoch
            for link in contact.links.values():
                self.failover(link).peer_returned()
