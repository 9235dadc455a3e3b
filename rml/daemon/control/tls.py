"""A TLS connection under trio.

OpenSSL has the socket itself, unlike in trio.SSLStream, so the alert of a failed handshake
reaches the other side, which can then tell a wrong key file from a broken connection.
"""

import contextlib
import fcntl
import ipaddress
import math
import socket
import ssl
import termios
from collections.abc import Callable
from typing import TypeVar

import trio

from rml.protocol.membership.admission import Cause, Failure

_T = TypeVar("_T")
_CHUNK = 16384  # one TLS record
_ACKNOWLEDGED_WITHIN = 0.25  # seconds: the kernel delays an acknowledgement by 0.2 at most
_KEY_ERRORS = ("CERTIFICATE_VERIFY_FAILED", "UNKNOWN_CA", "BAD_CERTIFICATE", "DECRYPT_ERROR")


class TlsStream:
    def __init__(self, connected: socket.socket, context: ssl.SSLContext) -> None:
        """Takes the socket over."""
        self.closed_by_host = False  # the other one, as when the process there has ended
        self._telling = connected.family != socket.AF_UNIX  # a tunnel also ends with its link
        self._acknowledging_until = -math.inf  # our kernel may send a bare acknowledgement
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

    def protocol(self) -> str | None:
        """The one that the server chose. It is known even if its key was then refused."""
        return self._socket.selected_alpn_protocol()

    def outward_address(self) -> str | None:
        """This end's address, unless it is of no use to other hosts."""
        if self._socket.family == socket.AF_UNIX:
            return None
        host = str(self._socket.getsockname()[0]).removeprefix("::ffff:")
        return None if ipaddress.ip_address(host).is_loopback else host

    async def receive(self) -> bytes:
        """Some bytes, or none at the end of the stream."""
        return await self._retry(self._receive)

    def _receive(self) -> bytes:
        # Through TLS a reset can look like a close, so ask the socket first.
        if self._telling and not self._socket.pending():
            try:
                self.closed_by_host = not socket.socket.recv(self._socket, 1, socket.MSG_PEEK)
            except BlockingIOError:
                pass
            except ConnectionResetError:
                self.closed_by_host = self._is_unprovoked()
                raise
        data = self._socket.recv(_CHUNK)
        self._acknowledging_until = trio.current_time() + _ACKNOWLEDGED_WITHIN
        return data

    def _is_unprovoked(self) -> bool:
        """A host resets for a process that dies with input unread. A firewall does so only in
        answer to a packet: our data, or our acknowledgement of the other side's."""
        unacknowledged = any(fcntl.ioctl(self._socket, termios.TIOCOUTQ, bytes(4)))
        return not unacknowledged and trio.current_time() > self._acknowledging_until

    async def send_some(self, data: bytearray) -> int:
        chunk = bytes(data[:_CHUNK])
        try:
            sent = await self._retry(lambda: self._socket.send(chunk))
        except OSError:
            self._telling = False  # a reset is reported once, and then reads as a close
            raise
        self._acknowledging_until = -math.inf  # the data has carried it
        if self._telling:
            # Sending makes the kernel delay acknowledgements, and a dying process would owe one.
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        return sent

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
