"""The peers that this node has had to do with: their links, and the paths that lead to them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice

from rml import limits
from rml.address import EVERY_NODE
from rml.fragment.frame import IDENT_SIZE
from rml.fragment.seal import Odometer
from rml.protocol.links.carrier import Carrier
from rml.protocol.links.link import Link, Shared
from rml.protocol.links.paths import Path, Peer
from rml.protocol.membership.member import Advert, card_names
from rml.protocol.membership.relays import Relays
from rml.protocol.membership.table import Membership
from rml.protocol.timers import nothing

ALIVE = ("up", "suspect")
_RELAYS_AT_A_TIME = 3


@dataclass
class Contact:
    """What we keep about a peer, from the first frame for it or from it."""

    peer: Peer
    state: str | None
    links: dict[str | None, Link] = field(default_factory=dict)
    paths: dict[tuple[Peer, Carrier], Path] = field(default_factory=dict)  # by the first hop


class Contacts(dict[str, Contact]):
    def __init__(
        self, membership: Membership, carriers: Sequence[Carrier], shared: Shared, secret: bytes
    ) -> None:
        self.membership = membership
        self.use(carriers)
        self.shared = shared
        self.by_token: dict[bytes, Contact] = {}
        self.links_in_use: set[Link] = set()
        self.watched: set[str] = set()  # nodes that a client watches
        self.changed: list[str] = []  # nodes whose state may have, for the node to take
        self.to_reopen: dict[Carrier, None] = {}  # for the daemon to take
        self._relays = Relays(membership)
        self._reached_by: dict[Peer, set[str]] = {}  # the contacts with a path by each first hop
        self._hops_at: dict[Advert, set[Peer]] = {}  # a new daemon may have a dead one's address
        self._secret = secret
        self._odometer = Odometer()
        self._first_epoch = 0  # of a new link

    def use(self, carriers: Sequence[Carrier]) -> None:
        """In the order in which they are advertised."""
        self.carriers = dict(zip(card_names(c.name for c in carriers), carriers, strict=True))
        self.cards = {carrier: card for card, carrier in self.carriers.items()}

    def state(self, node: str) -> str | None:
        """As the membership has it, but a node that the fabric cannot reach is lost to us."""
        state, link = self.membership.state(node), self.default_link(node)
        return "lost" if state in ALIVE and link and link.given_up else state

    def default_link(self, node: str) -> Link | None:
        return self[node].links.get(None) if node in self else None

    def peer(self, node: str) -> Peer:
        if node not in self:
            member = self.membership.get(node)
            assert member is not None
            peer = Peer(self.membership.me, member, self._secret, self._odometer)
            contact = self[node] = Contact(peer, self.membership.state(node))
            self.by_token[peer.inward.token] = self.by_token[peer.inward.sealed_token] = contact
        return self[node].peer

    def first_frame(self, token: bytes) -> Contact | None:
        member = self.membership.by_ident(token[:IDENT_SIZE])
        if member is not None and member.name != self.membership.me.name:
            self.peer(member.name)
        return self.by_token.get(token)

    def forget(self, peer: Peer, may_return: bool) -> None:
        links = self.pop(peer.name).links.values()
        del self.by_token[peer.inward.token], self.by_token[peer.inward.sealed_token]
        if may_return:  # its old frames must stay old
            self._first_epoch = max([self._first_epoch, *(link.epoch + 1 for link in links)])

    def link(self, node: str, provider: str | None = None) -> Link:
        peer = self.peer(node)
        links = self[node].links
        if provider not in links:
            links[provider] = Link(self.shared, peer, provider, self._first_epoch)
        return links[provider]

    def set_in_use(self, link: Link, in_use: bool) -> None:
        """Links in use share the space that is posted for receiving."""
        (self.links_in_use.add if in_use else self.links_in_use.discard)(link)
        space = min(carrier.receive_space for carrier in self.carriers.values())
        share = space // max(len(self.links_in_use), 1) - limits.MAX_FRAME
        self.shared.window = min(max(share, limits.EAGER_LIMIT), limits.WIDEST_WINDOW)

    def is_watched(self, node: str) -> bool:
        return node in self.watched or EVERY_NODE in self.watched

    def reopen(self, carrier: Carrier) -> None:
        self.to_reopen[carrier] = None
        self.shared.timers.soon(nothing)  # the daemon looks after its carriers when alarms go off

    # Paths.

    def path(self, peer: Peer, hop: Peer, carrier: Carrier) -> Path | None:
        paths, card = self[peer.name].paths, self.cards[carrier]
        if (hop, carrier) not in paths and card in hop.cards:
            paths[hop, carrier] = Path(peer, hop, carrier, card)
            self._reached_by.setdefault(hop, set()).add(peer.name)
            self._hops_at.setdefault(hop.member.cards[hop.cards[card]], set()).add(hop)
        return paths.get((hop, carrier))

    def direct_paths(self, peer: Peer, provider: str | None) -> list[Path]:
        """The best provider's first."""
        carriers = (self.carriers[card] for card in peer.cards)
        paths = (self.path(peer, peer, each) for each in carriers if provider in (None, each.name))
        return [path for path in paths if path is not None]

    def relayed_paths(self, peer: Peer, round_: int) -> list[Path]:
        """A few to try, and others in the next round."""
        near, usable = self._relays.towards(peer.member, self.shared.timers.now)
        # Starting from the pair's own place spreads the load over the relays.
        start = self.membership.me.ident[0] + peer.member.ident[0] + round_ * _RELAYS_AT_A_TIME
        chosen = dict.fromkeys(
            self._first_up(near, start, _RELAYS_AT_A_TIME, peer)
            + self._first_up(usable, start, 1, peer)
        )
        paths = (self._through(peer, self.peer(name), round_) for name in chosen)
        return [path for path in paths if path is not None]

    def _first_up(self, pool: list[str], start: int, count: int, but: Peer) -> list[str]:
        steps = range(min(len(pool), limits.RELAY_CANDIDATES))
        names = (pool[(start + step) % len(pool)] for step in steps)
        return list(islice((n for n in names if n != but.name and self.state(n) == "up"), count))

    def _through(self, peer: Peer, hop: Peer, round_: int) -> Path | None:
        proven = self.link(hop.name).path
        direct = [proven] if proven and not proven.via else self.direct_paths(hop, None)
        return self.path(peer, hop, direct[round_ % len(direct)].carrier) if direct else None

    def forget_paths(self, hop: Peer) -> None:
        for name in self._reached_by.pop(hop, ()):
            paths = self[name].paths if name in self else {}
            for key in [key for key in paths if key[0] is hop]:
                del paths[key]
        alive = self.membership.is_alive(hop.name)
        successor = self.membership.get(hop.name) if alive else None
        for advert in hop.member.endpoints:
            hops = self._hops_at.pop(advert, set()) - {hop}
            if hops:
                self._hops_at[advert] = hops
            elif not (successor and advert in successor.endpoints):
                for carrier in self.cards:
                    if carrier.name == advert.provider:
                        carrier.forget(advert.address)
