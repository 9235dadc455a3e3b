"""What goes to a worker, and what comes back."""

import asyncio
import concurrent.futures
import gc
import os
import threading
import traceback
import weakref
from concurrent.futures.process import BrokenProcessPool

import pytest

import rml
import rml.futures
from rml.futures import backlog, protocol
from rml.futures.future import LightFuture
from rml.limits import MIB
from tests.futures import tasks
from tests.support.client_rig import PATIENCE, payload
from tests.support.faces import in_background
from tests.support.waiting import until


def as_in_main(source):
    """Its functions can be found in no module, so they travel by value."""
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return namespace


def test_functions_of_every_kind(pool):
    step, data = 3, payload(3 * MIB)
    assert isinstance(pool, concurrent.futures.Executor)
    assert pool.submit(pow, 2, 10).result() == 1024
    assert pool.submit(lambda x, *, fn: x + fn + step, 1, fn=2).result() == 6
    assert pool.submit(lambda x: lambda: x, 5).result()() == 5
    assert pool.submit(data.replace, b"", b"").result() == data
    assert pool.submit(os.getpid).result() != os.getpid()


def test_a_task_sees_things_as_they_were_when_it_was_submitted(pool):
    main = as_in_main("def scale(x, by=1): return [x * by * FACTOR for _ in 'x'][0]")
    scale, futures = main["scale"], []
    missing = pool.submit(scale, 1)
    for main["FACTOR"] in (2, 3, (factor := [4])):
        futures.append(pool.submit(scale, 1))
    factor.append(5)
    futures.append(pool.submit(scale, 1))
    main["FACTOR"], scale.__defaults__ = 3, (10,)
    futures.append(pool.submit(scale, 1))
    assert [future.result() for future in futures] == [2, 3, [4], [4, 5], 30]
    assert isinstance(missing.exception(), NameError)


def test_a_task_does_not_see_the_globals_that_the_last_one_wrote(pool):
    main = as_in_main("N = 0\ndef count():\n global N\n N += 1\n return N")
    assert [pool.submit(main["count"]).result() for _ in range(4)] == [1] * 4


def test_tasks_see_what_their_own_initializer_has_set(executor):
    main = as_in_main(
        "NAME, CACHE, OTHER = None, {}, 0\n"
        "def prepare(name):\n global NAME\n NAME = CACHE['name'] = name\n"
        "def look(_): return NAME, CACHE, OTHER"
    )
    pools = {name: executor(initializer=main["prepare"], initargs=[name]) for name in "xy"}
    for main["OTHER"], name in enumerate("xyx"):
        seen = list(pools[name].map(main["look"], range(4)))
        assert seen == [(name, {"name": name}, main["OTHER"])] * 4


def test_a_failing_initializer_breaks_only_its_executor(executor, pool, caplog):
    broken = executor(initializer=tasks.throw, initargs=(ValueError, "no \x1b[2J good"))
    with pytest.raises(BrokenProcessPool, match="initializer has failed") as raised:
        broken.submit(int).result(PATIENCE)
    assert "ValueError: no" in str(raised.value.__cause__)
    assert r"ValueError: no \x1b[2J good" in caplog.text
    with pytest.raises(BrokenProcessPool):
        broken.submit(int)
    assert pool.submit(int).result() == 0


@pytest.mark.parametrize("kind", [KeyError, SystemExit, KeyboardInterrupt, rml.Timeout])
def test_a_task_raises_its_own_exception(pool, kind):
    error = pool.submit(tasks.throw, kind, "no \udc80 good").exception()
    assert (type(error), error.args) == (kind, ("no \udc80 good",))
    assert "raise kind(*args)" in "".join(traceback.format_exception(error))


@pytest.mark.parametrize("locked", [False, True])
def test_an_exception_that_does_not_survive_pickle_keeps_its_class(pool, locked):
    error = pool.submit(tasks.throw, tasks.Picky, 7, "why", locked).exception()
    assert (type(error), str(error), error.code) == (tasks.Picky, "7: why", 7)
    assert "in throw" in str(error.__cause__)


def test_an_exception_of_an_unknown_class_comes_as_text(pool):
    error = pool.submit(tasks.throw_a_stranger).exception()
    assert (type(error), error.type, str(error)) == (rml.RemoteError, "Stranger", "from afar")
    assert "in throw_a_stranger" in str(error.__cause__)


@pytest.mark.parametrize(
    ("task", "kind", "text"),
    [
        ((id, threading.Lock()), TypeError, "cannot pickle"),
        ((id, tasks.Unloadable()), SystemExit, "could not unpickle the task"),
        ((lambda: threading.Lock(),), TypeError, "its result could not be pickled"),
        ((tasks.Unloadable,), SystemExit, "its result could not be unpickled"),
    ],
)
def test_what_pickle_refuses_fails_only_its_task(pool, task, kind, text):
    error = pool.submit(*task).exception()
    assert type(error) is kind and text in "".join(traceback.format_exception(error))
    assert pool.submit(int).result() == 0


@pytest.mark.parametrize("chunksize", [1, 7])
def test_map(pool, chunksize):
    powers = pool.map(pow, range(600), [2] * 500, chunksize=chunksize)
    assert list(powers) == [n * n for n in range(500)]
    with pytest.raises(ZeroDivisionError):
        list(pool.map(divmod, [1, 1], [1, 0], chunksize=chunksize))


def test_a_map_that_times_out_cancels_the_rest(executor, unique):
    pool = executor(unique)  # which has no workers
    with pytest.raises(TimeoutError):
        next(pool.map(abs, range(9), timeout=0, chunksize=2))
    gc.collect()
    pool.shutdown()


def test_asyncio_and_the_standard_ways_to_wait(pool):
    async def main():
        loop = asyncio.get_running_loop()
        wrapped = asyncio.wrap_future(pool.submit(abs, -1))
        return await asyncio.gather(wrapped, loop.run_in_executor(pool, abs, -2))

    assert asyncio.run(main()) == [1, 2]
    futures = [pool.submit(abs, -n) for n in range(20)]
    assert {each.result() for each in concurrent.futures.as_completed(futures)} == set(range(20))
    assert concurrent.futures.wait([pool.submit(int), *futures]).not_done == set()


def test_our_future_has_all_that_this_pythons_has():
    ours, theirs = vars(LightFuture()), vars(concurrent.futures.Future())
    assert ours | {"_condition": None} == theirs | {"_condition": None}


def test_a_callback_may_submit_and_may_raise(pool, gate, caplog):
    held, later = gate(), concurrent.futures.Future()
    future = pool.submit(held)
    future.add_done_callback(lambda _: later.set_result(pool.submit(abs, -1)))
    future.add_done_callback(lambda _: tasks.throw(SystemExit))
    held.open()
    assert later.result(PATIENCE).result(PATIENCE) == 1
    assert "SystemExit" in caplog.text


def test_a_dropped_executor_finishes_its_tasks_and_keeps_nothing(nodes, farm):
    before = set(threading.enumerate())
    future = rml.futures.Executor(service=farm, socket=nodes[0].socket).submit(tasks.Gate, "")
    result = weakref.ref(future.result(PATIENCE))
    del future
    until(lambda: result() is None and set(threading.enumerate()) <= before)


def test_submit_waits_while_the_queue_is_full(executor, unique, monkeypatch):
    monkeypatch.setattr(backlog, "QUEUED_TASKS", 2)
    pool = executor(unique)
    first, _ = pool.submit(int), pool.submit(int)
    third = in_background(pool.submit, int)
    until(lambda: pool._backlog._changed._waiters)
    assert first.cancel() and not third.result(PATIENCE).done()
    fourth = in_background(pool.submit, int)
    pool.shutdown(cancel_futures=True)
    with pytest.raises(RuntimeError, match="after shutdown"):
        fourth.result(PATIENCE)


def test_too_large_a_task_fails_alone(executor, monkeypatch):
    monkeypatch.setattr("rml.futures.executor.TASK_SIZE", 1000)
    pool = executor()
    with pytest.raises(ValueError, match="may have 1000"):
        pool.submit(len, bytes(1000)).result()
    assert pool.submit(len, bytes(100)).result() == 100


@pytest.mark.parametrize(
    ("arguments", "kind", "text"),
    [
        ({"max_workers": 0}, ValueError, "greater than 0"),
        ({"max_workers": 1.5}, TypeError, "max_workers must be an integer"),
        ({"max_workers": 2, "service": "x"}, ValueError, "not both"),
        ({"socket": "/nonexistent"}, ValueError, "goes with a service"),
        ({"service": "a b"}, ValueError, "bad service name"),
        ({"retries": -1}, ValueError, "bad retries"),
        ({"initializer": 1}, TypeError, "must be a callable"),
        ({"initializer": id, "initargs": [threading.Lock()]}, TypeError, "cannot pickle"),
        ({"service": "x", "socket": "/nonexistent"}, rml.DaemonUnavailable, "no daemon"),
    ],
)
def test_bad_arguments(arguments, kind, text):
    with pytest.raises(kind, match=text):
        rml.futures.Executor(**arguments)


def test_a_worker_refuses_other_calls_and_other_pythons(nodes, farm, pool):
    with nodes[0].connect() as client:
        address = min(client.find(farm))
        for request in (None, [protocol.KNOCK], [protocol.RUN, 1, 1, True, b"", b""]):
            with pytest.raises(rml.RemoteError, match="serves only"):
                client.call(address, request, PATIENCE)
        with pytest.raises(rml.RemoteError, match="and the executor cpython-27"):
            client.call(address, [protocol.GREET, "cpython-27", None], PATIENCE)
    assert pool.submit(int).result() == 0


def test_a_client_that_is_no_worker_gets_no_tasks(nodes, executor, unique, caplog):
    with nodes[0].connect() as stranger:
        stranger.offer(unique)
        future = executor(unique).submit(int)
        next(stranger.calls(PATIENCE)).reply("what?")
        until(lambda: f"{stranger.address} gets no tasks" in caplog.text)
        assert future.cancel()


def test_a_class_that_comes_back_is_left_as_it_is(pool):
    main = as_in_main(
        "RATE = 1\n"
        "class Account(Exception):\n"
        "    made = 0\n"
        "    def rate(self): return RATE\n"
        "def fail(): raise Account\n"
    )
    kind = main["Account"]
    returned, raised = pool.submit(kind), pool.submit(main["fail"])
    kind.made = 5
    assert type(returned.result(PATIENCE)) is type(raised.exception(PATIENCE)) is kind
    main["RATE"] = 2
    assert (kind().rate(), kind.made) == (2, 5)
