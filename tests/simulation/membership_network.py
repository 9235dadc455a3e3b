"""Real overlays on a simulated network with simulated time.

Connections behave like TCP: ordered, stalled by a partition and retried with a doubling back-off,
closed when their process dies, and accepted by the kernel of a paused process.
"""

import collections
import heapq
import itertools
import math
import random

from rml.protocol.membership import messages
from rml.protocol.membership.admission import Cause, Failure
from rml.protocol.membership.connector import Close, Dial, Send
from rml.protocol.membership.dialer import OVER_THE_FABRIC
from rml.protocol.membership.member import Advert, Member
from rml.protocol.membership.overlay import Overlay
from rml.protocol.membership.table import Membership

HANG_UP = Failure(Cause.UNREACHABLE, "it closed the connection", closed=True)
RESET = Failure(Cause.UNREACHABLE, "the connection was reset")
REFUSED = Failure(Cause.REFUSED, "nothing listens there")
FIRST_RETRY = 0.2  # seconds, as on Linux
FIRST_SYN_RETRY = 1.0


class End:
    """One end of a connection."""

    def __init__(self, daemon, number=None):
        self.daemon = daemon
        self.number = number
        self.other = None
        self.open = True
        self.over_the_fabric = self.was_reset = False
        self.outbox = collections.deque()


class Daemon:
    def __init__(self, network, name, host, port, incarnation):
        self.network = network
        self.name, self.host, self.port = name, host, port
        self.address = f"{host}:{port}"
        advert = Advert("tcp", "ipv4", b"fabric", self.address)
        me = Member.new(
            name, incarnation, (host, port), [advert], network.random.randbytes, network.encrypt
        )
        self.table = Membership(me, network.peer_timeout, self.stir)
        self.overlay = Overlay(self.table, network.detours)
        self.take_news = self._hear_each
        self.on_change = lambda name: None
        self.ends = {}
        self.running = True
        self.messages = self.dials = 0
        self.paused_at = None
        self._stood_still = 0.0
        self._backlog = []
        self._next_step = math.inf

    @property
    def now(self):
        """The patient clock."""
        return (self.network.now if self.paused_at is None else self.paused_at) - self._stood_still

    def join(self, address, persistent=True):
        self.overlay.join(address, persistent)
        self.stir()

    def kill(self, how=HANG_UP):
        self.running = False
        if self.network.listeners.get(self.address) is self:
            del self.network.listeners[self.address]
        for end in self.ends.values():
            self.network.close(end, how)
        self.ends.clear()

    def leave(self):
        self.table.leave()
        self.network.after(1.0, self.kill)

    def pause(self):
        self.paused_at = self.network.now

    def resume(self):
        self._stood_still += self.network.now - self.paused_at
        self.paused_at = None
        backlog, self._backlog = self._backlog, []
        for call, arguments in backlog:
            self.run(call, *arguments)
        self._next_step = math.inf
        self.stir()

    def run(self, call, *arguments):
        """Have the process do something, as soon as it can."""
        if self.paused_at is not None:
            self._backlog.append((call, arguments))
        elif self.running:
            call(*arguments)
            self.take_news()
            self.stir()

    def _hear_each(self):
        while self.table.changed:
            self.on_change(self.table.changed.pop(0))

    def stir(self, delay=0.0):
        when = self.network.now + delay
        if when < self._next_step:
            self._next_step = when
            self.network.at(when, self._step, when)

    def _step(self, when):
        if when != self._next_step or self.paused_at is not None or not self.running:
            return
        for action in self.overlay.step(self.now):
            match action:
                case Dial(number, address):
                    self.dials += 1
                    self.ends[number] = End(self, number)
                    self.network.dial(self.ends[number], address)
                case Send(number, message):
                    self.messages += 1
                    self.network.send(self.ends[number], message)
                case Close(number):
                    self.network.close(self.ends.pop(number))
        self.take_news()
        if self.overlay.fatal or self.overlay.departed:
            self.kill()
        assert self.overlay.deadline > self.now, f"{self.name} would spin"
        self._next_step = math.inf
        self.stir(self.overlay.deadline - self.now + 1e-6)


class Network:
    """With `rounds`, every message takes exactly `latency`, and is passed on without encoding."""

    encrypt = False  # the setting of the daemons that start from now on
    detours = False  # whether they can dial over the fabric

    def __init__(self, seed, peer_timeout, latency, rounds=False):
        self.random = random.Random(seed)
        self.peer_timeout = peer_timeout
        self.latency = latency
        self.rounds = rounds
        self.now = 0.0
        self.listeners = {}
        self.cut = set()  # (host, host): no packet passes, either way
        self.control_cut = set()  # likewise, but the fabric works
        self.firewalled = set()  # (from, to): new connections are dropped
        self.refusing = set()  # (from, to): new control connections are refused
        self.resetting = set()  # (from, to): control packets are answered with a reset
        self._events = []
        self._order = itertools.count()

    def start(self, name, host, port, incarnation):
        daemon = Daemon(self, name, host, port, incarnation)
        self.listeners[daemon.address] = daemon
        daemon.stir()
        return daemon

    def partition(self, some, others):
        for one, other in itertools.product(some, others):
            self.cut |= {(one.host, other.host), (other.host, one.host)}

    def at(self, when, call, *arguments):
        heapq.heappush(self._events, (when, next(self._order), call, arguments))

    def after(self, delay, call, *arguments):
        self.at(self.now + delay, call, *arguments)

    def run_for(self, seconds):
        end = self.now + seconds
        while self._events and self._events[0][0] <= end:
            self.now, _, call, arguments = heapq.heappop(self._events)
            call(*arguments)
        self.now = end

    def dial(self, end, address):
        self.after(2 * self._delay(), self._syn, end, address, FIRST_SYN_RETRY)

    def send(self, end, message):
        if self.rounds or isinstance(message, Failure):
            read = [message]
        else:
            read = messages.Decoder().feed(messages.encode(message))
        idle = not end.outbox
        end.outbox.extend((self.now + self._delay(), each) for each in read)
        if idle and end.outbox:
            self.at(end.outbox[0][0], self._transmit, end, FIRST_RETRY)

    def close(self, end, how=HANG_UP):
        if end.open and end.other:
            self.send(end, RESET if end.over_the_fabric else how)
        end.open = False

    def _delay(self):
        return self.latency if self.rounds else self.latency * self.random.uniform(0.1, 1)

    def _syn(self, end, address, retry):
        if not end.open:
            return
        route = end.daemon.host, address.rpartition(":")[0]
        if address.startswith(OVER_THE_FABRIC):
            self._tunnel(end, address.removeprefix(OVER_THE_FABRIC))
        elif route in self.refusing:
            end.daemon.run(self._arrive, end, REFUSED)
        elif route in self.cut or route in self.control_cut or route in self.firewalled:
            self.after(retry, self._syn, end, address, 2 * retry)
        elif listener := self.listeners.get(address):
            self._connect(end, listener)
        else:
            end.daemon.run(self._arrive, end, REFUSED)

    def _tunnel(self, end, name):
        """A link leads to one life, and only a daemon that runs answers on it."""
        member = end.daemon.table.get(name)
        far = member and self.listeners.get(member.where)
        awake = far and far.table.me.ident == member.ident and far.paused_at is None
        heeds = awake and far.table.is_alive(end.daemon.name)
        if heeds and (end.daemon.host, far.host) not in self.cut:
            self._connect(end, far)
            end.over_the_fabric = end.other.over_the_fabric = True

    def _connect(self, end, listener):
        end.other = End(listener)
        end.other.other = end
        key = object()  # until the process takes it, the kernel holds it
        listener.ends[key] = end.other
        end.daemon.overlay.reached(end.number, end.daemon.now)
        self.after(2 * self._delay(), listener.run, self._shake_hands, end.other, key)

    def _shake_hands(self, end, key):
        daemon, dialer = end.daemon, end.other
        del daemon.ends[key]
        if dialer.open:
            end.number = daemon.overlay.accepted(dialer.daemon.address, daemon.now)
        if end.number is None:
            self.close(end)
        else:
            daemon.ends[end.number] = end
            dialer.daemon.run(dialer.daemon.overlay.secured, dialer.number)

    def _transmit(self, end, retry):
        receiver = end.other.daemon
        route = end.daemon.host, receiver.host
        reset = end.was_reset or end.other.was_reset
        if reset or (route in self.resetting and not end.over_the_fabric):
            end.outbox.clear()
            end.daemon.run(self._reset, end)
            return
        if route in self.cut or (route in self.control_cut and not end.over_the_fabric):
            if end.other.open:
                self.after(retry, self._transmit, end, 2 * retry)
            return
        while end.outbox and end.outbox[0][0] <= self.now:
            receiver.run(self._arrive, end.other, end.outbox.popleft()[1])
        if end.outbox:
            self.at(end.outbox[0][0], self._transmit, end, FIRST_RETRY)

    def _reset(self, end):
        """The other end learns of it when it next sends."""
        end.was_reset = True
        self._arrive(end, RESET)

    def _arrive(self, end, message):
        daemon = end.daemon
        if not end.open or end.number is None:
            return
        if isinstance(message, Failure):
            daemon.overlay.ended(end.number, message, daemon.now)
        else:
            daemon.overlay.received(end.number, message, daemon.now)
