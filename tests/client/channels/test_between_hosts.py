"""Channels across a network that is cut, filtered or overheard."""

import contextlib

import pytest

from rml.limits import KIB, MIB
from tests.support.channel_rig import across
from tests.support.client_rig import PATIENCE, program
from tests.support.marks import lengthy, slow_after
from tests.support.netns import apart
from tests.support.traffic import BOTH, cluster, fabric_port

SIZES = [10, 100 * KIB, 20 * MIB]
# It prints the error that ends it.
BOTH_WAYS = f"""
    try:
        for tag in range(10_000):
            data = bytes([tag % 256]) * {SIZES}[tag % 3]
            sent, got = channel.isend(tag, data), channel.recv()
            assert (got.tag, got.data) == (tag, data)
            sent.wait()
            if tag == 3:
                print("flowing")
    except rml.Error as error:
        print(type(error).__name__, error)
"""


@contextlib.contextmanager
def only_the_daemons_pass(lan, nodes, provider):
    with contextlib.ExitStack() as stack:
        # With its address, as another host may have given the same port to something else.
        ends = ", ".join(
            f"{lan[node.name].address} . {port}"
            for node in nodes
            for port in (7437, fabric_port(node, provider)[1])
        )
        to, of = f"ip daddr . tcp dport != {{ {ends} }}", f"ip saddr . tcp sport != {{ {ends} }}"
        rule = f"{to} {of} counter drop"
        for node in nodes:
            stack.enter_context(lan[node.name].filtering(rule))
        yield


CUTS = [("channel", "tcp"), ("all", "tcp"), ("reset", "tcp"), ("channel", BOTH[1])]


@pytest.mark.parametrize(("cut", "only"), slow_after(0, CUTS, 2))
def test_the_path_is_cut(lan, cut, only):
    with cluster(providers=[only], peer_timeout=3) as started:
        nodes = lan.start(started, "ab")
        with across(lan, nodes, BOTH_WAYS) as runs:
            assert [run.stdout.readline() for run in runs] == ["flowing\n"] * 2
            cuts = {
                "channel": lambda: only_the_daemons_pass(lan, nodes, only),
                "all": lambda: apart(lan, "a", "b"),
                "reset": lan["a"].resetting,
            }
            with cuts[cut]():
                kinds = {run.stdout.readline().split()[0] for run in runs}
    assert (
        kinds == {"DeliveryError"} if cut == "channel" else kinds <= {"DeliveryError", "PeerLost"}
    )


@pytest.mark.slow
def test_the_provider_fails_while_the_peer_computes(lan):
    source = """
    print("open")
    try:
        channel.recv() if client.node == "a" else input()
    except rml.Error as error:
        print(type(error).__name__, error)
    """
    with cluster(providers=list(BOTH), peer_timeout=3) as started:
        nodes = lan.start(started, "ab")
        with across(lan, nodes, source) as runs, contextlib.ExitStack() as stack:
            assert [run.stdout.readline() for run in runs] == ["open\n"] * 2
            stack.enter_context(only_the_daemons_pass(lan, nodes, BOTH[1]))
            assert runs[0].stdout.readline().startswith("DeliveryError tcp no longer joins")


@pytest.mark.slow
def test_a_firewall_and_a_relay_are_named_at_the_opening(lan):
    source = """
        try:
            rml.connect(sys.argv[1][2:]).channel(sys.argv[1])
        except rml.DeliveryError as error:
            print(error)
    """

    def refusals(nodes, name):
        with contextlib.ExitStack() as stack:
            runs = [
                stack.enter_context(program(node, source, peer, prefix=lan[node.name].prefix))
                for node, peer in zip(nodes, (f"b/{name}", f"a/{name}"), strict=True)
            ]
            return [run.communicate(timeout=PATIENCE)[0] for run in runs]

    with cluster(providers=["tcp"], peer_timeout=4) as started:
        nodes = lan.start(started, "cab")[1:]
        with only_the_daemons_pass(lan, list(started), "tcp"):
            assert all("--fabric-ports" in text for text in refusals(nodes, "x"))
        with apart(lan, "a", "b"):
            with nodes[0].connect() as client:
                assert client.trace("b", timeout=PATIENCE).via == "c"
            said = refusals(nodes, "y")
            assert all("only through c" in text for text in said), said


@pytest.mark.slow
def test_only_one_end_dials(lan):
    """Requests that cross can cost `tcp` its first frames. Here none gets through, so all show."""
    source = """
        try:
            rml.connect("x").channel(sys.argv[1])
        except rml.DeliveryError:
            print("refused")
    """
    with cluster(providers=["tcp"], peer_timeout=3) as started:
        nodes = lan.start(started, "ab")
        with only_the_daemons_pass(lan, nodes, "tcp"), contextlib.ExitStack() as stack:
            runs = [
                stack.enter_context(program(node, source, peer, prefix=lan[node.name].prefix))
                for node, peer in zip(nodes, ("b/x", "a/x"), strict=True)
            ]
            assert [run.communicate(timeout=PATIENCE)[0] for run in runs] == ["refused\n"] * 2
            assert sorted(lan[name].caught() > 0 for name in "ab") == [False, True]


@pytest.mark.slow
def test_frames_between_hosts_are_sealed_as_the_nodes_say(lan):
    source = """
    for size in (1, 200_000):
        sent = channel.isend(0x1122334455667788, b"in confidence" * size)
        assert channel.recv().data == b"in confidence" * size
        sent.wait()
    print(channel.sealed)
    channel.close()
    """
    for encrypt, sealed in (None, True), (False, False):
        with cluster(providers=["tcp"], encrypt=encrypt) as started:
            nodes = lan.start(started, "ab")
            with lan["a"].capture("eth0") as heard, across(lan, nodes, source) as runs:
                assert [run.communicate(timeout=PATIENCE)[0] for run in runs] == [f"{sealed}\n"] * 2
        assert len(heard) > 2 * MIB
        for secret in b"in confidence", (0x1122334455667788).to_bytes(8, "little"):
            assert (secret in heard) != sealed


@pytest.mark.parametrize("cut", [pytest.param(cut, marks=lengthy) for cut in ("channel", "all")])
def test_the_path_is_cut_while_closing(lan, cut):
    source = """
    try:
        if client.node == "b":
            channel.probe(1, None)
            print("announced")
            channel.recv(2)
        channel.isend(1, bytes(20 << 20))
        channel.close()
    except rml.Error as error:
        print(type(error).__name__)
    """
    with cluster(providers=["tcp"], peer_timeout=3) as started:
        nodes = lan.start(started, "ab")
        with across(lan, nodes, source) as (closing, waiting):
            assert waiting.stdout.readline() == "announced\n"
            with apart(lan, "a", "b") if cut == "all" else only_the_daemons_pass(lan, nodes, "tcp"):
                kind = closing.stdout.readline().strip()
    assert kind == "DeliveryError" or (cut, kind) == ("all", "PeerLost")
