"""Choosing and opening providers, the binding's objects, and `rml-cli providers`."""

import json
import os
import signal
import socket
import subprocess
import sys
from dataclasses import replace

import pytest

from rml.errors import SetupError
from rml.providers.discovery import FabricRequest, open_endpoints
from rml.providers.offers import REQUIRED, ask
from rml.providers.pyfabric import library
from rml.providers.pyfabric.library import FabricError
from rml.providers.pyfabric.objects import (
    AddressVector,
    CompletionQueue,
    Domain,
    Fabric,
    RawEndpoint,
)

LOOPBACK = "127.0.0.1"


def opened(host=LOOPBACK, **options):
    """The names and places of the endpoints that a request opens."""
    endpoints = open_endpoints(FabricRequest(host, **options))
    for endpoint in endpoints:
        endpoint.close()
    return {endpoint.name: endpoint.where for endpoint in endpoints}


def python(*arguments, **variables):
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def test_only_the_safe_providers_open_by_default_and_on_the_asked_address():
    places = opened()
    assert list(places) == ["tcp"] + ["tcp;ofi_rxm"] * library.version().startswith("1.")
    assert all(place.startswith("127.0.0.1:") for place in places.values())


def test_named_providers_open_once_in_the_order_given():
    assert list(opened(providers=("shm", "NET", "tcp"))) == ["shm", "tcp"]


def test_an_interface_overrides_the_host():
    assert opened("127.0.0.2", interfaces=["lo"], providers=("tcp",))["tcp"].startswith(
        "127.0.0.1:"
    )
    assert opened(interfaces=["127.0.0.3"], providers=("tcp",))["tcp"].startswith("127.0.0.3:")


def test_ipv6_has_a_scope_of_its_own():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    (six,), (four,) = (open_endpoints(FabricRequest(h, ("tcp",))) for h in ("::1", LOOPBACK))
    with six, four:
        assert six.where.startswith("[::1]:") and six.scope != four.scope


def test_a_provider_that_fails_is_logged_and_the_rest_go_on(caplog):
    assert list(opened(providers=("udp", "tcp"))) == ["tcp"]
    assert "udp is not used" in caplog.text and "FI_MULTI_RECV" in caplog.text


def test_endpoints_keep_to_the_port_range(caplog):
    host = "127.0.0.77"  # an address of its own, on which no other test takes ports
    with socket.create_server((host, 27101)):
        both = ("tcp", "tcp;ofi_rxm")
        assert opened(host, ports=(27101, 27102), providers=both) == {"tcp": f"{host}:27102"}
        assert "tcp;ofi_rxm is not used: every port of --fabric-ports" in caplog.text
        with pytest.raises(SetupError, match="widen the range"):
            opened(host, ports=(27101, 27101))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"providers": ("tpc",)}, "unknown provider 'tpc'.*did you mean tcp"),
        ({"trusted": ("vrebs",)}, "unknown provider 'vrebs'"),
        ({"providers": ("udp",)}, "no libfabric provider opens.*FI_EP_RDM.*doctor"),
        ({"domains": ["lo", "nowhere0"]}, "no provider has the domain 'nowhere0'.* lo"),
        ({"interfaces": ["0.0.0.0"]}, "one address"),
        ({"interfaces": ["lo", "a..b"]}, "neither an address nor an interface.* lo"),
    ],
)
def test_a_wrong_request_is_one_line_with_a_remedy(options, words):
    with pytest.raises(SetupError, match=words) as caught:
        opened(**options)
    assert "\n" not in str(caught.value)


def test_closing_an_object_first_closes_what_depends_on_it():
    info = ask(replace(REQUIRED, provider="tcp;ofi_rxm"), LOOPBACK, 0)[0]
    with Fabric(info) as fabric:
        domain = Domain(fabric, info)
        endpoint = RawEndpoint(domain, info)  # made before the objects that it has to precede
        vector, queue = AddressVector(domain), CompletionQueue(domain, 16, waitable=False)
        endpoint.bind(vector, queue)
        with pytest.raises(FabricError, match=r"fi_control.* on tcp;ofi_rxm: [A-Z].* \(-\d+\)"):
            queue.wait_fd()
    assert all(each.closed for each in (domain, endpoint, vector, queue))


def test_loading_libfabric_leaves_signals_alone():
    script = (
        "import os, signal, rml.providers.discovery as d;"
        "d.open_endpoints(d.FabricRequest('127.0.0.1')); os.kill(os.getpid(), signal.SIGTERM)"
    )
    assert python("-c", script).returncode == -signal.SIGTERM


def test_the_providers_command_says_what_is_usable_and_why_not():
    entries = json.loads(python("-m", "rml_cli", "providers", "--json").stdout)
    by_place = {(entry["provider"], entry["domain"]): entry for entry in entries}
    assert by_place["tcp", "lo"]["usable"] and by_place["tcp", "lo"]["default"]
    assert by_place["shm", "shm"]["usable"] and not by_place["shm", "shm"]["default"]
    assert "FI_MULTI_RECV" in by_place["udp", None]["reason"]
    assert all(entry["usable"] != bool(entry["reason"]) for entry in entries)


def test_the_providers_command_names_a_variable_that_hides_tcp():
    lines = python("-m", "rml_cli", "providers", "-v", FI_PROVIDER="shm").stdout.splitlines()
    assert any(line.startswith("tcp ") and "FI_PROVIDER=shm" in line for line in lines)
    assert any("capabilities" in line and "FI_MULTI_RECV" in line for line in lines)
