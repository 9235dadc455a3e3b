"""fi_getinfo: what is asked of libfabric, and what it offers."""

import socket
import sys
from dataclasses import dataclass
from enum import IntFlag

from rml.providers.pyfabric.library import API_VERSION, CData, check, ffi, lib, signals_spared, text


class Capability(IntFlag):
    MSG = lib.FI_MSG
    MULTI_RECV = lib.FI_MULTI_RECV
    RMA = lib.FI_RMA
    TAGGED = lib.FI_TAGGED


class MemoryMode(IntFlag):
    """The demands on memory registration that this binding can meet."""

    LOCAL = lib.FI_MR_LOCAL
    VIRT_ADDR = lib.FI_MR_VIRT_ADDR
    ALLOCATED = lib.FI_MR_ALLOCATED
    PROV_KEY = lib.FI_MR_PROV_KEY
    ENDPOINT = lib.FI_MR_ENDPOINT


@dataclass(frozen=True)
class Hints:
    """A question to libfabric. The defaults ask for nothing and accept any demand."""

    provider: str | None = None
    reliable_datagrams: bool = False
    capabilities: int = 0
    any_mode: bool = True  # else only FI_CONTEXT and FI_CONTEXT2, which the shim meets
    memory_modes: int | None = None
    single_threaded: bool = False
    managed_queues: bool = False
    ordered: bool = False  # messages match in the order of their sends


class Info:
    """One offer: a provider on one domain and address."""

    def __init__(self, entry: CData) -> None:
        self.raw: CData = ffi.gc(lib.fi_dupinfo(entry), lib.fi_freeinfo)
        self.provider = text(entry.fabric_attr.prov_name)
        self.fabric = text(entry.fabric_attr.name)
        self.domain = text(entry.domain_attr.name)
        self.has_rma = bool(entry.caps & Capability.RMA)
        self.memory_mode = MemoryMode(entry.domain_attr.mr_mode & sum(MemoryMode))
        self.key_size: int = entry.domain_attr.mr_key_size
        self.max_message: int = entry.ep_attr.max_msg_size
        self.inject_size: int = entry.tx_attr.inject_size
        self.transmit_depth: int = entry.tx_attr.size
        self.receive_depth: int = entry.rx_attr.size
        self.uses_ip = entry.addr_format in (
            lib.FI_SOCKADDR,
            lib.FI_SOCKADDR_IN,
            lib.FI_SOCKADDR_IN6,
        )
        self.uses_names: bool = entry.addr_format == lib.FI_ADDR_STR
        self.host: str | None = None
        if self.uses_ip and entry.src_addr:
            source = parse_sockaddr(ffi.buffer(entry.src_addr, entry.src_addrlen)[:])
            self.host = source[0] if source else None

    def capabilities(self) -> list[str]:
        return _flag_names("uint64_t *", self.raw.caps, lib.FI_TYPE_CAPS)

    def modes(self) -> list[str]:
        return _flag_names("uint64_t *", self.raw.mode, lib.FI_TYPE_MODE)

    def memory_modes(self) -> list[str]:
        return _flag_names("int *", self.raw.domain_attr.mr_mode, lib.FI_TYPE_MR_MODE)

    def address_format(self) -> str:
        return _flag_names("uint32_t *", self.raw.addr_format, lib.FI_TYPE_ADDR_FORMAT)[0]


def get_info(hints: Hints, source: str | None = None, port: int | None = None) -> list[Info]:
    """The offers that meet `hints`, optionally for a given local address."""
    raw = ffi.gc(lib.fi_allocinfo(), lib.fi_freeinfo)
    raw.caps = hints.capabilities
    raw.mode = (1 << 64) - 1 if hints.any_mode else lib.FI_CONTEXT | lib.FI_CONTEXT2
    # The two lowest bits are not demands but whole modes from before libfabric 1.5.
    raw.domain_attr.mr_mode = ~3 if hints.memory_modes is None else hints.memory_modes
    if hints.provider:
        raw.fabric_attr.prov_name = lib.strdup(hints.provider.encode())  # fi_freeinfo frees it
    if hints.reliable_datagrams:
        raw.ep_attr.type = lib.FI_EP_RDM
    if hints.single_threaded:
        raw.domain_attr.threading = lib.FI_THREAD_DOMAIN
        raw.domain_attr.data_progress = lib.FI_PROGRESS_MANUAL
    if hints.managed_queues:
        raw.domain_attr.resource_mgmt = lib.FI_RM_ENABLED
    if hints.ordered:
        raw.tx_attr.msg_order = raw.rx_attr.msg_order = lib.FI_ORDER_SAS
    return _query(raw, hints.provider, source, port, lib.FI_SOURCE if source else 0)


def installed_providers() -> list[str]:
    """Every provider in the library, with or without hardware to run on."""
    offers = _query(ffi.NULL, None, None, None, lib.FI_PROV_ATTR_ONLY)
    return [offer.provider for offer in offers]


def parse_sockaddr(address: bytes) -> tuple[str, int] | None:
    family = int.from_bytes(address[:2], sys.byteorder)
    packed = {socket.AF_INET.value: address[4:8], socket.AF_INET6.value: address[8:24]}.get(family)
    if packed is None:
        return None
    return socket.inet_ntop(family, packed), int.from_bytes(address[2:4], "big")


def _query(
    hints: CData, provider: str | None, source: str | None, port: int | None, flags: int
) -> list[Info]:
    head = ffi.new("struct fi_info **")
    node = source.encode() if source else ffi.NULL
    service = ffi.NULL if port is None else str(port).encode()
    with signals_spared():  # the first question loads the providers
        result = lib.fi_getinfo(API_VERSION, node, service, flags, hints, head)
    if result == -lib.FI_ENODATA:
        return []
    check(result, "fi_getinfo", provider or "any provider")
    try:
        offers, entry = [], head[0]
        while entry:
            offers.append(Info(entry))
            entry = entry.next
        return offers
    finally:
        lib.fi_freeinfo(head[0])


def _flag_names(c_type: str, value: int, kind: int) -> list[str]:
    return text(lib.fi_tostr(ffi.new(c_type, value), kind)).replace(",", " ").split()
