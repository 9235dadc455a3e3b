"""Clients whose requests have the right types and make no sense. At worst they are dropped."""

import contextlib
import inspect
import random

import pytest

import rml.testing
from rml import limits
from rml.daemon.sessions import large
from rml.daemon.sessions.requests import HANDLERS
from rml.formats import notes
from rml.formats.notes import Command, Notice
from rml.ipc.notes import NoteReader
from tests.support.client_rig import PATIENCE
from tests.support.marks import slow_after
from tests.support.raw_client import RawClient, hung_up
from tests.support.traffic import bugs_logged
from tests.support.waiting import until

NAMES = ["x", "y"]
SIZES = [0, 1, 2, 8, 8, 4096, limits.MIB, limits.MIB, 2 * limits.MIB, 2**64 - 1]
NUMBERS = [1, 1, 1, 1, 2, 0]
VALUES = {  # by the name of the argument
    **dict.fromkeys(("size", "tag", "ahead", "value", "finished"), SIZES),
    **dict.fromkeys(("offset", "start", "region", "group"), (0, 0, 0, 0, 0, 1, 2**64 - 1)),
    "lane": [0, 0, 0, 0, 1, 3, 4, 2**64 - 1],
    **dict.fromkeys(("number", "slot", "serial", "expected", "inode"), NUMBERS),
    "node": ["a", "b", "a", "b", "nowhere"],
    "name": NAMES,
    "source": [None, "a/x"],
    "target": ["a", "b", "*", "!b", "a/x", "b/y"],
    "numbers": [[], [1], [1, 1]],
    "providers": [None, None, None, [], ["tcp"], ["none"]],
    "respond": [1],
    **dict.fromkeys(("after_mail", "more", "mismatch", "one_of_several", "retain"), (False, True)),
    "keys": [[], [[None, None, None]], [[1, "a", "x"]]],
    **dict.fromkeys(("why", "call", "what"), ("so",)),
    "service": ["s", "t", "no name"],
    "topic": ["t", "t*", ""],
    "info": [b"", b"\xc1"],
    "at_least": SIZES,
    "rank": [None, 0],
    "seconds": [0.0, -1.0, float("nan"), float("inf")],
    "member": ["a/x", "b/y", "nowhere"],
    "terms": [
        [0],
        [0, 0, None, False, True],
        [1],
        [2],
        [2],
        [2, 0, 1],
        [2, 0, 2],
        [2, 1, None, True],
    ],
    "heir": [1, 2, 3],
    "min_size": SIZES,
    "patience": [None, 0.0, 1e300, -1.0],
    **dict.fromkeys(("note", "words"), (b"",)),
    "tally": [[0, 0, 0], [1, 2**64 - 1, 9]],
}
WITH_A_DESCRIPTOR = Command.EXPOSE, Command.HAND_BACK, Command.SUBSCRIBE, Command.FETCH
METHODS = {
    command: list(inspect.signature(method).parameters)[1:]
    for command, method in HANDLERS.items()
    if command not in WITH_A_DESCRIPTOR
} | {
    Command.BEGIN: ["number", "tag", "size"],
    Command.PIECE: ["number", "offset", "size"],
    Command.WHOLE: ["number", "tag", "offset", "size"],
    Command.WANT: ["number", "size"],
    Command.FROM_REGION: ["number", "serial", "tag", "region", "offset", "size"],
    Command.TAKE_BACK: ["number", "serial"],
    Command.CONSUMED: ["number"],
}
LAST = 2**40  # the serial number of the echo that follows each request


def request(chance, command, keys):
    values = (
        VALUES | {"key": keys} | ({"tally": [[0, 1, 2, 3, 0]]} if command is Command.LEAVE else {})
    )
    return command, [chance.choice(values[each]) for each in METHODS[command]]


class Fool(RawClient):
    def __init__(self, node, name):
        super().__init__(node, name)
        self.connection.settimeout(0)
        self.notices = NoteReader(limits.MIB)
        self.dropped = False

    def ask(self, note):
        with contextlib.suppress(ConnectionError):
            self.notes.write(*note)
            self.notes.write(Command.ECHO, [LAST, False])
        until(self.was_heard)

    def was_heard(self):
        while record := self.shared.notices.read():
            notice = self.notices.feed(record[2])
            if notice and (notice[0], *notes.unpack(*notice)[:1]) == (Notice.ANSWER, LAST):
                return True
        with contextlib.suppress(BlockingIOError):
            hung_up(self.connection)
            self.dropped = True
        return self.dropped


def play(cluster, chance, keys):
    fools = {}
    for _ in range(400):
        place = chance.choice(cluster), chance.choice(NAMES)
        if place not in fools:
            fools[place] = Fool(*place)
            command = Command.OPEN
        else:
            often = Command.BEGIN, Command.PIECE, Command.WHOLE, Command.FROM_REGION, Command.JOIN
            command = chance.choice([*METHODS, *often])
        fools[place].ask(request(chance, command, keys))
        if fools[place].dropped:
            fools.pop(place).close()
    for fool in fools.values():
        fool.close()


def is_clear(node):
    with node.connect() as client:
        for name in NAMES:
            client.purge(name)
    memory = node.status()["memory"]
    return memory["mail"] == memory["outbound"] == 0


def test_every_command_has_one_handler():
    assert sorted([*HANDLERS, *large.HANDLERS]) == list(Command)


@pytest.mark.parametrize("seed", slow_after(1, range(6)))
def test_no_daemon_is_harmed(seed):
    with (
        rml.testing.cluster(2, mailbox_limit="1MiB") as cluster,
        cluster[0].connect() as first,
        cluster[1].connect() as second,
    ):
        with first.expose(limits.MIB) as here, second.expose(8, "r") as there:
            play(list(cluster), random.Random(seed), [here.key, there.key, b""])
        until(lambda: all([is_clear(node) for node in cluster]))  # noqa: C419 - both must purge
        first.send(second.address, 0, b"after")
        assert second.recv(tag=0, source=first.address, timeout=PATIENCE).data == b"after"
        assert cluster[0].status()["counters"]["clients_dropped"]
        assert not bugs_logged(*cluster)
