"""What a stopping daemon does with the mail that it has accepted."""

import logging
from collections.abc import Callable

import trio

from rml import limits
from rml.daemon.progress import Progress
from rml.errors import DeliveryError
from rml.protocol.mailboxes.directory import Mailboxes
from rml.protocol.node import Node

log = logging.getLogger(__name__)

_POLL = 0.005
_LISTED = 5


async def drain(node: Node, progress: Progress, timeout: float) -> None:
    """Takes no more, sends on what it can within `timeout`, and logs the rest."""
    office = node.office
    progress.stir()
    office.refuse_all()
    await _until(
        lambda: node.topics.settled() and all(flow.settled for flow in office.flows.values()),
        timeout,
    )
    if not node.topics.settled():
        log.warning("stopping with published messages that have not reached all their nodes")
    progress.stir()
    office.abandon_all(DeliveryError("this daemon stopped before they could be delivered"))
    await _until(node.network.quiet, limits.LINK_FAREWELL)
    _log_unreceived(node.mailboxes)


async def _until(condition: Callable[[], bool], timeout: float) -> None:
    with trio.move_on_after(timeout):
        while not condition():
            await trio.sleep(_POLL)


def _log_unreceived(mailboxes: Mailboxes) -> None:
    held = {name: each.messages() for name, each in mailboxes.items() if each.holds_mail}
    if held:
        fullest = sorted(held, key=held.__getitem__, reverse=True)[:_LISTED]
        log.warning(
            "stopping with mail that nobody received (messages: %d, mailboxes: %d): %s%s",
            sum(held.values()),
            len(held),
            ", ".join(f"{name} ({held[name]})" for name in fullest),
            ", ..." if len(held) > _LISTED else "",
        )
