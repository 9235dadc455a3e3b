"""Every kind of call, while signal handlers raise. It needs a process of its own.

python -m tests.client.faces.storms FACE WEATHER SOCKET_A SOCKET_B, on nodes with small mailboxes
"""

# ruff: noqa: B023 - each lambda is called before the loop goes on

import asyncio
import contextlib
import gc
import inspect
import itertools
import opcode
import random
import signal
import sys
import warnings

import numpy as np
import trio

import rml
import rml.asyncio
import rml.trio
from rml.limits import KIB, MIB
from tests.support.client_rig import PATIENCE, payload
from tests.support.faces import in_background

_NOT_THERE = "trio", "asyncio", "weakref", "_weakrefset", "importlib"
INTERRUPTED = object()
SIZES = [64] * 30 + [200 * KIB, 2 * MIB]  # the last is a stream


class Interrupt(BaseException):
    pass


class PlainInterrupt(Interrupt, Exception):
    pass


class Storm:
    """With `signals` it raises when a timer says. With `steps`, where a signal could be seen."""

    def __init__(self, face, weather):
        self.awaits = face != "blocking"
        self.weather = weather
        self.chance = random.Random(0)
        self.armed = self.raised = False
        self.ferocity = self.caught = 0

    @contextlib.contextmanager
    def raging(self):
        """Within the event loop, which cannot take signals while it starts or ends."""
        signal.signal(signal.SIGALRM, lambda _, frame: self._strike(frame))
        signal.setitimer(signal.ITIMER_REAL, 1e-4 * (self.weather == "signals"), 1e-4)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    def _step(self, frame, event, _):
        instruction, where = frame.f_code.co_code[frame.f_lasti :][:2]
        starts = instruction == opcode.opmap["RESUME"] and not where & 2  # not after an await
        if event == "c_return" or (event == "call" and starts):
            self._strike(frame)

    def _strike(self, frame):
        if self.armed and self.chance.random() < self.ferocity and self._may_strike(frame):
            self.raised = True
            raise self.chance.choice([Interrupt, PlainInterrupt])

    def _may_strike(self, frame):
        """No event loop survives an exception at any point of its own, and a finalizer drops it."""
        while frame and frame.f_code is not Storm.attempt.__code__:
            module = frame.f_globals.get("__name__", "").partition(".")[0]
            if module in _NOT_THERE or frame.f_code.co_name in ("_strike", "unraisable"):
                return False
            frame = frame.f_back
        return frame is not None

    async def attempt(self, call, waits=True):
        """Its result, the rml.Error that it has raised, or INTERRUPTED."""
        result, caught = INTERRUPTED, self.caught
        self.raised, self.ferocity = False, self.chance.choice([0, 0.02, 0.3, 1])
        sys.setprofile(self._step if self.weather == "steps" else None)
        try:
            try:
                self.armed = True
                result = await call() if self.awaits and waits else call()
            except rml.Error as error:
                result = error
            finally:
                self.armed = False
                sys.setprofile(None)  # after which comes an interrupt that was held back
        except Interrupt:
            self.caught += 1
        assert self.raised == (self.caught > caught), "an interrupt was swallowed"
        return result

    async def insist(self, call, waits=True):
        while (result := await self.attempt(call, waits)) is INTERRUPTED:
            pass
        if isinstance(result, rml.Error):
            raise result
        return result


def numbered(number):
    return payload(SIZES[number % len(SIZES)], number)


class Trial:
    def __init__(self, storm, module, here, there):
        self.storm, self.attempt, self.insist = storm, storm.attempt, storm.insist
        self.module, self.here, self.there = module, here, there
        self.peer = rml.connect(socket=there)
        self.name = f"heir-{self.peer.name}"
        self.client = None

    async def connect(self):
        self.client = await self.insist(lambda: self.module.connect(self.name, self.here))

    async def close(self):
        while not self.client.closed:
            await self.attempt(lambda: self.client.close(PATIENCE))
        await self.insist(lambda: self.client.abort(), waits=False)

    async def receiving(self):
        """Nothing is lost, and the name's next client goes on where the last one stopped."""
        to, count, buffer = self.client.address, 5 * len(SIZES), bytearray(max(SIZES))
        sending = in_background(lambda: [self.peer.send(to, n, numbered(n)) for n in range(count)])
        ways = itertools.cycle(
            [self._recv, self._recv_into, self._borrow, self._irecv, self._any, self._all]
        )
        for number in range(count):
            tag, data = await next(ways)(self.client, buffer)
            assert tag == number and bytes(data) == numbered(number), (tag, number)
            if number % 40 == 5:
                await self.close()
                await self.connect()
        sending.result(PATIENCE)
        assert await self.insist(lambda: self.client.probe()) is None

    async def _recv(self, client, _):
        message = await self.insist(lambda: client.recv(timeout=PATIENCE))
        return message.tag, message.data

    async def _borrow(self, client, _):
        await self.insist(lambda: client.probe(timeout=PATIENCE))
        message = await self.insist(lambda: client.recv(timeout=PATIENCE, copy=False))
        return message.tag, bytes(message.data)

    async def _recv_into(self, client, buffer):
        got = await self.insist(lambda: client.recv_into(buffer, None, "b/*", PATIENCE))
        return got.tag, buffer[: got.size]

    async def _irecv(self, client, _):
        request = await self.insist(lambda: client.irecv(), waits=False)
        if await self.insist(lambda: request.cancel(), waits=False):
            request = await self.insist(lambda: client.irecv(), waits=False)
        message = await self.insist(lambda: request.wait(PATIENCE))
        return message.tag, message.data

    async def _all(self, client, buffer):
        backwards = memoryview(buffer)[::-1]
        request = await self.insist(lambda: client.irecv(into=backwards), waits=False)
        (found,) = await self.insist(lambda: self.module.wait_all([request], PATIENCE))
        return found.tag, backwards[: found.size]

    async def _any(self, client, buffer):
        request = await self.insist(lambda: client.irecv(into=buffer), waits=False)
        assert await self.insist(lambda: rml.wait_any([request], PATIENCE)) is request
        assert await self.insist(lambda: request.test(), waits=False)
        got = await self.insist(lambda: request.wait())
        return got.tag, buffer[: got.size]

    async def sending(self):
        """What has returned arrives, and what has raised arrives whole or not at all."""
        client, to, returned = self.client, self.peer.address, []
        receiving = in_background(self._receive_until_empty)
        await self.insist(lambda: client.isend(to, 0, numbered(0)), waits=False)
        await self.insist(lambda: client.flush())
        for tag in range(1, 5 * len(SIZES)):
            data = numbered(tag)
            if tag % 3:
                sent = await self.attempt(lambda: client.send(to, tag, [data[:9], data[9:]]))
            else:
                sent = await self.attempt(lambda: client.isend(to, tag, data), waits=False)
                sent = sent if sent is INTERRUPTED else await self.insist(lambda: sent.wait())
            returned += [] if sent is INTERRUPTED else [tag]
        await self.insist(lambda: client.isend(to, 0, b""), waits=False)
        await self.insist(lambda: client.flush())
        arrived = receiving.result(PATIENCE)
        assert arrived == sorted({*arrived, *returned})
        assert [tag for tag in arrived if tag and not tag % 3] == [t for t in returned if not t % 3]

    def _receive_until_empty(self):
        tags = []
        while (message := self.peer.recv(timeout=PATIENCE)).data:
            tags.append(message.tag if message.data == numbered(message.tag) else "damaged")
        return tags

    async def failing(self):
        """No flush succeeds before some call has raised the failure."""
        with rml.connect(socket=self.there) as gone:
            pass
        for _ in range(30):
            sent = await self.attempt(lambda: self.client.isend(gone.address, 0, b""), waits=False)
            if sent is not INTERRUPTED:
                while (told := await self.attempt(lambda: self.client.flush())) is INTERRUPTED:
                    pass
                assert isinstance(told, rml.NoSuchAddress), told
        await self.insist(lambda: self.client.flush())

    async def watching(self):
        client, target = self.client, f"b/watched-{self.peer.name}"
        await self.insist(lambda: client.watch("b"))
        await self.insist(lambda: client.unwatch("b"))
        while await self.attempt(lambda: client.watch(target)) is INTERRUPTED:
            pass
        events = client.events(PATIENCE)
        following = (lambda: events.__anext__()) if self.storm.awaits else None

        async def next_kind():
            if following and self.storm.chance.random() < 0.5:
                return (await self.insist(following)).kind
            request = await self.insist(lambda: client.ievent(), waits=False)
            return (await self.insist(lambda: request.wait(PATIENCE))).kind

        while await next_kind() != "absent":
            pass
        for _ in range(8):
            with rml.connect(target[2:], self.there, keep=False):
                while (kind := await next_kind()) == "absent":  # of a watch that was begun again
                    pass
                assert kind == "up"
            assert await next_kind() == "left"
        await self.insist(lambda: client.unwatch(target))

    async def transferring(self):
        client, data, count = self.client, payload(MIB + 9), 0
        with self.peer.expose(2 * MIB) as region:
            key, counter = region.key, 2 * MIB - 8
            for number in range(10):
                own = await self.insist(lambda: client.expose(MIB))
                part = data[number : (number * number << 14) + 100][:MIB]
                await self.insist(lambda: client.put(key, part))
                assert await self.insist(lambda: client.get(key, 0, len(part))) == part
                put = await self.insist(lambda: client.iput(key, b"x", MIB, number), waits=False)
                get = await self.insist(lambda: client.iget(key, 1, 9, own.buffer), waits=False)
                await self.insist(lambda: put.wait(PATIENCE))
                assert (await self.insist(lambda: get.wait(PATIENCE)))[:9] == part[1:10]
                assert self.peer.recv(timeout=PATIENCE).tag == number
                added = await self.attempt(lambda: client.fetch_add(key, counter, 1))
                now = await self.insist(lambda: client.compare_swap(key, counter, 99, 99))
                assert now == count + 1 or (added is INTERRUPTED and now == count)
                count = now
                await self.insist(lambda: own.close())
            await self.insist(lambda: client.flush())

    async def gathering(self):
        """A collective that was interrupted goes on when it is called again."""
        client, name, rounds = self.client, f"pair-{self.peer.name}", range(22, 34)
        for number in range(10):
            alone = await self.insist(lambda: client.group(f"{name}-{number}", 1))
            await self.insist(lambda: alone.leave(), waits=False)

        for direct in False, True:
            partnering = in_background(self._be_a_member, name, direct, rounds)
            joining = client.group(name, 2, PATIENCE, rank=0, direct=direct)
            group = await joining if self.storm.awaits else joining
            for number in rounds:
                await self._take_part(group, number)
            partnering.result(PATIENCE)

    async def _take_part(self, group, number):
        data, root = numbered(number), number % 2
        await self.insist(lambda: group.barrier(PATIENCE))
        assert await self.insist(lambda: group.broadcast(data, root, PATIENCE)) == data
        assert await self.insist(lambda: group.allgather(b"same", PATIENCE)) == [b"same"] * 2
        array = np.ones(len(data), "B")
        assert (await self.insist(lambda: group.allreduce(array, out=array)) == 2).all()
        assert await self.insist(lambda: group.allreduce(number, "mean")) == number
        assert (await self.insist(lambda: group.recv(timeout=PATIENCE))).data == data

    def _be_a_member(self, name, direct, rounds):
        group = self.peer.group(name, 2, PATIENCE, rank=1, direct=direct)
        for number in rounds:
            data = numbered(number)
            group.barrier(PATIENCE)
            assert group.broadcast(data, number % 2, PATIENCE) == data
            assert group.allgather(b"same", PATIENCE) == [b"same"] * 2
            assert (group.allreduce(np.ones(len(data), "B"), timeout=PATIENCE) == 2).all()
            assert group.allreduce(number, "mean", timeout=PATIENCE) == number
            group.send(data, rank=0, timeout=PATIENCE)

    async def channelling(self):
        """Interrupted openings leave nothing behind, and no message is lost or repeated."""
        with rml.connect(socket=self.here) as neighbour:
            for peer, single_copy in (neighbour, True), (neighbour, False), (self.peer, True):
                await self._use_a_channel(peer, single_copy)

    async def _use_a_channel(self, peer, single_copy):
        client, buffer = self.client, bytearray(max(SIZES))
        echoing = in_background(self._echo_on_a_channel, peer)
        while (
            channel := await self.attempt(
                lambda: client.channel(peer.address, PATIENCE, single_copy=single_copy)
            )
        ) is INTERRUPTED:
            pass
        for tag in range(len(SIZES) - 12, len(SIZES) + 2):
            data = numbered(tag)
            while await self.attempt(lambda: channel.send(tag, data)) is INTERRUPTED:
                pass
            if tag % 2:
                got = await self.insist(lambda: channel.recv_into(buffer, None, PATIENCE))
                assert (got.tag, buffer[: got.size]) == (tag, data)
            else:
                got = await self.insist(lambda: channel.recv(timeout=PATIENCE))
                assert (got.tag, got.data) == (tag, data)
        await self.insist(lambda: channel.flush(PATIENCE))
        while not channel.closed:
            await self.attempt(lambda: channel.close())
        await self.insist(lambda: channel.abort(), waits=False)
        echoing.result(PATIENCE)

    def _echo_on_a_channel(self, peer):
        """A send that was interrupted may have arrived, and then comes again."""
        latest = None
        while latest is None:
            with contextlib.suppress(rml.PeerLost), peer.channel(self.client.address) as channel:
                while message := channel.recv(timeout=PATIENCE):
                    if message.tag != latest:
                        channel.isend(latest := message.tag, message.data)

    async def asking(self):
        client = self.client
        for _ in range(8):
            assert len(await self.insist(lambda: client.nodes())) == 2
            assert (await self.insist(lambda: client.status("b")))["node"] == "b"
            assert await self.insist(lambda: client.ping("b")) > 0
            assert (await self.insist(lambda: client.trace("b"))).seconds > 0
            assert await self.insist(lambda: client.providers())
            assert await self.insist(lambda: client.purge(self.name)) == 0
            await self.insist(lambda: client.call_off(self.name, "why"), waits=False)
            await self.close()
            await self.connect()
            client = self.client

    async def run(self):
        with self.storm.raging():
            await self._go_through_all()
        gc.collect()  # while a coroutine that was interrupted before its start can still warn

    async def _go_through_all(self):
        await self.connect()
        for part in (
            *(self.receiving, self.sending, self.failing, self.watching),
            *(self.transferring, self.gathering, self.channelling, self.asking),
        ):
            caught = self.storm.caught
            while self.storm.caught == caught:
                await part()
            assert not self.client.closed
            print(part.__name__)
        await self.close()
        self.peer.close()


def unraisable(report):
    """An interrupt may drop a coroutine before its start, and the next cut the warning short."""
    dropped = inspect.iscoroutine(report.object) and isinstance(report.exc_value, Interrupt)
    if not (dropped and inspect.getcoroutinestate(report.object) == inspect.CORO_CREATED):
        sys.__unraisablehook__(report)


def main(face, weather, here, there):
    warnings.filterwarnings("ignore", "coroutine .* was never awaited")
    sys.unraisablehook = unraisable
    module = {"blocking": rml, "trio": rml.trio, "asyncio": rml.asyncio}[face]
    trial = Trial(Storm(face, weather), module, here, there)
    if face == "trio":
        trio.run(trial.run)
    elif face == "asyncio":
        asyncio.run(trial.run())
    else:
        next(trial.run().__await__(), None)


if __name__ == "__main__":
    main(*sys.argv[1:])
