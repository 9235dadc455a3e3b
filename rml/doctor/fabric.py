"""Findings about libfabric and its providers."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from typing import Any

from rml.address import provider_name
from rml.daemon.config.settings import Settings
from rml.doctor import machine
from rml.doctor.finding import Finding
from rml.providers.quirks import quirks_of
from rml.providers.request import FabricRequest

CHILD_TIMEOUT = 60.0
_SEE_LOG = "run `FI_LOG_LEVEL=warn rml-cli doctor` for libfabric's own account"

Answer = dict[str, Any]


def check(settings: Settings, host: str) -> Generator[Finding, None, list[str]]:
    """Returns the providers that rmld would use."""
    request = FabricRequest(
        host,
        settings.providers,
        domain=settings.fabric_domain,
        trusted=settings.trusted_providers,
        receive_buffers=settings.receive_buffers,
        receive_buffer_size=settings.receive_buffer_size,
    )
    seen = _in_child("look", request)
    if "error" in seen:
        yield Finding("problem", "libfabric", seen["error"], f"reinstall it, or {_SEE_LOG}")
        return []
    yield Finding("ok", "libfabric", f"version {seen['version']}, {seen['path']}")
    yield from _check_variables(request, seen)

    usable, named = _usable(seen), [provider_name(name) for name in settings.providers]
    tried = [name for name in usable if name in named or not _shy(name)]
    with ThreadPoolExecutor(2) as pool:
        jobs = [replace(request, providers=(name,)) for name in tried]
        trips = dict(zip(tried, pool.map(lambda j: _in_child("round_trip", j), jobs), strict=True))
    for name, trip in trips.items():
        yield _judge_usable(name, trip, seen["unused"].get(name), name in named)
    for name in (name for name in usable if name not in tried):
        text = f"not tried, and opens only when named: {quirks_of(name).only_when_named}"
        yield Finding("note", f"provider {name}", text, f"to try it, give --provider '{name}'")
    reasons = {e["provider"]: e["reason"] for e in seen["entries"] if e["provider"] not in usable}
    reasons |= {name: "libfabric does not list it" for name in named if name not in trips | reasons}
    for name, reason in reasons.items():
        yield _judge_unusable(name, reason, name in named)

    working = [name for name in tried if name not in seen["unused"] and "error" not in trips[name]]
    if not working:
        remedy = "mend one of the providers above, or choose another with --provider"
        yield Finding("problem", "providers", f"none works on {host}, so rmld cannot start", remedy)
    yield from check_hardware(machine.rdma_devices(), working, usable)
    return working


def _shy(name: str) -> bool:
    """A trial would open it on a card, where it may listen to the network."""
    quirks = quirks_of(name)
    return quirks.hardware and bool(quirks.only_when_named)


def check_hardware(
    devices: list[machine.Device], working: list[str], usable: list[str]
) -> Iterator[Finding]:
    """RDMA devices that are present while traffic would fall back to TCP."""
    if not devices:
        yield Finding("ok", "RDMA hardware", "none is present")
        return
    names = ", ".join(device.name for device in devices)
    if fast := [name for name in working if quirks_of(name).hardware]:
        yield Finding("ok", "RDMA hardware", f"{names}, used through {fast[0]}")
        return
    if not any(device.active for device in devices):
        remedy = "no port is active: check the cable and the subnet manager (`rdma link`)"
    elif idle := [name for name in usable if quirks_of(name).hardware]:
        remedy = (
            f"see the finding on {idle[0]}; --fabric-interface or --fabric-domain points rmld "
            "at the device"
        )
    else:
        remedy = (
            "install the device's user-space driver (Debian: ibverbs-providers) and a libfabric "
            "built for it, give its interface an IP address, and check access to /dev/infiniband"
        )
    yield Finding("warning", "RDMA hardware", f"{names} present, but traffic uses TCP", remedy)


def _judge_usable(name: str, trip: Answer, unused: str | None, named: bool) -> Finding:
    subject = f"provider {name}"
    if "error" in trip:
        text = f"the round trip failed: {trip['error']}"
        remedy = f"leave it out with --provider, or {_SEE_LOG}"
        return Finding("note" if unused else "problem", subject, text, remedy)
    result = f"round trip {trip['seconds'] * 1e6:.0f} us within this machine"
    if unused:
        remedy = f"to use it, give rmld --provider '{name}'"
        if "--trusted-provider" in unused:
            remedy = f"where no stranger can reach it, give rmld --trusted-provider '{name}'"
        elif named or quirks_of(name).hardware:
            remedy += " and its --fabric-interface or --fabric-domain"
        text = f"works ({result}) but is not used: {unused}"
        return Finding("warning" if named else "note", subject, text, remedy)
    if not trip["rma"]:
        text = f"used, {result}; RMA is off, since it lacks it or its keys can be guessed"
        remedy = f"on a network that nobody else can read, give rmld --trusted-provider '{name}'"
        return Finding("note", subject, text, remedy)
    return Finding("ok", subject, f"used, {result}")


def _judge_unusable(name: str, reason: str, named: bool) -> Finding:
    subject, text = f"provider {name}", f"not usable: {reason}"
    if named:
        remedy = "remove it from the providers setting; `rml-cli providers` lists the choices"
        return Finding("problem", subject, text, remedy)
    return Finding("note", subject, text, "none is needed while another provider works")


def _check_variables(request: FabricRequest, seen: Answer) -> Iterator[Finding]:
    """Finds what each FI_* variable hides by asking again without it."""
    variables = sorted(name for name in os.environ if name.startswith("FI_"))
    if not variables:
        yield Finding("ok", "FI_* variables", "none is set")
        return
    if not (hidden := _offered(_in_child("look", request, variables)) - _offered(seen)):
        yield Finding("ok", "FI_* variables", f"{', '.join(variables)} set, hiding no provider")
        return
    culprits = variables
    if len(variables) > 1:
        alone = [v for v in variables if _offered(_in_child("look", request, [v])) & hidden]
        culprits = alone or variables
    settings = ", ".join(f"{name}={os.environ[name]}" for name in culprits)
    text = f"{settings} hides {', '.join(sorted(hidden))}"
    remedy = f"unset {' '.join(culprits)}, and choose with rmld's --provider instead"
    yield Finding("warning", "FI_* variables", text, remedy)


def _usable(seen: Answer) -> list[str]:
    return list(dict.fromkeys(entry["provider"] for entry in seen["entries"] if entry["usable"]))


def _offered(seen: Answer) -> set[str]:
    entries = [entry for entry in seen.get("entries", []) if entry["usable"]]
    return {f"{entry['provider']} on {entry['domain']}" for entry in entries}


def _in_child(job: str, request: FabricRequest, without: list[str] | None = None) -> Answer:
    command = [sys.executable, "-P", "-m", "rml.doctor.child", job, json.dumps(asdict(request))]
    environment = {name: value for name, value in os.environ.items() if name not in (without or ())}
    try:
        child = subprocess.run(
            command, env=environment, stdout=subprocess.PIPE, timeout=CHILD_TIMEOUT
        )
    except subprocess.TimeoutExpired:
        return {"error": f"it hung for {CHILD_TIMEOUT:.0f} s"}
    if child.returncode < 0:
        return {"error": f"it crashed ({signal.strsignal(-child.returncode)})"}
    answers = [line for line in child.stdout.splitlines() if line.startswith(b'{"')]
    if child.returncode or not answers:
        return {"error": f"it ended its process with status {child.returncode}"}
    return dict(json.loads(answers[-1]))
