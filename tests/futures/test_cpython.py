"""CPython's own test cases for executors, from the `test` package of the Python that runs this.

Left out are those that look inside the standard executors, and those that want a worker's death to
break the pool. Most share a farm, as a daemon and five workers take a while to start.
"""

import importlib
import os
import sys
import unittest

import pytest

import rml.futures
from tests.futures.rig import workers
from tests.support.marks import lengthy

pytestmark = list(lengthy)

SUITE = "test.test_concurrent_futures"
suite = pytest.importorskip(SUITE, reason=f"this Python was installed without {SUITE}")

WORKERS = 5
# The module, where the suite is a package; the class; and which of its cases apply, if not all.
APPLYING = [
    ("executor", "ExecutorTest", None),
    ("test_wait", "WaitTests", None),
    ("test_as_completed", "AsCompletedTests", None),
    ("test_shutdown", "ExecutorShutdownTest", None),
    ("test_init", "InitializerMixin", None),
    ("test_init", "FailingInitializerMixin", None),
    ("test_process_pool", "ProcessPoolExecutorTest", ["test_map_chunksize"]),
    (
        "test_deadlock",
        "ExecutorDeadlockTest",
        [
            "test_error_at_task_pickle",
            "test_error_during_func_exec_on_worker",
            "test_error_during_result_pickle_on_worker",
            "test_exit_during_func_exec_on_worker",
            "test_exit_during_result_pickle_on_worker",
        ],
    ),
]


def part(name):
    return importlib.import_module(f"{SUITE}.{name}") if hasattr(suite, "__path__") else suite


def cases():
    for module, name, chosen in APPLYING:
        kind = getattr(part(module), name)
        for case in chosen or unittest.defaultTestLoader.getTestCaseNames(kind):
            yield pytest.param(kind, case, id=f"{name}.{case}")


@pytest.fixture(scope="module")
def executor_type(nodes):
    service = f"cpython-{os.getpid()}"

    class Executor(rml.futures.Executor):
        def __init__(self, max_workers, mp_context=None, **arguments):
            if max_workers > 0:
                super().__init__(service=service, socket=nodes[0].socket, **arguments)
            else:
                super().__init__(max_workers)

        @property
        def _broken(self):
            return self._backlog.failure

    with workers(nodes[1], service, WORKERS):
        yield Executor


@pytest.mark.parametrize(("kind", "name"), list(cases()))
def test_case(kind, name, executor_type, monkeypatch):
    shutdown = sys.modules[part("test_shutdown").__name__]
    python = shutdown.assert_python_ok

    def with_ours(flag, source):
        ours = source.replace("from concurrent.futures import", "from rml.futures import")
        return python(flag, ours, PYTHONPATH=os.pathsep.join(sys.path))

    monkeypatch.setattr(shutdown, "assert_python_ok", with_ours)
    mixin = part("util").ExecutorMixin
    bases = (kind, unittest.TestCase) if mixin in kind.__mro__ else (kind, mixin, unittest.TestCase)
    if name == "test_cancel_futures":  # only its own workers are sure to be there for it
        executor_type = rml.futures.Executor
    members = {"executor_type": executor_type, "get_context": lambda _: None}
    try:
        type(kind.__name__, bases, members)(name).debug()
    except unittest.SkipTest as reason:
        pytest.skip(str(reason))
