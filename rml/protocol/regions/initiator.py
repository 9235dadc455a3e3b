"""Starts the puts, gets and atomics of this node's clients, and knows which may yet land.

A put finishes only when it can write no more, or when its conversation has ended. The owner sees
to it that nothing of an ended conversation lands after anything of the next.
"""

from functools import partial

from rml import errors
from rml.protocol.links.calls import Call
from rml.protocol.links.conversation import Conversation, Respond
from rml.protocol.links.network import Network
from rml.protocol.regions.accesses import Access, Atomic, Transfer
from rml.protocol.regions.leases import Leases
from rml.protocol.regions.order import Order, after_all
from rml.protocol.shapes import Natural


class Initiator:
    def __init__(self, network: Network) -> None:
        self.leases: dict[Conversation, Leases] = {}
        self.order = Order(network)
        self._network = network

    def start(self, access: Access) -> None:
        if access.write:
            self.order.enter(access)
        self._begin(access)

    def _begin(self, access: Access) -> None:
        if access.error is None:
            if access.write and (earlier := self.order.obstacle(access)):
                earlier.followers.append(partial(self._begin, access))
                return
            try:
                conversation = self._network.conversation(access.node)
            except errors.NoSuchAddress:
                access.error = errors.AccessDenied(
                    f"the key names {access.node!r}, an unknown node"
                )
            except errors.Error as error:
                access.error = error.with_traceback(None)
            else:
                self._send(access, conversation)
                return
        self.order.finish(access, None)
        access.end(access.error)

    def _send(self, access: Access, conversation: Conversation) -> None:
        if isinstance(access, Transfer):
            if conversation not in self.leases:
                Leases(self._network, self.order, conversation, self.leases)
            self.leases[conversation].add(access)
        elif isinstance(access, Atomic):
            self.order.sent(access)
            answered = partial(self._applied, access, conversation)
            conversation.request(answered, Call.ATOMIC, access.key, access.offset, *access.operands)

    def _applied(self, atomic: Atomic, conversation: Conversation, result: object) -> None:
        self.order.finish(atomic, conversation)
        atomic.done(result)

    def settle(self, node: str, done: Respond) -> None:
        """Answers once no write to `node` that has failed can land, or with why that is unsure."""
        failed = [each for each in self.order.unfinished(node) if each.error]
        after_all(failed, partial(self._ask_owner, node, done))

    def _ask_owner(self, node: str, done: Respond) -> None:
        def answered(error: object) -> None:
            if isinstance(error, Exception):
                text = f"a put or an atomic that failed may yet land, as {error}"
                done(errors.PeerLost(text, node))
            else:
                self.order.unsettled.discard(node)
                done(None)

        if node not in self.order.unsettled or self._network.state(node) == "left":
            answered(None)
        elif obstacle := self._network.obstacle(node):
            answered(obstacle)
        else:
            self._network.conversation(node).request(answered, Call.SETTLE)

    def revoke(self, conversation: Conversation, number: Natural) -> None:
        if conversation in self.leases:
            self.leases[conversation].revoke(number)
