"""PMI-1 and the rounds through a launcher's store, against servers that the test plays."""

import socket
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from rml.bootstrap import Launcher
from rml.bootstrap.pmi import PmiStore
from rml.bootstrap.ranks import Place
from rml.bootstrap.tree import TreeChannel
from rml.errors import SetupError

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


def meet(size, longest):
    """Each rank's roster and claims, and how many values it has read."""
    shown, hidden, reads = {}, {}, Counter()
    everyone = threading.Barrier(size, lambda: shown.update(hidden), timeout=50)

    class Store:
        def __init__(self, rank):
            self.place, self.longest = Place(rank, size, ""), longest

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
        store = Store(rank)
        launcher = Launcher(TreeChannel(store), store.place, f"n{rank}")
        return launcher.firsts(rank // 2, "same"), launcher.exchange(f"n{rank}", f"h:{rank}")

    with ThreadPoolExecutor(size) as pool:
        for rank, (firsts, roster) in enumerate(pool.map(rank_main, range(size))):
            assert firsts == [rank % 2 == 0, rank == 0]
            assert roster.nodes == [f"n{each}" for each in range(size)]
            assert roster.join == [f"h:{(rank - 1) // 8}"] * bool(rank)
    return reads


def test_what_a_rank_reads_does_not_grow_with_the_job():
    few, many = meet(17, 768), meet(150, 768)
    assert few[16] == many[149] == 4
    assert max(few.values()) == max(many.values()) == 28


@pytest.mark.parametrize("size", [1, 10])
def test_long_values_go_in_pieces(size):
    meet(size, 16)
