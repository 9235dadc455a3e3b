"""Members that disagree about a collective, with each other or with their own earlier call."""

import contextlib
import random

import pytest

import rml
import rml.testing
from tests.support.client_rig import mailbox_of
from tests.support.faces import CUT_SHORT, in_background
from tests.support.groups_rig import attached, form, together
from tests.support.marks import slow_after
from tests.support.regions_rig import MIB, PATIENCE
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("groups_disagree")

BARRIER, ALLGATHER = "barrier()", "allgather()"  # any other call is a broadcast's root


@pytest.fixture(scope="module")
def deep():
    """Enough nodes for a tree with an inner one."""
    with rml.testing.cluster(6, providers=["tcp"]) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def pair(deep):
    """Two nodes on which no other module's mail is counted."""
    return deep[:2]


def spelled(call):
    return call if isinstance(call, str) else f"broadcast(root={call})"


def play(group, calls, size=0):
    """Makes the calls, and checks what each returns. Gives the Mismatch that ended them, if any."""

    def data(rank, step, call):
        return f"{rank} in {step}, {call}".encode().ljust(size)

    try:
        for step, call in enumerate(calls):
            mine = data(group.rank, step, call)
            if call == BARRIER:
                group.barrier(PATIENCE)
            elif call == ALLGATHER:
                everyone = [data(rank, step, call) for rank in range(group.size)]
                assert group.allgather(mine, PATIENCE) == everyone
            else:
                assert group.broadcast(mine, call, PATIENCE) == data(call, step, call)
    except rml.Mismatch as error:
        return error
    return None


def check_disagreement(groups, before, calls, following, size=0):
    """`calls` and `following` are by rank."""
    plans = [[*before, *ours] for ours in zip(calls, following, strict=True)]
    raised = together(lambda group: play(group, plans[group.rank], size), groups)
    assert any(raised), "nobody raised, at that call or the next"
    for error in filter(None, raised):
        _, first, second = str(error).split(" called ")
        step = int(str(error).split(":")[0].split()[-1]) - 1
        made = {spelled(plan[step]) for plan in plans}
        assert len({first.split(",")[0], second.split(";")[0]} & made) == 2, error
    for group in groups:
        with pytest.raises(rml.Mismatch):
            group.barrier(PATIENCE)


@pytest.mark.parametrize("where", ["one node", "two nodes", "local"])
def test_every_way_in_which_two_members_disagree(nodes, unique, where):
    choices = [BARRIER, ALLGATHER, 0, 1]
    pairs = [(one, other) for one in choices for other in choices if one != other]
    with attached([nodes[0], nodes[where == "two nodes"]]) as clients:
        for calls in pairs:
            groups = form(clients, unique)
            teams = [group.local for group in groups] if where == "local" else groups
            check_disagreement(teams, [], calls, calls)
            if where == "local":
                together(lambda group: group.barrier(PATIENCE), groups)


@pytest.mark.parametrize("size", [0, 200_000, 5 * MIB])
@pytest.mark.parametrize("following", [0, 1, BARRIER])
def test_two_roots_hand_nothing_to_the_next_call(nodes, unique, size, following):
    with attached(nodes[:2]) as clients:
        check_disagreement(form(clients, unique), [], [0, 1], [following] * 2, size)


def test_a_second_root_that_comes_late_raises_although_the_first_has_gone(nodes, unique):
    with attached([nodes[0]] * 2) as clients:
        first, second = form(clients, unique)
        first.broadcast(b"mine", 0)
        clients[0].close()
        until(lambda: mailbox_of(nodes[0], clients[1].name)["messages"])
        with pytest.raises(rml.Mismatch, match=r"root=1\), and rank 0 .*root=0"):
            second.broadcast(b"no, mine", 1, PATIENCE)


def test_a_mismatch_reaches_a_member_whose_call_had_timed_out(nodes, attach, face, unique):
    with attached([nodes[1]]) as (other,):
        joining = in_background(other.group, unique, 2, PATIENCE)
        ours = Driven(face, attach(nodes[0]).group(unique, 2, PATIENCE))
        theirs = joining.result(PATIENCE)
        assert ours.cut_short("broadcast", None, theirs.rank) is CUT_SHORT
        waiting = in_background(theirs.broadcast, None, 1 - theirs.rank, PATIENCE)
        with pytest.raises(rml.Mismatch):
            ours.call("broadcast", None, theirs.rank)
        assert isinstance(waiting.exception(PATIENCE), rml.Mismatch)


@pytest.mark.parametrize("timeout", [None, 0.2])
def test_any_root_may_run_ahead_of_members_that_are_busy(nodes, unique, timeout):
    with attached([*nodes, nodes[0]]) as clients:
        *others, root = form(clients, unique)
        sent = [root.broadcast(b"%d" % step, root.rank, timeout) for step in range(50)]
        clients[-1].close()
        for step in sent:
            assert together(lambda g: g.broadcast(None, root.rank, PATIENCE), others) == [step] * 3


@pytest.mark.parametrize("seed", slow_after(2, range(20)))
def test_random_disagreements_on_random_trees(deep, unique, seed):
    chance = random.Random(seed)
    places = chance.sample(list(deep), chance.choice([1, 3, 6, 6]))
    with attached(places + chance.choices(places, k=chance.randint(2, 5))) as clients:

        def pick():
            return chance.choice([BARRIER, ALLGATHER, *chance.choices(range(len(clients)), k=4)])

        for _ in range(8):
            before = [call for _ in range(chance.randrange(4)) for call in [pick()] * 2]
            calls = [pick()] * len(clients)
            while len(set(calls)) == 1:
                other = pick()
                for rank in chance.sample(range(len(calls)), chance.randint(1, len(calls) - 1)):
                    calls[rank] = chance.choice([other, other, rank])
            following = chance.choice([calls, [pick()] * len(calls)])
            size = chance.choice([0, 0, 0, 40_000, 300_000])
            check_disagreement(form(clients, unique), before, calls, following, size)


class Driven:
    """A group of any face. A blocking call is cut short by its time-out, the others by a cancel."""

    def __init__(self, face, group):
        self.face, self.group = face, group

    def call(self, name, *arguments):
        run = getattr(self.face, "call", lambda method, *given: method(*given))
        return run(getattr(self.group, name), *arguments, PATIENCE)

    def cut_short(self, name, *arguments):
        method = getattr(self.group, name)
        if hasattr(self.face, "cancel_after"):
            return self.face.call(self.face.cancel_after, 0.05, method, *arguments)
        return self.face.cut_short(0.05, method, *arguments)


@pytest.mark.parametrize("part", ["whole", "local"])
def test_only_the_same_arguments_resume_a_collective(nodes, attach, face, unique, part):
    with attached([nodes[0]]) as (other,):
        joining = in_background(other.group, unique, 2, PATIENCE)
        groups = attach(nodes[0]).group(unique, 2, PATIENCE), joining.result(PATIENCE)
        mine, theirs = (group.local if part == "local" else group for group in groups)
        ours, me = Driven(face, mine), mine.rank

        def refused(*calls):
            for call in calls:
                with pytest.raises(ValueError, match="call it again with the same arguments"):
                    ours.call(*call)

        buffer = bytearray(b"step1")
        assert ours.cut_short("allgather", buffer) is CUT_SHORT
        buffer[-1:] = b"2"
        wrong = [("allgather", buffer), ("allgather", b""), ("broadcast", b"step1", me)]
        refused(*wrong, ("barrier",))
        gathering = in_background(theirs.allgather, b"other", PATIENCE)
        while not gathering.done():  # these calls let it finish behind our back
            refused(*wrong)
        assert ours.call("allgather", [b"step", b"1"]) == gathering.result()
        assert gathering.result()[me] == b"step1"

        large = bytearray(5 * MIB)  # a root cannot leave that much behind
        assert ours.cut_short("broadcast", large, me) is CUT_SHORT
        large[-1] = 1
        refused(("broadcast", large, me), ("broadcast", None, 1 - me))
        hearing = in_background(theirs.broadcast, None, me, PATIENCE)
        assert ours.call("broadcast", bytes(5 * MIB), me) == hearing.result() == bytes(5 * MIB)

        assert ours.cut_short("broadcast", b"only a root's data counts", 1 - me) is CUT_SHORT
        theirs.broadcast(b"last", 1 - me)
        assert ours.call("broadcast", None, 1 - me) == b"last"


def test_a_root_keeps_nothing_of_what_waiting_members_told_it(nodes, unique):
    def held():
        boxes = clients[0].status()["mailboxes"]
        return next(box["messages"] for box in boxes if box["name"] == clients[0].name)

    with attached(nodes[:2]) as clients:
        root, other = form(clients, unique)
        while not held():
            with contextlib.suppress(rml.Timeout):
                other.broadcast(timeout=0.1)
        root.broadcast(b"at last")
        assert other.broadcast(timeout=PATIENCE) == b"at last"
        assert held() == 0


@pytest.mark.parametrize(
    ("calls", "size", "messages"),
    [([BARRIER], 0, 2), ([0], 100_000, 1), ([1, BARRIER], 0, 3), ([1, ALLGATHER], 0, 3)],
)
def test_the_check_costs_members_that_agree_no_messages(calls, size, messages, pair, unique):
    def delivered():
        return sum(node.status()["counters"]["messages_delivered"] for node in pair)

    rounds = 30
    with attached(pair) as clients:
        groups, before = form(clients, unique), delivered()
        assert together(lambda group: play(group, rounds * calls, size), groups) == [None, None]
        assert delivered() - before < rounds * (messages + 0.5)  # a long wait costs one


def test_an_answer_to_a_root_that_has_gone_is_not_logged_as_lost_mail(pair, unique):
    with attached(pair) as clients:
        other, root = form(clients, unique)
        sent = [root.broadcast(data, root.rank, 0.1) for data in (b"one", b"two")]
        clients[0].watch(clients[1].address)
        clients[1].close()
        assert any(event.kind == "left" for event in clients[0].events(PATIENCE))
        assert [other.broadcast(None, root.rank, PATIENCE) for _ in sent] == sent
        clients[0].close()
        with pair[0].connect() as later:
            later.ping("b", PATIENCE)
        assert clients[1].address not in pair[0].log()
