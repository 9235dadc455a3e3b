"""Findings about the machine itself: its interface, limits, key file and socket."""

import ipaddress
import os
import resource
import stat
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import rml
from rml.bootstrap import default_node_name
from rml.daemon.config import interface, keyfile
from rml.daemon.config.placement import listed_hosts, listen_address
from rml.daemon.config.settings import Settings
from rml.daemon.control import plane
from rml.doctor.finding import Finding, from_error
from rml.errors import Error, SetupError
from rml.limits import DOCTOR_ANSWER_TIMEOUT, MIB

LOOPBACK = "127.0.0.1"
DESCRIPTORS_FOR_PEERS = 512


def check_interface(settings: Settings) -> tuple[str, Finding]:
    """The address that the fabric would open on; loopback if the settings give none that works."""
    try:
        name = settings.node or default_node_name(os.environ)
        host, _ = listen_address(settings, name, listed_hosts(settings))
        host = interface.choose(host, settings.advertise, settings.join).address
        host = settings.fabric_request(host).source_addresses()[0]
    except SetupError as error:
        return LOOPBACK, from_error("interface", error)
    if ipaddress.ip_address(host).is_loopback:
        text = f"{host}, so rmld serves this machine alone"
        remedy = "for a cluster, set --listen to an address of this node, or use a launcher"
        return host, Finding("note", "interface", text, remedy)
    return host, Finding("ok", "interface", host)


def check_ports(settings: Settings, fabric_host: str, providers: int) -> Iterator[Finding]:
    for flag, where in ("--listen", settings.listen), ("--metrics", settings.metrics):
        if where and (error := _obstacle(*where, flag)):
            yield from_error("ports", error)
    if settings.fabric_ports and providers:
        first, last = settings.fabric_ports
        free = (port for port in range(first, last + 1) if not _obstacle(fabric_host, port, ""))
        if (found := len(list(islice(free, providers)))) < providers:
            text = f"{found} of {first}-{last} are free, and {providers} providers need one each"
            yield Finding("warning" if found else "problem", "ports", text, "widen --fabric-ports")


def _obstacle(host: str, port: int, flag: str) -> SetupError | None:
    try:
        plane.listen(host, port, flag).close()
    except SetupError as error:
        return error
    return None


def check_memlock(*, needed: bool) -> Finding:
    limit, _ = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    if limit == resource.RLIM_INFINITY:
        return Finding("ok", "memlock limit", "unlimited")
    size = f"{limit / MIB:g} MiB"
    if not needed:
        return Finding("ok", "memlock limit", f"{size}; only RDMA hardware needs more")
    return Finding(
        "warning",
        "memlock limit",
        f"{size}, but RDMA hardware locks every buffer and region in memory",
        "run `ulimit -l unlimited` (see /etc/security/limits.conf), or set LimitMEMLOCK=infinity",
    )


def check_descriptors(settings: Settings) -> Finding:
    _, limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = settings.max_clients + DESCRIPTORS_FOR_PEERS
    if limit >= wanted:
        return Finding("ok", "descriptor limit", str(limit))
    return Finding(
        "warning",
        "descriptor limit",
        f"the hard limit is {limit}, and {settings.max_clients} clients need about {wanted}",
        f"run `ulimit -Hn {wanted}` as root, set LimitNOFILE={wanted}, or lower --max-clients",
    )


def check_key_file(settings: Settings) -> Finding:
    path = settings.key_file or keyfile.default_path()
    if settings.key_file is None and not os.path.lexists(path):
        if not _can_create(path):
            remedy = "name a file with --key-file, made by `rml-cli keygen PATH`"
            return Finding("problem", "key file", f"{path} cannot be made", remedy)
        text = f"{path} will be made at the first start"
        return Finding("note", "key file", text, "unless nodes share a home, copy it to each")
    try:
        keyfile.load(path)
    except SetupError as error:
        return from_error("key file", error)
    return Finding("ok", "key file", path)


def check_socket(settings: Settings) -> Finding:
    path, elsewhere = settings.socket, "name another path with --socket or RML_SOCKET"
    try:
        mode = os.stat(path).st_mode
    except FileNotFoundError:
        if not _can_create(path):
            return Finding("problem", "socket", f"{path} cannot be made", elsewhere)
        return Finding("note", "socket", f"no daemon is running at {path}", "start rmld")
    except OSError as error:
        return Finding("problem", "socket", f"{path}: {error.strerror}", elsewhere)
    if not stat.S_ISSOCK(mode):
        return Finding("problem", "socket", f"{path} is not a socket", f"remove it, or {elsewhere}")
    try:
        with rml.connect(socket=path, timeout=DOCTOR_ANSWER_TIMEOUT) as client:
            return Finding("ok", "socket", f"node {client.node} answers at {path}")
    except Error as error:
        remedy = "start rmld, which reclaims a dead daemon's socket, or see the running one's log"
        return Finding("warning", "socket", str(error), remedy)


def _can_create(path: str) -> bool:
    nearest = next(folder for folder in Path(path).absolute().parents if os.path.exists(folder))
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)
