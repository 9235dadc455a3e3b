"""What `status` reports of the protocol's state."""

import dataclasses
import heapq
from collections import Counter
from typing import Any

from rml.daemon.sessions.clients import Clients
from rml.limits import METRICS_MAILBOXES
from rml.protocol.links.link import Traffic
from rml.protocol.links.network import ALIVE, Network
from rml.protocol.mailboxes.mailbox import Mailbox
from rml.protocol.membership.sealing import is_sealed
from rml.protocol.node import Node

LISTED_MAILBOXES = 1000


def report(node: Node, clients: Clients) -> dict[str, Any]:
    network, office = node.network, node.office
    membership = network.membership
    office.pool.refresh()
    fullest = set(heapq.nlargest(METRICS_MAILBOXES, office.mailboxes.values(), key=Mailbox.held))
    listed = heapq.nlargest(
        LISTED_MAILBOXES,
        office.mailboxes.values(),
        key=lambda box: (box in fullest, _interest(box)),
    )
    return {
        "node": network.name,
        "incarnation": membership.me.incarnation,
        "address": membership.me.where,
        "encrypt": membership.me.encrypt,
        "root": membership.root(),
        "parent": membership.parent(),
        "clients": len(clients.sessions),
        "peers": [
            _peer(network, name) for name in sorted(membership.states()) if name != network.name
        ],
        "mailboxes": [
            _mailbox(mailbox, clients) for mailbox in sorted(listed, key=lambda each: each.name)
        ],
        "mailbox_count": len(office.mailboxes),
        "memory": {
            "mail": office.pool.used,
            "mail_limit": office.pool.limit,
            "unattended": office.pool.unattended,
            "unattended_limit": office.pool.unattended_limit,
            "aside": office.pool.aside,
            "returned": office.returns_pool.used,
            "outbound": office.outbound,
        },
        "regions": node.regions.summary(),
        "counters": {
            "messages_sent": office.messages_sent,
            "messages_delivered": office.messages_delivered,
            "messages_dropped": office.messages_dropped,
            "frames_rejected": network.frames_rejected,
            "frames_relayed": network.relay.frames,
            "relay_drops": network.relay.drops,
            "clients_dropped": clients.dropped,
        },
    }


def _interest(mailbox: Mailbox) -> tuple[bool, bool, int]:
    used = sum(account.used for account in mailbox.accounts.values())
    return mailbox.stalled, mailbox.reader is not None, used


def _mailbox(mailbox: Mailbox, clients: Clients) -> dict[str, Any]:
    session = clients.sessions.get(mailbox.name)
    return {
        "name": mailbox.name,
        "attached": session is not None,
        "pid": session and session.pid,
        "messages": mailbox.messages(),
        "bytes": mailbox.held(),
        "waiting_senders": mailbox.waiting_senders,
        "stalled": mailbox.stalled,
    }


def _peer(network: Network, name: str) -> dict[str, Any]:
    state, contact = network.state(name), network.contacts.get(name)
    links = contact.links if contact else {}
    default = links.get(None)
    path = default and default.path
    totals = Counter(dataclasses.asdict(Traffic()))
    bulk = Counter(contact.bulk_bytes if contact else {})
    for link in links.values():
        totals.update(dataclasses.asdict(link.traffic))
        totals["queued"] += link.conversation.outgoing.queued + link.sending.in_flight
        bulk.update(link.conversation.bulk_bytes)
    problems = (link.pathfinder.problem for link in links.values() if link.pathfinder.problem)
    provider = path.carrier.name if path else _first_choice(network, name, state)
    return {
        "node": name,
        "state": state,
        "provider": provider,
        "via": path and path.via,
        "sealed": path.sealed if path else _would_seal(network, name, provider),
        "problem": next(problems, None),
        "queued": 0,
        **totals,
        "rma_bytes": bulk["rma"],
        "message_bytes": bulk["messages"],
    }


def _would_seal(network: Network, name: str, provider: str | None) -> bool | None:
    """None for a node that has not joined, and so has not said what it wants."""
    member = network.membership.get(name)
    return None if member is None else is_sealed(network.membership.me, member, provider)


def _first_choice(network: Network, name: str, state: str | None) -> str | None:
    """The provider on which a link would open."""
    member = network.membership.get(name)
    shared = network.shared_providers(member) if member and state in ALIVE else []
    return shared[0].provider if shared else None
