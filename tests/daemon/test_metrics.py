"""rmld --metrics."""

import contextlib
import http.client
import select
import socket

import pytest
from prometheus_client.parser import text_string_to_metric_families

from rml import limits, testing
from rml.bootstrap.ports import reserve_port
from rml.daemon.observe.status import LISTED_MAILBOXES
from tests.support.launching import finish, python

pytestmark = pytest.mark.xdist_group("metrics")


@pytest.fixture(scope="module")
def watched():
    with reserve_port("127.0.0.1") as holder, testing.cluster(0) as cluster:
        where = holder.getsockname()
        node = cluster.add("a", wait=False, metrics=where)
        cluster.add("b")
        yield node, where


def fetch(where, method="GET", path="/metrics"):
    with contextlib.closing(http.client.HTTPConnection(*where, timeout=60)) as connection:
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read().decode()


def scrape(where):
    status, page = fetch(where)
    assert status == 200
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(page)
        for sample in family.samples
    }


def test_metrics_follow_the_traffic(watched):
    node, where = watched
    before = scrape(where)
    with node.connect() as client:
        for _ in range(5):
            client.send("b/far", 0, bytes(1000))
        client.send("near", 0, b"x")
    after = scrape(where)
    assert after["rml_messages_sent_total",] - before["rml_messages_sent_total",] == 6
    assert after["rml_peer_sent_bytes_total", "b"] >= 5000
    assert after["rml_mailbox_messages", "near"] == 1
    assert (after["rml_peers", "up"], after["rml_peers", "lost"]) == (1, 0)
    assert after["process_resident_memory_bytes",] > 0


def test_other_requests_are_turned_away(watched):
    _, where = watched
    assert fetch(where, path="/secrets")[0] == 404
    assert fetch(where, "POST")[0] == 405
    assert fetch(where, "HEAD") == (200, "")


@pytest.mark.parametrize(
    ("request_bytes", "code"),
    [
        (b"GET /metrics?a=b HTTP/1.0\n\n", 200),
        (b"GET /metrics HTTP/1.0\r\n", 400),
        (b"CONNECT a:1 HTTP/1.1\r\nHost: a\r\n\r\n", 405),
        (b"GET / HTTP/1.1\r\nHost: a\r\nUpgrade: h2c\r\nExpect: 100-continue\r\n\r\n", 200),
        (b"HEAD / HTTP/1.1\r\n\r\n", 400),
    ],
)
def test_requests_that_are_plain_odd_or_cut_short(watched, request_bytes, code):
    with socket.create_connection(watched[1], timeout=60) as connection:
        connection.sendall(request_bytes)
        connection.shutdown(socket.SHUT_WR)
        assert connection.recv(100).startswith(b"HTTP/1.1 %d" % code)


def test_a_daemon_without_metrics_loads_none_of_their_libraries():
    code = "import sys, rml.daemon.startup; print({'h11', 'prometheus_client'} & set(sys.modules))"
    assert finish(python(code)).stdout == "set()\n"


def test_junk_and_silent_connections_do_not_keep_a_scraper_out(watched):
    node, where = watched
    with contextlib.ExitStack() as stack:
        strangers = [
            stack.enter_context(socket.create_connection(where, timeout=60))
            for _ in range(limits.METRICS_CONNECTIONS + 3)
        ]
        for stranger in strangers:
            stranger.sendall(b"G")  # the kernel holds back a connection that has said nothing
        assert select.select(strangers, [], [], limits.METRICS_TIMEOUT / 2)[0], "none was displaced"
        strangers[-1].sendall(b"\x00\xff junk\r\n\r\n")
        assert strangers[-1].recv(100).startswith(b"HTTP/1.1 400")
        strangers[-2].sendall(b"x" * (limits.METRICS_REQUEST - 1))
        assert strangers[-2].recv(100).startswith(b"HTTP/1.1 400")
        assert scrape(where)["rml_peers", "up"] == 1
    assert "Traceback" not in node.log()


@pytest.mark.slow
def test_the_fullest_mailbox_has_a_series_among_more_than_status_lists(watched):
    node, where = watched
    with node.connect() as client:
        for number in range(LISTED_MAILBOXES + 10):
            client.send(f"small-{number}", 0, b"")
        client.send("fullest", 0, bytes(2000))
    assert scrape(where)["rml_mailbox_messages", "fullest"] == 1
