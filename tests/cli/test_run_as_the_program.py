"""Under `rml-cli run`, a program does as it would have done by itself."""

import os
import signal
import sys

import psutil
import pytest

from rml.launch import scripts
from rml.launch.output import Output
from tests.support.launching import RUN, finish, started
from tests.support.waiting import until


def test_ctrl_z_stops_the_copies_and_ctrl_c_kills_run_too():
    with started([*RUN, "-n", "2", "sh", "-c", "echo $$; exec sleep 100"], os.environ) as job:
        everyone = [
            psutil.Process(pid) for pid in (job.pid, *(int(job.stdout.readline()) for _ in "ab"))
        ]
        for _ in range(2):
            job.send_signal(signal.SIGTSTP)
            until(lambda: {each.status() for each in everyone} == {"stopped"})
            job.send_signal(signal.SIGCONT)
            until(lambda: "stopped" not in {each.status() for each in everyone})
        job.send_signal(signal.SIGINT)
        assert job.wait(100) == -signal.SIGINT


def test_a_progress_bar_shows_at_once_and_each_line_has_its_rank():
    script = r'test $RANK = 1 && exit; printf "one\n\n\r10%%"; read _; printf "\r20%%"'
    with started([*RUN, "-n", "2", "--label", "sh", "-c", script], os.environ) as job:
        expected = b"0: one\n0: \n\r0: 10%"
        assert job.stdout.buffer.read(len(expected)) == expected
        job.stdin.close()
        assert job.stdout.buffer.read() == b"\r0: 20%\n" and job.wait(100) == 0


def test_each_rank_has_files_of_its_own_and_a_script_needs_no_interpreter_line(tmp_path):
    script, folder = tmp_path / "script", tmp_path / "new/logs"
    script.write_text('echo "out $RANK $1"; echo err >&2; test "$RANK$RML_RESTART" != 1\n')
    script.chmod(0o755)
    ended = finish([*RUN, "-n", "2", "--restart", "1", "--output-dir", folder, script, "a b"])
    assert (ended.returncode, ended.stdout) == (0, "")
    assert {path.name: path.read_text() for path in folder.iterdir()} == {
        "rank-0.out": "out 0 a b\n",
        "rank-0.err": "err\n",
        "rank-1.out": "out 1 a b\n" * 2,
        "rank-1.err": "err\n" * 2,
    }


@pytest.mark.slow
@pytest.mark.lengthy
def test_the_grace_is_the_time_until_the_kill():
    script = 'trap "" TERM; echo ready; sleep 100'
    with started([*RUN, "--grace", "0", "sh", "-c", script], os.environ) as job:
        job.stdout.readline()
        job.terminate()
        assert job.wait(100) == 128 + signal.SIGKILL
    script = 'trap "sleep 6; exit 7" TERM; echo ready; sleep 100 & wait'
    with started([*RUN, "--grace", "60", "sh", "-c", script], os.environ) as job:
        job.stdout.readline()
        job.terminate()
        assert job.wait(100) == 7


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"#!/bin/sh\r\n", "CRLF"),
        (b"#!/usr/bin/env python3\r\n", "CRLF"),
        (b"\xef\xbb\xbf#!/bin/sh\n", "byte order mark"),
        (b"#!/no/such/python -u\n", "interpreter /no/such/python, which is not there"),
    ],
)
def test_a_script_that_cannot_run_is_explained(tmp_path, text, cause):
    script = tmp_path / "script"
    script.write_bytes(text)
    script.chmod(0o755)
    told = scripts.fault_of_first_line(str(script))
    assert cause in (told or scripts.explain(str(script), FileNotFoundError()))


@pytest.mark.slow
def test_run_tells_those_causes(tmp_path):
    script = tmp_path / "script"
    script.touch(0o755)
    for text, status, cause in (b"#!/bin/sh\r\n", 126, "CRLF"), (b"#!/no/sh\n", 127, "/no/sh"):
        script.write_bytes(text)
        ended = finish([*RUN, script])
        assert ended.returncode == status and cause in ended.stderr


@pytest.mark.slow
def test_a_spawned_child_that_repeats_world_is_told_why_not(tmp_path):
    (tmp_path / "app.py").write_text(
        "import multiprocessing, rml\n"
        "world = rml.connect().world()\n"
        "if __name__ == '__main__':\n"
        "    child = multiprocessing.get_context('spawn').Process(target=print)\n"
        "    child.start(); child.join(); raise SystemExit(child.exitcode)\n"
    )
    ended = finish([*RUN, sys.executable, tmp_path / "app.py"])
    assert ended.returncode == 1 and "if __name__ ==" in ended.stderr.splitlines()[-2]


def test_a_line_end_that_comes_in_two_halves_adds_no_line():
    output, pieces = Output(print, by_lines=True), [(b"a\r", 1), (b"b\r\n", 2), (b"\nc\r\n", 1)]
    written = [output._in_its_lines("terminal", data, writer, b"") for data, writer in pieces]
    assert b"".join(written) == b"a\r\nb\r\nc\r\n"
