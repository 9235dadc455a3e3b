"""What tells one route from another."""

from typing import NamedTuple

Providers = tuple[str, ...] | None  # a conduit's choice


class Destination(NamedTuple):
    node: str
    name: str
    lane: int
    providers: Providers
    group: int = 0  # each has its own routes, so that one's failure cannot cost another its mail
