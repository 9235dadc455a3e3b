"""What each node has, and which of its cards goes with which of the others'."""

import ipaddress
import os
import platform
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import psutil
from msgspec import Struct

import rml
from rml.address import provider_name
from rml.daemon.config import interface
from rml.daemon.config.settings import OPTIONS, Settings
from rml.doctor.child import Child
from rml.errors import SetupError
from rml.providers.quirks import quirks_of

INTERFACE, DOMAIN = "--fabric-interface", "--fabric-domain"


class Card(Struct, frozen=True, array_like=True):
    domain: str
    address: str | None = None  # None if the provider does not use IP
    network: str | None = None


class Stock(Struct, array_like=True):
    """One node's. All are by provider but the versions."""

    versions: dict[str, str]
    cards: dict[str, list[Card]] = {}
    passed_over: dict[str, str] = {}  # with the reason
    faults: dict[str, str] = {}


class Survey(Struct):
    libfabric: str
    places: list[tuple[str, str, list[str]]]  # each usable provider, a domain and its addresses
    shy: dict[str, str]  # why it does not open unasked
    unusable: dict[str, str | None]


def survey(settings: Settings) -> Survey | SetupError:
    """This forks, so call it before starting threads."""
    return Child(partial(_ask_libfabric, settings)).answer()


def _ask_libfabric(settings: Settings) -> Survey:
    from rml.providers import inventory
    from rml.providers.offers import why_not_by_default
    from rml.providers.pyfabric import library

    entries, trusted = inventory.survey(), set(map(provider_name, settings.trusted_providers))
    places = [(each.provider, str(each.domain), each.addresses) for each in entries if each.usable]
    reasons = {name: why_not_by_default(name, name in trusted) for name, _, _ in places}
    return Survey(
        f"{library.version()} ({library.path()})",
        places,
        {name: reason for name, reason in reasons.items() if reason},
        {each.provider: each.reason for each in entries if each.provider not in reasons},
    )


def chosen(settings: Settings, flag: str) -> list[str]:
    option = next(each for each in OPTIONS.values() if each.flag == flag)
    return option.show(getattr(settings, option.key))


def take_stock(seen: Survey | SetupError, settings: Settings, one_host: bool) -> Stock:
    """`settings` are those that the plan has given a daemon."""
    versions = {
        "rml": rml.__version__,
        "libfabric": "unknown" if isinstance(seen, SetupError) else seen.libfabric,
        "Python": platform.python_version(),
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        # Not their values, among which are some providers' job keys.
        "variables": " ".join(sorted(name for name in os.environ if name.startswith("FI_"))),
    }
    if isinstance(seen, SetupError):
        return Stock(versions, faults={"libfabric": str(seen)})
    stock, named = Stock(versions), list(map(provider_name, settings.providers))
    for name in named:
        if all(name != provider for provider, _, _ in seen.places):
            stock.faults[name] = f"not usable: {seen.unusable.get(name) or 'libfabric lacks it'}"
    domains = chosen(settings, DOMAIN)
    hosts = {_address_of(name): name for name in chosen(settings, INTERFACE)}
    unmatched = {*domains, *hosts.values()}
    for provider, domain, addresses in seen.places:
        if named and provider not in named:
            continue
        quirks = quirks_of(provider)
        if not named and provider in seen.shy:
            stock.passed_over[provider] = seen.shy[provider]
        elif quirks.one_host and not one_host:
            stock.passed_over[provider] = "it works only within one host"
        else:
            asked = [each for each in addresses if each in hosts]
            unmatched -= {domain, *map(hosts.get, asked)}
            if not (domains or hosts):
                fitting = _leading_to_peers(addresses, one_host and not quirks.hardware)
            elif asked or domain in domains:
                fitting = asked or [each for each in addresses if not _is_link_local(each)]
            else:
                continue
            if fitting or not addresses:
                stock.cards.setdefault(provider, []).append(_card(domain, fitting, settings))
    for name in sorted(unmatched):
        stock.faults[name] = "none of the providers has this card: see `rml-cli providers`"
    return stock


def _address_of(name: str) -> str:
    try:
        return interface.resolve_listen_host(name)
    except SetupError:
        return name  # which no card has


def _is_link_local(address: str) -> bool:
    return ipaddress.ip_address(address).is_link_local


def _leading_to_peers(addresses: list[str], by_loopback: bool) -> list[str]:
    if by_loopback:
        return [each for each in addresses if ipaddress.ip_address(each).is_loopback]
    return [each for each in addresses if interface.first_own([each])]


def _card(domain: str, addresses: list[str], settings: Settings) -> Card:
    if not addresses:
        return Card(domain)
    own = str(settings.advertise)
    address = min(addresses, key=lambda each: (each != own, (":" in each) != (":" in own)))
    for device in psutil.net_if_addrs().values():
        for each in device:
            if each.address == address and each.netmask:
                bits = int(ipaddress.ip_address(each.netmask)).bit_count()
                return Card(domain, address, str(ipaddress.ip_network((address, bits), False)))
    return Card(domain, address)


# The surest sign of belonging together comes first. Networks differ where racks are routed.
_LIKENESSES: Sequence[Callable[[Card], object]] = (
    lambda card: (card.network, card.domain),
    lambda card: card.network or card.domain,
    lambda card: card.domain,
    lambda card: None,
)


def match(cards_by_rank: Sequence[Sequence[Card]]) -> Iterator[list[Card | None]]:
    """Sets of one card for each rank. The last may have gaps, and then go by name alone."""
    left = [sorted(cards, key=lambda card: card.domain) for cards in cards_by_rank]
    for likeness in _LIKENESSES:
        for wanted in map(likeness, left[0].copy()):
            alike = [[card for card in cards if likeness(card) == wanted] for cards in left]
            if all(alike):
                yield [cards.pop(cards.index(x[0])) for cards, x in zip(left, alike, strict=True)]
    for domain in sorted({card.domain for cards in left for card in cards}):
        yield [next((card for card in cards if card.domain == domain), None) for cards in left]
