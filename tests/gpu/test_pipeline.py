"""What only the stand-in can show: overlap, the limit on pinned memory, and failures."""

import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rml
from rml import limits
from rml.client.core import arguments
from rml.formats.arrays.exporters import layout_of
from rml.limits import GPU_PIPELINES, GPU_SLOT, GPU_SLOTS, KIB, MIB
from tests.gpu.driver import OUT_OF_MEMORY
from tests.gpu.libraries import StandIn
from tests.gpu.test_calls import LARGE, blank, pending
from tests.support.array_rig import noise
from tests.support.channel_rig import join
from tests.support.client_rig import PATIENCE
from tests.support.groups_rig import members, together


def held(array, writable=False):
    buffer = arguments.Buffer()
    buffer.hold_writable(array) if writable else buffer.hold(array)
    return buffer


def test_the_gpu_copies_ahead_of_a_send_and_no_byte_twice(driver, stand_in):
    size = 3 * GPU_SLOTS * GPU_SLOT
    buffer, piece, ahead = held(blank(stand_in, size)), memoryview(bytearray(GPU_SLOT)), []
    for _ in range(3 * GPU_SLOTS):
        buffer.read_into(piece)
        ahead.append(driver.under_way())
    assert ahead[1:] == [*[GPU_SLOTS] * (2 * GPU_SLOTS - 1), *reversed(range(GPU_SLOTS))]
    assert driver.calls["cuMemcpyDtoHAsync"] == 3 * GPU_SLOTS


def test_it_copies_behind_a_receive_in_whole_slots(driver, stand_in):
    values, array = noise(GPU_SLOTS * GPU_SLOT), blank(stand_in, LARGE)
    buffer = held(array, True)
    for start in range(0, len(values), 64 * KIB):
        buffer.write_part(start, values[start : start + 64 * KIB])
    assert driver.under_way() == driver.calls["cuMemcpyHtoDAsync"] == GPU_SLOTS
    buffer.settle()
    assert stand_in.get(array)[: len(values)].tobytes() == values.tobytes()


def test_a_reduction_sends_before_it_has_fetched_everything(driver, stand_in, nodes, unique):
    array = stand_in.put(np.ones(16 * MIB, "u1"))
    with members(nodes[:2], unique) as (early, late):
        request = early.iallreduce(array, out=array)
        assert 0 < driver.calls["cuMemcpyDtoHAsync"] * GPU_SLOT <= 12 * MIB
        requests = [request, late.iallreduce(np.ones(16 * MIB, "u1"))]
        together(lambda each: each.wait(PATIENCE), requests)
    assert (stand_in.get(array) == 2).all()
    segments = 2 * math.ceil(8 * MIB / limits.GROUP_SEGMENT)
    assert driver.calls["cuMemcpyHtoDAsync"] == segments  # so nothing was stored twice


def test_a_transposed_array_crosses_in_one_piece(driver, stand_in):
    values = noise((300, 200), "f4")
    assert arguments.joined(stand_in.put(values).T) == values.T.tobytes()
    assert (driver.calls["cuMemcpyDtoHAsync"], driver.calls["cuMemcpy2DAsync"]) == (1, 0)


@pytest.mark.parametrize("index", [np.s_[::-1], np.s_[::-2, ::-3], np.s_[1:, ::-1]], ids=str)
def test_negative_strides(stand_in, index):
    values, expected = noise((9, 7), "i4"), np.zeros((9, 7), "i4")
    into = stand_in.put(expected)
    arguments.fill(into[index], stand_in.put(values)[index])
    expected[index] = values[index]
    assert np.array_equal(stand_in.get(into), expected)


@pytest.mark.parametrize("threads", [1, 2 * GPU_PIPELINES])
def test_more_transfers_than_pipelines_take_turns(driver, stand_in, threads):
    step, values = 100 * KIB, [noise(700 * KIB, seed=n) for n in range(2 * GPU_PIPELINES)]
    targets = [blank(stand_in, 700 * KIB) for _ in values]
    ends = [(held(stand_in.put(v)), held(t, True)) for v, t in zip(values, targets, strict=True)]

    def move(source, target, start):
        source.read_into(piece := memoryview(bytearray(step)))
        target.write_part(start, piece)

    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, 700 * KIB, step):
            list(pool.map(move, *zip(*ends, strict=True), [start] * len(ends)))
    for (_, buffer), target, expected in zip(ends, targets, values, strict=True):
        buffer.settle()
        assert np.array_equal(stand_in.get(target), expected)
    assert sum(map(len, driver.pinned)) == GPU_PIPELINES * GPU_SLOTS * GPU_SLOT


def test_transfers_in_a_row_share_one_pipeline_for_each_gpu(driver):
    for number in 0, 1, 0, 1:
        library = StandIn(driver, number=number)
        values, into = noise(MIB, seed=number), blank(library, MIB)
        arguments.fill(into, pending(library, values))
        assert np.array_equal(library.get(into), values)
    assert len(driver.pinned) == 2


def test_no_copy_outlasts_a_cancelled_send(driver, stand_in, cramped):
    with cramped[0].connect() as one, cramped[1].connect() as other:
        request = one.isend(other.address, 1, blank(stand_in, 30 * MIB))
        other.probe(timeout=0)
        while driver.calls["cuMemcpyDtoHAsync"] <= 2 * limits.PIECE // GPU_SLOT:
            assert not request.test()
            other.irecv().cancel()
        assert driver.under_way() and request.cancel()
        assert not driver.under_way()


def test_a_receive_that_gives_up_loses_nothing_and_writes_no_more(driver, stand_in, pair):
    ours, theirs = join(*pair)
    values, into = noise(20 * MIB), blank(stand_in, 20 * MIB)
    send, receive = ours.isend(1, values), theirs.irecv(into=into)
    while not driver.under_way():
        assert not (send.test() or receive.test())
    assert receive.cancel() and not driver.under_way()
    assert rml.wait_all([theirs.irecv(), send], PATIENCE)[0].data == values.tobytes()


# Failures.


@pytest.mark.parametrize("size, after", [(8, 0), (LARGE, 3)])
@pytest.mark.parametrize("call", ["cuMemcpyDtoHAsync", "cuEventSynchronize"])
def test_a_send_that_the_gpu_fails_delivers_nothing(driver, stand_in, pair, call, size, after):
    one, other = pair
    one.send(other.address, 1, b"before")
    one.flush()
    driver.fail(call, after=after)
    with pytest.raises(rml.Error, match="GPU 0: CUDA_ERROR_ILLEGAL_ADDRESS"):
        one.send(other.address, 2, blank(stand_in, size), PATIENCE)
    with pytest.raises(rml.Closed, match="connect again"):
        one.send(other.address, 3, b"after")
    one.abort()
    assert other.recv(timeout=PATIENCE).data == b"before"
    with pytest.raises(rml.PeerLost):
        other.recv(source=one.address, timeout=PATIENCE)


@pytest.mark.parametrize("size", [8, LARGE])
def test_a_receive_that_it_fails_leaves_the_message(driver, stand_in, nodes, pair, unique, size):
    values, receiver = noise(size), nodes[1].connect(unique)
    pair[0].send(receiver.address, 1, values)
    driver.fail("cuStreamSynchronize", after=1)
    with pytest.raises(rml.Error, match="CUDA_ERROR_ILLEGAL_ADDRESS"):
        receiver.recv_into(blank(stand_in, size), timeout=PATIENCE)
    receiver.abort()
    with nodes[1].connect(unique) as successor:
        assert successor.recv(timeout=PATIENCE).data == values.tobytes()


def test_a_failed_copy_breaks_a_channel(driver, stand_in, pair):
    ours, theirs = join(*pair)
    driver.fail("cuEventSynchronize")
    with pytest.raises(rml.DeliveryError, match="CUDA_ERROR_ILLEGAL_ADDRESS"):
        ours.send(1, blank(stand_in, MIB), PATIENCE)
    with pytest.raises(rml.DeliveryError):
        theirs.recv(timeout=PATIENCE)


def test_a_failed_put_or_get_raises(driver, stand_in, nodes, pair):
    with pair[1].expose(MIB) as region:
        driver.fail("cuMemcpyDtoHAsync")
        with pytest.raises(rml.Error, match="CUDA_ERROR_ILLEGAL_ADDRESS"):
            pair[0].put(region.key, blank(stand_in, MIB), timeout=PATIENCE)
        driver.fail("cuMemcpyHtoDAsync")
        client = nodes[0].connect()
        with pytest.raises(rml.Error, match="CUDA_ERROR_ILLEGAL_ADDRESS"):
            client.get(region.key, into=blank(stand_in, MIB), timeout=PATIENCE)
        client.abort()


def test_a_failed_reduction_breaks_its_group(driver, stand_in, nodes, unique):
    with members(nodes[:2], unique) as (ours, theirs):
        driver.fail("cuMemcpyDtoHAsync")
        with pytest.raises(rml.Error, match="CUDA_ERROR_ILLEGAL_ADDRESS"):
            ours.allreduce(blank(stand_in, MIB), timeout=PATIENCE)
        with pytest.raises(rml.PeerLost, match="CUDA_ERROR_ILLEGAL_ADDRESS"):
            theirs.allreduce(np.zeros(MIB, "u1"), timeout=PATIENCE)


def test_a_failed_publication_leaves_nothing_for_the_next(driver, stand_in, pair, unique):
    one, other = pair
    with other.subscribe(unique) as subscription:
        one.publish(unique, b"first")
        driver.fail("cuMemcpyDtoHAsync")
        with pytest.raises(rml.Error, match="CUDA_ERROR_ILLEGAL_ADDRESS"):
            one.publish(unique, blank(stand_in, 8))
        one.publish(unique, bytearray(b"next"))
        assert [subscription.recv(PATIENCE).data for _ in range(2)] == [b"first", b"next"]


def test_the_failure_of_an_array_that_lost_its_pipeline_is_its_own(driver, stand_in):
    buffers = [held(blank(stand_in, 8), True) for _ in range(GPU_PIPELINES + 1)]
    driver.fail("cuMemcpyHtoDAsync")
    for buffer in buffers:
        buffer.write_part(0, b"x")
    with pytest.raises(rml.Error, match="CUDA_ERROR_ILLEGAL_ADDRESS"):
        buffers[0].settle()
    for buffer in buffers[1:]:
        buffer.settle()


def test_a_kernel_that_has_failed_costs_the_client_nothing(driver, stand_in, pair):
    one, other = pair
    driver.fail("cuStreamSynchronize")
    with pytest.raises(rml.Error, match="CUDA_ERROR_ILLEGAL_ADDRESS"):
        one.send(other.address, 1, blank(stand_in, 8))
    one.send(other.address, 2, b"host")
    assert other.recv(timeout=PATIENCE).tag == 2


@pytest.mark.parametrize("call", ["cuMemHostAlloc", "cuEventCreate"])
def test_a_shortage_may_pass(driver, stand_in, call):
    array = stand_in.put(noise(LARGE))
    driver.fail(call, OUT_OF_MEMORY)
    with pytest.raises(rml.Error, match="CUDA_ERROR_OUT_OF_MEMORY"):
        arguments.joined(array)
    assert arguments.joined(array) == noise(LARGE).tobytes() and len(driver.pinned) == 1


def test_what_cannot_be_used_is_refused(driver, stand_in, monkeypatch):
    frozen = blank(stand_in, 8)
    frozen.behind.flags.writeable = False
    with pytest.raises(TypeError, match="read-only"):
        held(frozen, True)
    with pytest.raises(rml.Error, match="GPU 5: CUDA_ERROR_INVALID_DEVICE"):
        layout_of(blank(StandIn(driver, number=5), 8))
    monkeypatch.setitem(sys.modules, "cuda.bindings.cydriver", None)
    with pytest.raises(ModuleNotFoundError, match=r"needs NVIDIA's cuda-bindings.*\[cuda\]"):
        layout_of(blank(StandIn(driver, number=1), 8))


def test_host_buffers_load_nothing_of_this(nodes):
    script = """if True:
        import sys, rml
        with rml.connect(socket=sys.argv[1]) as client:
            client.send_obj(client.address, 1, [b"data"])
            client.recv_into(bytearray(99))
        print([name for name in sys.modules if "cuda" in name.split(".")])
    """
    output = subprocess.check_output([sys.executable, "-c", script, nodes[0].socket], text=True)
    assert output == "[]\n"
