"""Control connections over the fabric. Each is a pair of sockets, one of them pumped into a tunnel.

So TLS runs inside, and nothing that a clear link shows or lets through bears on the membership.
"""

import contextlib
import socket
from collections.abc import Callable, Iterator

import trio

from rml import errors, limits
from rml.protocol.tunnels import Tunnel, Tunnels


class Detours:
    def __init__(self, tunnels: Tunnels, stir: Callable[[], None]) -> None:
        """`stir` is called before each touch of the protocol."""
        self._tunnels = tunnels
        self._stir = stir

    @contextlib.contextmanager
    def listening(
        self, nursery: trio.Nursery, answer: Callable[[socket.socket, str], None]
    ) -> Iterator[None]:
        def accept(tunnel: Tunnel) -> None:
            with contextlib.suppress(OSError):  # the other side tries again
                origin = f"node {tunnel.conversation.node} over the fabric"
                answer(_Pump(tunnel, self._stir).start(nursery), origin)

        self._tunnels.accept = accept
        try:
            yield
        finally:
            self._tunnels.accept = Tunnel.close

    async def dial(self, node: str, nursery: trio.Nursery) -> socket.socket:
        self._stir()
        try:
            pump = _Pump(self._tunnels.open(node), self._stir)
        except errors.DeliveryError as error:
            raise ConnectionError(str(error)) from None
        with contextlib.ExitStack() as unless_answered:
            unless_answered.callback(pump.close)
            await pump.answered()
            unless_answered.pop_all()
        return pump.start(nursery)


class _Pump:
    def __init__(self, tunnel: Tunnel, stir: Callable[[], None]) -> None:
        self._tunnel = tunnel
        self._stir = stir
        self._waiting = trio.lowlevel.ParkingLot()
        tunnel.changed = self._wake

    def _wake(self) -> None:
        self._waiting.unpark_all()

    def close(self) -> None:
        self._stir()
        self._tunnel.close()

    def start(self, nursery: trio.Nursery) -> socket.socket:
        """Returns the end for TLS. When either that or the tunnel closes, so does the other."""
        try:
            ours, theirs = socket.socketpair()
        except OSError:
            self.close()
            raise
        nursery.start_soon(self._run, trio.SocketStream(trio.socket.from_stdlib_socket(ours)))
        return theirs

    async def answered(self) -> None:
        while self._tunnel.busy and not self._tunnel.ended:
            await self._waiting.park()
        if self._tunnel.ended:
            raise ConnectionError("the tunnel has closed")

    async def _run(self, stream: trio.SocketStream) -> None:
        with stream.socket, contextlib.closing(self):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._inward, stream, nursery.cancel_scope)
                # After an error the other side's last words are still to be passed in.
                with contextlib.suppress(trio.BrokenResourceError, ConnectionError):
                    await self._outward(stream)
                    nursery.cancel_scope.cancel()
                nursery.cancel_scope.deadline = trio.current_time() + limits.CONTROL_FAREWELL

    async def _outward(self, stream: trio.SocketStream) -> None:
        while piece := await stream.receive_some(limits.TUNNEL_PIECE):
            await self.answered()
            self._stir()
            self._tunnel.send(piece)

    async def _inward(self, stream: trio.SocketStream, both_ways: trio.CancelScope) -> None:
        tunnel = self._tunnel
        with contextlib.suppress(trio.BrokenResourceError):
            while tunnel.arrived is not None or not tunnel.ended:
                if tunnel.arrived is None:
                    await self._waiting.park()
                    continue
                await stream.send_all(tunnel.arrived)
                self._stir()
                tunnel.taken()
            both_ways.cancel()
