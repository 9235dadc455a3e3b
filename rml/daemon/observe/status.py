"""What `status` reports of the protocol's state."""

import heapq
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import Any

from rml.daemon.sessions.session import Sessions
from rml.limits import LISTED_CHANNELS, LISTED_MAILBOXES, METRICS_MAILBOXES
from rml.protocol.channels import End
from rml.protocol.links.contacts import ALIVE
from rml.protocol.links.conversation import Traffic
from rml.protocol.links.link import Link
from rml.protocol.links.network import Network
from rml.protocol.links.pairing import shared_providers
from rml.protocol.links.spread import Rail
from rml.protocol.mailboxes.mailbox import Mailbox
from rml.protocol.membership.sealing import is_sealed
from rml.protocol.node import Node


def report(node: Node, sessions: Sessions) -> dict[str, Any]:
    network, mailboxes, flows = node.network, node.mailboxes, node.office.flows
    membership, store = network.membership, mailboxes.store
    mailboxes.reap()
    fullest = set(heapq.nlargest(METRICS_MAILBOXES, mailboxes.values(), key=Mailbox.held))
    listed = heapq.nlargest(
        LISTED_MAILBOXES,
        mailboxes.values(),
        key=lambda box: (box in fullest, _interest(box)),
    )
    return {
        "node": network.name,
        "incarnation": membership.me.incarnation,
        "address": membership.me.where,
        "encrypt": membership.me.encrypt,
        "root": membership.root(),
        "parent": membership.parent(),
        "clients": len(sessions),
        "peers": [
            _peer(network, name) for name in sorted(membership.states()) if name != network.name
        ],
        "mailboxes": [
            _mailbox(mailbox, sessions) for mailbox in sorted(listed, key=lambda each: each.name)
        ],
        "mailbox_count": len(mailboxes),
        "channels": [_channel(network, end) for end in islice(node.channels.ends, LISTED_CHANNELS)],
        "channel_count": len(node.channels.ends),
        "memory": {
            "mail": store.pool.used,
            "mail_limit": store.pool.limit,
            "unattended": store.pool.unattended,
            "unattended_limit": store.pool.unattended_limit,
            "aside": store.pool.aside,
            "returned": store.returns_pool.used,
            "outbound": flows.totals.queued,
        },
        "regions": node.regions.summary(),
        "topics": node.topics.summary(),
        "counters": {
            "messages_sent": flows.totals.messages_sent,
            "messages_delivered": store.messages_delivered,
            "messages_dropped": store.messages_dropped,
            "frames_rejected": network.intake.rejected,
            "frames_relayed": network.shared.relayed.frames,
            "relay_drops": network.shared.relayed.drops,
            "clients_dropped": sessions.dropped,
        },
    }


def _interest(mailbox: Mailbox) -> tuple[bool, bool, int]:
    used = sum(account.used for account in mailbox.accounts.values())
    return mailbox.stalled, mailbox.reader is not None, used


def _mailbox(mailbox: Mailbox, sessions: Sessions) -> dict[str, Any]:
    session = sessions.get(mailbox.name)
    return {
        "name": mailbox.name,
        "attached": session is not None,
        "pid": session and session.pid,
        "messages": mailbox.messages(),
        "bytes": mailbox.held(),
        "waiting_senders": mailbox.waiting_senders,
        "stalled": mailbox.stalled,
    }


def _channel(network: Network, end: End) -> dict[str, Any]:
    provider = network.contacts.carriers[end.card].name if end.card else "memory"
    return {
        "client": end.name,
        "peer": end.peer_address,
        "state": "open" if end.introduced else "waiting",
        "provider": provider if end.introduced else None,
        "card": end.card,
        "sealed": end.sealed,
    }


def _peer(network: Network, name: str) -> dict[str, Any]:
    state, contact = network.state(name), network.contacts.get(name)
    links = contact.links if contact else {}
    default = links.get(None)
    path = default and default.path
    totals = Counter(Traffic().counts())
    for link in links.values():
        totals.update(link.traffic.counts())
        totals["queued"] += link.conversation.outgoing.queued + link.sending.in_flight
    problems = (link.problem for link in links.values() if link.problem)
    provider = path.carrier.name if path else _first_choice(network, name, state)
    return {
        "node": name,
        "state": state,
        "provider": provider,
        "via": path and path.via,
        "sealed": path.sealed if path else _would_seal(network, name, provider),
        "problem": next(problems, None),
        "cards": _cards(links.values()),
        "queued": 0,
        **totals,
    }


def _cards(links: Iterable[Link]) -> list[dict[str, Any]]:
    """Those over which a link spreads. The latest news of a card holds."""
    spreads = filter(None, (link.conversation.spread for link in links))
    by_card: dict[str, list[Rail]] = {}
    for rail in (rail for spread in spreads for rail in spread.rails):
        by_card.setdefault(rail.path.card, []).append(rail)
    return [
        {
            "card": card,
            "to": rails[0].path.where,
            "state": _card_state(rails),
            "bytes": sum(rail.carried for rail in rails),
        }
        for card, rails in by_card.items()
    ]


def _card_state(rails: list[Rail]) -> str:
    latest = max(rails, key=lambda rail: rail.failed_at if rail.failed else rail.heard_at)
    return "up" if latest.up else "down" if latest.failed else "untried"


def _would_seal(network: Network, name: str, provider: str | None) -> bool | None:
    """None for a node that has not joined, and so has not said what it wants."""
    member = network.membership.get(name)
    return None if member is None else is_sealed(network.membership.me, member, provider)


def _first_choice(network: Network, name: str, state: str | None) -> str | None:
    """The provider on which a link would open."""
    member = network.membership.get(name)
    shared = shared_providers(network.membership.me, member) if member and state in ALIVE else []
    return shared[0][0] if shared else None
