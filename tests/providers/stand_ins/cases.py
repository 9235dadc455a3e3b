"""rml on the stand-ins. libfabric finds them only as it loads, so these need their own process."""

import os

import pytest

import rml
from rml import limits
from rml.limits import MAX_FRAME, MIB
from tests.providers.stand_ins import NAMES
from tests.providers.test_conformance import check_sizes
from tests.support.channel_rig import join
from tests.support.client_rig import PATIENCE, payload
from tests.support.fabric_rig import Rig, number_of, numbered_frame
from tests.support.faces import in_background
from tests.support.regions_rig import ROUND_TRIP_BYTES, peer_status, round_trip
from tests.support.traffic import both_ways, cluster, counters, peer
from tests.support.waiting import until


@pytest.fixture(params=NAMES)
def provider(request):
    return request.param


def cluster_on(provider, size=2, **settings):
    return cluster(size, providers=[provider], trusted_providers=[provider], **settings)


def test_daemons_carry_mail_rma_and_a_channel(provider):
    with (
        cluster_on(provider, receive_buffers=4) as (a, b),
        a.connect() as one,
        b.connect() as other,
    ):
        check_sizes(one, other, [0, 1, 3 * MIB + 1, *range(50_000, 50_128)])
        assert counters(b)["receive_buffers_posted"] > 8
        assert round_trip(one, other) == (ROUND_TRIP_BYTES, 0)
        ours, theirs = join(one, other)
        assert ours.provider == provider
        for size in 0, 100, 9 * MIB:
            got = in_background(theirs.recv, timeout=PATIENCE)
            ours.send(size, payload(size), timeout=PATIENCE)
            ours.flush(timeout=PATIENCE)
            assert got.result(PATIENCE).data == payload(size)
        for node in a, b:
            assert counters(node)["errors"] == counters(node)["reopens"] == 0


def test_buffers_are_used_again_and_never_overrun_wherever_a_frame_ends(provider):
    """The last frame in each is of the largest size, and begins ever nearer to the end."""
    with Rig(provider) as rig:
        sender, receiver = rig.open(), rig.open(receive_buffers=4)
        destination = sender.destination(receiver.address)
        for short in range(0, 2048, 32):
            sizes = [MAX_FRAME, MAX_FRAME, MIB - 3 * MAX_FRAME - short, MAX_FRAME, 8]
            receiver.reopen()
            destination = sender.destination(receiver.address)
            for size in sizes:
                rig.until(lambda s=size, d=destination: sender.send(0, d, numbered_frame(s, s)))
            rig.until(lambda sizes=sizes: len(receiver.frames) >= len(sizes))
            assert list(map(number_of, receiver.frames)) == list(map(len, receiver.frames)) == sizes
            receiver.frames.clear()
        for number in range(4 * (4 + limits.SPARE_RECEIVE_BUFFERS) + 1):
            rig.until(lambda n=number: sender.send(0, destination, numbered_frame(n)))
            rig.until(lambda: receiver.frames)
            assert number_of(receiver.frames.pop()) == number
        assert not any(receiver.maintain(now) for now in (0.0, limits.RECEIVE_PATIENCE))
        assert receiver.describe()["counters"]["receive_buffers_stuck"] == 0


def test_reopening_keeps_destinations_and_keys(provider):
    with Rig(provider) as rig:
        first, gone, second = rig.open(), rig.open(), rig.open()
        rig.deliver(first, gone)
        there, memory = rig.deliver(first, second), bytearray(8)
        region = first.register(memoryview(memory), "w")
        place = region.key, region.base
        first.forget(gone.address)
        for word in b"reopened", b"and more":
            first.reopen()
            assert rig.deliver(first, second) is there
            back = rig.deliver(second, first)
            assert rig.transfer(second.write, back, memoryview(word), *place) is None
            assert memory == word
        assert first.describe()["counters"]["errors"] == 0


def test_mail_and_rma_go_on_after_a_lost_writer_has_made_the_owner_reopen(provider):
    with (
        cluster_on(provider, 3, peer_timeout=3) as (a, b, c),
        a.connect() as owner,
        b.connect() as writer,
        owner.expose(MIB) as region,
        both_ways(a, b),
    ):
        with c.connect() as doomed:
            for client in doomed, writer:
                client.put(region.key, payload(MIB), timeout=PATIENCE)
        c.kill()
        until(lambda: counters(a)["reopens"], "the owner to reopen")

        def put_by_rma():
            before, data = peer_status(writer, "a")["rma_bytes"], os.urandom(MIB)
            writer.put(region.key, data, timeout=PATIENCE)
            assert bytes(region.buffer) == data
            return peer_status(writer, "a")["rma_bytes"] - before >= MIB

        until(put_by_rma, "a put to go by RMA")
        assert peer(b, "a")["provider"] == provider


@pytest.mark.parametrize(("name", "key"), [("opx", "FI_OPX_UUID"), ("cxi", "SLINGSHOT_VNIS")])
def test_daemons_of_different_jobs_fall_back_on_tcp(name, key):
    with cluster(providers=[name, "tcp"], peer_timeout=3) as nodes:
        a, b, c = (nodes.add(prefix=["env", f"{key}={job}"]) for job in (1, 1, 2))
        with both_ways(a, b), both_ways(a, c):
            assert [peer(a, each)["provider"] for each in "bc"] == [name, "tcp"]


@pytest.mark.parametrize(("name", "most"), [("opx", 160), ("cxi", 511)])
def test_a_full_card_is_named_and_mail_goes_on(name, most, monkeypatch):
    monkeypatch.setenv("STAND_IN_FABRIC", f"rml-{os.urandom(8).hex()}")
    monkeypatch.setenv("STAND_IN_ENDPOINTS", "2")
    with cluster_on(name) as (a, b), a.connect() as one, b.connect() as other:
        theirs = in_background(other.channel, one.address, timeout=PATIENCE)
        with pytest.raises(rml.Error, match=f"no endpoint left, of about {most}"):
            one.channel(other.address, timeout=PATIENCE)
        assert isinstance(theirs.exception(PATIENCE), rml.Error)
        check_sizes(one, other, [100])


def test_cxi_and_efa_open_unasked_and_the_cache_is_left_on_for_a_cxi_card(lan, monkeypatch):
    monkeypatch.delenv("FI_MR_CACHE_MAX_COUNT")
    script = 'mount -t tmpfs cards /sys/class && mkdir -p /sys/class/cxi/cxi0 && exec "$@"'
    with_card = ["unshare", "--mount", "sh", "-c", script, "sh"]
    with cluster() as nodes:
        a = nodes.add("a", True, [*lan["a"].prefix, *with_card], listen=lan["a"].address)
        assert [each["provider"] for each in a.status()["providers"]][:3] == ["cxi", "efa", "tcp"]
        assert "provider opx is not used: opens only when named" in a.log()
