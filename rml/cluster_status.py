"""Questions about a running cluster: is it up yet, how is each node, and how fast does it move."""

import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple, TypeVar

import rml
from rml import limits
from rml.address import check_node

T = TypeVar("T")
Status = dict[str, Any]

POLL_INTERVAL = 0.05
PEER_BYTES = ("bytes_sent", "bytes_received", "rma_bytes")
PEER_COUNTERS = (*PEER_BYTES, "frames_sent", "frames_received", "replays")


def wait_until_up(count: int, names: Collection[str], timeout: float) -> list[str]:
    """Wait for the daemon, `count` nodes and all of `names`. Returns the nodes that are up."""
    wanted = {check_node(name) for name in names}
    deadline = time.monotonic() + timeout
    while True:
        patience = max(deadline - time.monotonic(), limits.SHORTEST_LOOK)
        try:
            with rml.connect(timeout=patience) as client:
                return _wait_for_nodes(client, count, wanted, deadline)
        except rml.DaemonUnavailable:
            if time.monotonic() >= deadline:
                raise
        time.sleep(POLL_INTERVAL)


def _wait_for_nodes(client: rml.Client, count: int, wanted: set[str], deadline: float) -> list[str]:
    while True:
        nodes = client.nodes(timeout=max(deadline - time.monotonic(), limits.SHORTEST_LOOK))
        up = {client.node} | {node.name for node in nodes if node.state == "up"}
        if len(up) >= count and wanted <= up:
            return sorted(up)
        if time.monotonic() >= deadline:
            missing = sorted(wanted - up or {node.name for node in nodes} - up)
            text = f"{len(up)} of {count} nodes up" if len(up) < count else f"{len(up)} up"
            if missing:
                text += f", but not {', '.join(missing[:10])}{', ...' * (len(missing) > 10)}"
            raise rml.Timeout(f"timed out with {text}: check the other daemons' logs and --join")
        time.sleep(POLL_INTERVAL)


def look(client: rml.Client, node: str | None, timeout: float) -> Status:
    """A node's status, without the client that came to ask for it."""
    status = client.status(node, timeout=timeout)
    if status["node"] == client.node:
        others = [box for box in status["mailboxes"] if box["name"] != client.name]
        status["mailboxes"] = others
        status["mailbox_count"] -= 1
        status["clients"] -= 1
    return status


class Unanswered(NamedTuple):
    node: str
    state: str
    reason: str


def gather(client: rml.Client, timeout: float) -> tuple[list[Status], list[Unanswered]]:
    """The status of every known node that answers within `timeout`, and the others."""
    return ask_all(client, partial(look, client), timeout)


def ask_all(
    client: rml.Client, question: Callable[[str, float], T], timeout: float
) -> tuple[list[T], list[Unanswered]]:
    states = {node.name: node.state for node in client.nodes(timeout=timeout)}
    states[client.node] = "up"

    def ask(node: str) -> T | Unanswered:
        if states[node] not in ("up", "suspect"):
            return Unanswered(node, states[node], "not asked")
        try:
            return question(node, timeout)
        except rml.Timeout:
            return Unanswered(node, states[node], f"no answer in {timeout:g} s")
        except rml.DeliveryError as error:
            return Unanswered(node, states[node], str(error))

    with ThreadPoolExecutor(limits.PARALLEL_QUERIES) as pool:
        answers = list(pool.map(ask, sorted(states)))
    return (
        [answer for answer in answers if not isinstance(answer, Unanswered)],
        [answer for answer in answers if isinstance(answer, Unanswered)],
    )


def with_rates(before: Status, after: Status) -> Status:
    """`after`, with `rates` (counts a second since `before`) added to it and to each peer."""
    seconds = after["uptime"] - before["uptime"]

    def rates(old: dict[str, Any], new: dict[str, Any], keys: Collection[str]) -> dict[str, float]:
        # Counters start again when a node restarts.
        return {
            key: max(new[key] - old.get(key, 0), 0) / seconds if seconds > 0 else 0.0
            for key in keys
        }

    earlier = {peer["node"]: peer for peer in before["peers"]}
    return after | {
        "rates": rates(before["counters"], after["counters"], after["counters"]),
        "peers": [
            peer | {"rates": rates(earlier.get(peer["node"], {}), peer, PEER_COUNTERS)}
            for peer in after["peers"]
        ],
    }
