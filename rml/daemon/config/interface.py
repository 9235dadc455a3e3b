"""HOST:PORT as people write it, and the choice of the address that this node gives its peers."""

import contextlib
import ipaddress
import logging
import os
import re
import socket
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rml import limits
from rml.address import check_host, ip_version
from rml.errors import SetupError
from rml.providers.request import interfaces

DEFAULT_PORT = limits.CONTROL_PORT
_HOST = re.compile(r"[A-Za-z0-9_.:%-]{1,255}")
# Bridges and tunnels that lead to this host's own guests, and often have one address on all hosts.
_LOCAL_DEVICES = ("docker", "br-", "virbr", "cni", "flannel", "podman", "lxcbr", "lxdbr")

log = logging.getLogger("rml.interface")


def parse_host_port(text: str, default_port: int) -> tuple[str, int]:
    """Read HOST, HOST:PORT, [IPV6], [IPV6]:PORT or a bare IPv6 address."""
    host, port = text.strip(), str(default_port)
    if bracketed := re.fullmatch(r"\[(.*)\](?::(.*))?", host):
        host, port = bracketed[1], port if bracketed[2] is None else bracketed[2]
    elif host.count(":") == 1:
        host, port = host.split(":")
    if not _HOST.fullmatch(host) or (":" in host and not ip_version(host)):
        raise ValueError(f"bad address {text[:300]!r}: write HOST, HOST:PORT or [IPV6]:PORT")
    if not re.fullmatch(r"[0-9]{1,5}", port) or int(port) > 65535:
        raise ValueError(f"bad port in {text[:300]!r}: use a number from 0 to 65535")
    return check_host(host).lower() if "%" not in host else host, int(port)


def read_target(target: str) -> tuple[str, int]:
    """The host and port of a join target. @PATH reads an address file, and so may block."""
    if target.startswith("@"):
        with open(os.open(target[1:], os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
            target = (file.read(limits.ADDRESS_FILE_SIZE) or b"").decode("utf-8-sig", "replace")
    return parse_host_port(target, DEFAULT_PORT)


class Choice(NamedTuple):
    address: str
    reason: str
    guessed: bool = False  # nothing showed where the peers are


def choose(listen_host: str, advertise: str | None, hints: Sequence[str]) -> Choice:
    """The numeric address at which peers can reach this node.

    `advertise` is an address, a host name or an interface. `hints` are join targets or other hosts
    of the cluster; the route to them decides when `listen_host` is a wildcard.
    """
    choice = _advertised(advertise) if advertise else None
    choice = choice or _by_listener(listen_host, hints)
    advice = "; --advertise overrides this" if choice.guessed else ""
    log.info("peers will reach this node at %s: %s%s", choice.address, choice.reason, advice)
    return choice


def sole_address(
    advertise: str | None, hints: Sequence[str], name: str | None = None
) -> str | None:
    """The one address of this machine that its peers will dial, if that can be told.

    With `name` they dial that first, and the advertised address later.
    """
    advertised = _advertised(advertise) if advertise else None
    dialled = [advertised.address] if advertised else []
    if name or not advertised:
        named = _resolve(name) if name else []
        if named and not _is_own_name_on_loopback(name or "", named):
            dialled.append(_best(named))
        elif not (routed := _by_listener(everywhere(hints), hints)).guessed:
            dialled.append(routed.address)
        else:
            return None
    return dialled[0] if len(set(dialled)) == 1 and is_own(dialled[0]) else None


def everywhere(hints: Sequence[str]) -> str:
    """The wildcard to listen on: IPv4's, unless only IPv6 leads to other hosts."""
    ways = [source for _, source in _routes(hints, socket.AF_UNSPEC) if _is_outward(source)]
    if not hints:
        ways = list(filter(_is_outward, _real_addresses()))
    return "::" if ways and all(":" in way for way in ways) else "0.0.0.0"


def first_own(hosts: Sequence[str]) -> str | None:
    """The first by which other machines can dial this one."""
    own = {ipaddress.ip_address(each) for each in _real_addresses() if _is_outward(each)}
    for host in hosts:
        if not own.isdisjoint(map(ipaddress.ip_address, _resolve(host))):
            return host
    return None


def _real_addresses() -> list[str]:
    found = interfaces(running=True)
    return [address for device, address in found if not device.startswith(_LOCAL_DEVICES)]


def is_own(address: str) -> bool:
    """An advertised address may be that of a gateway in front of this machine."""
    return _is_loopback(address) or any(address == own for _, own in interfaces(running=True))


def check_advertised(advertise: str) -> None:
    _advertised(advertise)


def towards(targets: Sequence[str]) -> str | None:
    """The address from which this machine reaches `targets`, if any is known."""
    sources = [source for _, source in _routes(targets, socket.AF_UNSPEC)]
    return _best(sources) if sources else None


def resolve_listen_host(host: str) -> str:
    """The numeric address to listen on, for an address, a host name or an interface."""
    addresses = _addresses_of(host or "0.0.0.0")
    if not addresses:
        raise SetupError(
            f"cannot listen on {host}: it is no known host name or interface",
            "give one of this machine's addresses, or 0.0.0.0",
        )
    return "0.0.0.0" if _is_own_name_on_loopback(host, addresses) else _best(addresses)


def means_any_outward(host: str) -> bool:
    """Whether it is this machine's name, and that says nothing of where other hosts find it."""
    addresses = _addresses_of(host)
    return bool(addresses) and _is_own_name_on_loopback(host, addresses)


def _advertised(advertise: str) -> Choice | None:
    addresses = _addresses_of(advertise.strip("[]"))
    if not addresses or ipaddress.ip_address(_best(addresses)).is_unspecified:
        raise SetupError(
            f"cannot advertise {advertise}",
            "give an address, host name or interface of this machine that its peers can reach",
        )
    if _is_own_name_on_loopback(advertise, addresses):
        log.warning("not advertising %s: here that name means %s", advertise, addresses[0])
        return None
    return Choice(_best(addresses), f"--advertise names {advertise}")


def _by_listener(listen_host: str, hints: Sequence[str]) -> Choice:
    listening = ipaddress.ip_address(resolve_listen_host(listen_host))
    if not listening.is_unspecified:
        return Choice(str(listening), f"it listens on {listen_host}")
    # The IPv6 wildcard takes IPv4 too, but not the other way round.
    family = socket.AF_INET if listening.version == 4 else socket.AF_UNSPEC
    local = None
    for hint, source in _routes(hints, family):
        if not _is_loopback(source):
            return Choice(source, f"the route to {hint} starts there")
        # This host's own name, often in a list of all hosts, says nothing about the others.
        if not _is_own_name_on_loopback(hint, [source]):
            local = local or Choice(source, f"its peer {hint} is on this machine")
    return local or _guess(family)


def _is_own_name_on_loopback(host: str, addresses: Sequence[str]) -> bool:
    """Debian maps a machine's name to 127.0.1.1. Whoever gives that name does not mean loopback."""
    short = host.lower().partition(".")[0]
    return (
        short == socket.gethostname().lower().partition(".")[0] != "localhost"
        and not ip_version(host)
        and all(map(_is_loopback, addresses))
    )


def _routes(hints: Sequence[str], family: int) -> Iterator[tuple[str, str]]:
    """Each hint's host, with the address from which this machine would reach it."""
    for hint in hints[: limits.ROUTE_HINTS]:
        try:
            host, _ = read_target(hint)
        except (OSError, ValueError):
            continue  # an address file that is not there yet; joining reports it
        for address in _resolve(host, family):
            if source := _source_towards(address):
                yield host, source


def _guess(family: int) -> Choice:
    """With no peer to go by: the host name's address, the default route, any real interface."""
    devices = {
        address: device
        for device, address in interfaces(running=True)
        if _is_outward(address) and (family != socket.AF_INET or ":" not in address)
    }
    real = [address for address in _real_addresses() if address in devices]
    name = socket.gethostname()
    if named := [address for address in _resolve(name, family) if address in real]:
        return Choice(_best(named), f"the host name {name} has that address", guessed=True)
    # Addresses reserved for documentation: only a default route leads there.
    for afar in ("203.0.113.1", "2001:db8:ffff::1"):
        if (source := _source_towards(afar)) and source in devices:
            return Choice(source, "the default route starts there", guessed=True)
    if candidates := real or list(devices):
        address = _best(candidates)
        return Choice(address, f"it is the address of {devices[address]}", guessed=True)
    return Choice("127.0.0.1", "this machine has no other", guessed=True)


def _addresses_of(text: str) -> list[str]:
    if ip_version(text):
        return [text]
    on_device = [address for device, address in interfaces(running=True) if device == text]
    return on_device or _resolve(text)


def _source_towards(address: str) -> str | None:
    """Ask the routing table. Connecting a datagram socket sends nothing."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with contextlib.suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect((address, DEFAULT_PORT))
        return str(probe.getsockname()[0])
    return None


def _resolve(host: str, family: int = socket.AF_UNSPEC) -> list[str]:
    try:
        found = socket.getaddrinfo(host, None, family, socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return []
    return [str(sockaddr[0]) for *_, sockaddr in found]


def _best(addresses: Sequence[str]) -> str:
    """An outward address before any other, and IPv4, which every provider takes, before IPv6."""
    return min(addresses, key=lambda address: (not _is_outward(address), ":" in address))


def _is_outward(address: str) -> bool:
    parsed = ipaddress.ip_address(address)
    return not (parsed.is_loopback or parsed.is_link_local)


def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback
