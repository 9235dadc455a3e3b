"""Services: who offers each, and telling those who look for one or watch it."""

from collections.abc import Callable, Mapping
from functools import partial

from rml.protocol.links.listings import SERVICE, Key
from rml.protocol.services.directory import Directory, Done

Offers = Mapping[str, bytes]  # the info, by address
Tell = Callable[[str, str | None], None]  # address, kind; None after those who were there


class Finder:
    def __init__(self, service: str, at_least: int, found: Callable[[Offers], None]) -> None:
        self.service, self.at_least, self.found = service, at_least, found
        self.ended = False


class Watcher:
    def __init__(self, service: str, tell: Tell) -> None:
        self.service, self.tell = service, tell
        self.ended = False
        self.known: set[str] = set()  # so that new info is no event

    def note(self, address: str, listed: bool, fate: str) -> None:
        if listed != (address in self.known):
            (self.known.add if listed else self.known.remove)(address)
            self.tell(address, "up" if listed else fate)


class Services:
    def __init__(self, directory: Directory) -> None:
        self._directory = directory
        self._offered: dict[str, set[str]] = {}  # by this node's clients
        self._interested: dict[str, dict[Finder | Watcher, None]] = {}
        directory.listeners[SERVICE] = self._changed

    def offer(self, holder: str, service: str, info: bytes, done: Done) -> None:
        self._directory.put(Key(SERVICE, service, holder), info)
        self._offered.setdefault(holder, set()).add(service)
        self._directory.when_spread(done)

    def withdraw(self, holder: str, service: str, done: Done) -> None:
        self._offered.get(holder, set()).discard(service)
        self._directory.remove(Key(SERVICE, service, holder))
        self._directory.when_spread(done)

    def client_went(self, holder: str, cleanly: bool) -> None:
        for service in sorted(self._offered.pop(holder, ())):
            self._directory.remove(Key(SERVICE, service, holder), cleanly)

    def list_all(self, found: Callable[[Mapping[str, Offers]], None]) -> None:
        self._directory.when_current(lambda: found(self._directory.listed(SERVICE)))

    def add(self, party: Finder | Watcher) -> None:
        self._directory.when_current(partial(self._begin, party))

    def remove(self, party: Finder | Watcher) -> None:
        party.ended = True
        parties = self._interested.get(party.service, {})
        parties.pop(party, None)
        if not parties:
            self._interested.pop(party.service, None)

    def _offers(self, service: str) -> Offers:
        return self._directory.listed(SERVICE).get(service, {})

    def _begin(self, party: Finder | Watcher) -> None:
        if party.ended:
            return
        self._interested.setdefault(party.service, {})[party] = None
        if isinstance(party, Finder):
            self._look(party)
            return
        for address in sorted(self._offers(party.service)):
            party.note(address, True, "")
        party.tell("", None)

    def _look(self, finder: Finder) -> None:
        if len(offers := self._offers(finder.service)) >= finder.at_least:
            self.remove(finder)
            finder.found(offers)

    def _changed(self, service: str, address: str, info: bytes | None, fate: str) -> None:
        for party in list(self._interested.get(service, ())):
            if isinstance(party, Finder):
                self._look(party)
            else:
                party.note(address, info is not None, fate)
