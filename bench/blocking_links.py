"""The blocking transports: one send call and one receive call for each message."""

import socket as sockets
import time
from collections.abc import Callable
from functools import cache
from typing import Any

Play = Callable[..., Any]
Call = tuple[Callable[..., Any], Any, Any, Any]  # a method and its arguments

TAG = 0
TCP_PORT = 7000  # in a namespace of its own


class BlockingLink:
    """Subclasses name their library's own calls, which are made as a program would make them."""

    def sender(self, payload: bytes) -> Call:
        raise NotImplementedError

    def receiver(self, size: int) -> Call:
        raise NotImplementedError

    def contents(self, received: Any, size: int) -> Any:
        return received

    def ping(self, payload: bytes, count: int, gap: float) -> list[float]:
        (send, a, b, c), (recv, x, y, z) = self.sender(payload), self.receiver(len(payload))
        samples, clock = [], time.perf_counter
        for _ in range(count):
            if gap:
                time.sleep(gap)
            start = clock()
            send(a, b, c)
            recv(x, y, z)
            samples.append(clock() - start)
        return samples

    def pong(self, payload: bytes, count: int) -> None:
        (send, a, b, c), (recv, x, y, z) = self.sender(payload), self.receiver(len(payload))
        for _ in range(count):
            recv(x, y, z)
            send(a, b, c)

    def pour(self, payload: bytes, count: int) -> None:
        send, a, b, c = self.sender(payload)
        for _ in range(count):
            send(a, b, c)

    def drain(self, size: int, count: int) -> Any:
        recv, x, y, z = self.receiver(size)
        for _ in range(count - 1):
            recv(x, y, z)
        return self.contents(recv(x, y, z), size)


@cache
def buffer(size: int) -> bytearray:
    return bytearray(size)


class RmlLink(BlockingLink):
    """Like MPI's calls, a receive names its buffer, its tag and its source, unless not `into`."""

    def __init__(self, client: Any, peer: str, into: bool = True) -> None:
        self._client, self._peer, self._into = client, peer, into

    def sender(self, payload: bytes) -> Call:
        return self._client.send, self._peer, TAG, payload

    def receiver(self, size: int) -> Call:
        if self._into:
            return self._client.recv_into, buffer(size), TAG, self._peer
        return self._client.recv, None, None, None

    def contents(self, received: Any, size: int) -> Any:
        return memoryview(buffer(size))[: received.size] if self._into else received.data


def rml(play: Play, socket: str, name: str, peer: str, into: bool = True) -> Any:
    import rml

    with rml.connect(name, socket=socket, keep=False) as client:
        return play(RmlLink(client, peer, into))


class ChannelLink(BlockingLink):
    def __init__(self, channel: Any) -> None:
        self._channel = channel

    def sender(self, payload: bytes) -> Call:
        return self._channel.send, TAG, payload, None

    def receiver(self, size: int) -> Call:
        return self._channel.recv_into, buffer(size), TAG, None

    def contents(self, received: Any, size: int) -> Any:
        return memoryview(buffer(size))[: received.size]


def channel(play: Play, socket: str, name: str, peer: str, single_copy: bool = True) -> Any:
    import rml

    with (
        rml.connect(name, socket=socket, keep=False) as client,
        client.channel(peer, single_copy=single_copy) as opened,
    ):
        return play(ChannelLink(opened))


class TcpLink(BlockingLink):
    def __init__(self, connection: sockets.socket) -> None:
        self._connection = connection

    def sender(self, payload: bytes) -> Call:
        return sockets.socket.sendall, self._connection, payload, 0

    def receiver(self, size: int) -> Call:
        return self._connection.recv_into, buffer(size), size, sockets.MSG_WAITALL

    def contents(self, received: Any, size: int) -> Any:
        return memoryview(buffer(size))[:received]


def tcp(play: Play, host: str, listens: bool) -> Any:
    if listens:
        with sockets.create_server((host, TCP_PORT)) as server:
            print("ready", flush=True)
            connection, _ = server.accept()
    else:
        connection = sockets.create_connection((host, TCP_PORT))
    with connection:
        connection.setsockopt(sockets.IPPROTO_TCP, sockets.TCP_NODELAY, True)
        return play(TcpLink(connection))


class ZmqLink(BlockingLink):
    """Without copies from the size at which pyzmq's manual says that this pays."""

    def __init__(self, socket: Any) -> None:
        self._socket = socket

    def sender(self, payload: bytes) -> Call:
        return self._socket.send, payload, 0, len(payload) < self._socket.copy_threshold

    def receiver(self, size: int) -> Call:
        return self._socket.recv, 0, size < self._socket.copy_threshold, False

    def contents(self, received: Any, size: int) -> Any:
        return memoryview(received)


def open_zmq(context: Any, endpoint: str, bind: bool) -> Any:
    import zmq

    socket = context.socket(zmq.DEALER)
    (socket.bind if bind else socket.connect)(endpoint)
    return socket


def zmq(play: Play, endpoint: str, bind: bool = False) -> Any:
    import zmq

    with zmq.Context() as context, open_zmq(context, endpoint, bind) as socket:
        return play(ZmqLink(socket))


def zmq_relay(inner: str, outer: str, bind: bool) -> None:
    """Stands where a daemon would: ipc to the client, TCP to the other relay."""
    import zmq

    context = zmq.Context()
    sockets = open_zmq(context, inner, True), open_zmq(context, outer, bind)
    print("ready", flush=True)
    zmq.proxy(*sockets)


class MpiLink(BlockingLink):
    """The buffer calls, which do not pickle."""

    def __init__(self, world: Any, byte: Any) -> None:
        self._world, self._byte, self._peer = world, byte, 1 - world.rank

    def sender(self, payload: bytes) -> Call:
        return self._world.Send, [payload, self._byte], self._peer, TAG

    def receiver(self, size: int) -> Call:
        return self._world.Recv, [buffer(size), self._byte], self._peer, TAG

    def contents(self, received: Any, size: int) -> Any:
        return buffer(size)


def mpi(play: Play, over_tcp: bool) -> Any:
    import psutil
    from mpi4py import MPI

    result = play(MpiLink(MPI.COMM_WORLD, MPI.BYTE), MPI.COMM_WORLD.rank == 0)
    peers = {each.raddr.ip for each in psutil.Process().net_connections() if each.raddr}
    if peers != ({"127.0.0.1"} if over_tcp else set()):
        raise RuntimeError(f"MPI took another way than it was told: it is connected to {peers}")
    MPI.COMM_WORLD.Barrier()  # the other end has looked too
    return result
