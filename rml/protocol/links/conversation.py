"""Everything that two daemons say to each other over one link, in one epoch.

Chunks arrive once and in order, or the conversation ends and all who take part are told.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import TYPE_CHECKING, Any, Protocol

import msgpack

from rml import errors, limits
from rml.formats.records import Bytes
from rml.fragment import frame
from rml.fragment.frame import Chunk, MalformedFrame
from rml.fragment.multiplexer import Multiplexer, Outbox
from rml.protocol.links import calls

if TYPE_CHECKING:
    from rml.protocol.links.paths import Path

log = logging.getLogger(__name__)

_pack = msgpack.Packer().pack  # packb makes a packer, and its buffer, for every call
_read_chunk, _FIRST_BODY = frame.CHUNK.unpack_from, frame.HEADER_AND_CHUNK.size

Respond = Callable[[Any], None]  # takes the result, or an exception in its place
ChunkHandler = Callable[["Conversation", int, int, Bytes], None]


class Party(Protocol):
    """Something that waits on a conversation, and so keeps its link under watch."""

    def ended(self, error: errors.DeliveryError) -> None: ...


class Rider(Protocol):
    """Something that cannot follow a conversation to another path."""

    def moved(self) -> None: ...


def _unknown_chunk(conversation: "Conversation", subject: int, argument: int, body: Bytes) -> None:
    raise MalformedFrame("a chunk is of no known kind")


@dataclass
class Handlers:
    chunks: dict[int, ChunkHandler] = field(
        default_factory=lambda: {
            **dict.fromkeys(range(256), _unknown_chunk),
            frame.CALL: Conversation.receive_call,
        }
    )
    calls: dict[str, Callable[..., None]] = field(default_factory=dict)  # (conversation, *args)
    requests: dict[str, Callable[..., None]] = field(default_factory=dict)  # and Respond, second


class Conversation:
    def __init__(self, node: str, handlers: Handlers, wake: Callable[[], object]) -> None:
        self.node = node
        self.path: Path | None = None  # None within a node, and until one is found
        self.outgoing = Multiplexer(wake)
        self.send_alone: Callable[[Chunk], bool] = lambda chunk: False  # instead of posting it
        self.parties: dict[Party, None] = {}
        self.outflows: dict[int, Any] = {}
        self.inflows: dict[int, Any] = {}
        self.sinks: dict[int, memoryview] = {}
        self.on_path: dict[Rider, None] = {}
        self.serials = count(1)
        self.over = False
        self.bulk_bytes = {"rma": 0, "messages": 0}
        self._handlers = handlers
        self._chunks = handlers.chunks
        self._awaited: dict[int, tuple[str, Respond]] = {}  # requests, by serial number
        self._partial_calls: dict[int, bytearray] = {}

    @property
    def in_use(self) -> bool:
        return bool(self.parties or self._awaited or self.outgoing.queued)

    def call(self, name: str, *arguments: Any, outbox: Outbox | None = None) -> None:
        self._post_call([name, 0, *arguments], outbox)

    def request(
        self, respond: Respond, name: str, *arguments: Any, outbox: Outbox | None = None
    ) -> None:
        serial = next(self.serials)
        self._awaited[serial] = name, respond
        self._post_call([name, serial, *arguments], outbox)

    def _post_call(self, fields: list[Any], outbox: Outbox | None) -> None:
        if self.over:
            return
        outbox = self.outgoing.control if outbox is None else outbox
        packed = _pack(fields)
        if len(packed) <= limits.FRAME_PAYLOAD:
            self.outgoing.post(outbox, (frame.CALL, 0, 0, packed))
            return
        serial = next(self.serials)
        for offset, part in frame.fragments(packed):
            self.outgoing.post(outbox, (frame.CALL, serial, offset + len(part) < len(packed), part))

    def receive(self, chunks: Sequence[Chunk]) -> None:
        """Their bodies are only lent."""
        for kind, subject, argument, body in chunks:
            self._chunks[kind](self, subject, argument, body)

    def receive_frame(self, data: memoryview) -> None:
        if len(data) >= _FIRST_BODY:
            kind, size, subject, argument = _read_chunk(data, frame.HEADER_SIZE)
            if _FIRST_BODY + size == len(data) and not size & 7:  # as usual: one batch of records
                self._chunks[kind](self, subject, argument, data[_FIRST_BODY:])
                return
        self.receive(frame.decode_chunks(data))

    def receive_call(self, serial: int, more: int, body: Bytes) -> None:
        if serial:
            parts = self._partial_calls
            parts.setdefault(serial, bytearray()).extend(body)
            if len(parts) > limits.PARTIAL_CALLS:
                raise MalformedFrame("too many calls are unfinished")
            if sum(map(len, parts.values())) > limits.CALL_SIZE:
                raise MalformedFrame("a call is too long")
            if more:
                return
            body = memoryview(self._partial_calls.pop(serial))
        name, serial, arguments = calls.decode(body)
        if name == calls.ANSWER:
            self._answered(serial, *arguments)
        elif serial:
            self._serve(name, serial, arguments)
        else:
            self._handlers.calls[name](self, *arguments)

    def _answered(self, serial: int, error: list[str] | None, result: Any) -> None:
        if serial not in self._awaited:
            raise MalformedFrame("an answer came to no request")
        request, respond = self._awaited[serial]
        if error is None:
            calls.check_result(request, result)
        del self._awaited[serial]
        respond(errors.from_wire(error) if error else result)

    def _serve(self, name: str, serial: int, arguments: list[Any]) -> None:
        def respond(result: Any, outbox: Outbox | None = None) -> None:
            failed = isinstance(result, Exception)
            outcome = [errors.to_wire(result), None] if failed else [None, result]
            self._post_call([calls.ANSWER, serial, *outcome], outbox)

        try:
            self._handlers.requests[name](self, respond, *arguments)
        except errors.Error as error:
            respond(error)

    def move(self, path: "Path") -> None:
        self.path = path
        for rider in list(self.on_path):
            rider.moved()

    def end(self, error: errors.DeliveryError) -> None:
        self.over = True
        awaited, self._awaited = self._awaited, {}
        while self.parties:
            party = next(iter(self.parties))
            del self.parties[party]
            self._tell_end(party.ended, error)
        for _, respond in awaited.values():
            self._tell_end(respond, error)
        self.sinks.clear()
        self._partial_calls.clear()

    def _tell_end(self, tell: Respond, error: errors.DeliveryError) -> None:
        try:
            tell(error)
        except Exception:  # whoever was not told after it would wait for ever
            log.exception("the link to node %s could not be cleared up", self.node)
