"""What calls return, besides messages."""

from typing import NamedTuple


class Envelope(NamedTuple):
    """A message without its bytes."""

    source: str
    tag: int
    size: int


class Event(NamedTuple):
    target: str
    kind: str  # up, absent, left or lost


class NodeInfo(NamedTuple):
    name: str
    state: str  # up, suspect, lost, left or expected


class ProviderInfo(NamedTuple):
    provider: str
    domain: str
    address: str
    transport: str  # fabric or ethernet
    rma: bool


class RoundTrip(NamedTuple):
    seconds: float
    provider: str | None  # None within a node
    via: str | None  # the relay, if there is one
