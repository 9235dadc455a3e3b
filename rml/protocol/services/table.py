"""One daemon's copy of the directory: a page for each node that has ever listed anything.

Only its own daemon changes a page, and numbers the versions. So copies merge by keeping the later.
A page is shown while its node is alive to us, and kept while that is lost, as it may return.
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping

from rml import limits
from rml.protocol.links.contacts import ALIVE
from rml.protocol.links.listings import Change, Copy, Key, Listing
from rml.protocol.links.network import Network
from rml.protocol.timers import Alarm

# The name, the address of who lists it, the info or else None, and then "left" or "lost".
Listener = Callable[[str, str, bytes | None, str], None]


class Page:
    def __init__(self, node: str, ident: bytes) -> None:
        self.node, self.ident = node, ident
        self.version = 0
        self.listings: dict[Key, Listing] = {}
        self.wave = 0  # the latest of its node's that has passed here
        self.shown = False

    @property
    def fingerprint(self) -> int:
        text = b"%b %d" % (self.ident, self.version)
        digest = hashlib.blake2b(text, digest_size=8).digest()
        return int.from_bytes(digest, "little") if self.version else 0

    def copy(self) -> Copy:
        return Copy(self.node, self.ident, self.version, list(self.listings.items()))


def cost(info: bytes) -> int:
    return len(info) + limits.LISTING_OVERHEAD


class Table:
    def __init__(self, network: Network) -> None:
        self.pages: dict[str, Page] = {}  # of the lives that the membership knows
        self.digest = 0  # of those
        self.size = 0  # of what is shown
        self.listeners: dict[int, Listener] = {}
        self._network = network
        self._shown: dict[int, dict[str, dict[str, bytes]]] = {}
        # Pages that came before the news of their nodes, with when. They may be of ended lives.
        self._early: dict[tuple[str, bytes], tuple[Page, float]] = {}
        self._sweeping = Alarm(network.timers, self._sweep)

    def listed(self, kind: int) -> Mapping[str, Mapping[str, bytes]]:
        """By name, and then by address."""
        return self._shown.get(kind, {})

    def page(self, node: str, ident: bytes) -> Page:
        page = self.pages.get(node)
        if page is not None and page.ident == ident:
            return page
        if (node, ident) not in self._early:
            self._early[node, ident] = Page(node, ident), self._network.timers.now
        page = self._early[node, ident][0]
        self.node_changed(node)
        if self._early:
            self._sweeping.within(self._network.peer_timeout)
        return page

    def _sweep(self) -> None:
        oldest = self._network.timers.now - self._network.peer_timeout
        self._early = {life: each for life, each in self._early.items() if each[1] > oldest}
        if self._early:
            self._sweeping.within(self._network.peer_timeout)

    def node_changed(self, node: str) -> bool:
        """True if that has brought a page to light."""
        state, member = self._network.state(node), self._network.membership.get(node)
        ident = None if member is None or state == "left" else member.ident
        page, adopted = self.pages.get(node), False
        if page is not None and page.ident != ident:
            self._show(page, False, "left" if state == "left" else "lost")
            self.digest ^= self.pages.pop(node).fingerprint
        if ident is not None and (node, ident) in self._early:
            page = self.pages[node] = self._early.pop((node, ident))[0]
            self.digest ^= page.fingerprint
            adopted = page.version > 0
        if node in self.pages:
            self._show(self.pages[node], state in ALIVE, "lost")
        return adopted

    def _show(self, page: Page, shown: bool, fate: str) -> None:
        if shown != page.shown:
            page.shown = shown
            for key, listing in list(page.listings.items()):
                self._tell(page, key, listing.info if shown else None, fate)

    def advance(self, page: Page, changes: Iterable[Change]) -> None:
        """To its next version."""
        self._set_version(page, page.version + 1)
        for key, info, cleanly in changes:
            since = page.listings[key].since if key in page.listings else page.version
            listing = None if info is None else Listing(since, info)
            self._set(page, key, listing, "left" if cleanly else "lost")

    def merge(self, copy: Copy) -> bool:
        """True if it was news of a node that we know."""
        page = self.page(copy.node, copy.ident)
        if copy.version <= page.version or copy.node == self._network.name:
            return False
        self._set_version(page, copy.version)
        listings = dict(copy.listings)
        for key, ours in list(page.listings.items()):
            if key not in listings or listings[key].since != ours.since:
                self._set(page, key, None, "lost")
        for key, listing in listings.items():
            if page.listings.get(key) != listing:
                self._set(page, key, listing, "")
        return self.pages.get(page.node) is page

    def _set_version(self, page: Page, version: int) -> None:
        former, page.version = page.fingerprint, version
        if self.pages.get(page.node) is page:
            self.digest ^= former ^ page.fingerprint

    def _set(self, page: Page, key: Key, listing: Listing | None, fate: str) -> None:
        if listing is not None:
            page.listings[key] = listing
        elif page.listings.pop(key, None) is None:
            return
        if page.shown:
            self._tell(page, key, None if listing is None else listing.info, fate)

    def _tell(self, page: Page, key: Key, info: bytes | None, fate: str) -> None:
        names, address = self._shown.setdefault(key.kind, {}), f"{page.node}/{key.holder}"
        holders = names.setdefault(key.name, {})
        self.size -= cost(holders[address]) if address in holders else 0
        if info is None:
            del holders[address]
        else:
            holders[address] = info
            self.size += cost(info)
        if not holders:
            del names[key.name]
        if key.kind in self.listeners:
            self.listeners[key.kind](key.name, address, info, fate)
