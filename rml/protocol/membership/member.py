"""What a daemon says about itself, and what every other daemon keeps about it."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from rml.address import format_host_port

IDENT_SIZE = 8
NONCE_SIZE = 16


class Advert(NamedTuple):
    """One fabric endpoint. Two nodes can pair those whose provider and scope are equal."""

    provider: str
    scope: str
    address: bytes
    where: str  # the address as people read it
    loopback: bool = False  # what it sends stays on its machine
    trusted: bool = False  # named by --trusted-provider


@dataclass(frozen=True)
class Member:
    """One life of a node. Only that daemon ever makes a new edition of its record."""

    name: str
    incarnation: int  # orders the lives of a name; may be raised, so compare lives by `ident`
    ident: bytes
    nonce: bytes  # known to members only: link secrets are derived from it
    version: int  # raised to refute a suspicion or to announce new endpoints
    control: tuple[str, int]
    endpoints: tuple[Advert, ...]  # best first
    encrypt: bool | None = None  # the setting, which holds for a whole life

    @classmethod
    def new(
        cls,
        name: str,
        incarnation: int,
        control: tuple[str, int],
        endpoints: Iterable[Advert],
        random_bytes: Callable[[int], bytes],
        encrypt: bool | None = None,
    ) -> "Member":
        ident, nonce = random_bytes(IDENT_SIZE), random_bytes(NONCE_SIZE)
        return cls(name, incarnation, ident, nonce, 0, control, tuple(endpoints), encrypt)

    @property
    def where(self) -> str:
        """The control address as HOST:PORT."""
        return format_host_port(*self.control)

    @cached_property
    def edition(self) -> tuple[int, bytes, int]:
        """Of two records for one name, that with the greater edition holds."""
        return self.incarnation, self.ident, self.version

    @cached_property
    def seniority(self) -> tuple[int, str]:
        """The order of the tree: oldest first."""
        return self.incarnation, self.name

    @cached_property
    def fingerprint(self) -> int:
        """This record's share of a table's digest."""
        text = b"%d %b %d" % self.edition
        return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little")
