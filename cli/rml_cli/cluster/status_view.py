"""A daemon's status as text and tables, for `status` and `top`."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from rml.cluster_status import PEER_BYTES, Status, Unanswered
from rml.stdio import printable
from rml_cli.output import format_bytes, format_seconds, plural, table

Entry = dict[str, Any]

STATE_STYLES = {"up": "green", "suspect": "yellow", "lost": "red", "down": "red"}
_SEALING = {
    None: "sealed unless on loopback or trusted",
    True: "always sealed",
    False: "never sealed",
}


def node_view(status: Status) -> RenderableType:
    return Group(
        *_summary(status),
        *_providers(status),
        *_peers(status["peers"], live=False),
        *_cards(status["peers"]),
        *_mailboxes(status, status["mailboxes"]),
        *_channels(status, status["channels"]),
        *_subscriptions(status["topics"]),
        *_problems(status),
    )


def live_view(status: Status, most_rows: int | None) -> RenderableType:
    """For a status with rates. What is troubled or busy comes first, so it fits on the screen."""
    peers = sorted(status["peers"], key=_peer_urgency, reverse=True)[:most_rows]
    boxes = sorted(status["mailboxes"], key=lambda b: (b["stalled"], b["bytes"]), reverse=True)
    rates = status["rates"]
    return Group(
        *_summary(status),
        _line(
            f"messages a second: {rates['messages_sent']:,.0f} sent, "
            f"{rates['messages_delivered']:,.0f} delivered; "
            f"{rates['frames_relayed']:,.0f} frames relayed"
        ),
        *islice(_problems(status), most_rows),
        *_providers(status),
        *_peers(peers, live=True),
        *_omitted(len(status["peers"]) - len(peers), "peers"),
        *_mailboxes(status, boxes[:most_rows]),
        *_channels(status, status["channels"][:most_rows]),
    )


def cluster_view(answers: Sequence[Status], unanswered: Sequence[Unanswered]) -> RenderableType:
    columns = ("node", "address", "uptime", "providers", "peers up", "clients", "mail")
    rows = [
        (
            status["node"],
            status["address"],
            format_seconds(status["uptime"]),
            ", ".join(endpoint["card"] for endpoint in status["providers"]),
            f"{sum(peer['state'] == 'up' for peer in status['peers'])}/{len(status['peers'])}",
            status["clients"],
            format_bytes(status["memory"]["mail"]),
        )
        for status in answers
    ]
    return Group(
        table(columns, rows),
        *(line for status in answers for line in _problems(status)),
        *(_line(f"{n.node} did not answer ({n.state}): {n.reason}", "red") for n in unanswered),
    )


def _summary(status: Status) -> list[RenderableType]:
    memory, regions = status["memory"], status["regions"]
    return [
        _line(
            f"node {status['node']} at {status['address']}, pid {status['pid']}, "
            f"up {format_seconds(status['uptime'])}",
            "bold",
        ),
        _line(
            f"rml {status['version']}, libfabric {status['libfabric']}, "
            f"frames {_SEALING[status['encrypt']]}"
        ),
        _line(
            f"{plural(status['clients'], 'client')}; mail {format_bytes(memory['mail'])} of "
            f"{format_bytes(memory['mail_limit'])}; outbound {format_bytes(memory['outbound'])}; "
            f"{plural(regions['count'], 'region')}, {format_bytes(regions['bytes'])}"
        ),
    ]


def _providers(status: Status) -> list[RenderableType]:
    keys = ("card", "domain", "address", "transport", "rma")
    rows = [[entry[key] for key in keys] for entry in status["providers"]]
    return _section(("provider", *keys[1:]), rows)


def _cards(peers: Sequence[Entry]) -> list[RenderableType]:
    rows = [
        (peer["node"], card["card"], card["to"], _state(card), format_bytes(card["bytes"]))
        for peer in peers
        for card in peer["cards"]
    ]
    return _section(("peer", "card", "to", "state", "carried"), rows)


def _state(entry: Entry) -> Text:
    return _line(entry["state"], STATE_STYLES.get(entry["state"], ""))


def _peers(peers: Sequence[Entry], *, live: bool) -> list[RenderableType]:
    def row(peer: Entry) -> tuple[object, ...]:
        path = f"via {peer['via']}" if peer["via"] else peer["provider"] and "direct"
        route = peer["node"], _state(peer), peer["provider"], path, peer["sealed"]
        counts, unit = (peer["rates"], "/s") if live else (peer, "")
        traffic = (format_bytes(counts[key]) + unit for key in PEER_BYTES)
        return *route, *traffic, format_bytes(peer["queued"]), peer["replays"]

    ways = ("out", "in") if live else ("sent", "received")
    columns = ("peer", "state", "provider", "path", "sealed", *ways, "by RMA", "queued", "replays")
    return _section(columns, list(map(row, peers)))


def _peer_urgency(peer: Entry) -> tuple[bool, float]:
    return peer["state"] == "suspect", sum(peer["rates"][key] for key in PEER_BYTES)


def _mailboxes(status: Status, shown: Sequence[Entry]) -> list[RenderableType]:
    rows = [
        (
            box["name"],
            box["pid"],
            box["messages"],
            format_bytes(box["bytes"]),
            box["waiting_senders"],
            Text("yes", style="red") if box["stalled"] else "no",
        )
        for box in shown
    ]
    columns = ("mailbox", "client pid", "messages", "size", "senders waiting", "stalled")
    return _section(columns, rows) + _omitted(status["mailbox_count"] - len(rows), "mailboxes")


def _channels(status: Status, shown: Sequence[Entry]) -> list[RenderableType]:
    rows = [
        (
            each["client"],
            each["peer"],
            each["state"],
            each["card"] or each["provider"],
            each["sealed"],
        )
        for each in shown
    ]
    columns = ("channel of", "to", "state", "provider", "sealed")
    return _section(columns, rows) + _omitted(status["channel_count"] - len(rows), "channels")


def _subscriptions(topics: Entry) -> list[RenderableType]:
    keys = ("client", "topic", "keep", "arrived", "lost")
    rows = [[each[key] for key in keys] for each in topics["subscriptions"]]
    omitted = _omitted(topics["subscription_count"] - len(rows), "subscriptions")
    return _section(("subscriber", *keys[1:]), rows) + omitted


def _problems(status: Status) -> Iterable[RenderableType]:
    node = status["node"]
    for peer in status["peers"]:
        if peer["problem"]:
            yield _line(f"{node} to {peer['node']}: {peer['problem']}", "yellow")
        for card in peer["cards"]:
            if card["state"] == "down":
                yield _line(f"{node} to {peer['node']}: no answer at {card['to']}", "yellow")
    for box in status["mailboxes"]:
        if box["stalled"]:
            yield _line(
                f"{node}/{box['name']} is stalled: it is full of mail that nobody takes. "
                f"Receive it, or run `rml-cli purge {box['name']}` on {node}.",
                "yellow",
            )


def _section(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> list[RenderableType]:
    return [Text(), table(columns, rows)] if rows else []


def _omitted(count: int, what: str) -> list[RenderableType]:
    return [_line(f"and {count:,} more {what}", "dim")] if count > 0 else []


def _line(text: str, style: str = "") -> Text:
    return Text(printable(text), style=style)
