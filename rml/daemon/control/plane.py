"""Carries the overlay's messages over mutual TLS. Every decision is the overlay's."""

import contextlib
import errno
import logging
import socket
import ssl
from collections.abc import Callable
from functools import partial

import trio

from rml import limits
from rml.address import format_host_port
from rml.bootstrap import address_file
from rml.daemon.config.interface import read_target, resolve_listen_host
from rml.daemon.config.keyfile import ClusterKey
from rml.daemon.control.detour import Detours
from rml.daemon.control.tls import TlsStream, explain
from rml.errors import SetupError
from rml.ipc import shortage
from rml.protocol.membership.admission import Cause, Failure
from rml.protocol.membership.connector import Action, Close, Dial, Send
from rml.protocol.membership.dialer import OVER_THE_FABRIC
from rml.protocol.membership.messages import Decoder, Garbled, Message, encode
from rml.protocol.membership.overlay import Overlay
from rml.protocol.membership.table import Membership

_STRANGER_GRACE = 0.25  # before a handshake may be dropped to make room for another
_ACCEPT_PAUSE = 0.1

log = logging.getLogger("rml.control")


def listen(host: str, port: int, flag: str = "--listen") -> socket.socket:
    address = resolve_listen_host(host)
    try:
        family, *_, sockaddr = socket.getaddrinfo(address, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(
            sockaddr, family=family, backlog=socket.SOMAXCONN, dualstack_ipv6=address == "::"
        )
    except (OSError, ValueError) as error:
        code = getattr(error, "errno", None)
        if code == errno.EADDRINUSE:
            cause, remedy = "the port is in use", f"stop what holds it, or give {flag} another port"
        elif code == errno.EACCES:
            cause, remedy = "the port is reserved", f"give {flag} one above 1023"
        elif code in (errno.EMFILE, errno.ENFILE):
            cause, remedy = "out of descriptors", "raise the limit with ulimit -n"
        else:
            cause = "this machine has no such address"
            remedy = f"give {flag} one of its own, or 0.0.0.0"
        where = format_host_port(host, port)
        raise SetupError(f"cannot listen on {where} ({cause})", remedy) from None
    # The kernel keeps connections that say nothing, and they cost this process no descriptor.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, int(limits.HANDSHAKE_TIMEOUT))
    return listener


async def _shake_hands_with(stream: TlsStream, life: str | None) -> None:
    """With the daemon that wrote an address file, if `life` says which that is."""
    try:
        await stream.handshake()
    except ssl.SSLCertVerificationError:
        if life in (None, stream.protocol()):
            raise
    if life not in (None, stream.protocol()):
        raise OSError(address_file.OUT_OF_DATE)


class _Channel:
    """The sending side of one connection, and the means to end it."""

    def __init__(self) -> None:
        self.scope = trio.CancelScope()
        self.unsent = bytearray()
        self.closing = False
        self.stirred = trio.Event()

    def close(self) -> None:
        self.closing = True
        self.scope.deadline = trio.current_time() + (limits.CONTROL_FAREWELL if self.unsent else 0)
        self.stirred.set()


class Wakeup:
    """Makes the control plane take a step. Any task may call it."""

    def __init__(self) -> None:
        self.event = trio.Event()

    def __call__(self) -> None:
        self.event.set()


class ControlPlane:
    def __init__(
        self,
        membership: Membership,
        wakeup: Wakeup,
        key: ClusterKey,
        listener: socket.socket,
        *,
        clock: Callable[[], float],
        take_news: Callable[[], None],
        met_at: Callable[[str], None],
        detours: Detours | None = None,
    ) -> None:
        """`take_news` is called as soon as the membership has any. `met_at` is told this host's
        address on its first connection with another host, if that is not the advertised one. It
        runs before the hello is made, so it may still advertise another."""
        self._membership = membership
        self._overlay = Overlay(membership, detours=detours is not None)
        self._detours = detours
        self._stir = wakeup
        self._take_news = take_news
        self._met_at = met_at
        self._server_context, self._client_context = key.server_context(), key.client_context()
        self._server_context.set_alpn_protocols([address_file.life_name(membership.me.ident)])
        self._key = key
        self._listener = listener
        self._clock = clock
        self._channels: dict[int, _Channel] = {}
        self._strangers: dict[trio.CancelScope, float] = {}  # since when, oldest first
        self._lookups = trio.CapacityLimiter(limits.LOOKUP_THREADS)
        self._departed = trio.Event()
        self._counts = {"bytes_sent": 0, "bytes_received": 0, "messages_sent": 0}
        self._contacted = False

    def join(self, target: str, persistent: bool = True) -> None:
        """Dial HOST[:PORT] or @PATH until it answers, and if persistent, whenever it is gone."""
        self._overlay.join(target, persistent)
        self._stir()

    async def leave(self) -> None:
        """Tell the cluster that this node has left. `run` must still be running."""
        self._membership.leave()
        with trio.move_on_after(limits.LEAVE_TIMEOUT):
            await self._departed.wait()

    def stats(self) -> dict[str, int]:
        return {"connections": self._overlay.connections, **self._counts}

    async def run(self) -> None:
        """Serve until cancelled. Raises SetupError if the cluster refuses this daemon for good."""
        overlay = self._overlay
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._accept, nursery)
            with self._taking_detours(nursery):
                while overlay.fatal is None:
                    self._stir.event = trio.Event()
                    self._step(nursery)
                    if overlay.departed:
                        self._departed.set()
                    with trio.move_on_after(max(0.0, overlay.deadline - self._clock())):
                        await self._stir.event.wait()
            await self._flush(nursery)
            nursery.cancel_scope.cancel()
        self._departed.set()  # it is no member, so it has nobody to take leave of
        raise SetupError(overlay.fatal)

    def _taking_detours(self, nursery: trio.Nursery) -> contextlib.AbstractContextManager[None]:
        if self._detours is None:
            return contextlib.nullcontext()
        return self._detours.listening(nursery, partial(self._take_call, nursery))

    def _step(self, nursery: trio.Nursery) -> None:
        for action in self._overlay.step(self._clock()):
            self._perform(action, nursery)
        if self._membership.changed:
            self._take_news()

    def _note_contact(self, stream: TlsStream) -> None:
        if not self._contacted and (host := stream.outward_address()):
            self._contacted = True
            if host != self._membership.me.control[0]:
                self._met_at(host)

    async def _flush(self, nursery: trio.Nursery) -> None:
        """Let the last hello out, so that the other side can log the disagreement too."""
        self._step(nursery)
        with trio.move_on_after(limits.CONTROL_FAREWELL):
            while any(channel.unsent for channel in self._channels.values()):
                await trio.sleep(0.01)

    def _perform(self, action: Action, nursery: trio.Nursery) -> None:
        match action:
            case Dial(number, address):
                self._channels[number] = _Channel()
                nursery.start_soon(self._dial, number, address, nursery)
            case Send(number, message) if number in self._channels:
                self._send(number, message)
            case Close(number) if number in self._channels:
                self._channels[number].close()

    def _send(self, number: int, message: Message) -> None:
        channel = self._channels[number]
        if len(channel.unsent) > limits.CONTROL_BACKLOG:
            self._end(number, Failure(Cause.UNREACHABLE, "it does not read what it is sent"))
            channel.scope.cancel()
            return
        channel.unsent += encode(message)
        channel.stirred.set()
        self._counts["messages_sent"] += 1

    def _end(self, number: int, failure: Failure) -> None:
        self._overlay.ended(number, failure, self._clock())
        self._stir()

    async def _accept(self, nursery: trio.Nursery) -> None:
        self._listener.setblocking(False)
        while True:
            await trio.lowlevel.wait_readable(self._listener)
            if len(self._strangers) >= limits.CONTROL_STRANGERS:
                await self._drop_oldest_stranger()
            try:
                accepted, origin = self._listener.accept()
            except (BlockingIOError, ConnectionAbortedError):
                continue
            except OSError as error:
                log.warning("cannot accept a control connection for now: %s", error.strerror)
                await trio.sleep(_ACCEPT_PAUSE)
                await self._drop_oldest_stranger()
                continue
            self._take_call(nursery, accepted, format_host_port(*origin[:2]))

    def _take_call(self, nursery: trio.Nursery, accepted: socket.socket, origin: str) -> None:
        scope = trio.CancelScope(deadline=trio.current_time() + limits.HANDSHAKE_TIMEOUT)
        self._strangers[scope] = trio.current_time()
        nursery.start_soon(self._answer, accepted, origin, scope)

    async def _drop_oldest_stranger(self) -> None:
        if self._strangers:
            scope, since = next(iter(self._strangers.items()))
            await trio.sleep_until(since + _STRANGER_GRACE)
            if self._strangers.pop(scope, None) is not None:
                log.warning("dropping control connections that have not shown the key, for room")
                scope.cancel()

    async def _answer(self, accepted: socket.socket, origin: str, scope: trio.CancelScope) -> None:
        with contextlib.ExitStack() as stack:
            try:
                stream = stack.enter_context(
                    contextlib.closing(TlsStream(accepted, self._server_context))
                )
                with scope:
                    await stream.handshake()
            except OSError as error:
                cause, text, _ = explain(error)
                if cause is Cause.MISMATCH:
                    log.warning("refused a daemon from %s: %s", origin, text)
                elif cause is Cause.STRANGER:
                    log.warning("dropped a control connection from %s: %s", origin, text)
                return
            finally:
                self._strangers.pop(scope, None)
            if scope.cancelled_caught:
                return
            self._note_contact(stream)
            if (number := self._overlay.accepted(origin, self._clock())) is not None:
                channel = self._channels[number] = _Channel()
                stack.callback(self._channels.pop, number)
                with channel.scope:
                    await self._converse(number, stream)

    async def _dial(self, number: int, address: str, nursery: trio.Nursery) -> None:
        try:
            with self._channels[number].scope:
                context, life = self._client_context, await self._writer(address)
                if life:
                    context = self._key.client_context()
                    context.set_alpn_protocols([life])
                if self._detours and address.startswith(OVER_THE_FABRIC):
                    node = address.removeprefix(OVER_THE_FABRIC)
                    connected = await self._detours.dial(node, nursery)
                else:
                    connected = await self._connect(address)
                self._overlay.reached(number, self._clock())
                with contextlib.closing(TlsStream(connected, context)) as stream:
                    await _shake_hands_with(stream, life)
                    self._note_contact(stream)
                    self._overlay.secured(number)
                    await self._converse(number, stream)
        except OSError as error:
            self._end(number, explain(error))
        except RuntimeError as error:  # a name or a file is looked up in a thread
            if not (text := shortage.explain(error)):
                raise
            self._end(number, explain(OSError(text)))
        finally:
            del self._channels[number]

    async def _writer(self, address: str) -> str | None:
        if not address.startswith("@"):
            return None
        return await trio.to_thread.run_sync(
            address_file.writer, address[1:], abandon_on_cancel=True, limiter=self._lookups
        )

    async def _connect(self, address: str) -> socket.socket:
        try:
            if address.startswith("@"):  # on a shared file system, which may stall
                host, port = await trio.to_thread.run_sync(
                    read_target, address, abandon_on_cancel=True, limiter=self._lookups
                )
            else:
                host, port = read_target(address)
            stream = await trio.open_tcp_stream(host, port)
        except ValueError as error:
            raise OSError(str(error)) from None
        except OSError as error:
            # trio wraps the error of each address that it tried.
            cause = error.__cause__
            first = cause.exceptions[0] if isinstance(cause, ExceptionGroup) else cause
            raise first if isinstance(first, OSError) else error from None
        return socket.socket(fileno=stream.socket.detach())

    async def _converse(self, number: int, stream: TlsStream) -> None:
        self._stir()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._write, self._channels[number], stream)
            failure = await self._read(number, stream)
            self._end(number, failure._replace(closed=stream.closed_by_host))
            nursery.cancel_scope.cancel()

    async def _read(self, number: int, stream: TlsStream) -> Failure:
        decoder = Decoder()
        try:
            while data := await stream.receive():
                self._counts["bytes_received"] += len(data)
                for message in decoder.feed(data):
                    self._overlay.received(number, message, self._clock())
                    if self._membership.changed:
                        self._take_news()
                self._stir()
        except OSError as error:
            return explain(error)
        except Garbled as error:
            log.warning("dropped a control connection that sent %s", error)
            return Failure(Cause.STRANGER, f"it sent {error}")
        return Failure(Cause.UNREACHABLE, "it closed the connection")

    async def _write(self, channel: _Channel, stream: TlsStream) -> None:
        # After an error the reader still has the other side's last words to read, and then ends.
        with contextlib.suppress(OSError):
            while channel.unsent or not channel.closing:
                if channel.unsent:
                    sent = await stream.send_some(channel.unsent)
                    del channel.unsent[:sent]
                    self._counts["bytes_sent"] += sent
                else:
                    await channel.stirred.wait()
                    channel.stirred = trio.Event()
            channel.scope.cancel()
