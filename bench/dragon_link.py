"""Dragon's channels within a node, without its runtime: one each way, in shared memory."""

import os
import pickle
import time
from pathlib import Path
from typing import Any

from dragon.channels import Channel
from dragon.managed_memory import MemoryPool

from bench.blocking_links import BlockingLink, Call, Play
from bench.rig import START_TIMEOUT

POOL = 1 << 29
QUEUED = 4 << 20  # bytes, as in a window of rml's
MOST_QUEUED = 1024  # messages


class DragonLink(BlockingLink):
    def __init__(self, outbound: Any, inbound: Any) -> None:
        self._sending, self._receiving = outbound.sendh(), inbound.recvh()
        self._sending.open()
        self._receiving.open()

    def sender(self, payload: bytes) -> Call:
        return type(self._sending).send_bytes, self._sending, payload, len(payload)

    def receiver(self, size: int) -> Call:
        return type(self._receiving).recv_bytes, self._receiving, True, None


def run(play: Play, meeting: str, size: int, makes: bool) -> Any:
    place = Path(meeting)
    if not makes:
        deadline = time.monotonic() + START_TIMEOUT
        while not place.exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        return play(DragonLink(*map(Channel.attach, pickle.loads(place.read_bytes()))))
    pool = MemoryPool(POOL, f"rml-bench-{os.getpid()}", os.getpid())
    try:
        capacity = min(max(QUEUED // size, 2), MOST_QUEUED)
        there, back = (Channel(pool, number, capacity=capacity) for number in (1, 2))
        place.with_suffix(".new").write_bytes(pickle.dumps([back.serialize(), there.serialize()]))
        place.with_suffix(".new").rename(place)
        return play(DragonLink(there, back))
    finally:
        pool.destroy()
