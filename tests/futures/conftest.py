import contextlib
import itertools
import os
import subprocess

import pytest

import rml.futures
from tests.futures.rig import await_workers, workers
from tests.futures.tasks import Gate


@pytest.fixture(scope="session")
def farm(nodes):
    """The name of a service that two workers offer on node b."""
    service = f"farm-{os.getpid()}"
    with workers(nodes[1], service, 2, stderr=subprocess.DEVNULL):
        yield service


@pytest.fixture
def executor(nodes, farm):
    """Makes executors on node a, for that farm unless told otherwise."""
    await_workers(nodes[0], farm, 2)  # the last test may have killed one
    with contextlib.ExitStack() as stack:

        def make(service=farm, **arguments):
            made = rml.futures.Executor(service=service, socket=nodes[0].socket, **arguments)
            stack.callback(made.shutdown, cancel_futures=True)
            return made

        yield make


@pytest.fixture
def pool(executor):
    return executor()


@pytest.fixture
def gate(executor, tmp_path):
    """Makes gates, which open before the executors are shut down."""
    serials = itertools.count()
    with contextlib.ExitStack() as stack:

        def make():
            made = Gate(tmp_path / f"gate-{next(serials)}")
            stack.callback(made.open)
            return made

        yield make
