"""A seeded cluster that is put through a few faults in turn, while a subclass keeps it busy."""

import itertools
import logging

from rml.protocol.membership.member import card_names

from .fabric import Weather, World

LAYOUTS = [
    {"a": ("plain",), "b": ("plain",)},
    {"a": ("rma",), "b": ("rma",)},
    dict.fromkeys("abc", ("rma", "plain")),
    {"a": ("rma", "plain"), "b": ("plain", "rma"), "c": ("rma", "plain")},
    # a and b share no provider, so c or d relays.
    {"a": ("rma",), "b": ("plain",), "c": ("rma", "plain"), "d": ("rma", "plain")},
]
WITH_CARDS = [
    {"a": ("plain",) * 2, "b": ("plain",) * 2},
    {"a": ("rma",) * 3, "b": ("rma", "rma", "plain"), "c": ("plain", "rma", "rma", "rma")},
]


class Scenario:
    layouts = LAYOUTS
    seconds_to_tidy = 10

    def __init__(self, seed, **settings):
        self.seed = seed
        self.world = World(seed, transmit_slots=(1, 2, 8)[seed % 3], **settings)
        self.world.encrypt = {3: True, 5: None, 6: None}.get(seed % 7, False)
        self.random = self.world.random
        names = {"rma": "rma-tcp" if seed % 4 == 1 else "rma", "plain": "plain"}
        layout = self.layouts[seed % len(self.layouts)]
        self.layout = {node: tuple(map(names.get, ways)) for node, ways in layout.items()}
        self.history = []
        self.busy = False
        self.excuses = set()  # for failures: the nodes and conduits that a fault has hit

    def act(self, host):
        """One thing that a client on that host does."""
        raise NotImplementedError

    def check_nothing_waits_on(self, dead):
        raise NotImplementedError

    def conclude(self):
        """Checks the promises, once the faults are over, and lets every client go."""
        raise NotImplementedError

    def holdings(self, host):
        """By name, what must all be empty in the end."""
        raise NotImplementedError

    def play(self):
        handler, logger = _NoErrors(), logging.getLogger("rml")
        logger.addHandler(handler)
        try:
            self._endure_faults()
            self.history.append("the end")
            self.conclude()
            self._check_all_is_back()
        except Exception as error:
            raise AssertionError(
                f"seed {self.seed} failed at {self.world.now:.2f} s in {self.history}: {error}\n"
                f"repeat it with: python -m tests.simulation {self.seed}"
            ) from error
        finally:
            logger.removeHandler(handler)
        return self

    def _endure_faults(self):
        world, random = self.world, self.random
        for name, providers in self.layout.items():
            self.boot(name, providers)
        self.recover()
        world.weather = Weather(*(random.choice([0, chance]) for chance in (0.03, 0.05, 0.2, 0.2)))
        world.transfer_time = random.choice([0.001, 0.03])
        self.busy = True
        self._keep_busy()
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

    def boot(self, name, providers):
        """Only RMA is trusted, so by default links move between clear and sealed paths."""
        table = self.world.boot(name, providers).daemon.table
        table.advertise(a._replace(trusted="rma" in a.provider) for a in table.me.endpoints)

    def _keep_busy(self):
        if self.busy:
            self.world.after(self.random.expovariate(25), self._keep_busy)
            host = self.any_host()
            if host.running and host.daemon.paused_at is None:
                self.act(host)

    def _check_all_is_back(self):
        def leftovers():
            for host in self.world.hosts.values():
                kept = {
                    "registrations": any(carrier.registrations for carrier in host.carriers),
                    "frames": not host.node.network.quiet(),
                    **self.holdings(host),
                }
                yield from (f"{host.name} keeps {what}" for what in kept if kept[what])

        deadline = self.world.now + self.seconds_to_tidy
        while kept := list(leftovers()):
            assert self.world.now < deadline, kept
            self.wait(0.1)

    def wait(self, peer_timeouts):
        self.world.run_for(peer_timeouts * self.world.peer_timeout)

    def recover(self):
        self.world.run_until(self.world.all_up, 30, "the nodes did not find each other")
        self.wait(0.6)

    def any_host(self):
        return self.random.choice(list(self.world.hosts.values()))

    def others(self, host):
        return [other for other in self.world.hosts.values() if other is not host]


def short_partition(scenario, host):
    scenario.world.partition([host], scenario.others(host))
    scenario.wait(scenario.random.uniform(0.05, 0.4))


def short_pause(scenario, host):
    host.pause()
    scenario.wait(scenario.random.uniform(0.05, 0.4))
    host.resume()


def _block(scenario, host, others, cards, both_ways=True):
    for other, card in itertools.product(others, cards):
        scenario.world.blocked.add((host.name, other.name, card))
        if both_ways:
            scenario.world.blocked.add((other.name, host.name, card))


def provider_stops(scenario, host):
    """Or one of its cards does. The default conduit moves to the other provider."""
    others = [other for other in scenario.others(host) if len(other.providers) > 1]
    if len(host.providers) > 1:
        card = scenario.random.choice(card_names(host.providers))
        if host.providers.count(card) == 1:
            scenario.excuses.add((card,))
        _block(scenario, host, others, [card])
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
    _block(scenario, host, scenario.others(host), card_names(host.providers), both_ways=False)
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
    scenario.boot(host.name, host.providers)


def quick_restart(scenario, host):
    scenario.excuses.add(host.name)
    host.daemon.kill()
    scenario.wait(scenario.random.uniform(0, 0.2))
    scenario.boot(host.name, host.providers)


MILD_FAULTS = [short_partition, short_pause, provider_stops, relay_dies]
HARSH_FAULTS = [*MILD_FAULTS, long_partition, one_sided_partition, long_pause, kill, quick_restart]


class _NoErrors(logging.Handler):
    """A node that meets a bug logs it and starts the link afresh, which must not go unseen."""

    def emit(self, record):
        if record.levelno >= logging.ERROR:
            cause = record.exc_info and record.exc_info[1]
            raise AssertionError(f"{record.getMessage()}: {cause!r}")
