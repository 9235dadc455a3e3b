"""rml-cli send, with input that changes or pauses while it is read."""

import contextlib
import os
import re
import select
import subprocess
from pathlib import Path

import pytest

from rml import testing
from rml.limits import MIB
from tests.support.client_rig import program
from tests.support.command_line import PATIENCE, post, started, take
from tests.support.marks import slow_after
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("cli_changing_files")


@pytest.fixture(scope="module")
def nodes():
    with testing.cluster(2, mailbox_limit=4 * MIB) as cluster:
        yield cluster


def overwrite(path, offset=31 * MIB):
    """By default, beyond what a sender can have copied before its message is received."""
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"new")


def append(path):
    with path.open("ab") as file:
        file.write(b"more")


def cut_and_regrow(path):
    before = path.stat()
    os.truncate(path, before.st_size - 3)
    os.truncate(path, before.st_size)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = {
    "last bytes cut": (lambda path: os.truncate(path, 32 * MIB - 3), "was cut short"),
    "emptied": (lambda path: os.truncate(path, 0), "was cut short"),
    "cut, with the size and time put back": (cut_and_regrow, "was changed|was cut short"),
    "rewritten and grown": (lambda path: (overwrite(path), append(path)), "was changed"),
    "rewritten": (overwrite, "was changed"),
}


@pytest.mark.parametrize("way", slow_after(1, ["--file", "standard input"]))
@pytest.mark.parametrize("change", CHANGES)
def test_a_file_that_changes_is_an_error_and_delivers_nothing(nodes, unique, tmp_path, change, way):
    path, (act, complaint) = tmp_path / "file", CHANGES[change]
    path.write_bytes(b"x" * 32 * MIB)
    option = ["--file", path] if way == "--file" else []
    with (
        path.open("rb") as file,
        nodes[1].connect(unique) as receiver,
        started(nodes[0], "send", f"b/{unique}", *option, stdin=file) as sending,
    ):
        assert receiver.probe(timeout=PATIENCE).size == 32 * MIB
        act(path)
        request = receiver.irecv()
        until(lambda: request.test() or sending.poll() is not None)
        assert not request.test()
        assert sending.wait(PATIENCE) == 1
        said = sending.stderr.read().decode()
        assert re.fullmatch(f"rml-cli: the file ({complaint}).* nothing was delivered.*\n", said)
        post(nodes[0], f"b/{unique}", b"next")
        assert request.wait(PATIENCE).data == b"next"


@pytest.mark.parametrize("size", [1000, 2 * MIB])
@pytest.mark.parametrize("change", ["os.truncate(path, 900)", "mapped[-1] = 1"])
def test_a_file_that_changes_as_it_is_first_read_is_not_sent(nodes, unique, tmp_path, change, size):
    source = f"""
        import mmap
        from rml_cli.__main__ import main
        path, sys.stderr = sys.argv[-1], sys.stdout
        mapped = mmap.mmap(os.open(path, os.O_RDWR), 0)
        mapped[-1] = 2  # later stores to this page leave no time stamp

        def then_change(read):
            def reading(fd, *more):
                data = read(fd, *more)
                if os.path.sameopenfile(fd, known) and data.endswith(b"\\2"):
                    {change}
                return data
            return reading

        known = os.open(path, os.O_RDONLY)
        os.read, os.pread = then_change(os.read), then_change(os.pread)
        main()
    """
    (tmp_path / "file").write_bytes(b"x" * size)
    with program(nodes[0], source, "send", unique, "--file", tmp_path / "file") as sending:
        assert sending.wait(PATIENCE) == 1
        assert "nothing was delivered" in sending.stdout.read()
    post(nodes[0], unique, b"next")
    assert take(nodes[0], unique).data == b"next"


def test_a_change_to_bytes_that_have_left_does_not_show(nodes, unique, tmp_path):
    (path := tmp_path / "file").write_bytes(b"x" * 32 * MIB)
    with (
        nodes[1].connect(unique) as receiver,
        started(nodes[0], "send", f"b/{unique}", "--file", path) as sending,
    ):
        request = receiver.irecv()
        until(lambda: request.test() or request.transferred)
        overwrite(path, 0)
        assert [request.wait(PATIENCE).data == b"x" * 32 * MIB] == [True]
        assert sending.wait(PATIENCE) == 0


def replace(path):
    path.with_name("new").write_bytes(b"new")
    os.replace(path.with_name("new"), path)


@pytest.mark.parametrize("change", [replace, append, os.utime])
def test_a_file_whose_bytes_stay_arrives_as_it_was(nodes, unique, tmp_path, change):
    (path := tmp_path / "file").write_bytes(b"x" * 32 * MIB)
    with (
        nodes[1].connect(unique) as receiver,
        started(nodes[0], "send", f"b/{unique}", "--file", path) as sending,
    ):
        receiver.probe(timeout=PATIENCE)
        change(path)
        assert [receiver.recv(timeout=PATIENCE).data == b"x" * 32 * MIB] == [True]
        assert sending.wait(PATIENCE) == 0


@pytest.mark.parametrize("path", ["/sys/devices/system/cpu/possible", "/sys/kernel/btf/vmlinux"])
def test_a_file_of_the_kernel_s_arrives_as_it_reads(nodes, unique, path):
    if not os.path.exists(path):
        pytest.skip(f"there is no {path}")
    with started(nodes[0], "send", unique, "--file", path) as sending:
        assert [take(nodes[0], unique).data == Path(path).read_bytes()] == [True]
        assert sending.wait(PATIENCE) == 0


def test_a_pause_in_non_blocking_input_is_not_its_end(nodes, unique):
    reader, writer = os.pipe()
    os.set_blocking(reader, False)
    os.write(writer, b"first ")
    with started(nodes[0], "send", unique, stdin=reader) as sending:
        until(lambda: not select.select([reader], [], [], 0)[0])
        with contextlib.suppress(subprocess.TimeoutExpired):
            sending.wait(0.2)
        os.write(writer, b"second")
        os.close(writer)
        assert sending.wait(PATIENCE) == 0
    os.close(reader)
    assert take(nodes[0], unique).data == b"first second"
