"""Opens an endpoint on every provider and card that the daemon is to use."""

import difflib
import logging
from collections.abc import Sequence

from rml.address import provider_name
from rml.errors import Error, SetupError
from rml.limits import MAX_ENDPOINTS
from rml.providers.endpoint import Endpoint
from rml.providers.offers import Site, Unusable, choose_site, usable_offers, why_not_by_default
from rml.providers.pyfabric.info import Info
from rml.providers.quirks import known_names, quirks_of
from rml.providers.reasons import all_names, why_unusable
from rml.providers.request import FabricRequest

log = logging.getLogger(__name__)


def open_endpoints(request: FabricRequest) -> list[Endpoint]:
    """Best first. A provider or a card that fails is logged, and the rest go on."""
    hosts = request.source_addresses()
    offers = usable_offers()
    named = list(dict.fromkeys(map(provider_name, request.providers)))
    _check_names([*named, *request.trusted], request.domains, offers)

    endpoints: dict[Site, Endpoint] = {}
    failures = []
    for name in named or offers:
        trusted, cards = request.trusts(name), places(offers.get(name, []), hosts, request.domains)
        for host, domain in cards:
            try:
                if name not in offers:
                    raise Unusable(why_unusable(name))
                site = choose_site(offers[name], host, domain, named=bool(named), trusted=trusted)
                if site in endpoints:  # without IP addresses, every interface leads to the same
                    continue
                if len(endpoints) == MAX_ENDPOINTS:
                    raise Unusable(f"a daemon opens at most {MAX_ENDPOINTS} endpoints")
                endpoints[site] = Endpoint(site, request)
            except (Error, OSError) as error:
                quirks = quirks_of(name)
                expected = not named and (why_not_by_default(name, trusted) or quirks.never)
                # Whoever has such a card should learn why it lies idle.
                quiet = logging.INFO if quirks.hardware else logging.DEBUG
                level = quiet if expected else logging.WARNING
                place = f" on {domain or host}" if len(cards) > 1 else ""
                log.log(level, "provider %s is not used%s: %s", name, place, error)
                if not expected:
                    failures.append(f"{name}{place}: {error}")
    if not endpoints:
        causes = "; ".join(failures) or f"tcp: {why_unusable('tcp')}"
        raise SetupError(
            f"no libfabric provider opens on {' or '.join(hosts)} ({causes}): "
            "`rml-cli doctor` gives remedies"
        )
    return list(endpoints.values())


def places(
    offers: list[Info], hosts: Sequence[str], domains: Sequence[str]
) -> list[tuple[str, str | None]]:
    """A provider's cards, as hosts and domains: the named domains that it has, else the hosts."""
    there = {(offer.host, offer.domain) for offer in offers}
    return [
        (next((host for host in hosts if (host, domain) in there), hosts[0]), domain)
        for domain in domains
        if any(domain == its for _, its in there)
    ] or [(host, None) for host in hosts]


def check_choice(named: Sequence[str], trusted: Sequence[str], domains: Sequence[str]) -> None:
    """Finds what it can without opening anything."""
    offers, names = usable_offers(), list(map(provider_name, named))
    _check_names([*names, *trusted], domains, offers)
    if names and not offers.keys() & names:
        causes = "; ".join(f"{name}: {why_unusable(name)}" for name in names)
        raise SetupError(f"no named provider is usable ({causes})", "see `rml-cli providers`")


def _check_names(
    providers: list[str], wanted: Sequence[str], offers: dict[str, list[Info]]
) -> None:
    for name in map(provider_name, providers):
        if name not in offers and name not in known_names() and name not in all_names():
            nearest = difflib.get_close_matches(name, offers, n=1)
            guess = f" (did you mean {nearest[0]}?)" if nearest else ""
            raise SetupError(
                f"unknown provider {name!r}{guess}: this machine has {', '.join(offers) or 'none'}",
                "see `rml-cli providers`",
            )
    domains = sorted({offer.domain for group in offers.values() for offer in group})
    for domain in wanted:
        if domain not in domains:
            raise SetupError(
                f"no provider has the domain {domain!r}",
                f"set --fabric-domain to one of {', '.join(domains)}",
            )
