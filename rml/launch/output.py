"""Forwarding many processes' output so that no line is cut by another."""

import os
import re
import select
from collections.abc import Callable

import trio

from rml import limits
from rml.stdio import printable, write_some

STDOUT, STDERR = 1, 2
_NAMES = {STDOUT: "standard output", STDERR: "standard error"}
_LINE_STARTS = re.compile(rb"(?<=[\r\n])(?=[^\r\n])|(?<=\n)(?=\r?\n)")


class Output:
    def __init__(self, on_loss: Callable[[str], None], *, by_lines: bool) -> None:
        self._on_loss = on_loss
        self._by_lines = by_lines  # a lone copy's bytes pass at once, and unchanged
        # One for both streams, which often lead to the same place.
        self._turn = trio.Lock()
        self._unfinished: dict[object, object] = {}  # by place: whose line has been begun there
        self._cut_off: set[object] = set()  # those whose lines another has had to end
        self._places = {target: _place_of(target) for target in _NAMES}

    async def forward(self, pipe: int, target: int, label: bytes = b"") -> None:
        """Copy until the pipe ends. If nobody reads `target`, the writer gets a broken pipe."""
        held, redrawn = b"", False
        async with trio.lowlevel.FdStream(pipe) as stream:
            async for data in stream:
                held += data
                cut = held.rfind(b"\n") + 1
                # A progress bar draws its line again and again, and ends it only when it is done.
                redrawn = b"\r" in held[cut:] or (redrawn and not cut)
                if redrawn or len(held) - cut > limits.OUTPUT_LINE or not self._by_lines:
                    cut = len(held)
                if cut and not await self._write(target, held[:cut], stream, label):
                    return
                held = held[cut:]
        if held or self._unfinished.get(self._places[target]) is stream:
            await self._write(target, held + b"\n", stream, label)

    async def say(self, text: str) -> None:
        await self._write(STDERR, f"rml-cli: {printable(text)}\n".encode(), self, b"")

    async def _write(self, target: int, data: bytes, writer: object, label: bytes) -> bool:
        # In a thread: the descriptor is shared with other processes, so it has to stay blocking.
        async with self._turn:
            if self._by_lines:
                data = self._in_its_lines(self._places[target], data, writer, label)
            try:
                await trio.to_thread.run_sync(_write_lines, target, data, abandon_on_cancel=True)
            except OSError as error:
                if not isinstance(error, BrokenPipeError):  # a reader may well have seen enough
                    self._on_loss(f"cannot write {_NAMES[target]}: {error.strerror}")
                return False
        return True

    def _in_its_lines(self, place: object, data: bytes, writer: object, label: bytes) -> bytes:
        if writer in self._cut_off:
            self._cut_off.remove(writer)
            if not (data := data.removeprefix(b"\n")):
                return data
        former = self._unfinished.pop(place, None)
        if not data.endswith(b"\n"):
            self._unfinished[place] = writer
        lead = b"" if former is writer else label
        if data.startswith(b"\r") and not data.startswith(b"\r\n"):
            lead = b""  # it draws over what stands there
        elif former not in (None, writer):
            lead = b"\n" + label
            self._cut_off.add(former)
        if label and data.endswith(b"\r"):
            data += label
        return lead + (_LINE_STARTS.sub(label, data) if label else data)


def _place_of(target: int) -> object:
    status = os.fstat(target)
    return status.st_dev, status.st_ino


def _write_lines(target: int, data: bytes) -> None:
    """Write pieces that a pipe takes whole, since a launcher mixes the ranks' as it reads them."""
    start = 0
    while start < len(data):
        end = data.rfind(b"\n", start, start + select.PIPE_BUF) + 1
        end = end or data.find(b"\n", start) + 1 or len(data)
        start += write_some(target, memoryview(data)[start:end])
