"""Opens an endpoint on every provider that the daemon is to use."""

import difflib
import logging
from collections.abc import Sequence

from rml.address import provider_name
from rml.errors import Error, SetupError
from rml.providers.endpoint import Endpoint
from rml.providers.offers import Unusable, choose_site, usable_offers, why_not_by_default
from rml.providers.pyfabric.info import Info
from rml.providers.quirks import known_names, quirks_of
from rml.providers.reasons import all_names, why_unusable
from rml.providers.request import FabricRequest

log = logging.getLogger(__name__)


def open_endpoints(request: FabricRequest) -> list[Endpoint]:
    """Best first. A provider that fails is logged, and the rest go on."""
    host = request.source_address()
    offers = usable_offers()
    named = list(dict.fromkeys(map(provider_name, request.providers)))
    _check_names([*named, *request.trusted], request.domain, offers)

    endpoints, failures = [], []
    for name in named or offers:
        trusted = request.trusts(name)
        try:
            if name not in offers:
                raise Unusable(why_unusable(name))
            site = choose_site(
                offers[name], host, request.domain, named=bool(named), trusted=trusted
            )
            endpoints.append(Endpoint(site, request))
        except (Error, OSError) as error:
            quirks = quirks_of(name)
            expected = not named and (why_not_by_default(name, trusted) or quirks.never)
            # Whoever has such a card should learn why it lies idle.
            quiet = logging.INFO if quirks.hardware else logging.DEBUG
            level = quiet if expected else logging.WARNING
            log.log(level, "provider %s is not used: %s", name, error)
            if not expected:
                failures.append(f"{name}: {error}")
    if not endpoints:
        causes = "; ".join(failures) or f"tcp: {why_unusable('tcp')}"
        raise SetupError(
            f"no libfabric provider opens on {host} ({causes}): `rml-cli doctor` gives remedies"
        )
    return endpoints


def check_choice(named: Sequence[str], trusted: Sequence[str], domain: str | None) -> None:
    """Finds what it can without opening anything."""
    offers, names = usable_offers(), list(map(provider_name, named))
    _check_names([*names, *trusted], domain, offers)
    if names and not offers.keys() & names:
        causes = "; ".join(f"{name}: {why_unusable(name)}" for name in names)
        raise SetupError(f"no named provider is usable ({causes})", "see `rml-cli providers`")


def _check_names(providers: list[str], domain: str | None, offers: dict[str, list[Info]]) -> None:
    for name in map(provider_name, providers):
        if name not in offers and name not in known_names() and name not in all_names():
            nearest = difflib.get_close_matches(name, offers, n=1)
            guess = f" (did you mean {nearest[0]}?)" if nearest else ""
            raise SetupError(
                f"unknown provider {name!r}{guess}: this machine has {', '.join(offers) or 'none'}",
                "see `rml-cli providers`",
            )
    domains = sorted({offer.domain for group in offers.values() for offer in group})
    if domain is not None and domain not in domains:
        raise SetupError(
            f"no provider has the domain {domain!r}",
            f"set --fabric-domain to one of {', '.join(domains)}",
        )
