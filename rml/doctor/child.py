"""The doctor's child process: a crash or a hang in libfabric ends only this.

It takes a job's name and a FabricRequest as JSON, and prints its answer as JSON.
"""

import json
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

from rml import limits
from rml.address import provider_name
from rml.errors import Error
from rml.providers.quirks import quirks_of
from rml.providers.request import FabricRequest

ROUNDS = 21
PATIENCE = 20.0  # seconds for all of them


def look(request: FabricRequest) -> dict[str, Any]:
    """The library, its providers, and what keeps rmld from using each one."""
    from rml.providers.inventory import survey
    from rml.providers.offers import Unusable, choose_site, usable_offers
    from rml.providers.pyfabric import library

    named, unused = [provider_name(name) for name in request.providers], {}
    for name, offers in usable_offers().items():
        try:
            if named and name not in named:
                raise Unusable("the providers setting does not name it")
            trusted = request.trusts(name)
            choose_site(offers, request.host, request.domain, named=bool(named), trusted=trusted)
        except Unusable as reason:
            unused[name] = str(reason)
    return {
        "version": library.version(),
        "path": library.path(),
        "entries": [asdict(entry) for entry in survey()],
        "unused": unused,
    }


def round_trip(request: FabricRequest) -> dict[str, Any]:
    """Sends frames from an endpoint to itself, so that nothing leaves this machine."""
    from rml.providers.endpoint import Endpoint
    from rml.providers.offers import choose_site, usable_offers

    (name,) = request.providers
    offers = usable_offers()[name]
    if quirks_of(name).hardware:  # it has no loopback, so its own address has to do
        hosts = [offer.host for offer in offers if offer.host]
        host = hosts[0] if hosts and request.host not in hosts else request.host
    else:
        host, request = "127.0.0.1", replace(request, domain=None)
    site = choose_site(offers, host, request.domain, named=True)
    deadline = time.monotonic() + PATIENCE
    arrived: list[bytes] = []

    with Endpoint(site, request) as endpoint:
        endpoint.on_frame = lambda frame: arrived.append(bytes(frame))
        itself = endpoint.destination(endpoint.address)

        def drive(done: Callable[[], object]) -> None:
            while not done():
                if time.monotonic() > deadline:
                    cause = itself.last_error or "no error was reported"
                    raise Error(f"nothing reached {endpoint.where} in {PATIENCE:.0f} s ({cause})")
                if endpoint.poll():
                    endpoint.dispatch()

        def bounce(frame: bytes) -> float:
            start = time.perf_counter()
            for _ in "there", "back":
                drive(lambda: endpoint.send(0, itself, [frame]))
                drive(lambda: arrived)
                if arrived.pop() != frame:
                    raise Error(f"a frame of {len(frame)} bytes arrived damaged")
            return time.perf_counter() - start

        bounce(os.urandom(limits.MAX_FRAME))
        seconds = statistics.median(bounce(os.urandom(64)) for _ in range(ROUNDS))
        return {"seconds": seconds, "rma": endpoint.rma}


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    job = {"look": look, "round_trip": round_trip}[sys.argv[1]]
    try:
        answer = job(FabricRequest(**json.loads(sys.argv[2])))
    except (Error, OSError) as error:
        answer = {"error": str(error)}
    print("\n" + json.dumps(answer))  # on a line of its own, whatever a provider has printed


if __name__ == "__main__":
    main()
