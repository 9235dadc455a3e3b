"""PMI-1 and the rounds through a launcher's store, against servers that the test plays."""

import json
import random
import socket
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from rml.bootstrap import Launcher
from rml.bootstrap.folding import fold, unfold
from rml.bootstrap.pmi import PmiStore
from rml.bootstrap.ranks import Place
from rml.bootstrap.tree import TreeChannel
from rml.daemon.config.settings import Settings
from rml.errors import SetupError
from rml.launch.layout import Layout
from rml.launch.plan import planned
from tests.support.marks import lengthy

GREETING = [
    "cmd=response_to_init rc=0 pmi_version=1 novel=yes",
    "rc=0 cmd=maxes vallen_max=64 keylen_max=64",
    "cmd=my_kvsname  kvsname=k",
]
FOUND, NOT_FOUND = "cmd=get_result rc=0 msg=all is well value=v found=TRUE", "cmd=get_result rc=-1"


@pytest.fixture
def against():
    """A store whose server answers each request with the next reply, and then hangs up."""
    ours, theirs = socket.socketpair()
    heard = []

    def serve(replies):
        with theirs, theirs.makefile() as requests:
            for reply, request in zip(replies, requests, strict=False):
                heard.append(request.strip())
                theirs.sendall(f"{reply}\n".encode() if reply else b"")

    def make(replies, timeout=30):
        threading.Thread(target=serve, args=[GREETING + replies], daemon=True).start()
        store = PmiStore({"PMI_FD": str(ours.dup().detach())}, Place(0, 3, ""), 30)
        store._timeout = timeout
        return store, heard

    with ours:
        yield make
        ours.shutdown(socket.SHUT_RDWR)


def test_extra_fields_are_tolerated_and_the_end_is_told(against):
    store, heard = against(["cmd=put_result rc=0", "cmd=barrier_out", FOUND, "cmd=finalize_ack"])
    store.put("key", "v")
    store.barrier("key")
    assert store.get(2, "key") == "v"
    store.close(complete=True)
    assert heard[3:] == [
        *("cmd=put kvsname=k key=key-0 value=v", "cmd=barrier_in"),
        *("cmd=get kvsname=k key=key-2", "cmd=finalize"),
    ]


@pytest.mark.parametrize(
    ("rest", "cause"), [([], "connection broke"), (["cmd=put_result rc=-1 msg=full"], "msg=full")]
)
def test_failures_are_explained(against, rest, cause):
    store, _ = against(rest)
    with pytest.raises(SetupError, match=cause):
        store.put("key", "v")
    store.close(complete=True)


def test_a_missing_rank_is_named(against):
    store, _ = against(["", FOUND, NOT_FOUND, FOUND], timeout=0.05)
    with pytest.raises(SetupError, match="waiting for rank 1:"):
        store.barrier("key")


def test_a_barrier_that_ends_late_is_not_taken_for_the_next_answer(against):
    store, _ = against(["", f"cmd=barrier_out\n{FOUND}", "cmd=get_result value=next"], timeout=0.2)
    store.barrier("key")
    assert store.get(1, "key") == "next"


def test_nothing_is_asked_while_an_answer_is_owed(against):
    store, heard = against(["", FOUND], timeout=0.05)
    for _ in range(2):
        with pytest.raises(SetupError, match="did not answer PMI's get"):
            store.get(1, "key")
    assert len(heard) <= len(GREETING) + 1


@pytest.fixture
def meet(monkeypatch):
    """What `act` gives on ranks that have these host names, and how many values each has read."""
    own = threading.local()
    monkeypatch.setattr(socket, "gethostname", lambda: own.host)

    def meet(hosts, act, longest=768):
        shown, hidden, reads = {}, {}, Counter()
        everyone = threading.Barrier(len(hosts), lambda: shown.update(hidden), timeout=100)

        class Store:
            def __init__(self, rank):
                self.place, self.longest = Place(rank, len(hosts), ""), longest

            def put(self, key, value):
                assert len(value) <= longest and not {" ", "="} & set(value)
                assert hidden.setdefault((self.place.rank, key), value) is value

            def barrier(self, key):
                everyone.wait()

            def get(self, rank, key):
                reads[self.place.rank] += 1
                return shown[rank, key]

            def close(self, complete):
                pass

        def rank_main(rank):
            store, own.host = Store(rank), hosts[rank]
            try:
                return act(Launcher(TreeChannel(store), store.place, own.host))
            except BaseException:
                everyone.abort()
                raise

        with ThreadPoolExecutor(len(hosts)) as pool:
            return list(pool.map(rank_main, range(len(hosts)))), reads

    return meet


@pytest.mark.parametrize("each", [1, 4])
@pytest.mark.parametrize("size", [120, pytest.param(1000, marks=lengthy)])
def test_what_a_rank_of_a_job_reads_does_not_grow_with_the_job(meet, tmp_path, size, each):
    settings = Settings(socket="", listen=("127.0.0.1", 0), key_file="key")

    def start(launcher):
        with planned(settings, launcher, Layout(1, 2, 0), tmp_path / str(launcher.rank)) as plan:
            assert plan.all_started(True)
            return plan.nodes

    def reads(size):
        hosts = [f"gpu{rank // each:04}" for rank in range(size)]
        # Pieces are short, so that an entry which grows shows in a job that is quick to start.
        nodes, counts = meet(hosts, start, longest=200)
        names = [host + f".{rank}" * bool(rank % each) for rank, host in enumerate(hosts)]
        assert nodes == [names] * size
        return counts[0], counts[size - 1], max(counts.values())

    assert reads(size) == reads(20)


@pytest.mark.parametrize("longest", [16, 768])
@pytest.mark.parametrize("hosts", ["a", "aaaa", "abcd", "abcabcabcabcxaa"])
def test_ranks_agree_wherever_they_are_and_however_long_a_value_is(meet, hosts, longest):
    def act(launcher):
        rank = launcher.rank
        firsts = launcher.firsts(rank // 2, "same", here=[rank % 2, "same"])
        return firsts, launcher.peer_hint, launcher.exchange(f"n{rank}", f"h:{rank}")

    for rank, (firsts, hint, roster) in enumerate(meet(hosts, act, longest)[0]):
        host, before = hosts[rank], hosts[:rank]
        here = [host not in before[rank % 2 :: 2], host not in before]
        assert firsts == [rank % 2 == 0, rank == 0, *here]
        assert hint == next((other for other in hosts if other != host), None)
        assert roster.nodes == [f"n{each}" for each in range(len(hosts))]
        assert roster.join == [f"h:{(rank - 1) // 8}"] * bool(rank)


def test_any_texts_unfold_as_they_were():
    choose = random.Random(1)
    texts = ["".join(choose.choices("0019n.٣", k=choose.randrange(6))) for _ in range(2000)]
    texts += ["9" * 50, "0" * 50]
    assert unfold(json.loads(json.dumps(fold(texts)))) == texts
