"""Seeded faults against calls, through the real clients and rings.

Clients call each other, answer or not, and die. A call is served at most once, and never if its
caller was told that it had not started. Without a fault that is known exactly. Each call ends.
"""

from dataclasses import dataclass
from functools import partial

from rml import errors, limits
from rml.formats import records

from .clients import NOISE, Client
from .scenario import Scenario

NAMES = ("x", "y")
SIZES = (0, 10, 10, 5000, 200 * limits.KIB)


@dataclass(eq=False)
class Errand:
    number: int
    size: int
    caller: "Peer"
    node: str
    made: float
    operation: object = None
    served: int = 0
    answered: bool = False
    outcome: object = None

    def data(self, shift=0):
        return self.number.to_bytes(8) + bytes(NOISE[self.number + shift :][: self.size])


class Peer(Client):
    def __init__(self, host, name, errands):
        self.errands, self.taken, self.serving = errands, [], None
        super().__init__(host, name, [])

    def call(self, node, name, size):
        errand = Errand(len(self.errands), size, self, node, self.world.now)
        self.errands.append(errand)
        call = self.engine.caller.call, f"{node}/{name}", errand.data()
        errand.operation = self._begin(partial(self._ended, errand), *call)
        self._rest()

    def _ended(self, errand, operation):
        errand.outcome = operation.error or "answer"
        assert operation.error or operation.result.data == errand.data(1), "it has another's answer"

    def serve(self):
        if self.serving is None:
            self.serving = self._begin(self._took, self.engine.receiver.next_call)
        self._rest()

    def _took(self, receive):
        message, self.serving = self._within(receive.collect), None
        errand = self.errands[int.from_bytes(message.data[:8])]
        assert message.data == errand.data() and not errand.served, "it is damaged, or came twice"
        errand.served += 1
        self.taken.append((message, errand))

    def answer(self):
        def sent(errand, send):
            errand.answered = send.error is None

        outlet = self.engine.sender.outlet(None, records.ANSWER)
        while self.taken:
            message, errand = self.taken.pop()
            reply = outlet, message.source, message.tag, errand.data(1), None
            self._begin(partial(sent, errand), self.engine.send, *reply)
        self._rest()

    def die(self):
        self._hang_up()


class Calls(Scenario):
    def __init__(self, seed):
        super().__init__(seed)
        self.errands, self.peers = [], {}

    def _peer(self, host, name):
        peer = self.peers.get((host, name))
        if peer is None or peer.closed:
            peer = self.peers[host, name] = Peer(host, name, self.errands)
        return peer

    def act(self, host):
        peer, random = self._peer(host, self.random.choice(NAMES)), self.random
        action = random.choices(["call", "serve", "answer", "die", "cancel"], [5, 6, 3, 1, 0.3])[0]
        if action == "call":
            for _ in range(random.randint(1, 3)):
                peer.call(self.any_host().name, random.choice(NAMES), random.choice(SIZES))
        elif action == "cancel":
            for errand in [each for each in self.errands if each.caller is peer][-1:]:
                peer.cancel(errand.operation)
        else:
            if action == "die":
                peer.answer()
            getattr(peer, action)()

    def _open(self):
        living = (e for e in self.errands if e.caller.host.running and not e.caller.closed)
        return [errand for errand in living if errand.outcome is None]

    def check_nothing_waits_on(self, dead):
        for errand in self._open():
            fresh = self.world.now - errand.made < 0.1
            assert fresh or errand.node != dead.name or errand.caller.host is dead, "a call hangs"

    def conclude(self):
        peers = [self._peer(host, name) for host in self.world.hosts.values() for name in NAMES]
        for _ in range(200):
            if not self._open():
                break
            for peer in peers:
                peer.serve()
                peer.answer()
            self.wait(0.01)
        assert not self._open(), "calls hang"
        for errand in self.errands:
            if isinstance(errand.outcome, errors.DeliveryError):
                assert errand.outcome.started or not errand.served, "it was served after all"
                if not self.excuses & {errand.node, errand.caller.host.name}:
                    assert errand.outcome.started == errand.served, "it is not told the truth"
                    assert not errand.answered, "its answer came behind the news of the death"
        for peer in peers:
            peer.close()

    def holdings(self, host):
        return {
            "mailboxes": host.node.mailboxes,
            "flows": host.node.office.flows,
            "conversations in use": host.conversations_in_use(),
        }
