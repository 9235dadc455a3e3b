"""Programs on the real client. Each checks every byte, and the order, of all that it receives."""

import random
from collections import deque
from dataclasses import dataclass, field
from functools import partial

from rml import errors, limits
from rml.client.faces import queries

LARGEST = 7 * limits.MIB
NOISE = memoryview(random.Random(0).randbytes(limits.MIB + 7) * 8)
ARRIVED = "taken", "purged", "lost with its receiver"


@dataclass(eq=False)
class Run:
    """What one client sends to one address on one conduit, until that fails."""

    source: object  # the host
    sender: str
    node: str
    name: str
    providers: tuple | None
    sent: list = field(default_factory=list)  # those whose sends have succeeded
    confirmed: int = 0  # of them, by a flush or by the failure's own count
    failure: errors.DeliveryError | None = None

    @property
    def path(self):
        """The same for all runs among which order holds."""
        return self.source.name, self.sender, self.node, self.name, self.providers


@dataclass(eq=False)
class Letter:
    """Its tag is its place in the list of all letters, and decides its bytes."""

    tag: int
    size: int
    run: Run
    target: object  # the host, as it was at the sending
    send: object = None  # the request
    fate: str | None = None  # one of ARRIVED, or "unsent"

    @property
    def data(self):
        return NOISE[self.tag * 61 % limits.MIB :][: self.size]


class Client:
    """It uses its engine as the faces do, but never waits: every call is a request."""

    def __init__(self, host, name, letters):
        self.host, self.name, self.world = host, name, host.world
        self.letters = letters
        self.runs = {}
        self.sends, self.receives = {}, {}  # unfinished; with their letters, and their buffers
        self.uncollected = {}  # receives that are done, with their buffers
        self.greedy = self.closed = False
        self.lazy = False  # it leaves its requests uncollected
        self.away_until = 0.0  # it makes no call before then, unless it is told to
        self._finished = deque()
        self._latest = {}  # by path: the tag that a receive for any tag has matched last
        self._met = set()
        self.engine = host.sessions.attach(name, self._wake)
        self._rest()

    # What the faces do.

    def _wake(self):
        self._within(self.engine.woken)
        self.world.at(max(self.away_until, self.world.now), self._rest)

    def _within(self, action, *given):
        self.engine.enter()
        try:
            return action(*given)
        finally:
            self.engine.leave()
            for stream in self.engine.receiver.mail.streams.values():
                self._check_order(stream.mail.tag)

    def _begin(self, finished, start, *given):
        def begin():
            operation = start(*given)
            operation.hold()
            return operation

        operation = self._within(begin)
        tell = partial(self._finished.append, partial(finished, operation))
        tell() if operation.finished else operation.when_done(tell)
        return operation

    def _rest(self):
        """Does all that it can without the daemon, and sleeps."""
        engine, bell = self.engine, self.engine.session.segment.own_bell
        while not self.closed:
            seen = bell.count()
            self._within(engine.advance)
            assert engine.life.state.attached, "the daemon has dropped a client"
            if self._finished:
                self._finished.popleft()()
            elif engine.sender.failures:
                self._note_failures()
            elif self.greedy and not self.receives:
                self._receive(None, None, None)
            elif bell.arm(seen):
                break
        self.host.sessions.look()

    def close(self):
        """Without a flush. What it has not collected goes back to the mailbox."""
        self._within(self.engine.abort)
        self._hang_up()

    def die(self):
        for mail in self.engine.receiver.takings.only_copies:
            letter = self.letters[mail.tag]
            letter.fate = letter.fate or "lost with its receiver"
        self._hang_up()

    def _hang_up(self):
        session, self.closed = self.engine.session, True
        self.host.sessions.remove(session.connection.fileno())
        session.segment.forget_socket()
        session.connection.close()
        self.host.sessions.look()

    # Sending.

    def send(self, node, name, size, providers=None):
        key, outlet = (node, name, providers), self.engine.sender.outlet(providers)
        run = self.runs.setdefault(key, Run(self.host, self.name, *key))
        letter = Letter(len(self.letters), size, run, self.world.hosts[node])
        self.letters.append(letter)
        call = f"{node}/{name}", letter.tag, letter.data
        letter.send = self._begin(self._sent, self.engine.send, outlet, *call, None)
        self.sends[letter.send] = letter
        self._rest()
        return letter

    def _sent(self, send):
        letter = self.sends.pop(send)
        if send.error is None:
            letter.run.sent.append(letter)
            return
        assert letter.fate != "taken", f"letter {letter.tag} arrived although its send failed"
        letter.fate = letter.fate or "unsent"

    def _note_failures(self):
        """And takes them as told, so that the next send starts a new run."""
        for error, to in list(self.engine.sender.failures.items()):
            run = self.runs.pop((to.node, to.name, to.providers))
            run.failure, run.confirmed = error, len(run.sent) - error.unconfirmed
            self.engine.sender.told(error)

    def flush(self, run):
        def flushed(flush):
            if not (flush.error or run.failure):  # a failure is told only once
                run.confirmed = max(run.confirmed, sum(each.tag < end for each in run.sent))

        end, to = len(self.letters), f"{run.node}/{run.name}"
        flush = self._begin(flushed, queries.flush, self.engine, to, [run.providers])
        self._rest()
        return flush

    def cancel(self, request):
        self._within(request.cancel)
        self._rest()

    # Receiving.

    def read_everything(self):
        """From now on."""
        self.greedy, self.lazy, self.away_until = True, False, 0.0
        self.collect()
        for receive in list(self.receives):
            self.cancel(receive)

    def receive(self, tag=None, source=None, into=None):
        self._receive(tag, source, into)
        self._rest()

    def _receive(self, tag, source, into):
        borrow = into is None and len(self._met) % 3 == 0
        receive = self._within(self.engine.prepare, tag, source, into, borrow)
        if got := self._within(self.engine.receiver.take, receive):
            self._matched(got.tag, tag)
            self._check(got, into)
        else:
            self.receives[self._begin(self._received, self.engine.post, receive)] = into

    def _received(self, receive):
        into = self.receives.pop(receive)
        if receive.error is not None:
            assert isinstance(receive.error, errors.Cancelled | errors.PeerLost), receive.error
            return
        self._matched(receive.mail.tag, receive.key[0])
        self.uncollected[receive] = into
        if not self.lazy:
            self._collect()

    def collect(self):
        self._collect()
        self._rest()

    def _collect(self):
        while self.uncollected:
            receive = next(iter(self.uncollected))
            self._check(self._within(receive.collect), self.uncollected.pop(receive))

    def _matched(self, tag, wanted):
        letter = self.letters[tag]
        assert wanted in (None, tag), f"a receive for {wanted} has got letter {tag}"
        assert letter.fate is None, f"letter {tag} arrived although {letter.fate}"
        self._check_order(tag)
        if wanted is None:
            self._latest[letter.run.path] = max(tag, self._latest.get(letter.run.path, -1))

    def _check_order(self, tag):
        """When a receive first matches it. Later receives may finish while a stream moves."""
        if tag not in self._met:
            self._met.add(tag)
            latest = self._latest.get(self.letters[tag].run.path, -1)
            assert tag > latest, f"letter {tag} is out of order"

    def _check(self, got, into):
        tag, data = got.tag, got.data if into is None else into[: got.size]
        letter, run = self.letters[tag], self.letters[tag].run
        assert got.source == f"{run.source.name}/{run.sender}", "wrong source"
        assert (run.node, run.name) == (self.host.name, self.name), "wrong mailbox"
        assert letter.fate != "taken", f"letter {tag} came again"
        intact = bytes(data) == bytes(letter.data)
        assert intact, f"letter {tag} is corrupt"
        letter.fate = "taken"
