"""What calls return, besides messages."""

from typing import NamedTuple, Self


class Envelope(NamedTuple):
    """A message without its bytes."""

    source: str
    tag: int
    size: int

    @property
    def missed(self) -> int:
        """As a Message's. It is no field, as programs unpack an envelope into three."""
        return 0

    @property
    def rank(self) -> int | None:
        """Likewise."""
        return None


class EnvelopeAfterGap(Envelope):
    missed = 0


class EnvelopeWithRank(Envelope):
    rank = 0


class Event(NamedTuple):
    target: str
    kind: str  # up, absent, left or lost

    @property
    def service(self) -> str | None:
        """It is no field, as programs unpack an event into two."""
        return None


class ServiceEvent(Event):
    service = ""

    def __repr__(self) -> str:
        return f"Event(target={self.target!r}, kind={self.kind!r}, service={self.service!r})"


class NodeInfo(NamedTuple):
    name: str
    state: str  # up, suspect, lost, left or expected


class ProviderInfo(str):
    """A provider's name, as `conduit` takes it, with the details of its endpoint."""

    name: str
    provider: str  # the name again, as `status` calls it
    domain: str
    address: str
    transport: str  # fabric or ethernet
    rma: bool

    @classmethod
    def of(cls, name: str, domain: str, address: str, transport: str, rma: bool) -> Self:
        info = cls(name)
        info.name = info.provider = name
        info.domain, info.address, info.transport, info.rma = domain, address, transport, rma
        return info


class RoundTrip(NamedTuple):
    seconds: float
    provider: str | None  # None within a node
    via: str | None  # the relay, if there is one
