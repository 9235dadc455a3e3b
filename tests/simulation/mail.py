"""Seeded faults against the real links, relays, flows and mailboxes.

A seed makes a cluster whose clients send, receive out of order, cancel, purge, die and come back,
and puts it through a few faults in turn. Bounds are checked throughout. At the end every letter
is accounted for, no route has failed without cause, and all credit and memory are back.

    python -m tests.simulation.mail [SEED]...     (no seed: the first $RML_SEEDS)
"""

import itertools
import logging
import sys

from rml import limits
from rml.fragment import records
from rml.protocol.credit import FLOOR
from rml.protocol.post import Bounds

from .clients import LARGEST, Client
from .fabric import Weather, World
from .membership import seeds

KIB, MIB = limits.KIB, limits.MIB
NAMES = ("x", "y")
LAYOUTS = [
    {"a": ("plain",), "b": ("plain",)},
    {"a": ("rma",), "b": ("rma",)},
    dict.fromkeys("abc", ("rma", "plain")),
    {"a": ("rma", "plain"), "b": ("plain", "rma"), "c": ("rma", "plain")},
    # a and b share no provider, so c or d relays.
    {"a": ("rma",), "b": ("plain",), "c": ("rma", "plain"), "d": ("rma", "plain")},
]
SEAMS = [0, 1, 8, limits.EAGER_LIMIT, limits.EAGER_LIMIT + 1, limits.FRAME_PAYLOAD, MIB, MIB + 1]


class Scenario:
    def __init__(self, seed):
        mailbox = (MIB, 3 * MIB)[seed % 2]
        self.world = world = World(
            seed,
            bounds=Bounds(mailbox=mailbox, daemon=2 * mailbox),
            encrypt=seed % 7 == 3,
            transmit_slots=(1, 2, 8)[seed % 3],
        )
        self.random = world.random
        self.layout = LAYOUTS[seed % len(LAYOUTS)]
        self.letters, self.history = [], []
        self.clients = {}
        self.busy = False
        # What excuses a failure: a node, a conduit, or a (sender's node, flow).
        self.excuses = set()

    def play(self):
        world, random = self.world, self.random
        for name, providers in self.layout.items():
            world.boot(name, providers)
        self.recover()
        world.weather = Weather(*(random.choice([0, chance]) for chance in (0.03, 0.05, 0.2, 0.2)))
        world.read_time = random.choice([0.001, 0.03])
        self.busy = True
        self.act()
        harsh = random.random() < 0.6
        for _ in range(3):
            self.wait(random.uniform(0.1, 0.4))
            fault = random.choice(HARSH_FAULTS if harsh else MILD_FAULTS)
            self.history.append(fault.__name__)
            fault(self, world.hosts[random.choice(list(self.layout))])
            world.cut.clear()
            world.blocked.clear()
            self.recover()
        self.busy = False
        self.history.append("the end")
        self.drain()
        self.check_letters()
        self.check_all_is_back()

    def wait(self, peer_timeouts):
        self.world.run_for(peer_timeouts * self.world.peer_timeout)

    def recover(self):
        self.world.run_until(self.world.all_up, 30, "the nodes did not find each other")
        self.wait(0.6)

    def others(self, host):
        return [other for other in self.world.hosts.values() if other is not host]

    # What clients do.

    def client(self, host, name):
        client = self.clients.get((host.name, name))
        if client is None or client.closed or client.host is not host:
            client = self.clients[host.name, name] = Client(host, name, self.letters)
        return client

    def act(self):
        if not self.busy:
            return
        random = self.random
        self.world.after(random.expovariate(25), self.act)
        host = random.choice(list(self.world.hosts.values()))
        if host.running and host.daemon.paused_at is None:
            self.check_bounds(host)
            actions = [self.send, self.receive, self.cancel, self.flush, self.purge, self.die]
            action = random.choices(actions, [10, 6, 3, 1, 0.5, 1])[0]
            action(self.client(host, random.choice(NAMES)))

    def send(self, client):
        random = self.random
        node, name = random.choice(list(self.layout)), random.choice(NAMES)
        shared = [each for each in self.layout[node] if each in client.host.providers]
        conduit = (random.choice(shared),) if shared and random.random() < 0.15 else None
        sizes = random.choices(
            [
                [random.randrange(200) for _ in range(random.randrange(1, 30))],
                [random.randrange(limits.EAGER_LIMIT) for _ in range(random.randrange(1, 6))],
                [random.choice(SEAMS), 5],
                [random.randrange(3 * MIB), random.randrange(MIB), 5],
                [random.randrange(LARGEST), 5],
            ],
            [10, 4, 3, 1.5, 0.7],
        )[0]
        for size in sizes:
            run = client.send(node, name, size, conduit).run
        if random.random() < 0.2:
            self.world.after(random.expovariate(300), self.cancel_send, client, run)

    def cancel_send(self, client, run):
        if run.queue and not client.closed:
            client.cancel_send(run)

    def receive(self, client):
        random = self.random
        client.hungry = random.random() < 0.5
        client.make_ring_room(random.choice([0, 3, 1000, 1000]))
        share = random.choice([0.3, 0.9, 1])
        for number in random.sample(list(client.inbox), round(share * len(client.inbox))):
            client.take(number)

    def cancel(self, client):
        for run in client.runs.values():
            if self.random.random() < 0.3:
                self.cancel_send(client, run)
        for number in self.lose_streams(client):
            client.cancel_receive(number)

    def lose_streams(self, client):
        moving = {n: shown for n, shown in client.inbox.items() if shown.gathered is not None}
        for shown in moving.values():
            self.excuses.add((shown.letter.run.source.name, shown.letter.run.key))
        return moving

    def flush(self, client):
        for run in client.runs.values():
            client.flush(run)

    def purge(self, client):
        here = (client.host.name, client.name)
        waiting = [
            letter
            for letter in self.letters[-300:]
            if letter.fate is None and (letter.run.key.node, letter.run.key.name) == here
        ]
        for letter in self.random.sample(waiting, min(len(waiting), 4)):
            client.host.run(self._purge, client, letter)

    def _purge(self, client, letter):
        if client.host.office.purge(client.name, letter.tag, (None, None)):
            letter.fate = "purged"
            if letter.size > self.world.bounds.mailbox:
                self.excuses.add((letter.run.source.name, letter.run.key))

    def die(self, client):
        self.lose_streams(client)
        client.die()

    # The promises.

    def check_bounds(self, host):
        office, bounds = host.office, self.world.bounds
        total = 0
        for mailbox in office.mailboxes.values():
            assert (mailbox.messages() != 0) == mailbox.holds_mail, "mail is miscounted"
            used = mailbox.account(records.MAIL).used
            assert 0 <= mailbox.held() <= used <= bounds.mailbox, "a mailbox is over its bound"
            total += used and used + limits.MAILBOX_OVERHEAD
        assert office.pool.used == total, "the daemon's account is not the sum of its mailboxes"
        assert total <= bounds.daemon + bounds.mailbox + len(NAMES) * FLOOR
        assert 0 <= office.outbound <= len(office.flows) * 2 * limits.ROUTE_WINDOW

    def check_nothing_waits_on(self, dead):
        for host in self.others(dead):
            for flow in host.office.flows.values():
                assert flow.key.node != dead.name or flow.settled, f"{flow.key} waits on the dead"

    def drain(self):
        hosts = self.world.hosts.values()
        clients = [self.client(host, name) for host in hosts for name in NAMES]
        for client in clients:
            client.read_everything()
        self.world.run_until(
            lambda: (
                not any(run.queue for client in clients for run in client.runs.values())
                and all(flow.settled for host in hosts for flow in host.office.flows.values())
            ),
            60,
            "mail is stuck",
        )
        self.wait(1)
        for client in clients:
            client.die()

    def check_letters(self):
        for run in dict.fromkeys(letter.run for letter in self.letters):
            key, source = run.key, run.source.name
            excused = self.excuses & {source, key.node, key.providers, (source, key)}
            assert excused or not run.failure, f"{source}: {key} failed: {run.failure}"
            if run.target.running:  # or else its mail went with its memory
                arrived = [letter.fate is not None for letter in run.sent]
                assert arrived == sorted(arrived, reverse=True), f"{source}: {key} has a gap"
                due = run.confirmed if excused else len(run.sent)
                assert sum(arrived) >= due, f"{source}: {key} lost mail"

    def check_all_is_back(self):
        def leftovers():
            for host in self.world.hosts.values():
                office = host.office
                kept = {
                    "credit": office.pool.used or office.pool.unattended,
                    "outbound mail": office.outbound,
                    "flows": office.flows,
                    "mailboxes": office.mailboxes,
                    "registrations": any(carrier.registrations for carrier in host.carriers),
                    "frames": not host.node.network.quiet(),
                }
                yield from (f"{host.name} keeps {what}" for what in kept if kept[what])

        deadline = self.world.now + 10
        while kept := list(leftovers()):
            assert self.world.now < deadline, kept
            self.wait(0.1)


def short_partition(scenario, host):
    scenario.world.partition([host], scenario.others(host))
    scenario.wait(scenario.random.uniform(0.05, 0.4))


def short_pause(scenario, host):
    host.pause()
    scenario.wait(scenario.random.uniform(0.05, 0.4))
    host.resume()


def _block(scenario, host, others, providers, both_ways=True):
    for other, provider in itertools.product(others, providers):
        scenario.world.blocked.add((host.name, other.name, provider))
        if both_ways:
            scenario.world.blocked.add((other.name, host.name, provider))


def provider_stops(scenario, host):
    """The default conduit moves to the other provider."""
    others = [other for other in scenario.others(host) if len(other.providers) > 1]
    if len(host.providers) > 1:
        provider = scenario.random.choice(host.providers)
        scenario.excuses.add((provider,))
        _block(scenario, host, others, [provider])
    scenario.wait(1.2)


def relay_dies(scenario, host):
    """Only mail for and from the relay may suffer."""
    contact = scenario.world.hosts["a"].node.network.contacts.get("b")
    link = contact and contact.links.get(None)
    if link and link.path and link.path.via and len(scenario.layout) > 3:
        kill(scenario, scenario.world.hosts[link.path.via])
    else:
        short_partition(scenario, host)


def long_partition(scenario, host):
    scenario.excuses.add(host.name)
    scenario.world.partition([host], scenario.others(host))
    scenario.wait(scenario.random.uniform(0.7, 1.5))


def one_sided_partition(scenario, host):
    """The host hears the others on the fabric, but they do not hear it."""
    scenario.excuses.add(host.name)
    _block(scenario, host, scenario.others(host), host.providers, both_ways=False)
    scenario.wait(scenario.random.uniform(0.7, 1.5))


def long_pause(scenario, host):
    """Only the others give up."""
    scenario.excuses.add(host.name)
    host.pause()
    scenario.wait(1.05)
    scenario.check_nothing_waits_on(host)
    host.resume()


def kill(scenario, host):
    scenario.excuses.add(host.name)
    host.daemon.kill()
    scenario.wait(1.05)
    scenario.check_nothing_waits_on(host)
    scenario.world.boot(host.name, host.providers)


def quick_restart(scenario, host):
    scenario.excuses.add(host.name)
    host.daemon.kill()
    scenario.wait(scenario.random.uniform(0, 0.2))
    scenario.world.boot(host.name, host.providers)


MILD_FAULTS = [short_partition, short_pause, provider_stops, relay_dies]
HARSH_FAULTS = [*MILD_FAULTS, long_partition, one_sided_partition, long_pause, kill, quick_restart]


class _NoErrors(logging.Handler):
    """A node that meets a bug logs it and starts the link afresh, which must not go unseen."""

    def emit(self, record):
        if record.levelno >= logging.ERROR:
            cause = record.exc_info and record.exc_info[1]
            raise AssertionError(f"{record.getMessage()}: {cause!r}")


def simulate(seed):
    scenario, handler, logger = Scenario(seed), _NoErrors(), logging.getLogger("rml")
    logger.addHandler(handler)
    try:
        scenario.play()
    except Exception as error:
        raise AssertionError(
            f"seed {seed} failed at {scenario.world.now:.2f} s in {scenario.history}: {error}\n"
            f"repeat it with: python -m tests.simulation.mail {seed}"
        ) from error
    finally:
        logger.removeHandler(handler)
    return scenario


if __name__ == "__main__":
    chosen = [int(seed) for seed in sys.argv[1:]] or seeds()
    for each in chosen:
        simulate(each)
    print(f"{len(chosen)} seeds passed")
