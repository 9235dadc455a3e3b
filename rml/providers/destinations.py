"""The peers of one endpoint, each inserted into the address vector once."""

from rml.errors import Error
from rml.limits import FAILING_SENDS_GAP, FAILING_SENDS_TIME, SMALL_BUFFERS_PER_PEER
from rml.providers.pyfabric.objects import AddressVector
from rml.providers.pyfabric.port import address_of, new_peer


class Destination:
    def __init__(self, address: bytes, handle: int) -> None:
        self.address = address
        self.handle = handle
        self.peer = new_peer(handle, SMALL_BUFFERS_PER_PEER)
        self.peer_address = address_of(self.peer)
        self.last_error: str | None = None
        self.forgotten = False
        self.operations = 0  # large sends and transfers in flight
        self.set_aside = 0  # transmit buffers stuck on it
        self.blocked = False  # large sends are refused, because earlier ones are stuck
        self.blocked_until = 0.0
        self.just_failed = False
        self.failing: tuple[float, float] | None = None  # the first and the latest failed send


class Destinations:
    def __init__(self, vector: AddressVector) -> None:
        self._vector = vector
        self._current: dict[bytes, Destination] = {}
        self._handles: dict[bytes, int] = {}
        self._forgotten: list[Destination] = []  # kept until nothing in flight names them
        self.insertions = 0

    def __len__(self) -> int:
        return len(self._current)

    def addresses(self) -> list[bytes]:
        """All that the provider knows of, and so may be connected to."""
        return list(self._handles)

    def get(self, address: bytes, expected_length: int | None) -> Destination:
        if address not in self._current:
            if address not in self._handles:
                if not address or expected_length not in (None, len(address)):
                    raise Error(f"{address.hex()!r} is not an address of {self._vector.provider}")
                self._handles[address] = self._vector.insert(address)
                self.insertions += 1
            self._current[address] = Destination(address, self._handles[address])
        return self._current[address]

    def by_handle(self, handle: int) -> Destination | None:
        return next((each for each in self._current.values() if each.handle == handle), None)

    def forget(self, address: bytes) -> None:
        if destination := self._current.pop(address, None):
            destination.forgotten = True
            destination.peer.limit = 0
            self._forgotten.append(destination)

    def abandoned_small_sends(self) -> int:
        return sum(destination.peer.held for destination in self._forgotten)

    def any_keeps_failing(self, now: float) -> bool:
        """A peer's death fails sends once; a broken connection goes on failing them."""
        found = False
        for destination in self._current.values():
            if destination.just_failed:
                destination.just_failed = False
                first, latest = destination.failing or (now, now)
                if now - latest > FAILING_SENDS_GAP:
                    first = now
                destination.failing = first, now
                found |= now - first >= FAILING_SENDS_TIME
        return found

    def sweep(self) -> None:
        """Removes the forgotten from the address vector, once nothing in flight names them."""
        if not self._forgotten:
            return
        candidates = {destination.address for destination in self._forgotten}
        self._forgotten = [each for each in self._forgotten if each.operations or each.peer.held]
        for address in candidates.difference(self._current, (d.address for d in self._forgotten)):
            self._vector.remove(self._handles.pop(address))

    def move_to(self, vector: AddressVector) -> None:
        """A new one takes the place of the vector. Nothing may be in flight."""
        handles = {address: vector.insert(address) for address in self._current}
        self._vector, self._handles, self._forgotten = vector, handles, []
        self.insertions += len(handles)
        for address, destination in self._current.items():
            destination.handle = destination.peer.address = handles[address]

    def reset(self) -> None:
        """The endpoint has closed, so nothing is in flight."""
        for destination in *self._current.values(), *self._forgotten:
            destination.peer.held = destination.operations = destination.set_aside = 0
            destination.blocked = destination.just_failed = False
            destination.failing = None
