"""Opens the flows into and out of a node, and refuses those that its mailboxes will not take."""

from collections import OrderedDict
from collections.abc import Callable, Sequence

from rml import address, errors, limits
from rml.formats import records
from rml.formats.returns import Return
from rml.fragment.frame import MalformedFrame
from rml.protocol.flows.gaps import Claim, Gap, Receipts
from rml.protocol.flows.inflow import Inflow
from rml.protocol.flows.outflow import Outflow
from rml.protocol.flows.route import Route
from rml.protocol.flows.table import FlowKey, FlowTable
from rml.protocol.links.calls import Call
from rml.protocol.links.conversation import Conversation, Respond
from rml.protocol.links.network import Network
from rml.protocol.mailboxes.directory import Mailboxes
from rml.protocol.mailboxes.mail import Origin
from rml.protocol.mailboxes.mailbox import Mailbox
from rml.protocol.shapes import Natural


class PostOffice:
    def __init__(self, network: Network, mailboxes: Mailboxes) -> None:
        self.flows: FlowTable[Outflow] = FlowTable()
        self.died: OrderedDict[str, None] = OrderedDict()  # names whose last holder did
        self._network = network
        self._mailboxes = mailboxes
        self._receipts = Receipts()
        self._closing: errors.DeliveryError | None = None

    # Flows into this node.

    def open_inflow(
        self,
        conversation: Conversation,
        flow: Natural,
        source: str,
        name: str,
        lane: Natural,
        position: tuple[Natural, Natural],
        number: Natural,
        claims: list[Claim],
        group: Natural,
    ) -> None:
        named = address.is_name(source) and address.is_name(name)
        if flow in conversation.inflows or lane > records.ANSWER or not named:
            raise MalformedFrame("a flow was opened twice, or to no mailbox or lane")
        if max(position) > limits.FLOW_POSITION:
            raise MalformedFrame("a flow begins beyond the last position")
        if error := self._refusal(name, lane):
            conversation.tell(Call.REFUSED, flow, (errors.to_wire(error), position[1], []), None)
            return
        mailbox = self._mailboxes.open(name)
        origin = Origin(f"{conversation.node}/{source}", lane, mailbox.account(lane), group)
        member = self._network.membership.get(conversation.node)
        assert member is not None
        ends = (origin.address, name if lane == records.MAIL else "")
        gap = Gap(self._receipts, ends, member.ident, number, claims)
        Inflow(
            self._network.rma, self._mailboxes, mailbox, conversation, flow, origin, position, gap
        )
        self._mailboxes.keep_an_eye_on(mailbox)

    def _refusal(self, name: str, lane: int) -> errors.DeliveryError | None:
        if name in self._mailboxes and self._mailboxes[name].reader is not None:
            return None
        if lane == records.GROUP:
            return self._left_its_group(name)
        if lane == records.CALL and name in self.died:
            return self._went(name, False)
        if lane == records.ANSWER or (lane == records.CALL and address.is_generated(name)):
            return errors.PeerLost(f"the client {self._network.name}/{name} has gone")
        if address.is_generated(name):
            return errors.NoSuchAddress(f"{self._network.name}/{name} has ended with its client")
        return self._closing

    def _left_its_group(self, name: str) -> errors.PeerLost:
        return errors.PeerLost(f"{self._network.name}/{name} has left its group")

    def _went(self, name: str, cleanly: bool) -> errors.PeerLost:
        fate = "has closed" if cleanly else "is lost"
        return errors.PeerLost(f"the client {self._network.name}/{name} {fate}")

    def detach(self, mailbox: Mailbox, returns: Sequence[Return], cleanly: bool) -> None:
        """Its client has gone."""
        untaken, went = mailbox.untaken_calls(), self._went(mailbox.name, cleanly)
        for inflow in list(mailbox.senders):  # first, as the end of a stream would say less
            origin = inflow.origin
            if origin.lane == records.GROUP:
                inflow.refuse(self._left_its_group(mailbox.name))
            elif origin.lane == records.ANSWER:
                inflow.refuse(went)
            elif origin.lane == records.CALL:
                tell = inflow.end(went, untaken.get(origin.address, [])[-limits.REQUESTS :])
                self._after_answers(mailbox.name, origin.address, tell)
        self._mailboxes.detach(mailbox, returns)
        for inflow in list(mailbox.senders):
            if error := self._refusal(mailbox.name, inflow.origin.lane):
                inflow.refuse(error)
        if not mailbox.keep:
            self._mailboxes.clear_out(mailbox)
            mailbox.keep = True
        self._mailboxes.tidy(mailbox)

    def _after_answers(self, server: str, caller: str, action: Callable[[], None]) -> None:
        node, _, name = caller.partition("/")
        if flow := self.flows.get(FlowKey(server, node, name, records.ANSWER, None)):
            flow.when_stored(lambda error: action())
        else:
            action()

    def refuse_calls(self, mailbox: Mailbox, caller: str, error: errors.DeliveryError) -> None:
        """Answers to them have been lost."""
        for inflow in list(mailbox.senders):
            if (inflow.origin.lane, inflow.origin.address) == (records.CALL, caller):
                inflow.refuse(error)

    def refuse_all(self) -> None:
        """The daemon is stopping, so no sender may take its mail for delivered."""
        self._closing = errors.PeerLost(f"node {self._network.name} has left")
        for mailbox in list(self._mailboxes.values()):
            for inflow in list(mailbox.senders):
                inflow.refuse(self._closing)

    # Flows out of this node.

    def abandon_all(self, error: errors.DeliveryError) -> None:
        """The daemon is about to end. Its links still live, so what is on them must stay whole."""
        for flow in list(self.flows.values()):
            flow.offers.pin()
            flow.fail(error)

    def flow(self, key: FlowKey) -> Outflow:
        return self.flows.get(key) or Outflow(self._network, self.flows, key)

    def open_route(
        self, key: FlowKey, number: int, ahead: int, notify: Callable[..., None]
    ) -> Route:
        network = self._network
        route = Route(self.flows, key, number, self._mailboxes.store.bounds.message, notify)
        try:
            if network.state(key.node) != "expected":
                network.link(key.node, key.providers)  # raises if there can be none
            if key.node == network.name and (error := self._refusal(key.name, key.lane)):
                raise error
        except errors.DeliveryError as refusal:
            route.fail(refusal)
        else:
            route.open(self.flow(key), min(ahead, limits.OPENING_WINDOW))
        return route

    def node_changed(self, node: str) -> None:
        """Wakes the flows that are not on a link: they wait for the node, or are idle."""
        error = None if self._network.state(node) == "expected" else self._network.obstacle(node)
        for flow in [flow for flow in self.flows.to_node(node) if not flow.on_link]:
            if error:
                flow.fail(error)
            else:
                flow.advance()

    def refetch(
        self, conversation: Conversation, respond: Respond, flow: Natural, position: Natural
    ) -> None:
        if flow not in conversation.outflows:
            raise errors.DeliveryError("the flow has ended")
        respond(conversation.outflows[flow].offers.reclaim(position))
