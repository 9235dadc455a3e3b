"""The machine's fast network cards, and whether the loaded libfabric reaches them."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rml.doctor.finding import Finding
from rml.providers.pyfabric.loading import VARIABLE, Library
from rml.providers.quirks import quirks_of

_SUBJECT = "RDMA hardware"
# Cards that only the provider of the same name drives. Any other hardware provider may stand in for
# verbs, as psm3 and opx do.
_OWN_KINDS = "cxi", "efa"
_SITE_S = f"load the site's module, or name its libfabric in {VARIABLE}"


class Card(NamedTuple):
    name: str
    kind: str
    active: bool


def present(classes: Path = Path("/sys/class")) -> list[Card]:
    cards = [Card(path.name, "cxi", True) for path in sorted(classes.glob("cxi/*"))]
    for path in sorted(classes.glob("infiniband/*")):
        driver = os.path.basename(os.path.realpath(path / "device/driver"))
        active = any("ACTIVE" in state.read_text() for state in path.glob("ports/*/state"))
        cards.append(Card(path.name, _kind(driver), active))
    return cards


def check(
    cards: list[Card], library: Library, working: list[str], usable: list[str]
) -> Iterator[Finding]:
    """A finding for each kind of card. `working` are the providers that rmld would use."""
    if not cards:
        yield Finding("ok", _SUBJECT, "none is present")
    slow = not any(quirks_of(name).hardware for name in working)
    for kind in dict.fromkeys(card.kind for card in cards):
        alike = [card for card in cards if card.kind == kind]
        names = ", ".join(card.name for card in alike)
        if used := _drivers_of(kind, working):
            yield Finding("ok", _SUBJECT, f"{names}, used through {used[0]}")
        else:
            cause, remedy = _why_idle(alike, library, usable)
            text = f"{names} present, but {cause}" + ", so traffic uses TCP" * slow
            yield Finding("warning", _SUBJECT, text, remedy)


def _why_idle(alike: list[Card], library: Library, usable: list[str]) -> tuple[str, str]:
    kind = alike[0].kind
    if not any(card.active for card in alike):
        return "no port is active", "check the cable and the subnet manager (`rdma link`)"
    if idle := _drivers_of(kind, usable):
        pointing = "--fabric-interface or --fabric-domain points rmld at the device"
        return f"{idle[0]} is not used", f"see the finding on {idle[0]}; {pointing}"
    remedy = f"use a libfabric that has the {kind} provider: {_SITE_S}"
    if library.origin == "bundled":
        return "the bundled libfabric cannot reach any card", remedy
    remedy += ". If this one has it, check the device's user-space driver and access to its files"
    if kind == "verbs":
        remedy += " (Debian: ibverbs-providers, /dev/infiniband), and give its interface an address"
    return f"{library.path} cannot reach it", remedy


def _drivers_of(kind: str, providers: list[str]) -> list[str]:
    return [name for name in providers if quirks_of(name).hardware and _kind(name) == kind]


def _kind(name: str) -> str:
    return name if name in _OWN_KINDS else "verbs"
