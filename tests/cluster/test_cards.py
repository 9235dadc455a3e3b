"""Real daemons with two cards each."""

import os
import random
import shlex

import pytest

from rml.limits import MIB
from tests.support.client_rig import program
from tests.support.command_line import cli
from tests.support.marks import slow_after
from tests.support.traffic import BOTH, both_ways, cluster, peer
from tests.support.waiting import until

CARDS = ["eth1", "eth2"]  # eth0 is the control network


@pytest.fixture
def hosts(lan):
    for name in "ab":
        lan[name].add_card(1)
        lan[name].add_card(2)
    return lan


def cards(node, other):
    return {card["card"]: card for card in peer(node, other).get("cards", ())}


def until_each_carries_more(node, other):
    before = {name: card["bytes"] for name, card in cards(node, other).items()}
    until(lambda: sum(c["bytes"] > before.get(n, 0) for n, c in cards(node, other).items()) == 2)


@pytest.mark.parametrize(
    ("provider", "encrypt"), slow_after(0, [("tcp", None), ("tcp", False), (BOTH[1], False)])
)
def test_a_card_goes_down_under_traffic_and_is_used_again(hosts, provider, encrypt):
    with cluster(providers=[provider], peer_timeout=5, encrypt=encrypt) as nodes:
        (a,) = hosts.start(nodes, "a", fabric_interface=CARDS)
        (b,) = hosts.start(nodes, "b", fabric_interface=CARDS[::-1])
        with both_ways(a, b) as streams:
            until_each_carries_more(a, "b")
            for number, card in enumerate([provider, f"{provider}#2"], 1):
                assert cards(a, "b")[card]["to"].startswith(f"10.77.{number}.2:")
                with hosts["b"].unplugged(number):
                    until(lambda card=card: cards(a, "b")[card]["state"] == "down")
                    for stream in streams:
                        stream.flows()
                until_each_carries_more(a, "b")
                until_each_carries_more(b, "a")


@pytest.mark.parametrize("encrypt", slow_after(0, [None, True]))
def test_puts_and_gets_use_both_cards(encrypt):
    data, addresses = random.Random(0).randbytes(8 * MIB), ["127.0.0.1", "127.0.0.2"]
    with cluster(2, providers=["tcp"], fabric_interface=addresses, encrypt=encrypt) as nodes:
        a, b = nodes
        with a.connect() as client, b.connect() as owner, owner.expose(len(data)) as region:
            assert client.providers() == ["tcp"]

            def both_are_used():
                client.put(region.key, data)
                assert client.get(region.key) == data
                return [card["bytes"] > 0 for card in cards(a, b.name).values()] == [True] * 2

            until(both_are_used)
        assert bool(peer(a, b.name)["rma_bytes"]) == (not encrypt)
        shown = cli(a, "status").decode()
        assert shown.count("tcp#2") == 2 and shown.count("127.0.0.2:") == 2


def with_cards_near(host, folder, cores):
    """The prefix for a host whose kernel says that each card is near one core."""
    for card, core in zip(CARDS, cores, strict=True):
        (folder / card / "device").mkdir(parents=True, exist_ok=True)
        (folder / card / "device/local_cpus").write_text(f"00000000,{1 << core:08x}\n")
    script = f'mount --bind {shlex.quote(str(folder))} /sys/class/net && exec "$@"'
    return [*host.prefix, "unshare", "--mount", "sh", "-c", script, "sh"]


PEER = """
    import os
    client = rml.connect("x")
    for core in sys.stdin:
        os.sched_setaffinity(0, [int(core)])
        with client.channel(sys.argv[1]) as channel:
            channel.send(0, b"there")
            assert channel.recv().data == b"there"
            print("open")
            try:
                channel.recv() if input() == "wait" else None
            except rml.DeliveryError as error:
                print(error)
                channel.abort()
"""


@pytest.mark.slow
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_a_channel_takes_the_nearest_card_that_works(hosts, tmp_path):
    cores = sorted(os.sched_getaffinity(0))[:2]
    with cluster(providers=["tcp"], peer_timeout=4, fabric_interface=CARDS) as nodes:
        for name in "ab":
            prefix = with_cards_near(hosts[name], tmp_path, cores)
            nodes.add(name, prefix=prefix, listen=f"{hosts[name].address}:7437")
        a, b = nodes
        with (
            program(a, PEER, "b/x", prefix=hosts["a"].prefix) as one,
            program(b, PEER, "a/x", prefix=hosts["b"].prefix) as other,
        ):

            def say(word, runs=(one, other)):
                for run in runs:
                    print(word, file=run.stdin, flush=True)

            def card_of_a_channel_from(core):
                say(core)
                assert [run.stdout.readline() for run in (one, other)] == ["open\n"] * 2
                (card,) = {each["card"] for node in nodes for each in node.status()["channels"]}
                return card

            assert card_of_a_channel_from(cores[0]) == "tcp"
            say("close")
            assert card_of_a_channel_from(cores[1]) == "tcp#2"
            with hosts["b"].unplugged(2):
                for run in one, other:  # while the other computes
                    say("wait", [run])
                    assert "tcp at 10.77.2." in run.stdout.readline()
                assert card_of_a_channel_from(cores[1]) == "tcp"
                say("close")
