"""Why a provider is not usable, found by relaxing our requirements one at a time."""

import os
from dataclasses import replace
from typing import Any

from rml.address import provider_name
from rml.providers.offers import REQUIRED, ask
from rml.providers.pyfabric.info import Capability, Hints, Info, installed_providers

# Each is a change to the hints, and what it means if the provider then answers.
_RELAXATIONS: list[tuple[dict[str, Any], str]] = [
    ({"capabilities": Capability.MSG}, "it has no multi-receive buffers (FI_MULTI_RECV)"),
    ({"reliable_datagrams": False}, "it has no reliable datagram endpoints (FI_EP_RDM)"),
    ({"any_mode": True}, "it demands modes that rml lacks ({modes})"),
    ({"memory_modes": None}, "it demands memory registration that rml lacks ({memory_modes})"),
    ({"single_threaded": False}, "it refuses FI_THREAD_DOMAIN with manual progress"),
    ({"managed_queues": False}, "it does not guard its queues against overrun (FI_RM_ENABLED)"),
    ({"capabilities": 0}, "it has no untagged messages (FI_MSG)"),
]
_NOT_TRANSPORTS = ("ofi_", "off_")  # layers, hooks and offloads


def all_names() -> dict[str, str]:
    """Every provider in the library, usable or not: libfabric's name by canonical name."""
    names = [offer.provider for offer in ask(Hints())]
    cores = {name.split(";")[0] for name in names}
    idle = [
        n for n in installed_providers() if n not in cores and not n.startswith(_NOT_TRANSPORTS)
    ]
    return {provider_name(name): name for name in [*idle, *sorted(set(names), reverse=True)]}


def why_unusable(name: str) -> str:
    """For a provider, by canonical name, that makes no offer which meets our requirements."""
    provider = all_names().get(name)
    if provider and ask(Hints(provider=provider)):
        return _unmet_requirements(provider)
    if selection := os.environ.get("FI_PROVIDER"):
        return f"libfabric offers none with FI_PROVIDER={selection}: unset that variable"
    if provider:
        return "it finds nothing to run on: no device, or none that is set up"
    return "libfabric does not list it: it has no device here, or was left out of the build"


def _unmet_requirements(provider: str) -> str:
    strict = replace(REQUIRED, provider=provider)
    for change, meaning in _RELAXATIONS:
        if offers := ask(replace(strict, **change)):
            return _fill(meaning, offers[0])

    # More than one is unmet: start from nothing, and keep each requirement that it can meet.
    hints, unmet = Hints(provider=provider), []
    for change, meaning in reversed(_RELAXATIONS):
        (field,) = change
        value: Any = Capability.MSG if change == {"capabilities": 0} else getattr(strict, field)
        tighter = replace(hints, **{field: value})
        if ask(tighter):
            hints = tighter
        else:
            unmet.append(_fill(meaning, ask(hints)[0]))
    return "; ".join(reversed(unmet))


def _fill(meaning: str, offer: Info) -> str:
    return meaning.format(
        modes=", ".join(offer.modes()), memory_modes=", ".join(offer.memory_modes())
    )
