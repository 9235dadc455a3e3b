"""Which part of a node deals with each kind of chunk."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from struct import error as StructError
from typing import Any

from rml import errors
from rml.formats.records import Bytes
from rml.fragment import frame
from rml.fragment.frame import Chunk, MalformedFrame
from rml.protocol.flows.inflow import Inflow
from rml.protocol.flows.outflow import Outflow
from rml.protocol.links.calls import LAYOUTS, RESULTS, Call
from rml.protocol.links.conversation import Conversation
from rml.protocol.regions.owner import Regions
from rml.protocol.shapes import decoder, fields_of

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


class Dispatcher:
    def __init__(self, node: str, regions: Regions, handlers: Handlers) -> None:
        """`handlers` take the other calls: the conversation, `respond` if it is a request, and
        then the fields."""
        self.handlers = handlers
        self._node = node
        self._regions = regions
        self._decoders = {
            call: LAYOUTS[call].unpack if call in LAYOUTS else decoder(*fields_of(each).values())
            for call, each in (TO_INFLOW | TO_OUTFLOW | handlers).items()
        }

    def dispatch(self, conversation: Conversation, chunks: Iterable[Chunk]) -> None:
        """Their bodies are only lent."""
        for kind, subject, argument, body in chunks:
            if kind <= frame.FRAGMENT or kind in TO_INFLOW:
                if inflow := conversation.inflows.get(subject):
                    try:
                        if kind == frame.RECORDS:
                            inflow.records(argument, body)
                        elif kind == frame.FRAGMENT:
                            inflow.fragment(argument, body)
                        else:
                            TO_INFLOW[kind](inflow, *self._fields(kind, body))
                    except MemoryError:
                        inflow.refuse(errors.DeliveryError(f"node {self._node} is out of memory"))
            elif kind in TO_OUTFLOW:
                if outflow := conversation.outflows.get(subject):
                    TO_OUTFLOW[kind](outflow, *self._fields(kind, body))
            elif kind in RESULTS:
                self._serve(conversation, kind, argument, body)
            elif kind in self.handlers:
                self.handlers[kind](conversation, *self._fields(kind, body))
            elif kind in (Call.ANSWER, Call.FAILURE):
                conversation.answered(argument, kind == Call.FAILURE, body)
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

    def _fields(self, call: int, body: Bytes) -> Sequence[Any]:
        """Handlers change state that outlives the conversation, so a call is checked first."""
        try:
            return self._decoders[call](body)
        except (ValueError, StructError) as error:
            raise MalformedFrame(f"the call {Call(call).name} is wrong: {error}") from None
