"""A TLS connection under trio.

OpenSSL has the socket itself, unlike in trio.SSLStream, so the alert of a failed handshake
reaches the other side, which can then tell a wrong key file from a broken connection.
"""

import contextlib
import ipaddress
import socket
import ssl
from collections.abc import Callable
from typing import TypeVar

import trio

from rml.protocol.membership.admission import Cause, Failure

_T = TypeVar("_T")
_CHUNK = 16384  # one TLS record
_KEY_ERRORS = ("CERTIFICATE_VERIFY_FAILED", "UNKNOWN_CA", "BAD_CERTIFICATE", "DECRYPT_ERROR")


class TlsStream:
    def __init__(self, connected: socket.socket, context: ssl.SSLContext) -> None:
        """Takes the socket over."""
        with connected:
            connected.setblocking(False)
            if connected.family != socket.AF_UNIX:
                connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._socket = context.wrap_socket(
                connected,
                server_side=context.protocol == ssl.PROTOCOL_TLS_SERVER,
                do_handshake_on_connect=False,
            )

    async def handshake(self) -> None:
        await self._retry(self._socket.do_handshake)

    def outward_address(self) -> str | None:
        """This end's address, unless it is of no use to other hosts."""
        if self._socket.family == socket.AF_UNIX:
            return None
        host = str(self._socket.getsockname()[0]).removeprefix("::ffff:")
        return None if ipaddress.ip_address(host).is_loopback else host

    async def receive(self) -> bytes:
        """Some bytes, or none at the end of the stream."""
        return await self._retry(lambda: self._socket.recv(_CHUNK))

    async def send_some(self, data: bytearray) -> int:
        chunk = bytes(data[:_CHUNK])
        return await self._retry(lambda: self._socket.send(chunk))

    def close(self) -> None:
        trio.lowlevel.notify_closing(self._socket)
        # Closing with input unread sends a reset, which drops our last words if they are in flight.
        with contextlib.suppress(OSError):
            socket.socket.recv(self._socket, 16 * _CHUNK)
        self._socket.close()

    async def _retry(self, call: Callable[[], _T]) -> _T:
        await trio.lowlevel.checkpoint()
        while True:
            try:
                return call()
            except ssl.SSLWantReadError:
                wait = trio.lowlevel.wait_readable
            except ssl.SSLWantWriteError:
                wait = trio.lowlevel.wait_writable
            try:
                await wait(self._socket)
            except trio.BusyResourceError:
                raise ConnectionError("it renegotiates TLS, which rmld never does") from None


def explain(error: OSError) -> Failure:
    """What an error on a connection says about the other side."""
    if isinstance(error, ConnectionRefusedError):
        return Failure(Cause.REFUSED, "nothing listens there")
    if isinstance(error, ssl.SSLError) and (reason := getattr(error, "reason", None)):
        if reason.endswith(_KEY_ERRORS):
            return Failure(
                Cause.MISMATCH,
                "it holds a different key file: give every node the same one, with --key-file",
            )
        if "EOF" not in reason:
            return Failure(Cause.STRANGER, f"it is not an rml daemon (TLS says {reason})")
    return Failure(Cause.UNREACHABLE, error.strerror or str(error))
