"""Findings about libfabric and its providers."""

import os
from collections.abc import Generator
from functools import partial

from rml.address import provider_name
from rml.doctor import cards, trials
from rml.doctor.child import Child
from rml.doctor.finding import Finding
from rml.errors import SetupError
from rml.providers.quirks import quirks_of
from rml.providers.request import FabricRequest

_SEE_LOG = "run `FI_LOG_LEVEL=warn rml-cli doctor` for libfabric's own account"


def check(request: FabricRequest) -> Generator[Finding, None, list[str]]:
    """Returns the providers that rmld would use."""
    seen = Child(partial(trials.look, request)).answer()
    if isinstance(seen, SetupError):
        remedy = seen.remedy or f"reinstall it, or {_SEE_LOG}"
        yield Finding("problem", "libfabric", seen.cause, remedy)
        return []
    yield Finding("ok", "libfabric", str(seen.library))
    yield _check_variables(request, seen)

    usable, named = seen.usable, [provider_name(name) for name in request.providers]
    tried = [name for name in usable if name in named or not _shy(name)]
    children = {name: Child(partial(trials.round_trip, name, request)) for name in tried}
    trips = {name: child.answer() for name, child in children.items()}
    for name, trip in trips.items():
        yield _judge_usable(name, trip, seen, name in named)
    for name in (name for name in usable if name not in tried):
        text = f"not tried, and opens only when named: {quirks_of(name).only_when_named}"
        yield Finding("note", f"provider {name}", text, f"to try it, give --provider '{name}'")
    absent = [name for name in named if name not in trips | seen.unusable]
    unusable = seen.unusable | dict.fromkeys(absent, "libfabric does not list it")
    for name, reason in unusable.items():
        yield _judge_unusable(name, reason, name in named)

    working = [n for n in tried if n not in seen.unused and isinstance(trips[n], trials.Trip)]
    if not working:
        remedy = "mend one of the providers above, or choose another with --provider"
        text = f"none works on {request.host}, so rmld cannot start"
        yield Finding("problem", "providers", text, remedy)
    yield from cards.check(cards.present(), seen.library, working, usable)
    return working


def _shy(name: str) -> bool:
    """A trial would open it on a card, where it may listen to the network."""
    quirks = quirks_of(name)
    return quirks.hardware and bool(quirks.only_when_named)


def _judge_usable(
    name: str, trip: trials.Trip | SetupError, seen: trials.Look, named: bool
) -> Finding:
    subject, unused = f"provider {name}", seen.unused.get(name)
    if isinstance(trip, SetupError):
        text = f"the round trip failed: {trip}"
        remedy = f"leave it out with --provider, or {_SEE_LOG}"
        return Finding("note" if unused else "problem", subject, text, remedy)
    result = f"round trip {trip.seconds * 1e6:.0f} us within this machine"
    if unused:
        remedy = f"to use it, give rmld --provider '{name}'"
        if name in seen.untrusted:
            remedy = f"where no stranger can reach it, give rmld --trusted-provider '{name}'"
        elif named or quirks_of(name).hardware:
            remedy += " and its --fabric-interface or --fabric-domain"
        text = f"works ({result}) but is not used: {unused}"
        return Finding("warning" if named else "note", subject, text, remedy)
    if not trip.rma:
        text = f"used, {result}; RMA is off, since it lacks it or its keys can be guessed"
        remedy = f"on a network that nobody else can read, give rmld --trusted-provider '{name}'"
        return Finding("note", subject, text, remedy)
    return Finding("ok", subject, f"used, {result}")


def _judge_unusable(name: str, reason: str | None, named: bool) -> Finding:
    subject, text = f"provider {name}", f"not usable: {reason}"
    if named:
        remedy = "remove it from the providers setting; `rml-cli providers` lists the choices"
        return Finding("problem", subject, text, remedy)
    return Finding("note", subject, text, "none is needed while another provider works")


def _check_variables(request: FabricRequest, seen: trials.Look) -> Finding:
    """Finds what each FI_* variable hides by asking again without it."""

    def hidden_by(variables: list[str]) -> set[str]:
        other = Child(partial(trials.look, request), without=variables).answer()
        return set() if isinstance(other, SetupError) else other.places - seen.places

    variables = sorted(name for name in os.environ if name.startswith("FI_"))
    if not variables:
        return Finding("ok", "FI_* variables", "none is set")
    if not (hidden := hidden_by(variables)):
        return Finding("ok", "FI_* variables", f"{', '.join(variables)} set, hiding no provider")
    culprits = variables
    if len(variables) > 1:
        culprits = [name for name in variables if hidden_by([name]) & hidden] or variables
    settings = ", ".join(f"{name}={os.environ[name]}" for name in culprits)
    text = f"{settings} hides {', '.join(sorted(hidden))}"
    remedy = f"unset {' '.join(culprits)}, and choose with rmld's --provider instead"
    return Finding("warning", "FI_* variables", text, remedy)
