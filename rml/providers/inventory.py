"""What libfabric offers on this machine, and what rml makes of it. Nothing is opened."""

from dataclasses import dataclass, field, replace
from typing import Any

from rml.providers.offers import REQUIRED, ask, disqualification, usable_offers, why_not_by_default
from rml.providers.pyfabric.info import Capability, Hints, Info
from rml.providers.quirks import quirks_of
from rml.providers.reasons import all_names, why_unusable


@dataclass(frozen=True)
class Entry:
    """A provider on one domain."""

    provider: str
    domain: str | None
    usable: bool
    reason: str | None  # why it is not usable
    default: bool = False  # opened without being named
    note: str | None = None  # why not, if it is usable
    transport: str | None = None
    addresses: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)


def survey() -> list[Entry]:
    """The usable ones come first, best first."""
    offers, entries = usable_offers(), []
    for name, group in offers.items():
        for domain in dict.fromkeys(offer.domain for offer in group):
            entries.append(_describe(name, [each for each in group if each.domain == domain]))
    names = all_names()
    # Plain TCP is what everyone expects, so its absence needs explaining too.
    for name in sorted({*names, "tcp"} - set(offers)):
        loose = ask(Hints(provider=names[name])) if name in names else []
        details = _details(loose[0]) if loose else {}
        entries.append(Entry(name, None, False, why_unusable(name), details=details))
    return sorted(entries, key=lambda entry: not entry.usable)


def _describe(name: str, offers: list[Info]) -> Entry:
    provider, domain = offers[0].provider, offers[0].domain
    quirks, reason = quirks_of(provider), disqualification(offers[0])
    hints = replace(REQUIRED, provider=provider)
    hints = replace(hints, capabilities=hints.capabilities | Capability.RMA)
    fullest = next((each for each in ask(hints) if each.domain == domain), offers[0])
    note = why_not_by_default(provider)
    return Entry(
        provider=name,
        domain=domain,
        usable=reason is None,
        reason=reason,
        default=reason is None and note is None,
        note=note,
        transport=quirks.transport,
        addresses=list(dict.fromkeys(offer.host for offer in offers if offer.host)),
        details=_details(fullest) | {"waiting": "descriptor" if quirks.waitable else "polling"},
    )


def _details(offer: Info) -> dict[str, Any]:
    return {
        "libfabric_name": offer.provider,
        "fabric": offer.fabric,
        "capabilities": offer.capabilities(),
        "modes": offer.modes(),
        "memory_registration": offer.memory_modes(),
        "key_size": offer.key_size,
        "largest_message": offer.max_message,
        "inject_size": offer.inject_size,
        "transmit_depth": offer.transmit_depth,
        "receive_depth": offer.receive_depth,
    }
