"""What rml needs of a provider, and the choice of a place for its endpoint."""

import ipaddress
import os
import secrets
from dataclasses import dataclass, replace
from pathlib import Path

from rml.address import provider_name
from rml.errors import Error
from rml.limits import MAX_FRAME
from rml.providers.pyfabric import library
from rml.providers.pyfabric.info import Capability, Hints, Info, MemoryMode, get_info
from rml.providers.quirks import Quirks, quirks_of, set_environment
from rml.providers.request import interface_of

REQUIRED = Hints(
    reliable_datagrams=True,
    capabilities=Capability.MSG | Capability.MULTI_RECV,
    any_mode=False,
    memory_modes=sum(MemoryMode),
    single_threaded=True,
    managed_queues=True,
)


class Unusable(Error):
    """A provider cannot be used as asked. The text is the reason."""


def ask(hints: Hints, source: str | None = None, port: int | None = None) -> list[Info]:
    """The offers of exactly the named provider: libfabric also returns layers on top of it."""
    set_environment()
    offers = get_info(hints, source, port)
    return [offer for offer in offers if hints.provider in (None, offer.provider)]


def usable_offers() -> dict[str, list[Info]]:
    """The offers that meet our requirements by canonical name, best provider first."""
    found: dict[str, list[Info]] = {}
    for offer in sorted(ask(REQUIRED), key=lambda offer: quirks_of(offer.provider).rank):
        found.setdefault(provider_name(offer.provider), []).append(offer)
    return found


def version() -> tuple[int, ...]:
    return tuple(map(int, library.version().split(".")))


def why_not_by_default(provider: str, trusted: bool = False) -> str | None:
    """Why it opens only when named, if so. `trusted` says that no stranger can reach it."""
    quirks = quirks_of(provider)
    if quirks.only_when_named:
        return f"opens only when named with --provider: {quirks.only_when_named}"
    if quirks.overruns_from and version() >= quirks.overruns_from and not trusted:
        return (
            "opens only when named with --provider or --trusted-provider: on libfabric "
            f"{library.version()} a stranger's oversized message overwrites the daemon's memory"
        )
    return None


def disqualification(offer: Info) -> str | None:
    """Why an offer that meets our requirements is of no use all the same."""
    if reason := quirks_of(offer.provider).never:
        return reason
    if offer.max_message < MAX_FRAME:
        return f"its largest message is {offer.max_message} bytes, and frames need {MAX_FRAME}"
    return None


@dataclass(frozen=True)
class Site:
    """A provider, and the domain and address at which its endpoints open."""

    hints: Hints
    quirks: Quirks
    domain: str | None = None
    host: str | None = None  # None if it does not use IP addresses

    def offer(self, port: int = 0) -> Info | None:
        if self.quirks.one_host:  # a fresh name, so that nothing left by a killed daemon matters
            offers = ask(self.hints, f"rml-{os.getpid()}-{secrets.token_hex(4)}")
        else:
            offers = ask(self.hints, self.host, port if self.host else None)
        fitting = (o for o in offers if o.host == self.host and self.domain in (None, o.domain))
        return next(fitting, None)

    def scope(self, info: Info) -> str:
        """Equal on two nodes if their endpoints speak the same kind of address."""
        if self.quirks.one_host:
            boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
            return f"{boot}/{os.stat('/dev/shm').st_dev}/{library.version()}"
        if self.host:
            return "ipv6" if ":" in self.host else "ipv4"
        return info.address_format()


def _memory_modes(quirks: Quirks) -> int:
    modes = set(MemoryMode)
    if not quirks.safe_virtual_addresses:
        modes.remove(MemoryMode.VIRT_ADDR)
    if quirks.takes_our_keys:
        modes.remove(MemoryMode.PROV_KEY)
    return sum(modes)


def choose_site(
    offers: list[Info], host: str, domain: str | None, *, named: bool, trusted: bool = False
) -> Site:
    """Where the provider that made `offers` opens: on `domain` if it has it, else on `host`."""
    provider, quirks = offers[0].provider, quirks_of(offers[0].provider)
    if quirks.never:
        raise Unusable(quirks.never)
    if not named and (reason := why_not_by_default(provider, trusted)):
        raise Unusable(reason)

    hints = replace(REQUIRED, provider=provider, memory_modes=_memory_modes(quirks))
    in_domain = [offer for offer in offers if offer.domain == domain]
    site = Site(hints, quirks, domain if in_domain else None)
    if hosts := [offer.host for offer in in_domain if offer.host]:
        site = replace(site, host=host if host in hosts else hosts[0])
    elif any(offer.uses_ip for offer in offers):
        site = replace(site, host=host)
    elif not (named or in_domain) and ipaddress.ip_address(host).is_loopback:
        raise Unusable(f"it reaches beyond this machine, and the fabric is to stay on {host}")
    elif not in_domain and (interface := interface_of(host)) in {o.domain for o in offers}:
        site = replace(site, domain=interface)  # left to itself, psm3 takes the first card

    with_rma = replace(hints, capabilities=hints.capabilities | Capability.RMA)
    for candidate in replace(site, hints=with_rma), site:
        if offer := candidate.offer():
            if reason := disqualification(offer):
                raise Unusable(reason)
            return candidate
    places = ", ".join(dict.fromkeys(f"{o.domain} {o.host or ''}".strip() for o in offers))
    raise Unusable(
        f"it is not available on {host}, only on {places}: "
        "choose one with --fabric-interface or --fabric-domain"
    )
