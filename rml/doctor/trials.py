"""What the doctor asks of libfabric. Each of these loads it, and so runs in a child."""

import os
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from rml import limits
from rml.address import provider_name
from rml.errors import Error
from rml.providers.pyfabric.loading import Library
from rml.providers.quirks import quirks_of
from rml.providers.request import FabricRequest

ROUNDS = 21


class Look(NamedTuple):
    library: Library
    usable: list[str]  # best first
    places: set[str]  # each of those on each of its domains
    unusable: dict[str, str | None]  # with the reasons
    unused: dict[str, str]  # why rmld would pass a usable one over
    untrusted: list[str]  # those that only --trusted-provider is lacking for


class Trip(NamedTuple):
    seconds: float
    rma: bool


def look(request: FabricRequest) -> Look:
    from rml.providers import discovery
    from rml.providers.inventory import survey
    from rml.providers.offers import Unusable, choose_site, usable_offers, why_not_by_default
    from rml.providers.pyfabric import library

    named, unused, untrusted = [provider_name(name) for name in request.providers], {}, []
    for name, offers in usable_offers().items():
        trusted = request.trusts(name)
        try:
            if named and name not in named:
                raise Unusable("the providers setting does not name it")
            host, domain = discovery.places(offers, [request.host], request.domains)[0]
            choose_site(offers, host, domain, named=bool(named), trusted=trusted)
        except Unusable as reason:
            unused[name] = str(reason)
        if not named and why_not_by_default(name, trusted) and not why_not_by_default(name, True):
            untrusted.append(name)
    entries = survey()
    usable = list(dict.fromkeys(each.provider for each in entries if each.usable))
    places = {f"{each.provider} on {each.domain}" for each in entries if each.usable}
    unusable = {each.provider: each.reason for each in entries if each.provider not in usable}
    return Look(library.LOADED, usable, places, unusable, unused, untrusted)


def round_trip(name: str, request: FabricRequest) -> Trip:
    """Sends frames from an endpoint to itself, so that nothing leaves this machine."""
    from rml.fragment.codec import Sink
    from rml.providers.discovery import places
    from rml.providers.endpoint import Endpoint
    from rml.providers.offers import choose_site, usable_offers

    offers = usable_offers()[name]
    if quirks_of(name).hardware:  # it has no loopback, so its own address has to do
        hosts = [offer.host for offer in offers if offer.host]
        host = hosts[0] if hosts and request.host not in hosts else request.host
    else:
        host, request = "127.0.0.1", replace(request, domains=())
    site = choose_site(offers, *places(offers, [host], request.domains)[0], named=True)
    patience = limits.DOCTOR_TRIAL_TIMEOUT
    deadline = time.monotonic() + patience
    arrived: list[bytes] = []

    with Endpoint(site, replace(request, ports=None)) as endpoint:
        endpoint.deliver_to(Sink(arrived.append))
        itself = endpoint.destination(endpoint.address)

        def drive(done: Callable[[], object]) -> None:
            while not done():
                if time.monotonic() > deadline:
                    cause = itself.last_error or "no error was reported"
                    raise Error(f"nothing reached {endpoint.where} in {patience:.0f} s ({cause})")
                if endpoint.poll():
                    endpoint.dispatch()

        def bounce(frame: bytes) -> float:
            start = time.perf_counter()
            for _ in "there", "back":
                drive(lambda: endpoint.send(0, itself, frame))
                drive(lambda: arrived)
                if arrived.pop() != frame:
                    raise Error(f"a frame of {len(frame)} bytes arrived damaged")
            return time.perf_counter() - start

        bounce(os.urandom(limits.MAX_FRAME))
        seconds = statistics.median(bounce(os.urandom(64)) for _ in range(ROUNDS))
        return Trip(seconds, endpoint.rma)
