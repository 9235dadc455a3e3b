"""The metrics port. Its libraries are optional, and are imported only once it is asked for.

prometheus-client's own server would read the daemon's state from other threads, and put no bound
on its connections.
"""

import contextlib
import importlib
import logging
import socket
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any

import trio

from rml import limits
from rml.errors import SetupError

log = logging.getLogger("rml.metrics")

_HEADERS = [
    ("Content-Type", "text/plain; version=0.0.4; charset=utf-8"),
    ("Allow", "GET, HEAD"),
    ("Connection", "close"),
]


def require() -> None:
    """Imports them now: at the first scrape there may be no descriptor to do that with."""
    try:
        for module in "h11", "rml.daemon.observe.series":
            importlib.import_module(module)
    except ImportError:
        remedy = "install them, or rml-ofi with the extra [metrics]"
        raise SetupError("--metrics needs prometheus-client and h11", remedy) from None


async def serve(listener: socket.socket, status: Callable[[], dict[str, Any]]) -> None:
    """Answer scrapes for ever. At the bound, a new connection displaces the oldest one."""
    from rml.daemon.observe.series import Page

    acceptor = trio.SocketListener(trio.socket.from_stdlib_socket(listener))
    connections: dict[trio.CancelScope, None] = {}
    turn = trio.Lock()

    async def page() -> bytes:
        async with turn:  # however hard it is scraped, the daemon has time left for mail
            await trio.sleep(limits.METRICS_PAUSE)
            return Page(status()).render()

    async def converse(stream: trio.SocketStream, scope: trio.CancelScope) -> None:
        with stream.socket, scope, contextlib.suppress(trio.BrokenResourceError):
            await _answer(stream, page)
        connections.pop(scope, None)

    async with acceptor, trio.open_nursery() as nursery:
        while True:
            try:
                stream = await acceptor.accept()
            except OSError as error:
                log.warning("cannot accept a scrape: %s", error.strerror)
                await trio.sleep(limits.METRICS_RETRY)
                continue
            if len(connections) >= limits.METRICS_CONNECTIONS:
                oldest = next(iter(connections))
                del connections[oldest]
                oldest.cancel()
            scope = trio.CancelScope(deadline=trio.current_time() + limits.METRICS_TIMEOUT)
            connections[scope] = None
            nursery.start_soon(converse, stream, scope)


async def _answer(stream: trio.SocketStream, page: Callable[[], Awaitable[bytes]]) -> None:
    import h11

    http, room = h11.Connection(h11.SERVER), limits.METRICS_REQUEST
    request: object = None
    with contextlib.suppress(h11.RemoteProtocolError):
        while room and (data := await stream.receive_some(room)):
            room -= len(data)
            http.receive_data(data)
            if (request := http.next_event()) is not h11.NEED_DATA:
                break
    if not isinstance(request, h11.Request):
        code, body = HTTPStatus.BAD_REQUEST, b"this port serves GET /metrics\n"
    elif request.method not in (b"GET", b"HEAD"):
        code, body = HTTPStatus.METHOD_NOT_ALLOWED, b"use GET\n"
    elif request.target.partition(b"?")[0] not in (b"/", b"/metrics"):
        code, body = HTTPStatus.NOT_FOUND, b"see /metrics\n"
    else:
        code, body = HTTPStatus.OK, await page()
    headers = [*_HEADERS, ("Content-Length", str(len(body)))]
    reply = http.send(h11.Response(status_code=code, reason=code.phrase, headers=headers))
    if not (isinstance(request, h11.Request) and request.method == b"HEAD"):
        reply += http.send(h11.Data(body))
    await stream.send_all(reply)
