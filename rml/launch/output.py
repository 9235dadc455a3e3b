"""Forwarding many processes' output so that no line is cut by another."""

import select
from collections.abc import Callable

import trio

from rml import limits
from rml.stdio import printable, write_some

STDOUT, STDERR = 1, 2
_NAMES = {STDOUT: "standard output", STDERR: "standard error"}


class Output:
    def __init__(self, on_loss: Callable[[str], None], *, by_lines: bool) -> None:
        self._on_loss = on_loss
        self._by_lines = by_lines  # a lone copy's bytes pass at once, and unchanged
        # One for both streams, which often lead to the same place.
        self._turn = trio.Lock()

    async def forward(self, pipe: int, target: int) -> None:
        """Copy until the pipe ends. If nobody reads `target`, the writer gets a broken pipe."""
        held = b""
        async with trio.lowlevel.FdStream(pipe) as stream:
            async for data in stream:
                held += data
                cut = held.rfind(b"\n") + 1
                if len(held) - cut > limits.OUTPUT_LINE or not self._by_lines:
                    cut = len(held)
                if cut and not await self._write(target, held[:cut]):
                    return
                held = held[cut:]
        if held:
            await self._write(target, held + b"\n")

    async def say(self, text: str) -> None:
        await self._write(STDERR, f"rml-cli: {printable(text)}\n".encode())

    async def _write(self, target: int, data: bytes) -> bool:
        # In a thread: the descriptor is shared with other processes, so it has to stay blocking.
        async with self._turn:
            try:
                await trio.to_thread.run_sync(_write_lines, target, data, abandon_on_cancel=True)
            except OSError as error:
                if not isinstance(error, BrokenPipeError):  # a reader may well have seen enough
                    self._on_loss(f"cannot write {_NAMES[target]}: {error.strerror}")
                return False
        return True


def _write_lines(target: int, data: bytes) -> None:
    """Write pieces that a pipe takes whole, since a launcher mixes the ranks' as it reads them."""
    start = 0
    while start < len(data):
        end = data.rfind(b"\n", start, start + select.PIPE_BUF) + 1
        end = end or data.find(b"\n", start) + 1 or len(data)
        start += write_some(target, memoryview(data)[start:end])
