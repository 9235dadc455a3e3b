"""Seeded faults against the real clients, rings, sessions, links, relays, flows and mailboxes.

Clients send, receive out of order, cancel, purge, die and come back. Bounds are checked throughout.
At the end every letter is accounted for, no run has failed without cause, and all credit and
memory are back. A receiver that drops a stream adds the path of its run to the excuses.
"""

from rml import limits
from rml.formats import records
from rml.protocol.mailboxes.store import RETURNED, Bounds

from .clients import ARRIVED, LARGEST, Client
from .scenario import Scenario

MIB = limits.MIB
NAMES = ("x", "y")
SEAMS = [0, 1, 8, limits.EAGER_LIMIT, limits.EAGER_LIMIT + 1, limits.FRAME_PAYLOAD, MIB, MIB + 1]


class Mail(Scenario):
    mailboxes = MIB, 3 * MIB

    def __init__(self, seed):
        mailbox = self.mailboxes[seed % 2]
        super().__init__(seed, bounds=Bounds(mailbox=mailbox, daemon=2 * mailbox))
        self.letters = []
        self.clients = {}

    # What clients do.

    def client(self, host, name):
        client = self.clients.get((host.name, name))
        if client is None or client.closed or client.host is not host:
            client = self.clients[host.name, name] = Client(host, name, self.letters)
        return client

    def act(self, host):
        self.check_bounds(host)
        actions = [self.send, self.receive, self.cancel, self.flush, self.purge, self.end]
        action = self.random.choices(actions, [10, 6, 3, 2, 0.5, 1])[0]
        client = self.client(host, self.random.choice(NAMES))
        action(client)
        client.away_until = self.world.now + self.random.choice([0, 0, 0.05, 0.5])

    def send(self, client):
        random = self.random
        node, name = random.choice(list(self.layout)), random.choice(NAMES)
        shared = [each for each in self.layout[node] if each in client.host.providers]
        conduit = (random.choice(shared),) if shared and random.random() < 0.15 else None
        letters = [client.send(node, name, size, conduit) for size in self.sizes(random)]
        if random.random() < 0.2:
            self.world.after(random.expovariate(300), self.cancel_send, client, letters[0])

    def sizes(self, random):
        return random.choices(
            [
                [random.randrange(200) for _ in range(random.randrange(1, 30))],
                [random.randrange(limits.EAGER_LIMIT) for _ in range(random.randrange(1, 6))],
                [random.choice(SEAMS), 5],
                [random.randrange(3 * MIB), random.randrange(MIB), 5],
                [random.randrange(LARGEST), 5],
            ],
            [10, 4, 3, 1.5, 0.7],
        )[0]

    def cancel_send(self, client, letter):
        if letter.send and client.host.running and not client.closed:
            client.cancel(letter.send)

    def due(self, client):
        """Letters that are in its mailbox or on their way."""
        here = (client.host.name, client.name)
        recent = self.letters[-300:]
        return [each for each in recent if not each.fate and each.run.path[2:4] == here]

    def receive(self, client):
        random, due = self.random, self.due(client)
        client.collect()
        client.lazy = random.random() < 0.3
        share, pick = random.choice([0.3, 0.9, 1]), random.choice([0, 0.5, 1])
        for letter in random.sample(due, round(share * len(due))):
            tag = letter.tag if random.random() < pick else None
            node, name = letter.run.path[:2]
            source = random.choice([None, None, f"{node}/*", f"*/{name}", f"{node}/{name}"])
            into = memoryview(bytearray(letter.size)) if tag and random.random() < 0.5 else None
            client.receive(tag, source, into)

    def cancel(self, client):
        share = self.random.choice([0.1, 0.5])
        for request in [*client.sends, *client.receives]:
            if self.random.random() < share:
                client.cancel(request)

    def flush(self, client):
        for run in list(client.runs.values()):
            client.flush(run)

    def purge(self, client):
        due = self.due(client)
        for letter in self.random.sample(due, min(len(due), 4)):
            client.host.run(self._purge, client, letter)

    def _purge(self, client, letter):
        def purged(count):
            if count:
                letter.fate = "purged"
                if letter.size > self.world.bounds.mailbox:
                    self.excuses.add(letter.run.path)

        client.host.mailboxes.purge(client.name, letter.tag, (None, None), purged)

    def end(self, client):
        if self.random.random() < 0.5:
            client.close()
            return
        for stream in client.engine.receiver.mail.streams.values():
            self.excuses.add(self.letters[stream.mail.tag].run.path)
        client.die()

    # The promises.

    def check_bounds(self, host):
        store, bounds = host.mailboxes.store, self.world.bounds
        total, aside = 0, bounds.daemon // 2
        overdrawn = 2 * bounds.mailbox + max(bounds.mailbox, limits.SPARE_ROOM) + aside
        for mailbox in host.mailboxes.values():
            assert (mailbox.messages() != 0) == mailbox.holds_mail, "mail is miscounted"
            used = mailbox.account(records.MAIL).used
            stuck = mailbox.account(records.MAIL).stuck
            assert 0 <= stuck <= used
            returned = mailbox.account(RETURNED).used
            assert 0 <= mailbox.held() - returned <= used <= overdrawn + stuck, (
                "a mailbox is overfull"
            )
            total += used and used + limits.MAILBOX_OVERHEAD
        assert store.pool.used == total, "the daemon's account is not the sum of its mailboxes"
        assert total <= 2 * bounds.daemon + overdrawn + len(NAMES) * limits.MAILBOX_FLOOR
        assert 0 <= store.pool.aside <= aside
        assert 0 <= host.flows.totals.queued <= len(host.flows) * 2 * limits.ROUTE_WINDOW

    def check_nothing_waits_on(self, dead):
        for host in self.others(dead):
            for flow in host.flows.values():
                assert flow.key.node != dead.name or flow.settled, f"{flow.key} waits on the dead"

    def drain(self):
        hosts = self.world.hosts.values()
        clients = [self.client(host, name) for host in hosts for name in NAMES]
        for client in clients:
            client.read_everything()
        self.world.run_until(
            lambda: (
                not any(client.sends for client in clients)
                and all(flow.settled for host in hosts for flow in host.flows.values())
            ),
            60,
            "mail is stuck",
        )
        self.wait(1)
        for client in clients:
            client.close()

    def check_letters(self):
        for run in dict.fromkeys(letter.run for letter in self.letters):
            excused = self.excuses & {run.source.name, run.node, run.providers, run.path}
            assert excused or not run.failure, f"{run.path} failed: {run.failure}"
            kept = [each for each in run.sent if each.target.running]  # or it went with the memory
            arrived = [letter.fate in ARRIVED for letter in kept]
            assert arrived == sorted(arrived, reverse=True), f"{run.path} has a gap"
            due = run.sent[: run.confirmed] if excused else run.sent
            assert sum(arrived) >= len({*kept} & {*due}), f"{run.path} lost mail"

    def conclude(self):
        self.drain()
        self.check_letters()

    def holdings(self, host):
        store = host.mailboxes.store
        return {
            "credit": store.pool.used or store.pool.unattended or store.pool.orphaned,
            "unfinished mail": store.pool.aside or store.pool.unfinished,
            "returned mail": store.returns_pool.used,
            "outbound mail": host.flows.totals.queued,
            "flows": host.flows,
            "mailboxes": host.mailboxes,
            **host.sessions.holdings(),
        }


class BulkMail(Mail):
    """Mailboxes and bursts that are large enough for the brake."""

    mailboxes = 24 * MIB, 48 * MIB
    braked = False

    def sizes(self, random):
        if random.random() > 0.05:
            return super().sizes(random)
        size = random.choice([MIB, 2 * MIB + 1, 5 * MIB])  # the last has to ask for room
        return [size] * (18 * MIB // size)

    def check_bounds(self, host):
        super().check_bounds(host)
        readers = [each.reader for each in host.mailboxes.values() if each.reader]
        self.braked |= any(reader.arena.overdue for reader in readers)
