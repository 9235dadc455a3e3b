"""A node's mailboxes and flows, and the calls by which the two ends of a flow talk."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from rml import address, errors, limits
from rml.formats import records
from rml.formats.records import Bytes
from rml.formats.returns import Return
from rml.fragment import frame
from rml.protocol.flows.gaps import Claim, Debts, Gap, Receipts
from rml.protocol.flows.inflow import Inflow
from rml.protocol.flows.outflow import FlowKey, Outflow
from rml.protocol.flows.route import Route
from rml.protocol.links.conversation import Conversation, Respond
from rml.protocol.links.network import Network
from rml.protocol.links.rma import Mover
from rml.protocol.mailboxes.credit import Pool
from rml.protocol.mailboxes.mail import Origin
from rml.protocol.mailboxes.mailbox import RETURNED, Mailbox, Reader
from rml.protocol.timers import Alarm

log = logging.getLogger(__name__)

HOUSEKEEPING = 1.0  # seconds between looks at mailboxes that nothing else calls attention to

_TO_INFLOW = ("ask", "give_back", "sync", "begin", "offer", "whole", "abort", "found", "close")
_TO_OUTFLOW = {name: name for name in ("grant", "allow", "recall", "seek")} | {"stored": "confirm"}


@dataclass(frozen=True)
class Bounds:
    message: int = limits.MESSAGE_LIMIT
    mailbox: int = limits.MAILBOX_LIMIT
    daemon: int = limits.DAEMON_LIMIT


class PostOffice:
    def __init__(self, network: Network, mover: Mover, bounds: Bounds) -> None:
        self.network = network
        self.timers = network.timers
        self.mover = mover
        self.message_limit = bounds.message
        self.pool = Pool(self.timers, bounds.daemon)
        self.mailboxes: dict[str, Mailbox] = {}
        self.flows: dict[FlowKey, Outflow] = {}
        self.outbound = 0  # bytes of accepted mail that has no credit yet
        self.messages_sent = self.messages_delivered = self.messages_dropped = 0
        self.debts, self.receipts = Debts(), Receipts()
        self._by_source: dict[str, dict[Outflow, None]] = {}
        self._by_node: dict[str, dict[Outflow, None]] = {}
        self._in_use: dict[Mailbox, None] = {}  # attached, and with mail or flows lately
        self._side_pool = Pool(self.timers, limits.SIDE_POOL)
        self.returns_pool = Pool(self.timers, max(bounds.message, bounds.daemon))
        self._side_pool.refresh = self.pool.refresh = self._reap
        self._bounds = bounds
        self._closing: errors.DeliveryError | None = None
        self._housekeeping = Alarm(self.timers, self._keep_house)
        handlers = network.handlers
        handlers.chunks.update({frame.RECORDS: _records, frame.FRAGMENT: _fragment})
        handlers.calls.update({name: partial(_to_inflow, name) for name in _TO_INFLOW})
        handlers.calls.update({name: partial(_to_outflow, to) for name, to in _TO_OUTFLOW.items()})
        handlers.calls.update(open=self._open, refused=_refused)
        handlers.requests.update(refetch=self._refetch)

    # Mailboxes.

    def room(self, lane: int) -> tuple[Pool, int]:
        if lane == records.MAIL:
            return self.pool, self._bounds.mailbox
        if lane == RETURNED:
            return self.returns_pool, self.returns_pool.limit
        return self._side_pool, limits.GROUP_LANE if lane == records.GROUP else limits.NOTE_LANE

    def mailbox(self, name: str) -> Mailbox:
        if name not in self.mailboxes:
            self.mailboxes[name] = Mailbox(self, name)
        return self.mailboxes[name]

    def attach(self, mailbox: Mailbox, reader: Reader, keep: bool) -> None:
        mailbox.attach(reader, keep)
        self._keep_an_eye_on(mailbox)

    def detach(self, mailbox: Mailbox, returns: Sequence[Return] = ()) -> None:
        mailbox.detach(returns)
        self._in_use.pop(mailbox, None)
        for inflow in list(mailbox.inflows):
            if error := self._refusal(mailbox.name, inflow.origin.lane):
                inflow.refuse(error)
        if not mailbox.keep:
            self.dropped(mailbox.name, mailbox.purge(None, (None, None)), "ended with its client")
            mailbox.keep = True
        self.tidy(mailbox)

    def dropped(self, name: str, count: int, why: str) -> None:
        """With the total, as the log leaves out lines that come too fast."""
        self.messages_dropped += count
        if count:
            log.warning(
                "dropped %d messages that nobody had received: mailbox %s %s (%d dropped in all)",
                *(count, name, why, self.messages_dropped),
            )

    def purge(self, name: str, tag: int | None, source: address.Pattern) -> int:
        mailbox = self.mailboxes.get(name)
        if mailbox is None:
            return 0
        dropped = mailbox.purge(tag, source)
        self.tidy(mailbox)
        return dropped

    def tidy(self, mailbox: Mailbox) -> None:
        unused = mailbox.reader is None and not mailbox.inflows and not mailbox.holds_mail
        if unused and self.mailboxes.get(mailbox.name) is mailbox:
            del self.mailboxes[mailbox.name]

    def _keep_an_eye_on(self, mailbox: Mailbox) -> None:
        if mailbox.reader is not None:
            self._in_use[mailbox] = None
            self._housekeeping.within(HOUSEKEEPING)

    def _reap(self) -> None:
        for mailbox in list(self._in_use):
            mailbox.reap()

    def _keep_house(self) -> None:
        self._reap()
        for mailbox in list(self._in_use):
            assert mailbox.reader is not None
            mailbox.reader.arena.trim()
            mailbox.show_waiting()
            if not (mailbox.inflows or mailbox.holds_mail or mailbox.reader.arena.touched):
                del self._in_use[mailbox]
        if self._in_use:
            self._housekeeping.within(HOUSEKEEPING)

    # Flows into this node.

    def _refusal(self, name: str, lane: int) -> errors.DeliveryError | None:
        if name in self.mailboxes and self.mailboxes[name].reader is not None:
            return None
        if lane == records.GROUP:
            return errors.PeerLost(f"{self.network.name}/{name} has left its group")
        if address.is_generated(name):
            return errors.NoSuchAddress(f"{self.network.name}/{name} has ended with its client")
        return self._closing

    def _open(
        self,
        conversation: Conversation,
        flow: int,
        source: str,
        name: str,
        lane: int,
        position: tuple[int, int],
        number: int,
        claims: list[Claim],
    ) -> None:
        named = address.is_name(source) and address.is_name(name)
        if flow in conversation.inflows or lane > records.NOTE or not named:
            raise frame.MalformedFrame("a flow was opened twice, or to no mailbox or lane")
        if max(position) > limits.FLOW_POSITION:
            raise frame.MalformedFrame("a flow begins beyond the last position")
        if error := self._refusal(name, lane):
            conversation.call("refused", flow, errors.to_wire(error), position[1])
            return
        mailbox = self.mailbox(name)
        origin = Origin(f"{conversation.node}/{source}", lane, mailbox.account(lane))
        member = self.network.membership.get(conversation.node)
        assert member is not None
        ends = (origin.address, name if lane == records.MAIL else "")
        gap = Gap(self.receipts, ends, member.ident, number, claims)
        Inflow(self, conversation, flow, origin, mailbox, position, gap)
        self._keep_an_eye_on(mailbox)

    def refuse_all(self) -> None:
        """The daemon is stopping, so no sender may take its mail for delivered."""
        self._closing = errors.PeerLost(f"node {self.network.name} has left")
        for mailbox in list(self.mailboxes.values()):
            for inflow in list(mailbox.inflows):
                inflow.refuse(self._closing)

    # Flows out of this node.

    def flow(self, key: FlowKey) -> Outflow:
        if key not in self.flows:
            flow = self.flows[key] = Outflow(self, key)
            self._by_source.setdefault(key.source, {})[flow] = None
            self._by_node.setdefault(key.node, {})[flow] = None
        return self.flows[key]

    def flows_from(self, source: str) -> list[Outflow]:
        return list(self._by_source.get(source, ()))

    def waits_to_send(self, source: str) -> bool:
        return any(flow.unwritten or flow.wanted for flow in self._by_source.get(source, ()))

    def forget_flow(self, flow: Outflow) -> None:
        if self.flows.get(flow.key) is flow:
            del self.flows[flow.key]
            for index, name in (self._by_source, flow.key.source), (self._by_node, flow.key.node):
                del index[name][flow]
                if not index[name]:
                    del index[name]

    def open_route(
        self, key: FlowKey, number: int, ahead: int, notify: Callable[..., None]
    ) -> Route:
        route = Route(self, key, number, notify)
        try:
            if self.network.state(key.node) != "expected":
                self.network.conversation(key.node, key.providers)  # raises if there can be none
            if key.node == self.network.name and (error := self._refusal(key.name, key.lane)):
                raise error
        except errors.DeliveryError as refusal:
            route.fail(refusal)
        else:
            route.open(self.flow(key), min(ahead, limits.OPENING_WINDOW))
        return route

    def allowance(self) -> int:
        """How far a client may write beyond the room that the mailbox has promised."""
        if self.outbound >= limits.OUTBOUND_POOL:
            return 0
        share = limits.OUTBOUND_POOL // (4 * len(self.flows) + 1)
        return min(max(share, limits.OPENING_WINDOW), 2 * limits.PIECE)

    def node_changed(self, node: str) -> None:
        """Wakes the flows that are not on a link: they wait for the node, or are idle."""
        error = None if self.network.state(node) == "expected" else self.network.obstacle(node)
        for flow in [flow for flow in self._by_node.get(node, ()) if not flow.on_link]:
            if error:
                flow.fail(error)
            else:
                flow.advance()

    def _refetch(
        self, conversation: Conversation, respond: Respond, sink: int, flow: int, start: int
    ) -> None:
        if flow not in conversation.outflows:
            raise errors.DeliveryError("the flow has ended")
        piece = conversation.outflows[flow].loans.reclaim(start)
        self.mover.fill(conversation, respond, sink, piece)


# A flow that one end has closed may still be named by what was under way.


def _records(conversation: Conversation, flow: int, count: int, body: Bytes) -> None:
    if inflow := conversation.inflows.get(flow):
        try:
            inflow.records(count, body)
        except MemoryError:
            inflow.out_of_memory()


def _fragment(conversation: Conversation, flow: int, piece_size: int, body: Bytes) -> None:
    if inflow := conversation.inflows.get(flow):
        try:
            inflow.fragment(piece_size, body)
        except MemoryError:
            inflow.out_of_memory()


def _to_inflow(method: str, conversation: Conversation, flow: int, *arguments: Any) -> None:
    if inflow := conversation.inflows.get(flow):
        try:
            getattr(inflow, method)(*arguments)
        except MemoryError:
            inflow.out_of_memory()


def _to_outflow(method: str, conversation: Conversation, flow: int, *arguments: Any) -> None:
    if outflow := conversation.outflows.get(flow):
        getattr(outflow, method)(*arguments)


def _refused(conversation: Conversation, flow: int, error: list[str], stored: int) -> None:
    if outflow := conversation.outflows.get(flow):
        reason = errors.from_wire(error)
        if not isinstance(reason, errors.DeliveryError):
            raise frame.MalformedFrame("a refusal has no reason")
        outflow.refused(reason, stored)
