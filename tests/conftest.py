"""Settings and fixtures that all tests share.

$RML_TEST_PROVIDERS (a comma list) narrows the providers on which tests run, and $RML_TEST_HOST
is the address on which their daemons listen.
"""

import contextlib
import functools
import itertools
import os
import signal

import pytest
from hypothesis import settings

import rml.testing
from rml.address import provider_name
from rml.providers.inventory import survey
from rml.providers.quirks import quirks_of
from tests.support import netns
from tests.support.faces import FACES

pytest_plugins = ["tests.support.fixtures"]

# Seeded, and with no deadline: a loaded machine must not fail a test.
settings.register_profile("rml", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("rml")

# Under nohup or a shell's &, these come in ignored, and the processes that tests signal would
# inherit that.
for _number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
    if signal.getsignal(_number) is signal.SIG_IGN:
        signal.signal(_number, lambda *_: None)

HOST = os.environ.get("RML_TEST_HOST", "127.0.0.1")
_serials = itertools.count()


@functools.cache
def _providers():
    if named := os.environ.get("RML_TEST_PROVIDERS"):
        return [provider_name(name.strip()) for name in named.split(",")]
    usable = (entry for entry in survey() if entry.usable)
    here = (e for e in usable if HOST in e.addresses or quirks_of(e.provider).one_host)
    return list(dict.fromkeys(entry.provider for entry in here))


def pytest_generate_tests(metafunc):
    if "provider" in metafunc.fixturenames and not _names_its_own_providers(metafunc):
        in_a_client = getattr(metafunc.module, "IN_A_CLIENT", False)
        names = [name for name in _providers() if not (in_a_client and quirks_of(name).daemon_only)]
        cases = [pytest.param(name, marks=_marks(metafunc.module, name)) for name in names]
        metafunc.parametrize("provider", cases, indirect=True, scope="session")


def _marks(module, provider):
    """A module that lists QUICK_PROVIDERS is slow on the others."""
    quick = provider in getattr(module, "QUICK_PROVIDERS", [provider])
    # With --dist loadgroup, one worker starts each provider's cluster.
    return [pytest.mark.xdist_group(provider), *[pytest.mark.slow] * (not quick)]


def _names_its_own_providers(metafunc):
    marks = metafunc.definition.iter_markers("parametrize")
    return hasattr(metafunc.module, "provider") or any("provider" in m.args[0] for m in marks)


@pytest.fixture(scope="session")
def provider(request):
    """The name of each provider that opens, in turn."""
    return request.param


@pytest.fixture(scope="session")
def fabric(provider):
    """Nodes a, b and c on that provider alone. Tests share them, so none may harm a daemon."""
    only = [provider]
    with rml.testing.cluster(
        3, providers=only, trusted_providers=only, listen=f"{HOST}:0"
    ) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def nodes():
    """Nodes a, b and c with default settings. Tests share them, so none may harm a daemon."""
    with rml.testing.cluster(3) as cluster:
        yield cluster


@pytest.fixture
def unique():
    """A name that no other test uses."""
    return f"name-{os.getpid()}-{next(_serials)}"


@pytest.fixture(scope="session")
def cramped():
    """Nodes a and b with the smallest mailboxes. Tests share them, so none may harm a daemon."""
    with rml.testing.cluster(2, mailbox_limit="1MiB", message_limit="64MiB") as cluster:
        yield cluster


@pytest.fixture(params=FACES)
def face(request):
    """Each kind of client in turn."""
    chosen = FACES[request.param]()
    yield chosen
    chosen.stop()


@pytest.fixture
def attach(face):
    """Connects clients of that kind to a node, and aborts them after the test."""
    with contextlib.ExitStack() as stack:

        def connect(node, name=None, **keywords):
            client = face.connect(name, socket=node.socket, **keywords)
            stack.callback(client.abort)
            return client

        yield connect


@pytest.fixture
def lan():
    """Hosts in network namespaces, each made on first use."""
    netns.require()
    with netns.Lan() as made:
        yield made
