"""Seeded faults against the real links, relays, flows and mailboxes.

Clients send, receive out of order, cancel, purge, die and come back. Bounds are checked throughout.
At the end every letter is accounted for, no route has failed without cause, and all credit and
memory are back. A receiver that drops a stream adds (the sender's node, the flow) to the excuses.
"""

from rml import limits
from rml.formats import records
from rml.protocol.mailboxes.store import RETURNED, Bounds

from .clients import LARGEST, Client
from .scenario import Scenario

MIB = limits.MIB
NAMES = ("x", "y")
SEAMS = [0, 1, 8, limits.EAGER_LIMIT, limits.EAGER_LIMIT + 1, limits.FRAME_PAYLOAD, MIB, MIB + 1]


class Mail(Scenario):
    def __init__(self, seed):
        mailbox = (MIB, 3 * MIB)[seed % 2]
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
        actions = [self.send, self.receive, self.cancel, self.flush, self.purge, self.die]
        action = self.random.choices(actions, [10, 6, 3, 1, 0.5, 1])[0]
        action(self.client(host, self.random.choice(NAMES)))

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
        if client.host.mailboxes.purge(client.name, letter.tag, (None, None)):
            letter.fate = "purged"
            if letter.size > self.world.bounds.mailbox:
                self.excuses.add((letter.run.source.name, letter.run.key))

    def die(self, client):
        self.lose_streams(client)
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
        assert 0 <= host.flows.queued <= len(host.flows) * 2 * limits.ROUTE_WINDOW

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
                not any(run.queue for client in clients for run in client.runs.values())
                and all(flow.settled for host in hosts for flow in host.flows.values())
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

    def conclude(self):
        self.drain()
        self.check_letters()

    def holdings(self, host):
        store = host.mailboxes.store
        return {
            "credit": store.pool.used or store.pool.unattended or store.pool.orphaned,
            "unfinished mail": store.pool.aside or store.pool.unfinished,
            "returned mail": store.returns_pool.used,
            "outbound mail": host.flows.queued,
            "staged pieces": host.holds,
            "pieces": any(arena.held for arena in host.arenas),
            "flows": host.flows,
            "mailboxes": host.mailboxes,
        }
