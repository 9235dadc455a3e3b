"""A shell with limits, closed descriptors, a cleaner of /tmp, odd paths, and no home."""

import contextlib
import os
import re
import resource
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

import rml
import rml.testing
from rml import limits
from rml.daemon.config import keyfile, memory, sources
from rml.errors import SetupError
from rml.limits import GIB, MIB
from tests.support.client_rig import PATIENCE, output_of, payload, program
from tests.support.command_line import CLI
from tests.support.marks import lengthy, slow_after
from tests.support.waiting import until

LOGIN_NODE = ["prlimit", f"--as={4 * GIB}", f"--fsize={512 * MIB}"]
ECHO = """
import rml
with rml.connect() as client:
    client.send(client.name, 0, bytes(1 << 20))
    assert len(client.recv().data) == 1 << 20
    assert client.status()["socket"]
"""
JOB = [*CLI, "run", "-n", "2", "--", sys.executable, "-c", ECHO]
EXECUTOR = """
import sys, rml.futures
try:
    with rml.futures.Executor(1) as executor:
        assert executor.submit(abs, -1).result() == 1
except rml.Error as error:
    sys.exit(str(error))
"""
POOL = [sys.executable, "-c", EXECUTOR]

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="it has to become another user")


def run(command, **more):
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, timeout=PATIENCE, **more
    )
    return done.returncode, done.stderr.decode(errors="replace")


def shared_space(pid, name):
    """The addresses that a process has given to one client's segment."""
    rows = [line.split() for line in Path(f"/proc/{pid}/maps").read_text().splitlines()]
    ranges = [row[0].split("-") for row in rows if f"/memfd:rml:{name}" in row]
    return sum(int(end, 16) - int(start, 16) for start, end in ranges)


@contextlib.contextmanager
def room_for(pid, more):
    former = resource.prlimit(pid, resource.RLIMIT_AS)
    most = psutil.Process(pid).memory_info().vms + more
    resource.prlimit(pid, resource.RLIMIT_AS, (most, former[1]))
    try:
        yield
    finally:
        resource.prlimit(pid, resource.RLIMIT_AS, former)


# Address space and the size of files.


def test_many_clients_and_their_daemon_live_in_four_gibibytes():
    source = """
        clients, data = [rml.connect() for _ in range(200)], os.urandom(300_000)
        for sender, receiver in zip(clients, clients[1:] + clients[:1]):
            sender.send(receiver.name, 0, data)
            assert receiver.recv().data == data
        print(len(clients))
    """
    with rml.testing.cluster(0) as nodes:
        node = nodes.add(prefix=LOGIN_NODE)
        with program(node, source, prefix=LOGIN_NODE) as clients:
            assert clients.communicate(timeout=PATIENCE)[0] == "200\n"


def test_a_message_may_lie_across_several_files():
    data = payload(40 * MIB)
    with rml.testing.cluster(0) as nodes:
        node = nodes.add(prefix=["prlimit", f"--fsize={9 * MIB + 1}"])
        with node.connect() as sender, node.connect() as receiver, receiver.expose(len(data)) as r:
            for _ in range(2):
                sender.send(receiver.name, 0, data, timeout=PATIENCE)
            kept = receiver.recv(copy=False, timeout=PATIENCE).data
            assert receiver.recv(timeout=PATIENCE).data == data
            for request in [sender.iput(r.key, data) for _ in range(4)]:
                request.wait(PATIENCE)
            assert r.buffer == data
    assert kept == data and not isinstance(kept.obj, bytes)


def test_address_space_follows_use(nodes, unique):
    node = nodes[0]
    with node.connect(unique) as client:
        assert shared_space(os.getpid(), unique) == shared_space(node.pid, unique) < 3 * MIB
        client.send(unique, 0, payload(200_000))
        early = client.recv(copy=False, timeout=PATIENCE).data
        client.send(unique, 0, payload(30 * MIB), timeout=PATIENCE)
        assert client.recv(timeout=PATIENCE).data == payload(30 * MIB)
        assert 30 * MIB < shared_space(os.getpid(), unique) < 60 * MIB
        until(lambda: shared_space(node.pid, unique) < 4 * MIB)
        assert early == payload(200_000)
        client.send(unique, 0, payload(3 * MIB))
        assert client.recv(timeout=PATIENCE).data == payload(3 * MIB)
    assert early == payload(200_000)
    del early
    assert shared_space(os.getpid(), unique) == 0


def test_a_client_that_is_short_names_the_limit_and_loses_nothing(nodes):
    source = """
        import resource, psutil
        from resource import RLIMIT_AS, RLIMIT_FSIZE, RLIMIT_NOFILE

        def short_of(kind, most, *calls):
            former = resource.getrlimit(kind)
            resource.setrlimit(kind, (most, former[1]))
            for call in calls:
                try:
                    call()
                except (rml.Error, MemoryError) as error:
                    print(str(error).split("; raise the limit with ulimit ")[1])
            resource.setrlimit(kind, former)

        data, into = os.urandom(2 << 20), bytearray(2 << 20)
        with rml.connect() as c, rml.connect() as other, other.expose(len(data)) as region:
            other.send(c.name, 0, data)
            c.probe()
            short_of(
                RLIMIT_AS,
                psutil.Process().memory_info().vms + (900 << 10),
                rml.connect,
                lambda: c.send(other.name, 1, data),
                lambda: c.put(region.key, data),
                lambda: c.recv_into(into),
            )
            short_of(
                RLIMIT_FSIZE, 1 << 20, lambda: c.expose(len(data)), lambda: c.publish("t", data)
            )
            free = os.dup(0)
            os.close(free)
            short_of(RLIMIT_NOFILE, free + 2, rml.connect)
            short_of(
                RLIMIT_NOFILE,
                free,
                rml.connect,
                lambda: c.subscribe("t"),
                lambda: c.channel(other.name),
            )
            c.send(other.name, 2, data)
            print(c.recv().data == data, other.recv().tag)
    """
    assert output_of(nodes[0], source) == [*["-v"] * 4, *["-f"] * 2, *["-n"] * 4, "True", "2"]


@pytest.mark.slow
def test_mail_waits_while_the_daemon_cannot_map_it():
    data = payload(40 * MIB)
    with rml.testing.cluster(1) as (node,), node.connect() as sender:
        sender.send("late", 0, data, timeout=PATIENCE)
        sender.flush(timeout=PATIENCE)
        with room_for(node.pid, 8 * MIB):
            receiver = node.connect("late")
            until(lambda: re.search("mail is held up.*ulimit -v", node.log()))
        with receiver:
            assert receiver.recv(timeout=PATIENCE).data == data


# Limits that are too tight.

TOO_TIGHT = [
    ("nofile=24", "-n"),
    (f"as={100 * MIB}", "-v"),
    (f"fsize={MIB}", "-f"),
    (f"data={60 * MIB}", "-d"),
    *((f"nofile={most}", "-n") for most in (6, 12, 30, 63)),
]


@pytest.mark.parametrize(("limit", "flag"), slow_after(3, TOO_TIGHT))
def test_a_daemon_says_which_limit_to_raise(limit, flag):
    with rml.testing.cluster(0) as nodes:
        failed = nodes.add(wait=False, prefix=["prlimit", f"--{limit}"], log_level="warning")
        assert failed.process.wait(PATIENCE) == 1
        (line,) = failed.log().splitlines()
    assert line.startswith("rmld: ") and f"raise the limit with ulimit {flag}" in line


@pytest.mark.slow
def test_a_daemon_works_within_the_least_that_it_accepts():
    least = [f"--nofile={limits.DAEMON_DESCRIPTORS + 4}", f"--as={limits.DAEMON_SPACE}"]
    prefix = ["prlimit", *least, f"--stack={GIB}", "--memlock=0", f"--fsize={128 * MIB}"]
    with rml.testing.cluster(0) as nodes:
        a, b = nodes.add(prefix=prefix), nodes.add(prefix=prefix)
        with a.connect() as sender, b.connect() as receiver:
            sender.send(receiver.address, 0, payload(10 * MIB), timeout=PATIENCE)
            assert receiver.recv(timeout=PATIENCE).data == payload(10 * MIB)
        assert "warning" not in a.log() + b.log()


def with_processes(most):
    """The limit binds no process of root's, so this one counts as a user who has no other."""
    nobody = ["--ruid", str(2**22 + os.getpid()), "--bounding-set", "-all", "--inh-caps", "-all"]
    return ["setpriv", *nobody, "prlimit", f"--nproc={most}"]


@as_root
@pytest.mark.parametrize(
    ("command", "most"),
    [
        pytest.param(JOB, 2, id="job-2"),
        *(
            pytest.param(command, most, id=f"{name}-{most}", marks=lengthy)
            for name, command in (("job", JOB), ("pool", POOL))
            for most in (1, 3, 4, 6, 8)
        ),
    ],
)
def test_too_few_processes(command, most):
    status, said = run([*with_processes(most), *command])
    assert status != 0 and "raise the limit with ulimit -u" in said and "Traceback" not in said


@as_root
@pytest.mark.slow
def test_a_daemon_with_no_thread_to_spare_serves_on(tmp_path):
    with rml.testing.cluster(0) as nodes:
        threads = psutil.Process(nodes.add().pid).num_threads()
        node = nodes.add(wait=False, prefix=with_processes(threads), join=[f"@{tmp_path}/absent"])
        until(lambda: "ulimit -u" in node.log())
        node.wait_ready()
        assert "Traceback" not in node.log()


@pytest.mark.slow
def test_a_job_with_too_few_descriptors():
    status, said = run(["prlimit", "--nofile=12", *JOB])
    assert status == 1 and "raise the limit with ulimit -n" in said and "Traceback" not in said


# A container's memory.


@pytest.fixture
def container(tmp_path, monkeypatch):
    """Makes this process seem to be in /job/step, with a limit on /job."""

    def enter(version, most):
        kind, name, none = {
            1: ("cgroup cgroup rw,memory", "memory.limit_in_bytes", 2**63 - 4096),
            2: ("cgroup2 cgroup2 rw", "memory.max", "max"),
        }[version]
        (tmp_path / "job/step").mkdir(parents=True)
        (tmp_path / "job" / name).write_text(f"{most}\n")
        (tmp_path / "job/step" / name).write_text(f"{none}\n")
        (tmp_path / "cgroup").write_text("4:memory:/host/job/step\n0::/host/job/step\n")
        (tmp_path / "mountinfo").write_text(f"40 36 0:36 /host {tmp_path} rw shared:4 - {kind}\n")
        monkeypatch.setattr(memory, "_PROC", tmp_path)

    return enter


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("most", "given", "daemon", "mailbox"),
    [
        (8 * GIB, {}, 1024, 256),
        (2 * GIB, {}, 512, 256),
        (512 * MIB, {}, 128, 64),
        (512 * MIB, {"mailbox_limit": "8MiB"}, 128, 8),
        (512 * MIB, {"mailbox_limit": "200MiB"}, 200, 200),
        (512 * MIB, {"daemon_limit": "300MiB"}, 300, 256),
    ],
)
def test_a_container_lowers_the_defaults(container, version, most, given, daemon, mailbox):
    container(version, most)
    settings, origins = sources.load(given, {})
    assert (settings.daemon_limit, settings.mailbox_limit) == (daemon * MIB, mailbox * MIB)
    assert origins["daemon_limit"].endswith("of memory") == (daemon not in (1024, 300))


# Closed descriptors.


def test_nothing_of_ours_takes_the_place_of_a_closed_stream(nodes):
    source = """
        import errno, threading
        report = os.fdopen(os.dup(1), "w")
        for fd in range(3):
            os.close(fd)
        with rml.connect() as a, rml.connect(socket=sys.argv[1]) as b:
            os.close(2)
            other = threading.Thread(target=lambda: b.channel(a.address).close())
            other.start()
            with a.channel(b.address):
                for fd in range(3):
                    try:
                        os.write(fd, b"a library's warning")
                    except OSError as error:
                        print(errno.errorcode[error.errno], file=report)
            other.join()
            a.send(b.address, 0, b"intact")
            print(b.recv().data.decode(), file=report, flush=True)
    """
    assert output_of(nodes[0], source, nodes[1].socket) == [*["EBADF"] * 3, "intact"]


@pytest.mark.slow
@pytest.mark.parametrize("command", [JOB, POOL], ids=["job", "pool"])
def test_with_every_stream_closed(command):
    assert run(["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", *command])[0] == 0


# A cleaner of /tmp.


def test_a_socket_that_is_removed_comes_back():
    with rml.testing.cluster(0) as nodes:
        path = nodes.folder / "folder" / "socket"
        node = nodes.add(socket=path)
        with node.connect("early") as early:
            shutil.rmtree(path.parent)
            with node.connect(wait=True, timeout=PATIENCE) as late:
                late.send("early", 0, b"hello")
            assert early.recv(timeout=PATIENCE).data == b"hello"
        assert [each.stat().st_mode & 0o777 for each in (path.parent, path)] == [0o700, 0o600]
        assert node.stop() == 0 and not path.exists()


@pytest.mark.slow
def test_a_socket_that_another_has_taken_is_left_to_it():
    with rml.testing.cluster(1) as (node,):
        with socket.socket(socket.AF_UNIX) as other:
            other.bind(f"{node.socket}2")
            other.listen()
            os.rename(f"{node.socket}2", node.socket)
            theirs = os.stat(node.socket)
            until(lambda: "in use by a running daemon" in node.log())
            assert os.path.samestat(theirs, os.stat(node.socket))
        node.connect(wait=True, timeout=PATIENCE).close()


# Paths and homes.

NAMES = [os.fsdecode(b"caf\xe9"), "一時" * 12, "Größe, $HOME 'x' [1]*", "временные"]


@pytest.mark.parametrize("name", slow_after(1, NAMES), ids=ascii)
@pytest.mark.parametrize(
    ("command", "locale"),
    [
        pytest.param(JOB, "C.UTF-8", id="job"),
        pytest.param(JOB, "C", id="job-ascii", marks=lengthy),
        pytest.param(POOL, "C.UTF-8", id="pool", marks=lengthy),
    ],
)
def test_a_temporary_folder_in_any_alphabet(command, locale, name):
    with tempfile.TemporaryDirectory(dir="/tmp") as parent:
        os.mkdir(folder := os.path.join(parent, name))
        env = {**os.environ, "TMPDIR": folder, "LC_ALL": locale, "PYTHONUTF8": "0"}
        assert run(command, env=env) == (0, "")
        assert not os.listdir(folder)


@pytest.mark.parametrize("home", [None, "/nonexistent"])
def test_with_no_home_the_key_is_beside_the_socket(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.setattr(keyfile, "private_folder", lambda: str(tmp_path / "private"))
    monkeypatch.setattr(os, "getuid", lambda: 2**22)  # whom no passwd file knows
    monkeypatch.setenv("HOME", home) if home else monkeypatch.delenv("HOME")
    assert keyfile.load(None).secret == keyfile.load(tmp_path / "private/cluster.key").secret
    assert os.listdir(tmp_path) == ["private"]
    if home is None:
        with pytest.raises(SetupError, match="no home"):
            sources.load({"socket": "~/socket"}, {})
    monkeypatch.setattr(os, "geteuid", lambda: 2**22)
    with pytest.raises(SetupError, match="another user's"):
        keyfile.load(None)


@as_root
@pytest.mark.slow
@pytest.mark.parametrize("command", [JOB, POOL], ids=["job", "pool"])
def test_a_user_with_no_passwd_entry(command, tmp_path):
    stranger = ["unshare", f"--map-user={2**22}", f"--map-group={2**22}"]
    env = {k: v for k, v in os.environ.items() if k not in ("HOME", "USER", "LOGNAME")}
    assert run([*stranger, *command], env=env, cwd=tmp_path) == (0, "")
    assert not os.listdir(tmp_path)
