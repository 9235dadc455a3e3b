"""This node's links: who a frame is from, where it goes, and which nodes can be talked to."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from rml import errors, limits
from rml.fragment import frame
from rml.fragment.frame import HEADER, HEADER_SIZE, IDENT_SIZE, MalformedFrame
from rml.fragment.seal import RELAYED, Odometer
from rml.protocol.links.carrier import Carrier
from rml.protocol.links.conversation import Conversation, Handlers
from rml.protocol.links.link import Link
from rml.protocol.links.paths import Path, Peer, shared_providers
from rml.protocol.links.relay import Relay
from rml.protocol.links.scheduler import Scheduler
from rml.protocol.membership import sealing
from rml.protocol.membership.member import Advert, Member
from rml.protocol.membership.table import Membership
from rml.protocol.timers import Timers, nothing

log = logging.getLogger(__name__)

ALIVE = ("up", "suspect")
_LOOPBACK_TURN = 2 * limits.PIECE  # bytes moved within the node before others get a turn


@dataclass(frozen=True)
class NetworkSettings:
    secret: bytes
    peer_timeout: float = limits.PEER_TIMEOUT
    transmit_slots: int = 8
    transmit_quota: int = limits.MIB


@dataclass
class Contact:
    """What we keep about a peer, from the first frame for it or from it."""

    peer: Peer
    state: str | None
    links: dict[str | None, Link] = field(default_factory=dict)
    paths: dict[tuple[Peer, Carrier], Path] = field(default_factory=dict)
    bulk_bytes: Counter[str] = field(default_factory=Counter)  # of conversations that are over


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
        self.handlers = Handlers(calls={"moved": self._peer_moved})
        self.relay = Relay(self)
        self.pool = Scheduler(timers, self.relay, settings.transmit_slots, settings.transmit_quota)
        self.contacts: dict[str, Contact] = {}
        self.carriers = {carrier.name: carrier for carrier in carriers}
        self.window = limits.MAX_FRAME
        self.frames_rejected = 0
        self.first_epoch = 0  # of a new link
        self.on_change: Callable[[str], None] = lambda name: None
        self.is_watched: Callable[[str], bool] = lambda name: False
        self.reopen: Callable[[Carrier], None] = lambda carrier: None
        self.loopback = Conversation(self.name, self.handlers, nothing)
        self._settings = settings
        self._odometer = Odometer()
        self._by_token: dict[bytes, Contact] = {}
        self._watched: set[Link] = set()
        self._arrival: Path | None = None
        membership.on_change = self._member_changed

    def state(self, node: str) -> str | None:
        """As the membership has it, but a node that the fabric cannot reach is lost to us."""
        state = self.membership.state(node)
        link = self.contacts[node].links.get(None) if node in self.contacts else None
        return "lost" if state in ALIVE and link and link.pathfinder.given_up else state

    def obstacle(self, node: str) -> errors.DeliveryError | None:
        """Why nothing can be said to `node` now."""
        state = self.state(node)
        if state in ALIVE:
            return None
        if state is None:
            return errors.NoSuchAddress(
                f"no node is called {node!r}; `rml-cli status` lists the known ones", node
            )
        link = self.contacts[node].links.get(None) if node in self.contacts else None
        why = f": {link.pathfinder.problem}" if link and link.pathfinder.given_up else ""
        fate = {"left": "has left", "expected": "has not joined yet"}.get(state, "is lost")
        return errors.PeerLost(f"node {node} {fate}{why}", node)

    def conversation(self, node: str, providers: Sequence[str] | None = None) -> Conversation:
        """The default conduit's, or that on the best of `providers` which the node has too."""
        if node == self.name:
            return self.loopback
        contact = self.contacts.get(node)
        link = contact.links.get(None) if contact and contact.state in ALIVE else None
        if link and providers is None and not link.pathfinder.given_up:
            return link.conversation
        if error := self.obstacle(node):
            raise error
        peer = self.peer(node)
        if providers is None:
            return self.link(peer, None).conversation
        for advert in self.shared_providers(peer.member):
            if advert.provider in providers:
                return self.link(peer, advert.provider).conversation
        offered = ", ".join(advert.provider for advert in peer.member.endpoints)
        raise errors.DeliveryError(
            f"node {node} cannot be reached over {' or '.join(providers)}: it has {offered}", node
        )

    def peer(self, node: str) -> Peer:
        if node not in self.contacts:
            member = self.membership.get(node)
            assert member is not None
            peer = Peer(self.membership.me, member, self._settings.secret, self._odometer)
            contact = Contact(peer, self.membership.state(node))
            self.contacts[node] = contact
            self._by_token[peer.inward.token] = self._by_token[peer.inward.sealed_token] = contact
        return self.contacts[node].peer

    def link(self, peer: Peer, provider: str | None) -> Link:
        links = self.contacts[peer.name].links
        if provider not in links:
            links[provider] = Link(self, peer, provider)
        return links[provider]

    def path(self, peer: Peer, hop: Peer, carrier: Carrier) -> Path | None:
        paths = self.contacts[peer.name].paths
        if (hop, carrier) not in paths:
            for advert in hop.member.endpoints:
                if (advert.provider, advert.scope) == (carrier.name, carrier.scope):
                    paths[hop, carrier] = Path(peer, hop, carrier, advert)
        return paths.get((hop, carrier))

    def direct_paths(self, peer: Peer, provider: str | None) -> list[Path]:
        paths = (
            self.path(peer, peer, self.carriers[advert.provider])
            for advert in self.shared_providers(peer.member)
            if provider in (None, advert.provider)
        )
        return [path for path in paths if path is not None]

    def shared_providers(self, member: Member) -> list[Advert]:
        return shared_providers(self.membership.me, member)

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
            for link in self._watched
        )

    def flush(self) -> bool:
        """Sends what can be sent. True if there is more to do at once."""
        loopback, pool = self.loopback, self.pool
        if loopback.outgoing.queued:
            loopback.receive(loopback.outgoing.take(_LOOPBACK_TURN))
        if pool.awake or pool.blocked:
            pool.flush()
        return loopback.outgoing.queued > 0

    def receive(self, carrier: Carrier, data: memoryview, hop: Peer | None = None) -> None:
        """Takes a frame, which is only lent. `hop` is the relay that brought it."""
        header = HEADER.unpack_from(data) if len(data) >= HEADER_SIZE else None
        contact = header and (self._by_token.get(header[4]) or self._first_contact(header[4]))
        if not header or not contact or header[0] != limits.WIRE_VERSION:
            self._reject(carrier, "it does not carry the secret of any member")
            return
        if contact.state not in ALIVE:
            return
        peer = contact.peer
        if header[4] != peer.inward.token:
            try:
                data = peer.inward.open(data, RELAYED if hop else carrier.name)
            except MalformedFrame as error:
                self._reject(carrier, str(error))
                return
            header = HEADER.unpack_from(data)  # the copy that the seal vouches for
        elif (None if hop else carrier.name) not in peer.clear_on:
            self._reject(carrier, f"it is in the clear, and node {peer.name} has to seal")
            return
        kind = header[1]
        if kind == frame.ENVELOPE:
            if hop is None:
                self._open_envelope(carrier, peer, data, header[5] + 1)
            return
        arrival = contact.paths.get((hop or peer, carrier)) or self.path(peer, hop or peer, carrier)
        if arrival is None:
            return
        provider = carrier.name if kind & frame.PINNED else None
        link = contact.links.get(provider) or self.link(peer, provider)
        self._arrival = arrival
        try:
            link.receive(arrival, header, data)
        except Exception as error:
            # Whichever side is at fault, the conversation's state is now in doubt.
            bug = not isinstance(error, MalformedFrame)
            log.error("refused a frame from node %s: %s", peer.name, error, exc_info=bug)
            text = f"the link to node {peer.name} broke: {error!r}"
            link.restart(errors.DeliveryError(text, peer.name))
            link.pathfinder.want()

    def _first_contact(self, token: bytes) -> Contact | None:
        member = self.membership.by_ident(token[:IDENT_SIZE])
        if member is not None and member.name != self.name:
            self.peer(member.name)
        return self._by_token.get(token)

    def _reject(self, carrier: Carrier, reason: str) -> None:
        self.frames_rejected += 1
        log.info("dropped a frame on %s: %s", carrier.name, reason)

    def _open_envelope(self, carrier: Carrier, hop: Peer, data: memoryview, hops: int) -> None:
        start = HEADER_SIZE + IDENT_SIZE
        ident = bytes(data[HEADER_SIZE:start])
        if ident == self.membership.me.ident:
            self.receive(carrier, data[start:], hop)
        elif (member := self.membership.by_ident(ident)) and self.state(member.name) in ALIVE:
            self.relay.accept(self.peer(member.name), data[start:], hops)

    def _peer_moved(self, conversation: Conversation) -> None:
        if self._arrival is not None:
            self.link(self._arrival.peer, None).pathfinder.follow(self._arrival)

    def _member_changed(self, node: str) -> None:
        contact = self.contacts.get(node)
        if contact is not None:
            self._update(contact)
        self.on_change(node)

    def _update(self, contact: Contact) -> None:
        peer, former = contact.peer, contact.state
        member, contact.state = self.membership.get(peer.name), self.membership.state(peer.name)
        same_life = member is not None and member.ident == peer.member.ident
        gone = not same_life or (former in ALIVE and contact.state not in ALIVE)
        if gone or (member is not None and member.endpoints != peer.member.endpoints):
            self._forget_paths(peer)
        if member is not None and same_life:
            peer.update(self.membership.me, member)
        else:
            del self.contacts[peer.name]
            if member is None:  # that life may yet return, and its old frames must stay old
                ended = (link.epoch + 1 for link in contact.links.values())
                self.first_epoch = max([self.first_epoch, *ended])
            del self._by_token[peer.inward.token], self._by_token[peer.inward.sealed_token]
        if gone:
            fate = "has left" if contact.state == "left" else "is lost"
            text = f"node {peer.name} {fate if same_life else 'has restarted'}"
            error = errors.PeerLost(text, peer.name)
            for link in list(contact.links.values()):
                link.pathfinder.stop()
                self.watched(link, False)
                link.restart(error)
        elif contact.state in ALIVE and former != "up" and contact.state != former:
            if former not in ALIVE:
                self.link(peer, None).pathfinder.want()  # to tell it of the new epoch
            for link in contact.links.values():
                link.pathfinder.peer_returned()

    def _forget_paths(self, hop: Peer) -> None:
        for contact in self.contacts.values():
            for key in [key for key in contact.paths if key[0] is hop]:
                del contact.paths[key]
        kept = {advert for member in self.membership.alive() for advert in member.endpoints}
        for advert in hop.member.endpoints:
            if advert not in kept and advert.provider in self.carriers:
                self.carriers[advert.provider].forget(advert.address)

    # What links and their pathfinders report.

    def watched(self, link: Link, watched: bool) -> None:
        """Links in use share the space that is posted for receiving."""
        (self._watched.add if watched else self._watched.discard)(link)
        space = min(carrier.receive_space for carrier in self.carriers.values())
        share = space // max(len(self._watched), 1) - limits.MAX_FRAME
        self.window = min(max(share, limits.EAGER_LIMIT), limits.LINK_WINDOW)

    def heard(self, peer: Peer) -> None:
        self.membership.vouch(peer.name, self.timers.now)

    def doubt(self, peer: Peer, since: float) -> None:
        self.membership.doubt(peer.name, since, self.timers.now)

    def account(self, peer: Peer, ended: Conversation) -> None:
        if peer.name in self.contacts:
            self.contacts[peer.name].bulk_bytes.update(ended.bulk_bytes)
