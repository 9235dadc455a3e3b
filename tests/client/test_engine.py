"""The engine, stepped in one thread over real rings. The test plays the daemon, with no socket."""

import os

import pytest

import rml
from rml import limits
from rml.client.core import state
from rml.client.core.session import Session
from rml.client.engine import Engine
from rml.formats import batches, notes, records
from rml.formats.notes import Command, Notice
from rml.ipc import segment
from rml.ipc.notes import NoteReader, NoteWriter

WELCOME = {
    "node": "a",
    "name": "x",
    "message_limit": limits.MESSAGE_LIMIT,
    "hot_window": 0.0,
    "peer_timeout": 15.0,
    "providers": [],
    "known_providers": [],
    "tight": False,
}


class Connection:
    """The daemon has hung up on it by the time anybody reads it."""

    shut = False

    def shutdown(self, how):
        self.shut = True


class Rig:
    def __init__(self):
        arena = segment.arena_for(limits.MIB)
        files = [segment.create("rml:test", size) for size in segment.file_sizes(arena)]
        self.daemon = segment.Segment(files, arena, -1, daemon=True)
        shared = segment.Segment(files, arena, -1, daemon=False)
        for fd in files:
            os.close(fd)
        self.connection = Connection()
        self.engine = Engine(Session(self.connection, shared, WELCOME, "nowhere", keep=True))

    def within(self, action, *given):
        self.engine.enter()
        try:
            return action(*given)
        finally:
            self.engine.leave()

    def send(self, tag, data):
        return self.within(
            self.engine.send, self.engine.sender.outlet(None), "b/y", tag, data, None
        )

    def receive(self, tag=None):
        return self.within(lambda: self.engine.post(self.engine.prepare(tag, None, None, False)))

    def step(self):
        self.within(self.engine.advance)

    def heard(self):
        """Commands as (kind, fields), and mail as (route, tag, data)."""
        heard = []
        for route, _, data in self.daemon.outbound.drain(limits.MIB):
            if route:
                for record in batches.split(data):
                    size, _, tag = records.RECORD.unpack_from(record)
                    heard.append((route, tag, record[records.RECORD.size :][:size]))
            else:
                kind, body = NoteReader(limits.MIB).feed(data)
                heard.append((Command(kind), notes.unpack(kind, body)))
        return heard

    def open_route(self):
        send = self.send(1, b"first")
        (command, (route, *_)), mail = self.heard()
        assert (command, mail) == (Command.OPEN, (route, 1, b"first"))
        assert not send.finished
        NoteWriter(self.daemon.notices).write(Notice.WINDOW, (route, limits.MIB, 0, 0, False))
        self.step()
        assert send.finished and send.error is None
        return route

    def show(self, number, tag):
        channel, label = records.label("b/y", records.MAIL)
        assert self.daemon.mail.write(channel, number, label, records.encode(tag, b"hello"))


@pytest.fixture
def rig():
    return Rig()


def test_every_notice_has_a_handler(rig):
    assert set(rig.engine.handlers) == set(Notice)


def test_a_send_on_an_open_route_is_done_at_once(rig):
    route = rig.open_route()
    assert rig.send(2, [b"ne", b"", b"xt"]).finished
    assert rig.heard() == [(route, 2, b"next")]


def test_mail_is_marked_taken_only_when_it_is_collected(rig):
    receive = rig.receive(7)
    rig.show(5, tag=7)
    rig.step()
    assert receive.finished and not rig.daemon.words[segment.RUN]
    assert receive.collect().data == b"hello"
    assert rig.daemon.words[segment.RUN] == 5 << 16 | 1


def test_mail_that_was_passed_over_comes_before_the_ring_s(rig):
    receive = rig.receive(7)
    for number, tag in enumerate([6, 7, 8, 9]):
        rig.show(number, tag)
    rig.step()
    assert [each.collect().tag for each in (receive, rig.receive(), rig.receive())] == [7, 6, 8]


def test_a_step_that_is_cut_short_ends_the_client_as_the_call_leaves(rig):
    receive = rig.receive()
    with pytest.raises(ZeroDivisionError):
        rig.engine.agenda.whole(lambda: 1 / 0)
    assert isinstance(receive.error, rml.Closed) and not rig.connection.shut
    rig.engine.leave()
    assert rig.connection.shut
    with pytest.raises(rml.Closed, match="ZeroDivisionError cut a step"):
        rig.engine.admit()


@pytest.mark.parametrize(("stops", "ending"), [(1, state.DISMISSED), (0, state.ORPHANED)])
def test_a_daemon_that_hangs_up_fails_what_waits(rig, stops, ending):
    receive = rig.receive()
    rig.daemon.words[segment.STOPPING] = stops
    rig.engine.woken()
    assert isinstance(receive.error, rml.DaemonUnavailable)
    assert rig.engine.life.state is ending
