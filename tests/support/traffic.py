"""Numbered, checksummed traffic that runs in the background while a test does harm."""

import contextlib
import itertools
import random
import threading
import zlib

import pytest

import rml
import rml.testing
from rml.daemon.config.interface import parse_host_port
from rml.limits import EAGER_LIMIT, MIB
from tests.support.waiting import until

PATIENCE = 60  # seconds; only a guard against hangs
BOTH = ["tcp", "tcp;ofi_rxm"]  # the two providers over TCP
SIZES = [4, 64, 1000, 20_000] * 5 + [EAGER_LIMIT, EAGER_LIMIT + 1, 2 * MIB + 5]
_NOISE = random.Random(0).randbytes(3 * MIB)
_FLUSH_EVERY = 100
_RETRY = 0.1


def payload(number, size):
    start = number * 4099 % (len(_NOISE) - size)
    body = _NOISE[start : start + size - 4]
    return zlib.crc32(body, number).to_bytes(4, "little") + body


def is_intact(number, data):
    return data[:4] == zlib.crc32(memoryview(data)[4:], number).to_bytes(4, "little")


def peer(node, name):
    """What `node` reports of another."""
    return next((each for each in node.status()["peers"] if each["node"] == name), {})


def counters(node):
    """Those of its best provider."""
    return node.status()["providers"][0]["counters"]


def fabric_port(node, provider):
    (where,) = (
        each["address"] for each in node.status()["providers"] if each["provider"] == provider
    )
    return parse_host_port(where, 0)


def until_state(node, name, state):
    until(lambda: peer(node, name).get("state") == state, f"{node.name} to see {name} {state}")


def bugs_logged(*nodes):
    """The lines that show a fault in a daemon. One that refuses a frame has a faulty peer."""
    lines = [line for node in nodes for line in node.log().splitlines()]
    return [line for line in lines if "Traceback" in line or "refused a frame" in line]


@contextlib.contextmanager
def cluster(n=0, **settings):
    """A cluster whose logs are shown if the test fails, and must show no bug."""
    with rml.testing.cluster(n, **settings) as nodes:
        try:
            yield nodes
            assert not bugs_logged(*nodes)
        except (Exception, pytest.fail.Exception):
            for node in nodes:
                print(f"--- {node.name}, exit status {node.process.poll()}\n{node.log()}")
            raise


class Stream:
    """Messages from one node to another. Leaving the block checks that each is accounted for.

    Unless the stream is `breakable`, all must arrive and no call may fail. If it is, a message
    may be missing only at the end of a run that an error reported, or if its mailbox died.
    """

    def __init__(self, source, target, *, breakable=False, pause=0.005, name="stream"):
        self.sent = self.received = self.bytes = self.missing = 0
        self.errors = []
        self._source, self._target = source, target
        self._name = f"{name}-from-{source.name}"
        self._address = f"{target.name}/{self._name}"
        self._breakable, self._pause = breakable, pause
        self._expected = self._confirmed = 0
        self._gaps, self._reported, self._crashes = [], [], []
        self._stop_sending, self._stop_receiving = threading.Event(), threading.Event()
        self._threads = [
            threading.Thread(target=self._work, args=job, daemon=True)
            for job in (
                (source, f"{name}-to-{target.name}", self._send, self._stop_sending),
                (target, self._name, self._receive, self._stop_receiving),
            )
        ]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, kind, *_):
        try:
            if kind is None:
                self.flows()
                self._stop_sending.set()
                self._threads[0].join(PATIENCE)
                self._until(lambda: self._expected == self.sent)
                self._account()
        finally:
            self._stop_sending.set()
            self._stop_receiving.set()
            self._threads[1].join(PATIENCE)

    def __str__(self):
        return (
            f"{self._source.name} to {self._address}: {self.sent} sent, {self.received} received, "
            f"errors {self.errors[-3:]}"
        )

    def flows(self):
        """Waits until messages of every size, sent from now on, have arrived."""
        goal, count = self.sent + len(SIZES), self.received + len(SIZES)
        self._until(lambda: self._expected > goal and self.received >= count)

    def breaks(self):
        """Waits for the sender's first error."""
        self._until(lambda: self.errors)
        return self.errors[0]

    def _until(self, condition):
        until(lambda: self._crashes or condition(), self)
        if self._crashes:
            raise self._crashes[0]

    def _account(self):
        unconfirmed = set(itertools.chain(*self._reported))
        ends = {run.stop for run in self._reported} | {run.stop - 1 for run in self._reported}
        for gap in self._gaps:
            assert unconfirmed.issuperset(gap), f"{self}: nobody was told of the loss of {gap}"
            assert gap.stop in ends, f"{self}: later mail overtook the lost {gap}"
        assert self.received + self.missing == self.sent

    def _work(self, node, name, job, stop):
        try:
            while not stop.is_set():
                try:
                    client = node.connect(name)
                    try:
                        job(client, stop)
                    finally:
                        client.abort()
                except rml.DaemonUnavailable:
                    if not self._breakable:
                        raise
                    stop.wait(_RETRY)
        except Exception as error:
            error.add_note(str(self))
            self._crashes.append(error)

    def _send(self, client, stop):
        while not stop.wait(self._pause):
            number = self.sent
            self.sent += 1
            try:
                client.send(self._address, number, payload(number, SIZES[number % len(SIZES)]))
                if self.sent % _FLUSH_EVERY == 0:
                    client.flush()
                    self._confirmed = self.sent
            except rml.DaemonUnavailable:
                self._reported.append(range(self._confirmed, self.sent))
                raise
            except rml.DeliveryError as error:
                if not self._breakable:
                    raise
                self.errors.append(error)
                self._reported.append(range(number - error.unconfirmed, self.sent))
                stop.wait(_RETRY)
        client.flush()

    def _receive(self, client, stop):
        fresh = self._breakable  # an earlier mailbox may have died with mail in it
        while not stop.is_set():
            with contextlib.suppress(rml.Timeout):
                message = client.recv(timeout=_RETRY)
                number = message.tag
                assert number >= self._expected, f"message {number} came again, or late"
                assert len(message.data) == SIZES[number % len(SIZES)]
                assert is_intact(number, message.data), f"message {number} is damaged"
                if number > self._expected and not fresh:
                    self._gaps.append(range(self._expected, number))
                self.missing += number - self._expected
                self.bytes += len(message.data)
                self.received += 1
                self._expected, fresh = number + 1, False


@contextlib.contextmanager
def both_ways(one, other, **options):
    """Two streams, which flow when the block begins."""
    with Stream(one, other, **options) as out, Stream(other, one, **options) as back:
        out.flows()
        back.flows()
        yield out, back
