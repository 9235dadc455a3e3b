"""Calls and their answers, and what a caller learns when its server goes."""

import asyncio
import pickle
import signal

import numpy
import pytest

import rml
import rml.testing
from rml.limits import KIB, MIB
from tests.support.client_rig import PATIENCE, STREAM, mailbox_of, payload, program
from tests.support.faces import CUT_SHORT, in_background
from tests.support.traffic import bugs_logged
from tests.support.waiting import until

SERVER = """
    client = rml.connect(sys.argv[1])
    calls = client.calls()
    print("ready")
    for order in sys.stdin:
        call = next(calls)
        if order.strip() == "answer":
            call.reply(call.obj())
        print("done")
"""


@pytest.fixture(params=[0, 1], ids=["here", "there"])
def place(nodes, request):
    return nodes[request.param]


def take(server):
    return next(server.calls(timeout=PATIENCE))


def echo(server, count):
    for _ in range(count):
        call = take(server)
        call.reply(call.obj())


def order(server, what):
    print(what, file=server.stdin, flush=True)
    assert server.stdout.readline() == "done\n"


def await_calls(node, name, count):
    with node.connect() as onlooker:
        until(lambda: len(onlooker.peek(name)) == count)


def failure(request, kind=rml.PeerLost):
    with pytest.raises(kind) as raised:
        request.wait(PATIENCE)
    return raised.value


def test_objects_go_and_come_back(nodes, attach):
    caller, server = attach(nodes[0]), attach(nodes[1])
    objects = [None, {"x": [1, 2.5]}, payload(100 * KIB), payload(3 * MIB)]
    serving = in_background(echo, server, len(objects) + 1)
    assert [caller.call(server.address, each, timeout=PATIENCE) for each in objects] == objects
    array = numpy.arange(12.0).reshape(3, 4).T
    assert (caller.call(server.address, {"a": array}, PATIENCE)["a"] == array).all()
    serving.result(PATIENCE)


def test_answers_find_their_calls_in_any_order(nodes, face, attach):
    caller, server = attach(nodes[0]), attach(nodes[1])
    requests = [caller.icall(server.address, number) for number in range(50)]
    calls = [take(server) for _ in requests]
    assert [(call.source, call.obj()) for call in calls] == [(caller.address, n) for n in range(50)]
    for call in reversed(calls):
        call.reply(-call.obj())
    assert face.wait_all(requests, timeout=PATIENCE) == [-number for number in range(50)]


def test_calls_and_mail_do_not_meet(nodes, unique):
    with nodes[0].connect() as caller, nodes[1].connect(unique) as server:
        request = caller.icall(server.address, "call")
        caller.send(server.address, 0, b"mail")
        assert server.recv(timeout=PATIENCE).data == b"mail"
        await_calls(nodes[1], unique, 1)
        assert server.probe() is None and server.purge(unique) == 0
        echo(server, 1)
        assert request.wait(PATIENCE) == "call" and caller.probe() is None


def test_a_failure_comes_as_text(nodes, attach):
    caller, server = attach(nodes[0]), attach(nodes[1])
    request, call = caller.icall(server.address), take(server)
    try:
        raise KeyError("no \udc80 such")
    except KeyError as error:
        call.fail(error)
    remote = pickle.loads(pickle.dumps(failure(request, rml.RemoteError)))
    assert (remote.type, str(remote)) == ("KeyError", r"'no \udc80 such'") and request.failed
    assert "test_a_failure_comes_as_text" in remote.traceback
    with pytest.raises(rml.Error, match="answered already"):
        call.reply(1)


def test_a_wrong_answer_can_be_mended(nodes):
    with nodes[0].connect() as client:
        request, call = client.icall(client.address), take(client)
        with pytest.raises(TypeError, match="cannot send a set"):
            call.reply({1})
        with pytest.raises(TypeError, match="takes an exception"):
            call.fail("text")
        call.reply([1])
        assert request.wait(PATIENCE) == [1]


def test_a_death_tells_each_call_how_far_it_came(nodes, place, unique):
    with nodes[0].connect() as caller, program(place, SERVER, unique) as server:
        server.stdout.readline()
        address = f"{place.name}/{unique}"
        answered, taken, waiting = (caller.icall(address, number) for number in range(3))
        order(server, "answer")
        order(server, "keep")
        await_calls(place, unique, 1)
        server.kill()
        until(lambda: not (mailbox_of(place, unique) or {}).get("attached"))
        with pytest.raises(rml.PeerLost, match=r"was not served: the client .* is lost") as late:
            caller.call(address, timeout=PATIENCE)
        assert (late.value.started, late.value.address) == (False, address)
        with place.connect(unique) as successor:
            assert answered.wait(PATIENCE) == 0
            assert (failure(taken).started, failure(waiting).started) == (True, False)
            again = caller.icall(address, "again")
            echo(successor, 1)
            assert again.wait(PATIENCE) == "again"


def test_a_call_outlasts_the_idling_of_its_flow(nodes, unique):
    with nodes[0].connect() as caller, nodes[1].connect(unique) as server:
        request = caller.icall(server.address)
        take(server)
        with pytest.raises(rml.Timeout, match=f"for {server.address} to answer a call"):
            request.wait(2.5 * rml.limits.FLOW_IDLE)
        server.abort()
        assert failure(request).started


@pytest.mark.parametrize("size", [10, 3 * MIB])
def test_the_last_answer_comes_before_the_news_of_the_end(nodes, place, size):
    with nodes[0].connect() as caller:
        for _ in range(10):
            server = place.connect()
            request = caller.icall(server.address)
            take(server).reply(payload(size))
            server.abort()
            assert request.wait(PATIENCE) == payload(size)
        with pytest.raises(rml.PeerLost) as ended:
            caller.call(server.address, timeout=PATIENCE)
        assert not ended.value.started


def test_a_name_that_is_unused_or_closed_is_waited_for(nodes, place, unique):
    with nodes[0].connect() as caller:
        for life in range(20):  # each call races with the news of the last server's end
            request = caller.icall(f"{place.name}/{unique}", life)
            with place.connect(unique) as server:
                serving = in_background(echo, server, 1)
                assert request.wait(PATIENCE) == life
                serving.result(PATIENCE)


@pytest.mark.parametrize("count", [1, pytest.param(4, marks=pytest.mark.slow)])
def test_calls_for_nobody_end_with_their_caller(cramped, unique, count):
    with cramped[0].connect() as caller:
        requests = [caller.icall(f"b/{unique}", bytes(600 * KIB)) for _ in range(count)]
        until(lambda: requests[-1].test() or caller.peek(f"b/{unique}"))
    failure(requests[0], rml.Closed)
    until(lambda: mailbox_of(cramped[1], unique) is None)


def test_a_call_that_is_matched_as_its_server_ends_is_not_handed_out(nodes):
    async def main():
        server = await rml.asyncio.connect(socket=nodes[0].socket)
        taking = asyncio.create_task(anext(server.calls()))
        while not server._engine.receiver.calls.posted.count:
            await asyncio.sleep(0)
        request = caller.icall(server.address)
        await_calls(nodes[0], server.name, 1)
        assert not server.irecv().test()  # that matches the call, and its task has yet to run
        server.abort()
        with pytest.raises(rml.Closed):
            await taking
        return request

    with nodes[0].connect() as caller:
        assert not failure(asyncio.run(main())).started


@pytest.mark.slow
def test_unanswered_calls_leave_places_for_other_destinations(nodes, unique):
    with nodes[0].connect() as caller, nodes[0].connect() as server:
        for number in range(rml.limits.ROUTES + 1):
            caller.icall(f"{unique}-{number}")
        serving = in_background(echo, server, 1)
        caller.send(server.address, 0, b"", timeout=PATIENCE)
        assert caller.call(server.address, 1, timeout=PATIENCE) == 1
        serving.result(PATIENCE)


def test_an_unknown_node_is_an_error_at_once(nodes):
    with nodes[0].connect() as caller:
        assert not failure(caller.icall("nowhere/x"), rml.NoSuchAddress).started


@pytest.mark.parametrize("size", [10, STREAM], ids=["small", "stream"])
def test_a_late_answer_is_dropped(cramped, face, attach, size):
    caller, server = attach(cramped[0]), attach(cramped[1])
    assert face.cut_short(0.05, caller.call, server.address, "first") is CUT_SHORT
    cancelled = caller.icall(server.address, "second")
    late = [take(server), take(server)]
    assert cancelled.cancel()

    def serve():
        for call in late:
            call.reply(payload(size))
        echo(server, 1)

    serving = in_background(serve)
    assert caller.call(server.address, payload(size, 1), PATIENCE) == payload(size, 1)
    serving.result(PATIENCE)
    failure(cancelled, rml.Cancelled)
    until(lambda: mailbox_of(cramped[0], caller.name)["messages"] == 0)


def test_a_cancelled_server_leaves_the_call_for_the_next_turn(nodes, face, attach):
    caller, server = attach(nodes[0]), attach(nodes[1])
    calls = server.calls(timeout=0.01)
    with pytest.raises(rml.Timeout, match="for a call"):
        next(calls)
    request = caller.icall(server.address, 1)
    await_calls(nodes[1], server.name, 1)
    next(calls).reply(2)
    assert request.wait(PATIENCE) == 2


def test_an_answer_to_a_caller_that_has_gone_reaches_no_successor(nodes, place, unique):
    with place.connect() as server:
        with nodes[0].connect(unique) as first:
            for _ in range(2):
                first.icall(server.address)
            calls = [take(server), take(server)]
        calls[0].reply("for nobody")
        with nodes[0].connect(unique) as second:
            request = second.icall(server.address)
            call = take(server)
            calls[1].reply("for the first")
            call.reply("for the second")
            assert request.wait(PATIENCE) == "for the second"


def test_unserved_calls_hold_up_neither_mail_nor_answers(cramped):
    with (
        cramped[0].connect() as caller,
        cramped[1].connect() as busy,
        cramped[0].connect() as other,
    ):
        requests = [caller.icall(busy.address, bytes(100 * KIB)) for _ in range(30)]
        until(lambda: requests[0].test() or mailbox_of(cramped[1], busy.name)["waiting_senders"])
        other.send(busy.address, 0, payload(500 * KIB))
        assert busy.recv(timeout=PATIENCE).data == payload(500 * KIB)
        serving = in_background(echo, other, 1)
        assert busy.call(other.address, payload(500 * KIB), PATIENCE) == payload(500 * KIB)
        serving.result(PATIENCE)
        busy.abort()
        assert not any(failure(request).started for request in requests)
    assert not bugs_logged(cramped[1])


@pytest.mark.slow
def test_a_lost_node_fails_its_calls():
    with rml.testing.cluster(2, peer_timeout=2) as (a, b), a.connect() as caller:
        server = b.connect("server")
        request = caller.icall("b/server")
        take(server)
        b.pause()
        assert failure(request).started
        assert not failure(caller.icall("b/server")).started
        b.resume()
        until(lambda: all(node.state == "up" for node in caller.nodes()))
        server.abort()


def test_an_interrupt_leaves_both_ends_usable(nodes):
    source = """
        client = rml.connect()
        print(client.address)
        try:
            client.call(sys.argv[1], "first")
        except KeyboardInterrupt:
            print(client.call(sys.argv[1], "second"))
    """
    with nodes[1].connect() as server, program(nodes[0], source, server.address) as caller:
        address, first = caller.stdout.readline().strip(), take(server)
        until(lambda: any(wait["address"] == address for wait in server.waits("a")))
        caller.send_signal(signal.SIGINT)
        second = take(server)
        first.reply("late")
        second.reply("in time")
        assert caller.stdout.readline() == "in time\n"
