"""The daemon's status as Prometheus series."""

from collections.abc import Iterator
from typing import Any

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily

from rml import limits

STATES = ("up", "suspect", "lost", "left", "expected")

# By their keys in the status.
COUNTERS = {
    "messages_sent": "Messages accepted from this node's clients.",
    "messages_delivered": "Messages put into this node's mailboxes.",
    "messages_dropped": "Messages that ended with their mailbox or client.",
    "frames_rejected": "Frames that were malformed or not from a member.",
    "frames_relayed": "Frames forwarded between two other nodes.",
    "relay_drops": "Frames that this relay had no room for.",
    "clients_dropped": "Clients cut off for breaking the protocol.",
}
MEMORY = {
    "mail": "Mail that waits in mailboxes.",
    "mail_limit": "The bound on all waiting mail.",
    "unattended": "Mail in mailboxes that have no client.",
    "unattended_limit": "The bound on mail with no client.",
    "aside": "Unfinished messages of slow senders that gave up their room.",
    "returned": "Mail that ending clients handed back.",
    "outbound": "Mail accepted and not yet confirmed by its destination.",
}
MAILBOX_GAUGES = {
    "messages": "Messages that wait in the mailbox.",
    "bytes": "Bytes that wait in the mailbox.",
    "waiting_senders": "Senders that wait for room in the mailbox.",
}
PEER_COUNTERS = {
    "bytes_sent": ("peer_sent_bytes", "Bytes sent to the peer."),
    "bytes_received": ("peer_received_bytes", "Bytes received from the peer."),
    "frames_sent": ("peer_sent_frames", "Frames sent to the peer."),
    "frames_received": ("peer_received_frames", "Frames received from the peer."),
    "replays": ("peer_replays", "Frames sent to the peer again."),
    "rma_bytes": ("peer_rma_bytes", "Bulk and region bytes moved by RMA."),
    "message_bytes": ("peer_message_bytes", "Bulk and region bytes moved by messages."),
}


class Page:
    def __init__(self, status: dict[str, Any]) -> None:
        self._status = status

    def render(self) -> bytes:
        registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        return generate_latest(registry)

    def collect(self) -> Iterator[Metric]:
        status = self._status
        facts = {key: str(status[key]) for key in ("node", "version", "libfabric")}
        yield InfoMetricFamily("rml", "Who this daemon is.", facts)
        yield _gauge("uptime_seconds", "Time since the daemon started.", status["uptime"])
        yield _gauge("clients", "Attached clients.", status["clients"])
        yield _gauge("channels", "Ends of channels.", status["channel_count"])
        yield _gauge("regions", "Exposed regions.", status["regions"]["count"])
        yield _gauge("region_bytes", "Memory in exposed regions.", status["regions"]["bytes"])
        for key, text in MEMORY.items():
            yield _gauge(f"{key}_bytes", text, status["memory"][key])
        for key, text in COUNTERS.items():
            yield CounterMetricFamily(f"rml_{key}", text, status["counters"][key])
        providers = {entry["provider"]: 1 for entry in status["providers"]}
        yield _each("provider", "provider_open", "The providers in use.", providers)

        states = {state: sum(p["state"] == state for p in status["peers"]) for state in STATES}
        yield _each("state", "peers", "Other nodes, by state.", states)
        # Only peers that were talked to: else a cluster's series grow with its size squared.
        peers = [peer for peer in status["peers"] if peer["frames_sent"] or peer["queued"]]
        for key, (name, text) in PEER_COUNTERS.items():
            yield _each("peer", name, text, {p["node"]: p[key] for p in peers}, counter=True)
        queued = {peer["node"]: peer["queued"] for peer in peers}
        yield _each("peer", "peer_queued_bytes", "Bytes that wait to go to the peer.", queued)

        yield _gauge("mailboxes", "Mailboxes.", status["mailbox_count"])
        stalled = sum(box["stalled"] for box in status["mailboxes"])
        yield _gauge("mailboxes_stalled", "Mailboxes blocked by mail that nobody takes.", stalled)
        busy = [box for box in status["mailboxes"] if box["messages"] or box["waiting_senders"]]
        shown = sorted(busy, key=lambda box: box["bytes"], reverse=True)[: limits.METRICS_MAILBOXES]
        for key, text in MAILBOX_GAUGES.items():
            yield _each("mailbox", f"mailbox_{key}", text, {box["name"]: box[key] for box in shown})


def _gauge(name: str, text: str, value: float) -> Metric:
    return GaugeMetricFamily(f"rml_{name}", text, value)


def _each(
    label: str, name: str, text: str, values: dict[str, int], counter: bool = False
) -> Metric:
    kind = CounterMetricFamily if counter else GaugeMetricFamily
    family = kind(f"rml_{name}", text, labels=[label])
    for which, value in values.items():
        family.add_metric([which], value)
    return family
