"""Real nodes on a simulated fabric, with the real membership protocol beside it.

The carriers promise as little as providers do: frames are lost, repeated, delayed and reordered,
sends are refused, and a transfer that has begun goes on after its registration is closed. A write
may wait out a partition in a socket, and may land after its failure or its sender's death.
"""

import itertools
import math
from dataclasses import dataclass

from rml import limits
from rml.fragment.codec import Draft, Span
from rml.fragment.transmitter import Transmitter
from rml.protocol.links.network import NetworkSettings
from rml.protocol.mailboxes.store import Bounds
from rml.protocol.membership.member import Advert, card_names
from rml.protocol.node import Node
from rml.protocol.timers import Timers

from .membership_network import Network
from .sessions import Sessions

SECRET = bytes(range(32))
LATENCY = 0.0002
_DRAFT = Draft(bytearray(limits.MAX_FRAME))
SMALL_BOUNDS = Bounds(mailbox=limits.MIB, daemon=4 * limits.MIB)


@dataclass
class Weather:
    """The chance of each mishap."""

    loss: float = 0
    duplication: float = 0
    delay: float = 0
    refusal: float = 0


class Registration:
    base = 0

    def __init__(self, carrier, key, view):
        self.carrier, self.key, self.view = carrier, key, view

    def close(self):
        del self.carrier.registrations[self.key]


class Transfer:
    def __init__(self, carrier, to, local, key, address, done, write):
        self.carrier, self.to, self.world = carrier, to, carrier.world
        self.local, self.key, self.address, self.done, self.write = local, key, address, done, write
        self.cut = False
        carrier.transfers[self] = to.transfers[self] = None
        self.world.after(self.world.travel_time(), self._begin)

    def tell(self, error):
        done, self.done = self.done, None
        if done:
            self.local = bytes(self.local) if self.write and error else None  # the kernel's copy
            self.carrier.host.run(done, error)

    def _over(self, error="the connection was reset"):
        self.carrier.transfers.pop(self, None)
        self.to.transfers.pop(self, None)
        self.tell(error)

    def _again(self, *action):
        backing_off = self.world.random.uniform(0.1, 1) if self.write else 0.1
        self.world.after(backing_off, *action)

    def _begin(self):
        world, to = self.world, self.to
        reaches = self.carrier.reaches(to)
        if self.write and to.host.running and not reaches:
            self._again(self._begin)
        elif self.cut or not reaches or self.key not in to.registrations:
            self._over()
        else:
            remote = to.registrations[self.key].view[self.address :][: len(self.local)]
            if not world.happens(world.weather.loss):
                source = self.carrier if self.write else to
                delay = source._leaves_in(len(remote)) + world.transfer_time
                world.after(delay, self._end, remote)
            elif self.write:
                self.tell("the connection was reset")
                self._again(self._end, remote)
            else:
                self._over()

    def _end(self, remote):
        host, to = self.carrier.host, self.to
        if not to.host.running or not (self.write or host.running):
            self._over()
        elif (host.daemon.paused_at is not None and host.running) or not self.world.passes(
            to.host.name, host.name, to
        ):
            self._again(self._end, remote)
        elif self.cut:
            self._over()
        else:
            target, source = (remote, self.local) if self.write else (self.local, remote)
            target[:] = source
            self._over(None)


class Carrier:
    """A provider whose name starts with "rma" can read and write a peer's memory. One whose name
    starts with "plain" or ends in "tcp" sends tails from where they lie."""

    scope = "simulated"
    max_transfer = limits.GIB
    receive_space = 8 * limits.MIB

    def __init__(self, host, name, card):
        self.transmitter = Transmitter(self)
        self.host, self.name, self.world = host, name, host.world
        self.domain = card
        self.rma = name.startswith("rma")
        self.address = f"{host.name} {name} {next(self.world.serials)}".encode()
        self.pins = False
        self.pushes = name.startswith("plain") or name.endswith("tcp")
        self._on_their_way = {}
        self.registrations = {}
        self.transfers = {}  # from it and to it
        self._after_reopening = []
        self.lookups = 0
        self.refusing = False
        self.rate, self._busy_until = math.inf, 0  # bytes a second
        self._sending = [0] * host.settings.transmit_slots
        self.world.carriers[self.address] = self

    def destination(self, address):
        self.lookups += 1
        return self.world.carriers[address]

    def forget(self, address):
        assert address in self.world.carriers

    def slot_ready(self, slot):
        return self._sending[slot] < 2

    def slot_idle(self, slot):
        return not self._sending[slot]

    def send_small(self, to, frame):
        assert len(frame) <= limits.SMALL_FRAME
        return self._transmit(to, [b"", b"", frame])

    def draft(self, slot, to):
        return _DRAFT.clear() if self.slot_ready(slot) else None

    def send_draft(self, slot, to, tail, tail_at):
        assert self.pushes or tail is None
        written = _DRAFT.copy(0)
        frame = [written[:tail_at], b"" if tail is None else tail.body(), written[tail_at:]]
        assert (size := sum(map(len, frame))) <= limits.MAX_FRAME and not size % 8
        if not self._transmit(to, frame):
            return False
        self._sending[slot] += 1
        busy = self.world.send_time if self.reaches(to) else limits.SEND_PATIENCE
        self.world.after(busy, self.host.run, self._completed, slot)
        return True

    def void_tails(self, to):
        for frame in self._on_their_way.get(to, {}).values():
            if frame[1]:
                frame[2] = frame[2][:-8] + bytes(8)

    def _completed(self, slot):
        self._sending[slot] -= 1

    def reaches(self, to):
        return to.host.running and self.world.passes(self.host.name, to.host.name, self)

    def _transmit(self, to, frame):
        world, weather = self.world, self.world.weather
        if self.refusing or world.happens(weather.refusal):
            return False
        world.on_frame(self, to, b"".join(frame))
        if self.reaches(to) and not world.happens(weather.loss):
            for _ in range(1 + world.happens(weather.duplication)):
                serial = next(world.serials)
                self._on_their_way.setdefault(to, {})[serial] = frame
                delay = self._leaves_in(sum(map(len, frame))) + world.travel_time()
                world.after(delay, to.host.run, self._arrive, to, serial)
        return True

    def _leaves_in(self, size):
        self._busy_until = max(self._busy_until, self.world.now) + size / self.rate
        return self._busy_until - self.world.now

    def _arrive(self, to, serial):
        """A tail is read only now, as from a socket that was full. A dead sender's is cut off."""
        frame = self._on_their_way[to].pop(serial)
        if self.host.running or not frame[1]:
            to.receive(b"".join(frame))

    def receive(self, frame):
        buffer = bytearray(frame)
        self.host.node.plane.receive(self, Span(buffer))
        buffer[:] = bytes(len(buffer))  # it was only lent

    def register(self, view, access):
        key = next(self.world.serials)
        self.registrations[key] = Registration(self, key, view)
        return self.registrations[key]

    def read(self, to, local, key, address, done):
        return self._start(to, local, key, address, done, write=False)

    def write(self, to, local, key, address, done):
        return self._start(to, local, key, address, done, write=True)

    def _start(self, *transfer, write):
        if self.world.happens(self.world.weather.refusal):
            return False
        Transfer(self, *transfer, write)
        return True

    def when_reopened(self, action):
        self._after_reopening.append(action)

    def reopen_soon(self):
        self.world.after(self.world.peer_timeout / 15, self.host.run, self._reopen)

    def _reopen(self):
        actions, self._after_reopening = self._after_reopening, []
        for transfer in list(self.transfers):
            transfer.cut |= transfer.to is self or not transfer.write
            if transfer.carrier is self:
                transfer.tell("the endpoint was reopened")
        for action in actions:
            action()


class Host:
    """One life of a daemon."""

    def __init__(self, world, name, providers):
        self.world, self.providers = world, providers
        self.name = self.host = name
        self.settings = world.settings
        self.daemon = world.start(name, name, 7000 + next(world.serials), next(world.serials))
        self.carriers = [
            Carrier(self, *each) for each in zip(providers, card_names(providers), strict=True)
        ]
        table = self.daemon.table
        table.advertise(Advert(c.name, c.scope, c.address, name) for c in self.carriers)
        self.timers = Timers(self.daemon.now)
        self.node = Node(table, self.carriers, self.timers, self.settings, world.bounds, dict)
        self.flows, self.mailboxes = self.node.office.flows, self.node.mailboxes
        self.daemon.take_news = self._take_news
        self.sessions = Sessions(self)
        self._next_turn = math.inf

    @property
    def running(self):
        return self.daemon.running

    def run(self, call, *arguments):
        """Has the daemon do something, as soon as it can."""
        if self.daemon.paused_at is not None:
            self.daemon.run(self.run, call, *arguments)
        elif self.running:
            self.timers.now = self.daemon.now
            call(*arguments)
            self._wake(0)

    def conversations_in_use(self):
        network = self.node.network
        links = [link for contact in network.contacts.values() for link in contact.links.values()]
        conversations = [network.loopback, *(link.conversation for link in links)]
        return [each for each in conversations if each.in_use]

    def _take_news(self):
        if self.daemon.table.changed:
            self.run(self.node.take_news)

    def pause(self):
        self.daemon.pause()
        self.daemon.run(self._resumed)

    def resume(self):
        # The patient clock counts the first tenth of a time-out, and stands still for the rest.
        paused_at = self.daemon.paused_at + self.world.peer_timeout / 10
        self.daemon.paused_at = min(paused_at, self.world.now)
        self.daemon.resume()

    def _resumed(self):
        self._next_turn = math.inf
        self._wake(0)

    def _wake(self, delay):
        when = self.world.now + delay
        if when < self._next_turn:
            self._next_turn = when
            self.world.at(when, self._turn, when)

    def _turn(self, when):
        if when == self._next_turn and self.running and self.daemon.paused_at is None:
            self._next_turn = math.inf
            self.timers.run(self.daemon.now)
            to_reopen = self.node.network.contacts.to_reopen
            while to_reopen:
                to_reopen.popitem()[0].reopen_soon()
            self.sessions.work()
            more = self.node.plane.flush()
            self.sessions.look()
            self._wake(1e-5 + (0 if more else max(self.timers.deadline - self.timers.now, 0)))


class World(Network):
    def __init__(self, seed=0, peer_timeout=2.0, bounds=SMALL_BOUNDS, **settings):
        super().__init__(seed, peer_timeout, latency=peer_timeout / 500)
        self.settings = NetworkSettings(SECRET, peer_timeout, **settings)
        self.bounds = bounds
        self.weather = Weather()
        self.send_time = self.transfer_time = 5 * LATENCY
        self.hosts = {}
        self.carriers = {}
        self.blocked = set()  # (from, to, card), on the fabric alone
        self.on_frame = lambda sender, receiver, frame: None
        self.serials = itertools.count(1)

    def boot(self, name, providers=("plain",)):
        others = [host for host in self.hosts.values() if host.running]
        host = self.hosts[name] = Host(self, name, providers)
        for other in others[:2]:
            host.daemon.join(other.daemon.address)
        return host

    def all_up(self):
        hosts = [host for host in self.hosts.values() if host.running]
        return all(
            one.node.network.state(other.name) == "up"
            and one.daemon.table.get(other.name).ident == other.daemon.table.me.ident
            for one, other in itertools.permutations(hosts, 2)
        )

    def run_until(self, condition, seconds, failure, step=0.02):
        deadline = self.now + seconds
        while not condition():
            assert self.now < deadline, failure
            self.run_for(step)

    def passes(self, sender, receiver, carrier):
        way = sender, receiver, carrier.domain
        return not ((sender, receiver) in self.cut or way in self.blocked)

    def happens(self, chance):
        return chance > 0 and self.random.random() < chance

    def travel_time(self):
        late = self.happens(self.weather.delay)
        return LATENCY + (self.random.expovariate(100 / self.peer_timeout) if late else 0)
