"""The parts of the directory, as they travel."""

from typing import NamedTuple

from rml.protocol.shapes import Natural

SERVICE, TOPIC = range(2)  # the kinds of listing


class Key(NamedTuple):
    kind: Natural
    name: str
    holder: str  # on the page's node


class Listing(NamedTuple):
    since: Natural  # the version in which it came, which tells it from an earlier one
    info: bytes


class Change(NamedTuple):
    key: Key
    info: bytes | None  # None takes it out
    cleanly: bool = True


class Copy(NamedTuple):
    """A whole page, as it travels."""

    node: str
    ident: bytes
    version: Natural
    listings: list[tuple[Key, Listing]]
