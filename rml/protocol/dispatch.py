"""Which part of a node deals with each kind of chunk."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from rml import errors
from rml.formats.records import Bytes
from rml.fragment import frame
from rml.fragment.codec import Chunk
from rml.fragment.frame import FRAGMENT, RECORDS, MalformedFrame
from rml.protocol.flows.inflow import Inflow
from rml.protocol.flows.outflow import Outflow
from rml.protocol.links.calls import LAYOUTS, RESULTS, Call
from rml.protocol.links.conversation import Conversation
from rml.protocol.links.publications import PUBLISH_FIELDS, Numbers
from rml.protocol.regions.owner import Regions
from rml.protocol.shapes import Failure, Natural, decoder, fields_of

Handlers = dict[int, Callable[..., None]]

# A flow that one end has closed may still be named by what was under way. That is passed over.
TO_INFLOW: Handlers = {
    Call.ASK: Inflow.ask,
    Call.GIVE_BACK: Inflow.give_back,
    Call.SYNC: Inflow.sync,
    Call.FOUND: Inflow.found,
    Call.CLOSE: Inflow.close,
    Call.BEGIN: Inflow.begin,
    Call.OFFER: Inflow.offer,
    Call.WHOLE: Inflow.whole,
    Call.ABORT: Inflow.abort,
}
TO_OUTFLOW: Handlers = {
    Call.GRANT: Outflow.grant,
    Call.RECALL: Outflow.recall,
    Call.SEEK: Outflow.seek,
    Call.STORED: Outflow.confirm,
    Call.REFUSED: Outflow.refused,
    Call.ALLOW: Outflow.allow,
}
# Compiled handlers have no annotations that could name their fields.
FIELDS: dict[int, tuple[Any, ...]] = {
    Call.SEEK: (Natural, list[Natural] | None),
    Call.REFUSED: (Failure, Natural, list[Natural]),
    Call.PUBLISH: PUBLISH_FIELDS,
    Call.MARK: (bytes, Natural, Numbers, list[Natural]),
    Call.REACHED: (bytes, Natural),
}
_LAYOUTS, _TO_INFLOW, _TO_OUTFLOW = LAYOUTS, TO_INFLOW, TO_OUTFLOW  # as C sees them
_ANSWERS = Call.ANSWER, Call.FAILURE


class Dispatcher:
    def __init__(self, node: str, regions: Regions, handlers: Handlers) -> None:
        """`handlers` take the other calls: the conversation, `respond` if it is a request, and
        then the fields."""
        self.handlers = handlers
        self._node = node
        self._regions = regions
        fields = FIELDS | {
            call: (*fields_of(each).values(),)
            for call, each in handlers.items()
            if call not in FIELDS
        }
        self._decoders: dict[int, Callable[[Bytes], Sequence[Any]]] = {
            call: decoder(*types) for call, types in fields.items()
        }

    def dispatch(self, conversation: Conversation, chunks: list[Chunk]) -> None:
        """Their bodies are only lent."""
        for chunk in chunks:
            if chunk.kind <= FRAGMENT or chunk.kind in _TO_INFLOW:
                if (inflow := conversation.inflows.get(chunk.subject)) is not None:
                    self._to_inflow(inflow, chunk)
            elif chunk.kind in _TO_OUTFLOW:
                if (outflow := conversation.outflows.get(chunk.subject)) is not None:
                    _TO_OUTFLOW[chunk.kind](*self._arguments(outflow, chunk))
            else:
                self._to_node(conversation, chunk)

    def _to_inflow(self, inflow: Inflow, chunk: Chunk) -> None:
        try:
            if chunk.kind == RECORDS:
                inflow.records(chunk)
            elif chunk.kind == FRAGMENT:
                inflow.fragment(chunk)
            else:
                _TO_INFLOW[chunk.kind](*self._arguments(inflow, chunk))
        except MemoryError:
            inflow.refuse(errors.DeliveryError(f"node {self._node} is out of memory"))

    def _to_node(self, conversation: Conversation, chunk: Chunk) -> None:
        kind, subject, argument, body = chunk.kind, chunk.subject, chunk.argument, chunk.body()
        if kind in RESULTS:
            self._serve(conversation, kind, argument, body)
        elif kind in self.handlers:
            self.handlers[kind](conversation, *self._fields(kind, body))
        elif kind in _ANSWERS:
            conversation.answered(argument, kind == _ANSWERS[1], body)
        elif kind == frame.WRITE:
            self._regions.write(conversation, subject, argument, body)
        elif kind == frame.FILL:
            conversation.fill(subject, argument, body)
        elif kind == frame.PART:
            self.dispatch(conversation, conversation.join_parts(subject, argument, body))
        else:
            raise MalformedFrame("a chunk is of no known kind")

    def _serve(self, conversation: Conversation, request: int, serial: int, body: Bytes) -> None:
        respond = partial(conversation.answer, serial)
        try:
            self.handlers[request](conversation, respond, *self._fields(request, body))
        except errors.Error as error:
            respond(error)

    # Handlers change state that outlives the conversation, so a call is checked first.

    def _arguments(self, flow: object, chunk: Chunk) -> tuple[Any, ...]:
        layout = _LAYOUTS.get(chunk.kind)
        if layout is None:
            return (flow, *self._fields(chunk.kind, chunk.copy()))
        try:
            return layout.unpack(chunk.copy(), flow)
        except ValueError as error:
            raise _wrong(chunk.kind, error) from None

    def _fields(self, call: int, body: Bytes) -> Sequence[Any]:
        try:
            return self._decoders[call](body)
        except ValueError as error:
            raise _wrong(call, error) from None


def _wrong(call: int, error: ValueError) -> MalformedFrame:
    return MalformedFrame(f"the call {Call(call).name} is wrong: {error}")
