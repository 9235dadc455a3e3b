"""A client that ends without `close` has no call left to raise in, so it says on standard error
what it leaves undone."""

import sys
from collections.abc import Iterator

from rml.client.core.state import ORPHANED
from rml.client.engine import Engine
from rml.client.faces import queries


def say(engine: Engine) -> None:
    if engine.life.closed_here():
        return
    engine.advance()
    for loss in engine.session.shielded(lambda: list(_losses(engine))):
        if sys.stderr is not None:
            line = f"rml: {engine.session.address} was not closed: {loss}\n"
            try:
                sys.stderr.write(line)
            except (OSError, ValueError):  # it is closed
                return


def _losses(engine: Engine) -> Iterator[str]:
    yield from map(str, queries.untold(engine))
    if requests := engine.agenda.open_requests:
        yield f"{requests} isend or iput requests were unfinished, and may not arrive"
    where, unconfirmed = engine.sender.unconfirmed()
    if engine.life.state is ORPHANED and unconfirmed:
        yield f"its daemon has gone with up to {unconfirmed} messages, most of them to {where}"
