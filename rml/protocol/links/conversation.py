"""Everything that two daemons say to each other over one link, in one epoch.

Chunks arrive once and in order, or the conversation ends and all who take part are told.
"""

import logging
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import msgspec

from rml import errors
from rml.formats.records import Bytes
from rml.fragment import frame
from rml.fragment.codec import Chunk, decode_chunks, encode_chunks, fragments
from rml.fragment.fifo import Fifo
from rml.fragment.frame import MalformedFrame
from rml.fragment.multiplexer import Multiplexer, Outbox
from rml.limits import CALL_SIZE, FRAME_PAYLOAD, PARTIAL_CALLS
from rml.protocol.links import calls
from rml.protocol.links.calls import Call
from rml.protocol.links.paths import Path
from rml.protocol.links.spread import Rail, Spread
from rml.protocol.shapes import Failure, decoder

log = logging.getLogger(__name__)

Respond = Callable[[Any], None]  # takes the result, or an exception in its place

_LAYOUTS = calls.LAYOUTS  # as C sees it
_DECODE_RESULT = {request: decoder(result) for request, result in calls.RESULTS.items()}
_DECODE_FAILURE = decoder(Failure)


def pack(call: Call, fields: Sequence[Any]) -> bytes:
    layout = _LAYOUTS.get(call)
    return msgspec.msgpack.encode(fields) if layout is None else layout.pack(tuple(fields))


class Traffic:
    def __init__(self) -> None:
        self.bytes_sent = self.bytes_received = 0
        self.frames_sent = self.frames_received = self.replays = 0
        self.rma_bytes = 0  # of large messages, puts and gets
        self.message_bytes = 0  # likewise, where they went in frames

    def counts(self) -> dict[str, int]:
        names = "bytes_sent bytes_received frames_sent frames_received replays"
        return {name: getattr(self, name) for name in f"{names} rma_bytes message_bytes".split()}


class Conversation:
    def __init__(self, node: str, outgoing: Multiplexer, traffic: Traffic) -> None:
        self.node = node
        self.path: Path | None = None  # None within a node, and until one is found
        self.spread: Spread | None = None  # if that path's provider has several cards
        self.outgoing = outgoing
        self.traffic = traffic
        self.fate: errors.DeliveryError | None = None  # once it has ended
        # Whatever waits on it, and so keeps its link under watch, with what the end means to that.
        self.parties: dict[object, Respond] = {}
        # Whatever cannot follow it to another path, with what to call when its paths change.
        self.on_path: dict[Any, Callable[[], None]] = {}
        self.outflows: dict[int, Any] = {}
        self.inflows: dict[int, Any] = {}
        self.reading = 0  # bytes of mail, by RMA
        self.serials = count(1)
        self._awaited: dict[int, tuple[Call, Respond]] = {}  # requests, by serial number
        self._sinks: dict[int, memoryview] = {}
        self._partial_calls: dict[int, bytearray] = {}

    @property
    def in_use(self) -> bool:
        return bool(self.parties or self._awaited or self.outgoing.queued)

    def cards(self) -> int:
        return 1 if self.spread is None else len(self.spread.rails)

    def quickest(self, size: int) -> Path | None:
        """The path for a transfer of that size."""
        if self.spread is None or self.path is None:
            return self.path
        return self.spread.quickest(size, self.path)

    def rail(self, path: Path) -> Rail | None:
        return None if self.spread is None else self.spread.on(path)

    def uses(self, path: Path) -> bool:
        rail = self.rail(path)
        if rail is not None:
            return rail.path.key == path.key and not rail.failed
        return self.path is not None and self.path.key == path.key

    def call(self, call: Call, *fields: Any) -> None:
        """It goes before all data."""
        self._post(call, 0, 0, fields, None)

    def tell(self, call: Call, flow: int, fields: tuple[Any, ...], outbox: "Outbox | None") -> None:
        """A call about a flow. It keeps its place in `outbox`, if there is one."""
        self._post(call, flow, 0, fields, outbox)

    def request(
        self, respond: Respond, call: Call, *fields: Any, outbox: "Outbox | None" = None
    ) -> None:
        serial = next(self.serials)
        self._awaited[serial] = call, respond
        self._post(call, 0, serial, fields, outbox)

    def answer(self, serial: int, result: object) -> None:
        """A memoryview answers a `fetch`."""
        if isinstance(result, Exception):
            self._post(Call.FAILURE, 0, serial, [errors.to_wire(result)], None)
        elif isinstance(result, memoryview):
            self._post(Call.ANSWER, 0, serial, [None], self.post_data(frame.FILL, serial, result))
        else:
            self._post(Call.ANSWER, 0, serial, [result], None)

    def fetch(self, respond: Respond, into: memoryview, call: Call, *fields: Any) -> None:
        """A request that is answered with bytes. `into` is written to until `respond` is called."""
        self.request(respond, call, *fields)
        self._sinks[next(reversed(self._awaited))] = into

    def post_data(self, kind: int, subject: int, data: memoryview, start: int = 0) -> Outbox:
        """Posts it in chunks that say their offsets. What has to follow them goes in the result."""
        outbox: Outbox = Fifo()
        for offset, part in fragments(data):
            self.outgoing.post(outbox, Chunk(kind, subject, start + offset, part))
        return outbox

    def _post(
        self, call: Call, flow: int, serial: int, fields: Sequence[Any], outbox: "Outbox | None"
    ) -> None:
        if self.fate:
            return
        outbox = self.outgoing.control if outbox is None else outbox
        body = pack(call, fields)
        if len(body) <= FRAME_PAYLOAD:
            self.outgoing.post(outbox, Chunk.of(call, flow, serial, body))
            return
        whole = encode_chunks([Chunk.of(call, flow, serial, body)])
        number = next(self.serials)
        for offset, part in fragments(whole):
            more = offset + len(part) < len(whole)
            self.outgoing.post(outbox, Chunk(frame.PART, number, more, part))

    # What the peer sends.

    def join_parts(self, number: int, more: int, body: Bytes) -> list[Chunk]:
        """A long call, once this is its last part."""
        parts = self._partial_calls
        parts.setdefault(number, bytearray()).extend(body)
        if len(parts) > PARTIAL_CALLS:
            raise MalformedFrame("too many calls are unfinished")
        if sum(map(len, parts.values())) > CALL_SIZE:
            raise MalformedFrame("a call is too long")
        return [] if more else decode_chunks(memoryview(parts.pop(number)), start=0)

    def fill(self, serial: int, offset: int, body: Bytes) -> None:
        sink = self._sinks.get(serial)
        if sink is None or offset + len(body) > len(sink):
            raise MalformedFrame("data came that nobody had asked for")
        sink[offset : offset + len(body)] = body
        self.traffic.message_bytes += len(body)

    def answered(self, serial: int, failed: bool, body: Bytes) -> None:
        if serial not in self._awaited:
            raise MalformedFrame("an answer came to no request")
        request, respond = self._awaited[serial]
        try:
            (result,) = (_DECODE_FAILURE if failed else _DECODE_RESULT[request])(body)
        except ValueError as error:
            raise MalformedFrame(f"the answer to {request.name} is wrong: {error}") from None
        del self._awaited[serial]
        self._sinks.pop(serial, None)
        respond(errors.from_wire(result) if failed else result)

    # What becomes of its link.

    def move(self, path: Path) -> None:
        self.path = path
        for moved in list(self.on_path.values()):
            moved()

    def end(self, error: errors.DeliveryError) -> None:
        self.fate = error
        awaited, self._awaited = self._awaited, {}
        self._sinks.clear()
        self._partial_calls.clear()
        while self.parties:
            for party in list(self.parties):
                if party in self.parties:
                    self._tell_end(self.parties.pop(party))
        for _, respond in awaited.values():
            self._tell_end(respond)

    def _tell_end(self, tell: Respond) -> None:
        try:
            tell(self.fate)
        except Exception:  # whoever was not told after it would wait for ever
            log.exception("the link to node %s could not be cleared up", self.node)
