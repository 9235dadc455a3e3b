"""A client that ends without `close` has no call left to raise in, so it says on standard error
what it leaves undone."""

import contextlib
import sys
import threading
from collections.abc import Iterator

from rml import errors
from rml.client.engine import Core
from rml.client.faces import calls


def say(core: Core) -> None:
    if core.closing:
        return
    if threading.active_count() == 1:  # or another thread may be at work on it
        with contextlib.suppress(errors.Error):
            core.advance()
    for loss in _losses(core):
        if sys.stderr is not None:
            print(f"rml: {core.node}/{core.name} was not closed: {loss}", file=sys.stderr)


def _losses(core: Core) -> Iterator[str]:
    yield from map(str, calls.untold(core))
    if core.open_requests:
        yield f"{core.open_requests} isend or iput requests were unfinished, and may not arrive"
    where, unconfirmed = core.sender.unconfirmed()
    if core.daemon_vanished and unconfirmed:
        yield f"its daemon has gone with up to {unconfirmed} messages, most of them to {where}"
