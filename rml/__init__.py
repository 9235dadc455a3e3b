"""rml: tagged messages between Python processes, over libfabric.

`connect` gives the blocking client; `rml.trio` and `rml.asyncio` have the async ones.
"""

import importlib
import os
from collections.abc import Coroutine, Generator, Iterable
from typing import TYPE_CHECKING, Any, overload

from rml import limits, release

release.check_python()

from rml.address import NOBODY
from rml.client.core.results import Envelope, Event, NodeInfo, ProviderInfo, RoundTrip
from rml.client.faces import blocking, thread_wait
from rml.client.faces.blocking import (
    Call,
    Channel,
    Client,
    Conduit,
    Group,
    Region,
    Request,
    Subscription,
)
from rml.client.topics.cursor import Publication
from rml.errors import (
    AccessDenied,
    Cancelled,
    Closed,
    CloseTimeout,
    DaemonUnavailable,
    DeliveryError,
    Error,
    Mismatch,
    NameInUse,
    NoSuchAddress,
    PeerLost,
    RemoteError,
    Timeout,
)
from rml.ipc._native import Message

if TYPE_CHECKING:
    from rml.client.faces import awaiting

__version__ = release.VERSION

__all__ = [
    "NOBODY",
    "AccessDenied",
    "Call",
    "Cancelled",
    "Channel",
    "Client",
    "CloseTimeout",
    "Closed",
    "Conduit",
    "DaemonUnavailable",
    "DeliveryError",
    "Envelope",
    "Error",
    "Event",
    "Group",
    "Message",
    "Mismatch",
    "NameInUse",
    "NoSuchAddress",
    "NodeInfo",
    "PeerLost",
    "ProviderInfo",
    "Publication",
    "Region",
    "RemoteError",
    "Request",
    "RoundTrip",
    "Subscription",
    "Timeout",
    "connect",
    "wait_all",
    "wait_any",
]


def connect(
    name: str | None = None,
    socket: str | os.PathLike[str] | None = None,
    *,
    keep: bool = True,
    timeout: float | None = limits.CONNECT_TIMEOUT,
    wait: bool = False,
) -> Client:
    """Attaches to the mailbox `name` on this node's daemon, or to a new one with a name of its own.

    With `keep=False` the mailbox, and any mail left in it, ends with the client.
    With `wait=True` a daemon that is not up yet is waited for, within `timeout`.
    """
    client: Client = thread_wait.attach[Client, name, socket, keep, timeout, wait]
    return client


@overload
def wait_any(requests: Iterable[Request[Any]], timeout: float | None = None) -> Request[Any]: ...
@overload
def wait_any(
    requests: "Iterable[awaiting.Request[Any]]", timeout: float | None = None
) -> "Coroutine[Any, Any, awaiting.Request[Any]]": ...
def wait_any(requests: Iterable[Any], timeout: float | None = None) -> Any:
    """The first of the requests to be done. For those of async clients it is awaited."""
    listed = list(requests)
    face = blocking if listed and isinstance(listed[0], Request) else _face_of(listed)
    return face.wait_any(listed, timeout)


@overload
def wait_all(requests: Iterable[Request[Any]], timeout: float | None = None) -> list[Any]: ...
@overload
def wait_all(
    requests: "Iterable[awaiting.Request[Any]]", timeout: float | None = None
) -> "Coroutine[Any, Any, list[Any]]": ...
def wait_all(requests: Iterable[Any], timeout: float | None = None) -> Any:
    """The requests' results, in order. For those of async clients it is awaited."""
    listed = list(requests)
    return _face_of(listed).wait_all(listed, timeout) or _NoResults()


class _NoResults(list[Any]):
    """With no requests there is no telling whether the caller will await the results."""

    def __await__(self) -> Generator[Any, None, list[Any]]:
        yield from ()
        return []


def _face_of(requests: list[Any]) -> Any:
    if requests and not isinstance(requests[0], Request) and hasattr(requests[0], "cancel"):
        from rml.client.faces import awaiting

        return awaiting
    return blocking


def __getattr__(name: str) -> Any:
    """`import rml` is enough for these, but they load only when used."""
    if name in ("asyncio", "futures", "mpi", "trio", "testing", "torch"):
        return importlib.import_module(f"rml.{name}")
    hint = (
        ": world() is a call on a client. Under rml-cli run take that from rml.connect(), "
        "and under mpiexec or srun from rml.mpi.connect(comm)"
    )
    raise AttributeError(f"module 'rml' has no attribute {name!r}{hint * (name == 'world')}")
