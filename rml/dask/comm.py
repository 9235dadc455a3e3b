"""One Dask connection: a client of its own at each end, watching the other.

A client for each connection gives what Dask expects of a socket. A slow reader holds up only its
own writer, closing drops the unread mail, and the other end learns of it after the last message.
"""

import asyncio
import contextlib
import struct
import weakref
from collections.abc import Iterator
from typing import Any

import msgpack
from distributed.comm import core
from distributed.comm.utils import from_frames, to_frames
from distributed.protocol.utils import host_array
from distributed.utils import ensure_memoryview

import rml
import rml.asyncio
from rml import limits

# A Dask message is a list of frames. It travels as a HEAD message, which has the layout and the
# small frames, and then a BULK message for each large frame.
HEAD, BULK = 1, 2
LAYOUT_SIZE = struct.Struct("<I")


class Comm(core.Comm):
    """`client` must already watch `peer`, and have taken the event that says it is up."""

    def __init__(
        self,
        client: rml.asyncio.Client,
        peer: str,
        local_address: str,
        peer_address: str,
        deserialize: bool,
    ) -> None:
        super().__init__(deserialize=deserialize)
        self._client, self._peer = client, peer
        self._local_addr, self._peer_addr = local_address, peer_address  # Dask reads these names
        self._writing = asyncio.Lock()
        self._departure = asyncio.create_task(_departure(client))
        self._release = weakref.finalize(self, _abort, client, asyncio.get_running_loop())
        self._release.atexit = False

    @property
    def local_address(self) -> str:
        return self._local_addr

    @property
    def peer_address(self) -> str:
        return self._peer_addr

    def closed(self) -> bool:
        return not self._release.alive or self._departure.done()

    async def read(self, deserializers: Any = None) -> Any:
        with self._whole_message():
            frames = await self._receive_frames()
        try:
            return await from_frames(frames, self.deserialize, deserializers, self.allow_offload)
        except EOFError as error:
            self.abort()
            raise core.CommClosedError(f"in {self!r}: aborted on truncated data") from error

    async def _receive_frames(self) -> list[memoryview]:
        head = memoryview((await self._client.recv(HEAD, self._peer)).data)
        offset = LAYOUT_SIZE.size + LAYOUT_SIZE.unpack_from(head)[0]
        frames = []
        for entry in msgpack.unpackb(head[LAYOUT_SIZE.size : offset]):
            if isinstance(entry, int):
                # A copy of its own is aligned and writable, as an array's memory has to be.
                frames.append(memoryview(bytearray(head[offset : offset + entry])))
                offset += entry
                continue
            room = host_array(sum(entry))  # Dask joins adjacent shards without a copy
            for size in entry:
                await self._client.recv_into(room[:size], BULK, self._peer)
                frames.append(room[:size])
                room = room[size:]
        return frames

    async def write(self, msg: Any, serializers: Any = None, on_error: Any = "message") -> int:
        if self.closed():
            raise core.CommClosedError(f"{self!r} is closed")
        peers = {"sender": self.local_info, "recipient": self.remote_info}
        frames = await to_frames(
            msg,
            allow_offload=self.allow_offload,
            serializers=serializers,
            on_error=on_error,
            context=peers | self.handshake_options,
            frame_split_size=min(limits.DASK_SHARD, self._client.message_limit),
        )
        head, bulk = _arrange([ensure_memoryview(frame) for frame in frames])
        async with self._writing:
            with self._whole_message():
                await self._client.send(self._peer, HEAD, head)
                for frame in bulk:
                    await self._client.send(self._peer, BULK, frame)
        return len(head) + sum(map(len, bulk))

    @contextlib.contextmanager
    def _whole_message(self) -> Iterator[None]:
        """After half a message the two ends are out of step, so any interruption closes."""
        try:
            yield
        except BaseException as error:
            self.abort()
            if isinstance(error, rml.Error):
                raise core.CommClosedError(f"in {self!r}: {error}") from error
            raise

    async def close(self) -> None:
        try:
            async with self._writing:
                # As with a socket, it is no error that the other end went first.
                with contextlib.suppress(rml.Error):
                    await self._client.close()
        finally:
            self.abort()

    def abort(self) -> None:
        self._release()


def _arrange(frames: list[memoryview]) -> tuple[bytes, list[memoryview]]:
    """The HEAD message, and the frames that follow it.

    In the layout a number is the size of an inline frame, and a list the sizes of one buffer's
    shards.
    """
    layout: list[int | list[int]] = []
    inline: list[memoryview] = []
    bulk: list[memoryview] = []
    for frame in frames:
        if layout and isinstance(layout[-1], list) and frame.obj is bulk[-1].obj:
            layout[-1].append(len(frame))
            bulk.append(frame)
        elif len(frame) > limits.DASK_INLINE:
            layout.append([len(frame)])
            bulk.append(frame)
        else:
            layout.append(len(frame))
            inline.append(frame)
    packed = msgpack.packb(layout)
    return b"".join([LAYOUT_SIZE.pack(len(packed)), packed, *inline]), bulk


async def _departure(client: rml.asyncio.Client) -> None:
    """Ends when the peer, the daemon or this end has gone, even if nobody is reading."""
    with contextlib.suppress(rml.Error):
        await client.ievent().wait()


def _abort(client: rml.asyncio.Client, loop: asyncio.AbstractEventLoop) -> None:
    """Destructors call this from any thread, but the client belongs to its event loop."""
    try:
        on_loop = asyncio.get_running_loop() is loop
    except RuntimeError:
        on_loop = False
    if on_loop or not loop.is_running():
        client.abort()
    else:
        loop.call_soon_threadsafe(client.abort)
