"""Starting workers, and bringing an executor into a known state."""

import contextlib
from unittest import mock

import psutil

from tests.support import ROOT
from tests.support.client_rig import PATIENCE
from tests.support.command_line import started
from tests.support.waiting import until


@contextlib.contextmanager
def workers(node, service, count=1, *options, **streams):
    """The command's process, once they all offer the service."""
    command = "worker", service, "--count", count, *options
    with started(node, *command, cwd=ROOT, **streams) as process:
        await_workers(node, service, count)
        yield process


def await_workers(node, service, count):
    with node.connect() as client:
        client.find(service, at_least=count, timeout=PATIENCE)


def await_end(processes):
    def running(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    until(lambda: not any(map(running, processes)), "the processes to end", PATIENCE)


def as_one_batch(pool, *tasks):
    """Queues them at one stroke, once the executor has learnt that tasks are short."""
    dispatcher = pool._backlog._wake.__self__
    # Or a last slow batch, which it closes after giving the results, could teach it otherwise.
    with mock.patch("rml.futures.dispatcher._BATCH_TIME", PATIENCE):
        until(lambda: list(pool.map(abs, range(300))) and dispatcher._batch_size >= len(tasks))
        with pool._backlog._lock:
            futures = [pool.submit(*task) for task in tasks]
        until(lambda: futures[0]._worker)
    return futures
