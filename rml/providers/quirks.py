"""What differs between providers, as data. Importing this does not load libfabric."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from rml.address import provider_name

Transport = Literal["fabric", "ethernet"]

# Defaults for libfabric's own variables; the user's values win.
ENVIRONMENT = {
    # Over TCP, rxm otherwise sets up 4,096 bounce buffers of 16 KiB. They are shared by all
    # connections and refilled as they are used, so this does not limit the number of peers.
    "FI_OFI_RXM_MSG_RX_SIZE": "128",
    # Both providers allocate such buffers 1,024 at a time, at 16 KiB each unless told otherwise.
    # rxm's size must be the same on every node.
    "FI_OFI_RXM_BUFFER_SIZE": "4096",
    "FI_TCP_MAX_RX_SIZE": "1024",
    # Their name servers listen on every address, and rml's addresses travel under TLS.
    "FI_PSM3_NAME_SERVER": "0",
    "FI_PSM2_NAME_SERVER": "0",
    # Over Ethernet, psm3 binds its datagram sockets to no address. This keeps them to its card.
    "PSM3_UDP_BINDTODEVICE": "1",
}
_CACHE = "FI_MR_CACHE_MAX_COUNT"


def set_environment() -> None:
    """Before the first question to libfabric, which reads its variables once."""
    for variable, value in ENVIRONMENT.items():
        os.environ.setdefault(variable, value)
    # cxi needs the cache of registrations. There is one switch for all providers, and no way to
    # ask libfabric for the cards before it is thrown.
    if not any(Path("/sys/class/cxi").glob("*")):
        os.environ.setdefault(_CACHE, "0")


def registrations_cached() -> bool:
    """Whether a provider may hold on to pages that rml has finished with."""
    return os.environ.get(_CACHE) != "0"


@dataclass(frozen=True)
class Quirks:
    """The defaults describe a hardware provider with no oddity."""

    rank: int = 50  # the lowest is preferred
    transport: Transport = "fabric"
    hardware: bool = True
    only_when_named: str = ""  # the reason, if so
    # The first library version in which a message longer than the buffer is written past its end.
    # Whoever reaches the port can send one, and no guard page helps: the next lands further on.
    overruns_from: tuple[int, int] | None = None
    # A send to a dead peer aborts the process. A reopening looks like a death, so there is none.
    aborts: bool = False
    # Its RMA is a long exchange of messages that make no completions. So the target takes itself
    # for idle and polls ever more slowly, and frames wait behind them.
    rma_crawls: bool = False
    # It never opens in a client, for the reason in `only_when_named`.
    daemon_only: bool = False
    never: str = ""  # why it is not opened even then
    waitable: bool = False  # its CQ has a descriptor that is worth sleeping on
    longest_sleep: float = 0.002
    one_host: bool = False  # addressed by a name that means something on this machine only
    # Whether keys and bounds are still checked if it may use virtual addresses.
    safe_virtual_addresses: bool = True
    # Its regions close with the endpoint, and only keys of rml's choosing survive a reopening.
    takes_our_keys: bool = False
    # A cached registration keeps its key alive after it is closed, with every kind of access.
    cache_keeps_keys: bool = False
    # The first library version that wants FI_OPT_MIN_MULTI_RECV before fi_enable, not after.
    # Too early crashes. Too late is ignored, and then frames overrun their buffer.
    minimum_before_enable: tuple[int, int] | None = (0, 0)
    # It takes turns among the posted buffers, so a frame in a later one says nothing of the first.
    rotates: bool = False
    # The most bytes that it takes for itself beside each message in a receive buffer. It does not
    # count them towards the minimum. It releases a buffer only when all has landed.
    padding: int = 0
    # An address vector can be bound to one endpoint, ever.
    vector_serves_once: bool = False
    endpoints_a_card: int | None = None  # roughly, and for all the node's programs together
    # An RMA read is only a request and a reply, and a send reads any memory, once and in order.
    # So large messages go in frames, straight from their sender's pages.
    pushes: bool = False
    # The most bytes that it reports as sent, and keeps for a later call, when a socket is full.
    holds_back: int = 0
    # Posting a buffer wakes one of the senders that wait for space, not all of them.
    wakes_one_sender: bool = False
    # After an error a connection fails every send, and only a new endpoint connects again.
    never_reconnects: bool = False
    # Closing answers what has arrived unread, on connections that are already gone, and crashes.
    quiet_before_close: bool = False
    # Closing forgets the connections that have not introduced themselves yet, and their next
    # event is a use after free. rxm also crashes on what its connections still hold. So all have
    # to end, and the provider has to see that, first.
    hang_up_before_close: bool = False


_TCP = Quirks(
    70,
    "ethernet",
    hardware=False,
    waitable=True,
    longest_sleep=0.5,
    holds_back=9000,
    quiet_before_close=True,
    hang_up_before_close=True,
)
_RXM_ORDER = (2, 0)  # shm's and efa's too
_RXM_OVERRUNS = (2, 0)
_TCP_RXM = replace(_TCP, rank=71, minimum_before_enable=_RXM_ORDER, overruns_from=_RXM_OVERRUNS)
_PSM = Quirks(
    30,
    only_when_named="a send to a dead peer aborts the process",
    aborts=True,
    rma_crawls=True,
    daemon_only=True,
    rotates=True,
)

# By the name that libfabric reports.
_TABLE = {
    "cxi": Quirks(10, waitable=True, takes_our_keys=True, endpoints_a_card=511),
    # It has a descriptor only with its path through shared memory off.
    "efa": Quirks(11, minimum_before_enable=_RXM_ORDER, vector_serves_once=True),
    "opx": Quirks(
        12,
        only_when_named="it aborts the process on faults, and rml has only met a stand-in for it",
        minimum_before_enable=None,
        padding=512,
        endpoints_a_card=160,
    ),
    "verbs;ofi_rxm": Quirks(
        20,
        waitable=True,
        longest_sleep=0.1,
        minimum_before_enable=_RXM_ORDER,
        overruns_from=_RXM_OVERRUNS,
        cache_keeps_keys=True,
        never_reconnects=True,
        quiet_before_close=True,
    ),
    "psm3": _PSM,
    "psm2": replace(_PSM, rank=31),
    "shm": Quirks(
        60,
        hardware=False,
        only_when_named="it must be polled, and a killed peer can block it",
        daemon_only=True,
        one_host=True,
        safe_virtual_addresses=False,
        minimum_before_enable=_RXM_ORDER,
    ),
    "sm2": Quirks(95, hardware=False, never="it crashed when rml was tried on it"),
    "tcp": replace(_TCP, pushes=True),
    "net": replace(_TCP, pushes=True, wakes_one_sender=True),
    "tcp;ofi_rxm": _TCP_RXM,
    # Once it has carried traffic, its descriptor is readable for good.
    "net;ofi_rxm": replace(
        _TCP_RXM,
        rank=72,
        waitable=False,
        longest_sleep=0.002,
        only_when_named="it repeats tcp;ofi_rxm",
        daemon_only=True,
    ),
    "sockets": replace(
        _TCP,
        rank=80,
        quiet_before_close=False,
        hang_up_before_close=False,
        waitable=False,
        longest_sleep=0.002,
        only_when_named="it is slow, and junk on its port makes it spin",
        daemon_only=True,
    ),
}
_RXD = Quirks(
    90,
    "ethernet",
    hardware=False,
    only_when_named="one stray datagram crashes it",
    daemon_only=True,
)
# Nobody has seen where it listens, what a dead peer does to it, or how it fills buffers.
_UNKNOWN = Quirks(only_when_named="rml has not been tried on it", rotates=True)
_LAYERED = replace(_UNKNOWN, rank=95, hardware=False)
_UNTRIED_SOFTWARE = {"lnx", "ofi_mrail", "udp"}


def known_names() -> set[str]:
    return {provider_name(name) for name in _TABLE} | {"udp;ofi_rxd"}


def library_names(name: str) -> list[str]:
    """What one libfabric or another calls the provider that rml calls `name`."""
    return [each for each in _TABLE if provider_name(each) == name] or [name]


def quirks_of(library_name: str) -> Quirks:
    name = library_name.lower()
    if name in _TABLE:
        return _TABLE[name]
    layers = set(name.split(";"))
    if "ofi_rxd" in layers:
        return _RXD
    return _LAYERED if layers & _UNTRIED_SOFTWARE else _UNKNOWN
