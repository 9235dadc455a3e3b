"""Opens and winds down what a reopening replaces: libfabric's endpoint and its CQ."""

import errno
import os
import socket
import time
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TypeVar

from rml import limits
from rml.providers.offers import Site, Unusable, version
from rml.providers.pyfabric.library import FabricError
from rml.providers.pyfabric.objects import AddressVector, CompletionQueue, Domain, RawEndpoint
from rml.providers.pyfabric.port import Port, count_ready
from rml.providers.quirks import Quirks
from rml.providers.sockets import plain

T = TypeVar("T")

_IP = (socket.AF_INET, socket.AF_INET6)
_QUIET_TIME = 0.005


def open_on_first_free(host: str | None, ports: Iterable[int], open_at: Callable[[int], T]) -> T:
    """Port 0 is any."""
    for port in ports:
        if port and host and not _is_free(host, port):
            continue
        try:
            return open_at(port)
        except FabricError as error:
            if error.code != errno.EADDRINUSE:
                raise
    raise Unusable("every port of --fabric-ports is in use: widen the range")


@contextmanager
def card_may_be_full(quirks: Quirks) -> Iterator[None]:
    """No error number says that a card has run out of endpoints, so any failure names that."""
    try:
        yield
    except FabricError as error:
        if quirks.endpoints_a_card is None:
            raise
        raise Unusable(
            f"{error}: the card may have no endpoint left, of about {quirks.endpoints_a_card}; "
            "each daemon, MPI rank and client with channels to other nodes takes one"
        ) from None


def idle_readiness(port: Port, queue: CompletionQueue, wait_fd: int | None) -> int:
    """Some providers never clear their CQ's signal: set it now, and see whether it stays."""
    if wait_fd is None:
        return 0
    try:
        queue.signal()
    except FabricError as error:
        if error.code != errno.ENOSYS:  # cxi has no signal, so none can stay
            raise
    for _ in range(3):  # each of the provider's layers may need a turn
        port.poll()
        port.may_sleep()
    return min(count_ready(wait_fd), 1)


def hang_up(own: tuple[str, int], peers: Container[tuple[str, int] | None]) -> None:
    """Ends this process's TCP sockets at the address `own`, and its connections to `peers`."""
    for name in os.listdir("/proc/self/fd"):
        with suppress(OSError):  # most are no sockets
            borrowed = socket.socket(fileno=int(name))
            try:
                if borrowed.proto != socket.IPPROTO_TCP or borrowed.family not in _IP:
                    continue
                if plain(borrowed.getsockname()) == own or plain(borrowed.getpeername()) in peers:
                    borrowed.shutdown(socket.SHUT_RDWR)
            finally:
                borrowed.detach()


def quieten(port: Port) -> None:
    """Discards completions until none has come for a moment."""
    start = last_entry = time.monotonic()
    while (now := time.monotonic()) - start < limits.QUIETENING:
        if port.poll():
            port.drop(port.stashed[0])
            last_entry = time.monotonic()
        elif now - last_entry > _QUIET_TIME:
            return


def _is_free(host: str, port: int) -> bool:
    """Asked beforehand, since not every provider survives a failure to bind."""
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as trial:
        trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            trial.bind((host, port))
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                return False
            raise
    return True


def open_for_frames(
    site: Site, domain: Domain, vector: AddressVector, port: int
) -> tuple[RawEndpoint, CompletionQueue]:
    """Closing the queue closes the endpoint too."""
    info = site.offer(port)
    if info is None:
        raise Unusable(f"it is no longer available on {site.host or domain.info.domain}")
    early_from = site.quirks.minimum_before_enable
    early = early_from is not None and version() >= early_from
    minimum = limits.MAX_FRAME + site.quirks.padding
    with card_may_be_full(site.quirks), ExitStack() as undo:
        queue = CompletionQueue(domain, limits.COMPLETIONS, waitable=site.quirks.waitable)
        undo.enter_context(queue)
        endpoint = undo.enter_context(RawEndpoint(domain, info))
        endpoint.bind(vector, queue)
        if early:
            endpoint.set_min_multi_receive(minimum)
        endpoint.enable()
        if not early:
            endpoint.set_min_multi_receive(minimum)
        undo.pop_all()
    return endpoint, queue
