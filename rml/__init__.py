"""rml: tagged messages between Python processes, over libfabric.

`connect` gives the blocking client; `rml.trio` and `rml.asyncio` have the async ones.
"""

import importlib
from collections.abc import Coroutine, Iterable
from typing import TYPE_CHECKING, Any, overload

from rml.client.core.results import Envelope, Event, NodeInfo, ProviderInfo, RoundTrip
from rml.client.faces import blocking
from rml.client.faces.blocking import Client, Conduit, Group, Region, Request, connect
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
    Timeout,
)
from rml.ipc._native import Message

if TYPE_CHECKING:
    from rml.client.faces import awaiting

__version__ = "0.1.0"

__all__ = [
    "AccessDenied",
    "Cancelled",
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
    "Region",
    "Request",
    "RoundTrip",
    "Timeout",
    "connect",
    "wait_any",
]


@overload
def wait_any(requests: Iterable[Request[Any]], timeout: float | None = None) -> Request[Any]: ...
@overload
def wait_any(
    requests: "Iterable[awaiting.Request[Any]]", timeout: float | None = None
) -> "Coroutine[Any, Any, awaiting.Request[Any]]": ...
def wait_any(requests: Iterable[Any], timeout: float | None = None) -> Any:
    """The first of the requests to be done. For those of async clients it is awaited."""
    listed = list(requests)
    if listed and hasattr(listed[0], "cancel") and not isinstance(listed[0], Request):
        from rml.client.faces import awaiting

        return awaiting.wait_any(listed, timeout)
    return blocking.wait_any(listed, timeout)


def __getattr__(name: str) -> Any:
    """`import rml` is enough for these, but they load only when used."""
    if name in ("asyncio", "trio", "testing"):
        return importlib.import_module(f"rml.{name}")
    raise AttributeError(f"module 'rml' has no attribute {name!r}")
