"""The simulators and the fuzzer notice a bug that is planted in the source."""

import re

import pytest

from tests.support.marks import lengthy
from tests.support.planting import Bug, failure_with


def seeds(scenario, first=0):
    module = f"tests.simulation.{scenario.lower()}"
    plays = f"[{scenario}(seed).play() for seed in range({first}, {first + 200})]"
    return f"from {module} import {scenario}; {plays}"


def emptied(path, line, result="None"):
    """The method that begins with `line` does nothing."""
    return Bug(path, f"{line}\n", f"{line}\n        return {result}\n")


FAILED = r"seed \d+ failed"
MAIL, REGIONS, WATCHES, GROUPS = (
    (seeds(scenario), FAILED) for scenario in ("Mail", "Regions", "Watches", "Groups")
)
LATE_WRITES = seeds("Regions"), rf"{FAILED}.*(late|after it had failed|touched)"
MEMBERSHIP = "from tests.simulation.membership import simulate; [*map(simulate, range(50))]", FAILED
FUZZER = (
    "import random; from tests.fuzz.frames import fuzz; "
    "[fuzz(random.Random(seed).randbytes(1500)) for seed in range(1000)]",
    "the node keeps",
)
REUSED_PAGES = (
    "from tests.protocol import test_bulk; "
    "test_bulk.test_a_frame_whose_pages_were_used_again_is_not_delivered()",
    "AssertionError",
)
STORMS = "from tests.simulation.regrouping import storm; [*map(storm, range(2000))]"
TWO_SUCCESSORS = STORMS, "two successors"
BALLOTS, COORDINATOR, SUCCESSION, SUCCESSIONS = (
    f"protocol/groups/regrouping/{name}.py"
    for name in ("ballots", "coordinator", "succession", "successions")
)


def scripted(test, *arguments, symptom):
    return f"from tests.protocol.test_regrouping import *; test_{test}(*{arguments})", symptom


def at_every_step(fault, where, symptom):
    return f"from tests.simulation.regrouping import *; every_step({fault}, {where!r})", symptom


SEQUENCE, TABLE = "fragment/sequence.py", "protocol/membership/table.py"
OWNER, STEPS = "protocol/regions/owner.py", "protocol/regions/steps.py"
WINDOWS, ROUTE = "daemon/sessions/windows.py", "client/mail/route.py"

PLANTED = {
    "nothing is replayed": (MAIL, emptied(SEQUENCE, "def replay(self) -> int:", "0")),
    "a watch may begin twice": (
        FUZZER,
        Bug("protocol/watches.py", "if number in subscribers:", "if False:"),
    ),
    "a node never refutes": (MEMBERSHIP, Bug(TABLE, "elif state != UP and", "elif False and")),
    "another's verdict is trusted": (
        MEMBERSHIP,
        Bug(TABLE, "(LOST, news.lost)", "(LEFT, news.lost)"),
    ),
    "nobody is heard": (
        MEMBERSHIP,
        Bug("protocol/membership/overlay.py", "self._detector.heard(connection.peer, now)", "pass"),
    ),
    "an early frame is not copied": (MAIL, Bug(SEQUENCE, "= frame.copy(0, ", "= frame.part(0, ")),
    "credit leaks": (
        MAIL,
        Bug("protocol/mailboxes/credit.py", "_charge(-amount)", "_charge(-max(amount - 1, 0))"),
    ),
    "received mail is shown to the next client": (
        MAIL,
        emptied("protocol/mailboxes/mail.py", "def renumber(self) -> int:", "0"),
    ),
    "a piece is never released": (
        MAIL,
        Bug("protocol/flows/fetch.py", "self._being_read.release()", "pass"),
    ),
    "staged pages are never released": (
        MAIL,
        Bug("protocol/flows/outflow.py", "item.piece.pages.release()", "pass"),
    ),
    "a client takes the newest mail that matches": (
        MAIL,
        Bug("client/mail/matching.py", "mail.number, mail.place", "-mail.number, mail.place"),
    ),
    "a client frees a piece that has yet to leave": (
        MAIL,
        Bug(ROUTE, "self._staged and self._staged[0][0] <= stored:", "self._staged:"),
    ),
    "a cancelled send is not taken back": (
        MAIL,
        Bug(ROUTE, "self._session.tell(Command.ABORT, self.id)", "pass"),
    ),
    "a closing client keeps what it has taken": (
        MAIL,
        Bug("client/mail/receiving.py", "self.takings.hand_back(", "list("),
    ),
    "a session reads only the latest marks": (
        MAIL,
        Bug("daemon/sessions/marks.pyx", "self._read_ring(marks, shown)", "pass"),
    ),
    "a frame outlives the pages that it is sent from": (
        REUSED_PAGES,
        Bug("protocol/links/link.py", "path.carrier.void_tails(path.destination)", "pass"),
    ),
    "an epoch is used twice": (
        MAIL,
        Bug("protocol/links/link.py", "= self.conversation, epoch", "= self.conversation, 0"),
    ),
    "a region closes under its leases": (
        REGIONS,
        Bug(OWNER, "region.closed is None or region.leases:", "region.closed is None:"),
    ),
    "a stranded transfer waits on": (REGIONS, emptied(STEPS, "def given_up(self) -> None:")),
    "clients overtake each other": (
        LATE_WRITES,
        Bug("protocol/regions/spans.py", "return other", "return None"),
    ),
    "a write is repeated without a fence": (
        LATE_WRITES,
        emptied(STEPS, "def _fence(self) -> None:", "self.in_frames()"),
    ),
    "a gate only loses its keys": (LATE_WRITES, emptied(WINDOWS, "def blank(self) -> None:")),
    "a failed transfer keeps its buffer": (
        LATE_WRITES,
        emptied(WINDOWS, "def sever(self, start: int, size: int) -> None:"),
    ),
    "flush does not wait": (
        LATE_WRITES,
        emptied(
            "protocol/regions/initiator.py",
            "def settle(self, node: str, done: Respond) -> None:",
            "done(None)",
        ),
    ),
    "a lost peer keeps its gate": (LATE_WRITES, Bug(OWNER, "if lease.gate is None:", "if True:")),
    "a watch ends with its link": (
        WATCHES,
        emptied("protocol/watches.py", "def node_changed(self, node: str) -> None:"),
    ),
    "a departure is not passed on": (
        GROUPS,
        Bug(
            "protocol/groups/seats.py",
            "self._groups[number].depart(departure, conversation)",
            "pass",
        ),
    ),
    "a node that the roster missed waits on": (
        scripted("a_node_that_a_first_roster_misses_is_told", symptom="AssertionError"),
        Bug("protocol/groups/rendezvous.py", "if not reached_all:", "if False:"),
    ),
    "a promise is not kept": (
        TWO_SUCCESSORS,
        Bug(BALLOTS, "if ballot >= self.promised:", "if True:"),
    ),
    "an accepted decree is passed over": (
        TWO_SUCCESSORS,
        Bug(COORDINATOR, "decree := earlier or self", "decree := self"),
    ),
    "either half goes on": (
        TWO_SUCCESSORS,
        Bug(BALLOTS, "_weight(named) > _weight(others)", "len(named) >= len(others)"),
    ),
    "a member is struck after its daemon has voted": (
        scripted("a_death_after_a_vote_gives_the_other_side_no_quorum", symptom="two successors"),
        Bug(SUCCESSION, "[] if self.acceptor.has_voted else [rank]", "[rank]"),
    ),
    "a daemon votes on what it has forgotten": (
        scripted(
            "a_daemon_that_has_forgotten_its_vote_gives_no_other", "moves on", symptom="two s"
        ),
        emptied(SUCCESSIONS, "def _forget(self, acceptor: Acceptor) -> None:"),
    ),
    "a joiner that the roster missed is not sent it": (
        at_every_step("daemon_dies", "a", "at step"),
        Bug(COORDINATOR, "elif answer is True and", "elif False and"),
    ),
    "a node that has missed the decision is not told": (
        at_every_step("daemon_dies", "a", "at step"),
        Bug(SUCCESSIONS, "self._successors[roster.predecessor] = roster", "pass"),
    ),
    "a node that stumbles is left out": (
        at_every_step("link_is_reset", "ab", "without cause"),
        Bug(COORDINATOR, "votes.keys() and self._has_heard_all()", "votes.keys()"),
    ),
}


def marks(index):
    """Each takes a build of its own, so CI samples them."""
    return lengthy if index % 5 else pytest.mark.slow


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=marks(index)) for index, name in enumerate(PLANTED)]
)
def test_a_planted_bug_is_caught(name, tmp_path):
    (check, symptom), bug = PLANTED[name]
    assert re.search(symptom, failure_with(bug, check, tmp_path))
