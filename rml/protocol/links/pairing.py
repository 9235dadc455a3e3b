"""Which of this node's cards talks to which of a peer's.

Both nodes work it out from the same two records, and so agree without a word.
"""

import ipaddress
from contextlib import suppress
from itertools import product

from rml.protocol.membership.member import Advert, Member

# Addresses that agree this far are taken to be on one network. Beyond it they agree by chance.
_NETWORK_BITS = {4: 24, 6: 64}

_Card = tuple[str, Advert]


def shared_providers(ours: Member, theirs: Member) -> list[tuple[str, str]]:
    """With their scopes, best first."""
    own, other = _ranks(ours), _ranks(theirs)
    return sorted(own.keys() & other, key=lambda fabric: (own[fabric] + other[fabric], fabric))


def pair_cards(ours: Member, theirs: Member) -> dict[str, str]:
    """Their card for each of ours that has one, the best provider's first."""
    pairs: dict[str, str] = {}
    for fabric in shared_providers(ours, theirs):
        pairs |= _pair(_on(fabric, ours), _on(fabric, theirs))
    return pairs


def _ranks(member: Member) -> dict[tuple[str, str], int]:
    fabrics = dict.fromkeys((each.provider, each.scope) for each in member.endpoints)
    return {fabric: rank for rank, fabric in enumerate(fabrics)}


def _on(fabric: tuple[str, str], member: Member) -> list[_Card]:
    return [card for card in member.cards.items() if (card[1].provider, card[1].scope) == fabric]


def _pair(ours: list[_Card], theirs: list[_Card]) -> dict[str, str]:
    """By network, and then in the order in which they were named."""

    def distance(places: tuple[int, int]) -> tuple[int, int, int]:
        here, there = places
        return -_common_bits(ours[here][1], theirs[there][1]), abs(here - there), min(places)

    chosen: dict[int, int] = {}
    for here, there in sorted(product(range(len(ours)), range(len(theirs))), key=distance):
        if here not in chosen and there not in chosen.values():
            chosen[here] = there
    return {ours[here][0]: theirs[there][0] for here, there in sorted(chosen.items())}


def _common_bits(one: Advert, other: Advert) -> int:
    with suppress(ValueError):  # many fabrics have no IP addresses
        a, b = (ipaddress.ip_address(each.host) for each in (one, other))
        return min(a.max_prefixlen - (int(a) ^ int(b)).bit_length(), _NETWORK_BITS[a.version])
    return 0
