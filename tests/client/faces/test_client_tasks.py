"""Tasks that share an async client, and are cancelled at awkward moments."""

import asyncio
import gc

import pytest
import trio

import rml
import rml.asyncio
import rml.testing
import rml.trio
from tests.support.client_rig import PATIENCE, STREAM, payload
from tests.support.faces import in_background
from tests.support.waiting import until


async def begun(call):
    task = asyncio.create_task(call)
    for _ in range(5):  # until it waits
        await asyncio.sleep(0)
    return task


async def cancel(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def put_back_a_stream(client, node):
    """Cancels a receive that has all of a stream from `node`. Returns the future of the send."""

    def send():
        with node.connect() as sender:
            sender.send(client.address, 0, payload(STREAM), timeout=PATIENCE)

    receiving = await begun(client.recv())
    (operation,) = client._engine.agenda.pending()
    idle, sending = client.irecv(1), in_background(send)
    until(lambda: idle.test() or operation.finished)  # without a turn for the task
    await cancel(receiving)
    return sending


@pytest.mark.xdist_group("cramped")
@pytest.mark.parametrize("then", ["receive again", "close"])
def test_a_stream_whose_receive_is_cancelled_at_its_very_end_is_not_lost(cramped, unique, then):
    async def main():
        async with rml.asyncio.connect(unique, socket=cramped[1].socket) as client:
            sending = await put_back_a_stream(client, cramped[0])
            sending.result(PATIENCE)
            if then == "receive again":
                return await client.recv(timeout=0)
        with cramped[1].connect(unique) as successor:
            return successor.recv(timeout=0)

    assert [asyncio.run(main()).data == payload(STREAM)] == [True]


def test_cancelling_one_task_undoes_no_other_s_watch_or_world(monkeypatch):
    for name, value in {"WORLD": "w", "WORLD_SIZE": "1", "RANK": "0"}.items():
        monkeypatch.setenv(f"RML_{name}", value)

    async def main():
        async with rml.asyncio.connect(socket=node.socket) as client:
            node.pause()
            await cancel(await begun(client.watch("a/x")))  # its answer must not count
            pairs = [[await begun(client.watch("a/x")), await begun(client.world())] for _ in "12"]
            for task in pairs[0]:
                await cancel(task)
            node.resume()
            _, world = await asyncio.gather(*pairs[1])
            await world.barrier(PATIENCE)
            node.connect("x").close()
            events = client.events(PATIENCE)
            assert [(await anext(events)).kind for _ in range(3)] == ["absent", "up", "left"]

    with rml.testing.cluster(1) as (node,):
        asyncio.run(main())


@pytest.mark.xdist_group("nodes")
def test_a_client_that_another_thread_collects_leaves_trio_sound(nodes):
    async def main():
        cycle = [await rml.trio.connect(socket=nodes[0].socket)]
        cycle.append(cycle)
        with pytest.raises(rml.Timeout):
            await cycle[0].recv(timeout=0.01)
        del cycle
        in_background(gc.collect).result(PATIENCE)
        async with rml.trio.connect(socket=nodes[0].socket) as client:
            assert await client.nodes(PATIENCE)

    gc.collect()  # so that the client's descriptor is the lowest to be freed
    trio.run(main)
