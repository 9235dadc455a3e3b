"""A client is a good guest in its process: signals, threads, forks and the collector."""

import asyncio
import contextlib
import gc
import signal
import socket
import struct

import psutil
import pytest

import rml
import rml.asyncio
from rml import limits
from tests.support.client_rig import PATIENCE, output_of, program
from tests.support.faces import in_background
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("nodes")

RUNNERS = {
    "blocking": "with rml.connect() as c: c.send(c.name, 0, bytes(1 << 20)); c.recv(); look()",
    "trio": "import trio; before = state(); trio.run(main, rml.trio)",
    "asyncio": "import asyncio; asyncio.run(main(rml.asyncio))",
}


@pytest.mark.parametrize("kind", RUNNERS)
def test_no_libfabric_thread_or_signal_handler(nodes, kind):
    source = f"""
        import signal
        def state():
            return os.listdir("/proc/self/task"), [signal.getsignal(n) for n in range(1, 32)]
        def look():
            print(state() == before, "libfabric" in open("/proc/self/maps").read())
        async def main(module):
            global before
            before = state()
            async with module.connect() as c:
                await c.send(c.name, 0, bytes(1 << 20))
                await c.recv()
                look()
        before = state()
        {RUNNERS[kind]}
    """
    assert output_of(nodes[0], source) == ["True", "False"]


def test_a_forked_child_drops_the_client_and_the_parent_s_is_unharmed(nodes, unique):
    source = """
        with rml.connect(sys.argv[1]) as parent:
            for tag in range(3):
                parent.send(parent.address, tag, bytes(tag << 20))
            parent.flush()
            posted = parent.irecv(9)
            if os.fork() == 0:
                for call in (parent.recv, posted.wait, lambda: parent.send(parent.name, 7, b"")):
                    try:
                        call()
                    except rml.Closed:
                        print("closed")
                with rml.connect() as own:
                    own.send(parent.address, 9, b"child")
                sys.exit()
            os.wait()
            print(posted.wait().data.decode(), *(parent.recv().tag for _ in range(3)))
            print(parent.probe())
    """
    assert output_of(nodes[0], source, unique) == [*["closed"] * 3, "child", *"012", "None"]


def test_at_no_step_of_a_connect_would_a_spawned_child_inherit_a_descriptor(nodes):
    source = """
        def look(*_):
            for fd in map(int, os.listdir("/proc/self/fd")):
                if os.path.exists(f"/proc/self/fd/{fd}"):
                    inheritable[fd] = inheritable.get(fd) or os.get_inheritable(fd)
        rml.connect().close()
        inheritable = {}
        sys.setprofile(look)
        rml.connect().close()
        sys.setprofile(None)
        print(len(inheritable) > 4, *[fd for fd in inheritable if inheritable[fd]])
    """
    assert output_of(nodes[0], source) == ["True", *"012"]


def test_a_child_forked_during_another_thread_s_send_can_connect(nodes):
    source = """
        import contextlib, threading
        at_work, forked = threading.Event(), threading.Event()
        def send():
            hold = lambda _: (at_work.set(), forked.wait())
            parent.isend(parent.name, 0, bytes(1 << 20), inspect=hold).wait()
        with rml.connect() as parent:
            threading.Thread(target=send).start()
            at_work.wait()
            if os.fork() == 0:
                with contextlib.suppress(rml.Closed):  # and does not wait for that thread
                    parent.nodes()
                with rml.connect() as own:
                    own.send(parent.address, 1, b"child")
                os._exit(0)
            os.wait()
            forked.set()
            print(len(parent.recv(0).data), parent.recv(1, timeout=0).data.decode())
    """
    assert output_of(nodes[0], source) == [str(1 << 20), "child"]


def test_a_child_does_not_keep_its_dead_parent_attached(nodes, unique):
    source = """
        client = rml.connect(sys.argv[1])
        if os.fork() == 0:
            print("forked")
        sys.stdin.read()
    """
    with program(nodes[0], source, unique) as parent:
        assert parent.stdout.readline() == "forked\n"
        parent.kill()
        parent.wait()
        nodes[0].connect(unique).close()


def asleep(run):
    assert run.stdout.readline() == "waiting\n"
    until(lambda: psutil.Process(run.pid).status() == psutil.STATUS_SLEEPING)


def test_an_interrupted_wait_leaves_the_client_usable(nodes, unique):
    source = """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with rml.connect(sys.argv[1]) as client:
            try:
                print("waiting")
                client.recv()
            except KeyboardInterrupt:
                print("interrupted")
            print(client.recv().data.decode())
    """
    with program(nodes[0], source, unique) as run, nodes[1].connect() as sender:
        asleep(run)
        run.send_signal(signal.SIGINT)
        assert run.stdout.readline() == "interrupted\n"
        sender.send(f"a/{unique}", 0, b"kept")
        assert run.communicate(timeout=PATIENCE)[0] == "kept\n"


def test_a_signal_handler_may_use_and_close_the_client_that_waits(nodes):
    source = """
        import signal
        client = rml.connect()
        def farewell(*_):
            client.send(sys.argv[1], 0, bytes(5 << 20))
            client.close(timeout=None)
        signal.signal(signal.SIGTERM, farewell)
        try:
            print("waiting")
            client.recv()
        except rml.Closed:
            print("closed")
    """
    with nodes[1].connect() as receiver, program(nodes[0], source, receiver.address) as run:
        asleep(run)
        run.terminate()
        assert run.communicate(timeout=PATIENCE)[0] == "closed\n"
        assert len(receiver.recv(timeout=0).data) == 5 << 20


def test_a_blocked_receive_sleeps(nodes):
    with program(nodes[0], "c = rml.connect(); print('waiting'); c.recv()") as run:
        asleep(run)
        before = psutil.Process(run.pid).num_ctx_switches().voluntary
        with nodes[0].connect() as other, pytest.raises(rml.Timeout):
            other.recv(timeout=0.3)
        assert psutil.Process(run.pid).num_ctx_switches().voluntary - before < 3


def test_mail_travels_after_an_exit_without_close(nodes):
    source = "c = rml.connect(); c.send(sys.argv[1], 0, bytes(3 << 20))"
    with nodes[1].connect() as receiver:
        output_of(nodes[0], source, receiver.address)
        assert len(receiver.recv(timeout=PATIENCE).data) == 3 << 20


def test_a_dropped_client_frees_its_name_without_the_collector(nodes, unique):
    gc.disable()
    try:
        nodes[0].connect(unique).send(unique, 0, b"kept")
        request = nodes[0].connect(unique).irecv(1)
        with pytest.raises(rml.NameInUse):
            nodes[0].connect(unique)
        del request
        assert nodes[0].connect(unique).recv(timeout=PATIENCE).data == b"kept"
    finally:
        gc.enable()


def test_closed_clients_leave_no_descriptors(face, nodes):
    gc.collect()
    before = psutil.Process().num_fds()
    clients = [face.connect(socket=nodes[0].socket) for _ in range(10)]
    for number, client in enumerate(clients):
        client.nodes()
        client.close() if number % 2 else client.abort()
    assert psutil.Process().num_fds() <= before


@pytest.mark.parametrize(
    ("answer", "complaint"),
    [
        (struct.pack("<4sII", b"rml\n", 99, 0), f"version 99.*version {limits.RING_VERSION}"),
        (b"HTTP/1.1 400 Bad Request\r\n", "not rmld"),
        (b"", "closed the connection"),
    ],
)
def test_something_else_on_the_socket(face, tmp_path, monkeypatch, answer, complaint):
    def serve():
        with listener.accept()[0] as connection:
            connection.recv(4096)
            connection.sendall(answer)

    monkeypatch.chdir(tmp_path)  # a socket's path must be short
    with socket.create_server("other.sock", family=socket.AF_UNIX) as listener:
        serving = in_background(serve)
        with pytest.raises(rml.DaemonUnavailable, match=complaint):
            face.connect(socket="other.sock", timeout=PATIENCE)
        serving.result(PATIENCE)


def test_a_missing_async_is_named(nodes):
    async def main():
        opening = rml.asyncio.connect(socket=nodes[0].socket)
        with pytest.raises(TypeError, match="async with"), opening:
            pass
        async with opening as client:
            with pytest.raises(TypeError, match="async for"):
                list(client.messages())

    asyncio.run(main())


def test_a_dropped_client_frees_its_name_although_a_call_has_failed(nodes, unique):
    def use():
        client = nodes[0].connect(unique)
        with contextlib.suppress(rml.Timeout):
            client.recv(timeout=0)
        with contextlib.suppress(rml.NoSuchAddress):
            client.send("nowhere/x", 0, b"")

    gc.disable()
    try:
        use()
        nodes[0].connect(unique).close()
    finally:
        gc.enable()


def test_clients_and_their_calls_leave_no_objects_behind(face, nodes, unique):
    def live():
        client = face.connect(unique, socket=nodes[0].socket, keep=False)
        client.watch(client.address)
        for data in b"small", bytes(limits.MIB):
            requests = [client.irecv(1, client.address), client.isend(client.address, 1, data)]
            face.wait_any(requests).wait()
            client.flush()
        with pytest.raises(rml.NoSuchAddress):
            client.send("nowhere/x", 0, b"")
        assert client.probe(2, timeout=0.001) is None
        assert client.put(client.expose(8).key, b"x") is None
        assert client.group(unique, 1).size == 1
        client.close()

    def ours():
        gc.collect()
        return sum(str(type(each).__module__).startswith("rml.client") for each in gc.get_objects())

    live()
    before = ours()
    for _ in range(20):
        live()
    until(lambda: ours() < before + 20, "the objects to go", patience=5)


def test_other_threads_run_during_a_large_copy(nodes):
    source = """
        import threading
        sys.setswitchinterval(1000)  # so that only we can let the other thread run
        data, go, ran = bytearray(32 << 20), threading.Semaphore(0), []
        def other():
            while go.acquire():
                ran.append(copying)
        threading.Thread(target=other, daemon=True).start()
        with rml.connect() as client:
            while True not in ran:
                copying = False
                client.send(client.address, 0, data)
                client.probe(timeout=None)
                copying = True
                go.release()
                client.recv_into(data, timeout=0)
                copying = False
        print("ran")
    """
    assert output_of(nodes[0], source) == ["ran"]
