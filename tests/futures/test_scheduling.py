"""Which worker gets a task, when it can be taken back, and what a death does to it."""

import collections
import concurrent.futures
import os
import random
import signal
import time
from concurrent.futures.process import BrokenProcessPool

import psutil
import pytest

import rml
import rml.testing
from tests.futures import tasks
from tests.futures.rig import as_one_batch, await_workers, workers
from tests.support.client_rig import PATIENCE
from tests.support.waiting import until


def occupy(pool, held):
    future = pool.submit(held)
    until(lambda: future.running() and held.visitors())
    return future


def results(futures):
    return [future.result(PATIENCE) for future in futures]


def frozen(path):
    worker = psutil.Process(until(lambda: tasks.noted(path))[0])
    until(lambda: worker.status() == psutil.STATUS_STOPPED)
    return worker


def test_a_task_can_be_cancelled_until_it_starts(pool, gate, tmp_path):
    first, second = gate(), gate()
    running = [occupy(pool, first), occupy(pool, second)]
    waiting = [pool.submit(tasks.note, tmp_path / "ran", n) for n in range(3)]
    assert waiting[1].cancel() and waiting[1].cancel() and not running[0].cancel()
    assert concurrent.futures.wait([waiting[1]], PATIENCE).done
    first.open()
    assert results(waiting[::2]) == tasks.noted(tmp_path / "ran") == [0, 2]


def test_shutdown_cancels_what_has_not_started(pool, gate):
    gates = gate(), gate()
    running, waiting = [occupy(pool, each) for each in gates], pool.submit(int)
    pool.shutdown(wait=False, cancel_futures=True)
    assert waiting.cancelled()
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(int)
    for each in gates:
        each.open()
    pool.shutdown()
    assert len({future.result(0) for future in running}) == 2


def test_no_task_stays_behind_another_executors(executor, gate):
    ours, theirs, gates = executor(), executor(), [gate(), gate()]
    both = [occupy(ours, each) for each in gates]  # so that it knows both workers
    for each in gates:
        each.open()
    results(both)
    for _ in range(2):
        held = gate()
        long = occupy(theirs, held)
        pids = results([ours.submit(os.getpid) for _ in range(5)])
        assert held.visitors()[0] not in pids
        held.open()
        long.result(PATIENCE)


def test_a_task_behind_another_executors_is_cancelled_or_goes_to_the_first_idle_worker(
    executor, gate, tmp_path
):
    ours, theirs = executor(), executor()
    until(lambda: len(set(results([ours.submit(os.getpid) for _ in range(4)]))) == 2)
    for opened in range(2):
        gates = gate(), gate()
        long = [occupy(theirs, each) for each in gates]
        unwanted = ours.submit(tasks.note, tmp_path / "ran", 0)
        until(lambda: unwanted._worker)  # noqa: B023
        assert not unwanted.running() and unwanted.cancel()
        wanted = ours.submit(os.getpid)
        gates[opened].open()
        assert wanted.result(PATIENCE) == gates[opened].visitors()[0]
        gates[1 - opened].open()
        results(long)
    ours.shutdown()
    assert theirs.submit(tasks.noted, tmp_path / "ran").result() == []


def test_a_batch_is_taken_back_from_a_worker_that_cannot_answer(pool, tmp_path):
    rest = [(tasks.note, tmp_path / "ran", n) for n in range(10)]
    long, *others = as_one_batch(pool, (tasks.freeze, tmp_path / "pid"), *rest)
    worker = frozen(tmp_path / "pid")
    try:
        assert results(others) == list(range(10))
        assert not long.cancel() and long.running()
    finally:
        worker.resume()
    long.result(PATIENCE)
    until(lambda: worker.pid in results([pool.submit(os.getpid) for _ in range(4)]))
    assert sorted(tasks.noted(tmp_path / "ran")) == list(range(10))


def test_a_task_in_a_batch_can_be_cancelled(pool, gate, tmp_path, monkeypatch):
    monkeypatch.setattr("rml.futures.dispatcher._PATIENCE", PATIENCE)  # only `cancel` recalls
    occupy(pool, gate())
    held, rest = gate(), [(tasks.note, tmp_path / "ran", n) for n in range(7)]
    long, unwanted, *others = as_one_batch(pool, (held,), *rest)
    until(held.visitors)
    assert unwanted._worker == long._worker and unwanted.cancel() and not long.cancel()
    held.open()
    assert results(others) == tasks.noted(tmp_path / "ran") == list(range(1, 7))


def test_a_death_in_a_batch_fails_only_the_task_that_had_started(pool, tmp_path):
    batch = [(tasks.note, tmp_path / "ran", n) for n in range(12)]
    batch.insert(2, (tasks.die, tmp_path / "deaths", 1))
    futures = as_one_batch(pool, *batch)
    with pytest.raises(rml.PeerLost, match="was lost while it had this task") as raised:
        futures.pop(2).result(PATIENCE)
    assert raised.value.started and raised.value.address.startswith("b/")
    assert results(futures) == sorted(tasks.noted(tmp_path / "ran")) == list(range(12))


def test_retries(executor, tmp_path):
    pool = executor(retries=1)
    assert pool.submit(tasks.die, tmp_path / "once", 1).result(PATIENCE) == "survived"
    with pytest.raises(rml.PeerLost):
        pool.submit(tasks.die, tmp_path / "always", 9).result(PATIENCE)
    assert len(tasks.noted(tmp_path / "always")) == 2


@pytest.mark.slow
def test_an_initializer_that_kills_every_worker_breaks_its_executor(executor):
    with pytest.raises(BrokenProcessPool, match="died in the initializer"):
        executor(initializer=os._exit, initargs=[1]).submit(int).result(PATIENCE)


@pytest.mark.parametrize(
    ("rounds", "kills"),
    [(6, 0), pytest.param(100, 20, marks=[pytest.mark.slow, pytest.mark.lengthy])],
)
def test_each_task_runs_once_or_is_cancelled_or_lost(
    nodes, farm, executor, tmp_path, rounds, kills
):
    chance, path, pools = random.Random(1), str(tmp_path / "ran"), [executor(), executor()]
    futures = []

    def task(number, seconds):
        tasks.note(path, number)
        if seconds:
            time.sleep(seconds)
        return os.getpid()

    for round_ in range(rounds):
        for _ in range(150):
            seconds = 0.03 * (chance.random() < 0.01)
            futures.append(chance.choice(pools).submit(task, len(futures), seconds))
        last = futures[-100].exception(PATIENCE) is None and futures[-100].result()
        if round_ < kills and last and psutil.pid_exists(last):
            os.kill(last, signal.SIGKILL)
        for future in chance.sample(futures[-99:], 10):
            future.cancel()
    assert not concurrent.futures.wait(futures, PATIENCE).not_done
    runs, lost = collections.Counter(tasks.noted(path)), 0
    for number, future in enumerate(futures):
        if future.cancelled() or not future.exception():
            assert runs[number] == (not future.cancelled())
        else:
            assert isinstance(future.exception(), rml.PeerLost) and runs[number] <= 1
            lost += 1
    assert lost <= kills


@pytest.mark.slow
def test_a_lost_node_and_then_a_lost_daemon(gate):
    with (
        rml.testing.cluster(2, peer_timeout=2) as (a, b),
        workers(b, "farm") as command,
        rml.futures.Executor(service="farm", socket=a.socket) as pool,
    ):
        held = gate()
        running, waiting = occupy(pool, held), pool.submit(os.getpid)
        b.pause()
        assert isinstance(running.exception(PATIENCE), rml.PeerLost)
        b.resume()
        held.open()
        assert waiting.result(PATIENCE) == held.visitors()[0]
        await_workers(a, "farm", 1)

        held = gate()
        futures = [occupy(pool, held), pool.submit(int)]
        a.kill()
        for future in futures:
            error = future.exception(PATIENCE)
            assert isinstance(error, rml.DaemonUnavailable) and isinstance(error, BrokenProcessPool)
        with pytest.raises(BrokenProcessPool):
            pool.submit(int)

        b.kill()
        held.open()
        assert command.wait(PATIENCE) == 1
        (line,) = command.stderr.read().decode().splitlines()
        assert line.startswith("rml-cli: ") and "daemon" in line
