"""The async transports.

Every loop over messages runs in the event loop. The script that orders those loops runs in a
second thread, which sleeps on a lock while one is under way.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from bench.blocking_links import Play, open_zmq

Send = Callable[[bytes], Awaitable[Any]]
Recv = Callable[[], Awaitable[Any]]

NATS_PATIENCE = 60


class AsyncLink:
    def __init__(self, send: Send, recv: Recv, run: Callable[..., Any]) -> None:
        self._send, self._recv = send, recv
        self.ping, self.pong = partial(run, self._ping), partial(run, self._pong)
        self.pour, self.drain = partial(run, self._pour), partial(run, self._drain)

    async def _ping(self, payload: bytes, count: int, gap: float) -> list[float]:
        assert not gap, "only the blocking transports pause between messages"
        send, recv, clock = self._send, self._recv, time.perf_counter
        samples = []
        for _ in range(count):
            start = clock()
            await send(payload)
            await recv()
            samples.append(clock() - start)
        return samples

    async def _pong(self, payload: bytes, count: int) -> None:
        send, recv = self._send, self._recv
        for _ in range(count):
            await recv()
            await send(payload)

    async def _pour(self, payload: bytes, count: int) -> None:
        send = self._send
        for _ in range(count):
            await send(payload)

    async def _drain(self, size: int, count: int) -> bytes:
        recv = self._recv
        for _ in range(count):
            last = await recv()
        return last if isinstance(last, bytes) else last.data


async def _play_on_asyncio(play: Play, send: Send, recv: Recv) -> Any:
    loop = asyncio.get_running_loop()

    def run(function: Callable[..., Any], *arguments: Any) -> Any:
        return asyncio.run_coroutine_threadsafe(function(*arguments), loop).result()

    return await asyncio.to_thread(play, AsyncLink(send, recv, run))


def rml_trio(play: Play, socket: str, name: str, peer: str) -> Any:
    import trio

    import rml.trio

    async def main() -> Any:
        async with rml.trio.connect(name, socket=socket, keep=False) as client:
            link = AsyncLink(partial(client.send, peer, 0), client.recv, trio.from_thread.run)
            return await trio.to_thread.run_sync(play, link)

    return trio.run(main)


def rml_asyncio(play: Play, socket: str, name: str, peer: str) -> Any:
    import rml.asyncio

    async def main() -> Any:
        async with rml.asyncio.connect(name, socket=socket, keep=False) as client:
            return await _play_on_asyncio(play, partial(client.send, peer, 0), client.recv)

    return asyncio.run(main())


def zmq_asyncio(play: Play, endpoint: str, bind: bool = False) -> Any:
    import zmq.asyncio

    async def main() -> Any:
        with zmq.asyncio.Context() as context, open_zmq(context, endpoint, bind) as socket:
            return await _play_on_asyncio(play, socket.send, socket.recv)

    return asyncio.run(main())


def nats(play: Play, url: str, name: str, peer: str) -> Any:
    import nats

    async def main() -> Any:
        async with await nats.connect(url) as client:
            # NATS has no flow control: past these limits it would drop messages.
            inbox = await client.subscribe(name, pending_msgs_limit=0, pending_bytes_limit=0)
            await _await_nats_peer(client, name, peer)
            messages = aiter(inbox.messages)
            result = await _play_on_asyncio(play, partial(client.publish, peer), messages.__anext__)
            await client.flush()
            return result

    return asyncio.run(main())


async def _await_nats_peer(client: Any, name: str, peer: str) -> None:
    """What is published before the subscription has crossed to this server is lost."""
    from nats.errors import NoRespondersError

    async def answer(message: Any) -> None:
        await message.respond(b"")

    await client.subscribe(f"{name}.hello", cb=answer)
    async with asyncio.timeout(NATS_PATIENCE):
        while True:
            try:
                await client.request(f"{peer}.hello", timeout=1)
                return
            except (NoRespondersError, TimeoutError):
                await asyncio.sleep(0.02)
