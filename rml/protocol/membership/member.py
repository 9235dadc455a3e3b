"""What a daemon says about itself, and what every other daemon keeps about it."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct, structs

from rml import limits
from rml.address import check_node, format_host_port

IDENT_SIZE = 8
NONCE_SIZE = 16

# Bounds are checked when a record arrives from another daemon.
_SHORT = Meta(max_length=limits.ADVERT_FIELD)
_Counter = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class Advert(NamedTuple):
    """One fabric endpoint. Two nodes can pair those whose provider and scope are equal."""

    provider: Annotated[str, _SHORT]
    scope: Annotated[str, _SHORT]
    address: Annotated[bytes, _SHORT]
    where: Annotated[str, _SHORT]  # the address as people read it
    loopback: bool = False  # what it sends stays on its machine
    trusted: bool = False  # named by --trusted-provider

    @property
    def host(self) -> str:
        return self.where.rpartition(":")[0].strip("[]")


def card_names(providers: Iterable[str]) -> list[str]:
    """What one node's endpoints are called between daemons: tcp, tcp#2, and so on."""
    seen, names = Counter[str](), []
    for provider in providers:
        seen[provider] += 1
        names.append(provider if seen[provider] == 1 else f"{provider}#{seen[provider]}")
    return names


class Member(Struct, frozen=True, dict=True, array_like=True, forbid_unknown_fields=True):
    """One life of a node. Only that daemon ever makes a new edition of its record."""

    name: str
    incarnation: _Counter  # orders the lives of a name; may be raised, so compare lives by `ident`
    ident: Annotated[bytes, Meta(min_length=IDENT_SIZE, max_length=IDENT_SIZE)]
    # Known to members only: link secrets are derived from it.
    nonce: Annotated[bytes, Meta(min_length=NONCE_SIZE, max_length=NONCE_SIZE)]
    version: _Counter  # raised to refute a suspicion or to announce new endpoints
    host: Annotated[str, Meta(min_length=1, max_length=limits.NAME_LENGTH)]
    port: Annotated[int, Meta(gt=0, lt=2**16)]
    endpoints: Annotated[tuple[Advert, ...], Meta(max_length=limits.MAX_ENDPOINTS)]  # best first
    encrypt: bool | None  # the setting, which holds for a whole life

    def __post_init__(self) -> None:
        structs.force_setattr(self, "name", check_node(self.name))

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
        return cls(name, incarnation, ident, nonce, 0, *control, tuple(endpoints), encrypt)

    @property
    def control(self) -> tuple[str, int]:
        return self.host, self.port

    @property
    def where(self) -> str:
        """The control address as HOST:PORT."""
        return format_host_port(*self.control)

    @cached_property
    def cards(self) -> dict[str, Advert]:
        names = card_names(each.provider for each in self.endpoints)
        return dict(zip(names, self.endpoints, strict=True))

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
