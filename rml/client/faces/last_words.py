"""A client that ends without `close` has no call left to raise in, so it says on standard error
what it leaves undone."""

import contextlib
import sys
import threading
from collections.abc import Iterator

from rml import errors
from rml.client.core.state import ORPHANED
from rml.client.engine import Engine
from rml.client.faces import calls


def say(engine: Engine) -> None:
    if engine.life.closed_here:
        return
    if threading.active_count() == 1:  # or another thread may be at work on it
        with contextlib.suppress(errors.Error):
            engine.advance()
    for loss in _losses(engine):
        if sys.stderr is not None:
            print(f"rml: {engine.session.address} was not closed: {loss}", file=sys.stderr)


def _losses(engine: Engine) -> Iterator[str]:
    yield from map(str, calls.untold(engine))
    if requests := engine.agenda.open_requests:
        yield f"{requests} isend or iput requests were unfinished, and may not arrive"
    where, unconfirmed = engine.sender.unconfirmed()
    if engine.life.state is ORPHANED and unconfirmed:
        yield f"its daemon has gone with up to {unconfirmed} messages, most of them to {where}"
