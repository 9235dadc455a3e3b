"""A host list names hosts as they are dialled, which need not be as their nodes are named."""

import socket
from collections.abc import Sequence

from rml import limits
from rml.address import ip_version
from rml.daemon.config import interface


def own_entry(hosts: Sequence[str], name: str, listen: tuple[str, int] | None) -> str | None:
    """The one that is this host, whose node is called `name`."""
    for known in (name, listen[0] if listen else name):
        if known in hosts:
            return known
    stems = {_stem(name), _stem(socket.gethostname().lower())}
    names = [host for host in hosts if not ip_version(host)]
    namesakes = [host for host in names if _stem(host) in stems]
    # Each name may cost a DNS time-out, so only the likeliest are looked up: n1-ib, for n1.
    names.sort(key=lambda host: (_stem(host) not in stems, not any(s in host for s in stems)))
    addresses = [host for host in hosts if ip_version(host)]
    found = interface.first_own([*addresses, *names[: limits.ROUTE_HINTS]])
    return found or next(iter(namesakes), None)


def node_names(hosts: Sequence[str], own: str | None, name: str) -> list[str]:
    """Those that can be told. Other nodes are taken to differ from their entries as ours does."""
    if own == name and ip_version(name):
        return [host for host in hosts if ip_version(host)]
    names = [host for host in hosts if not ip_version(host) and host != "localhost"]
    if own is None or own == name:
        return _once_each(names, name)
    if _stem(own) != _stem(name):
        return []
    theirs, ours = (text.removeprefix(_stem(name)) for text in (own, name))  # the domains
    return [_stem(host) + ours for host in names if host == _stem(host) + theirs]


def _once_each(names: list[str], name: str) -> list[str]:
    """Of a host that is listed by its short name and its long one, the kind that ours is."""
    short = {host for host in names if "." not in host}
    if "." not in name:
        return [host for host in names if host in short or _stem(host) not in short]
    twice = {_stem(host) for host in names if host not in short}
    return [host for host in names if host not in twice]


def _stem(host: str) -> str:
    return host if ip_version(host) else host.partition(".")[0]
