"""The methods that only ask the daemon something, or that span the parts of the engine."""

from collections.abc import Iterable

from rml import address, errors
from rml.client.core.operation import Operation, Steps, Subject, Task
from rml.client.core.session import Session
from rml.client.engine import Engine
from rml.client.mail.destination import Providers
from rml.formats.notes import Command

Names = str | Iterable[str] | None


class _Flush(Task):
    """A failure is told only when the caller has it: until then, the caller may be cancelled."""

    def __init__(self, engine: Engine, steps: Steps[None]) -> None:
        self._keepers = engine.sender, engine.transfers.failures, engine.channels
        super().__init__(engine.agenda, steps, "earlier mail to reach its nodes")

    def subject(self) -> Subject:
        return "flush", None, None

    def collect(self) -> None:
        if self.error is not None:
            for keeper in self._keepers:
                keeper.told(self.error)
            self.agenda.being_told.discard(self.error)
        super().collect()

    def fail(self, error: BaseException) -> None:
        if not self.finished:
            self.agenda.being_told.add(error)
        super().fail(error)

    def abandon(self, error: BaseException) -> None:
        super().abandon(error)
        self.agenda.being_told.difference_update([self.error])


def flush(
    engine: Engine, to: str | None, conduits: list[Providers] | None, closing: bool = False
) -> Operation:
    parts = None if to is None else address.split(to, engine.session.node)
    owner = parts and "/".join(parts)

    def steps() -> Steps[None]:
        puts = engine.transfers.puts(owner)
        try:
            yield from engine.sender.flush(parts, conduits)
            if conduits is None:
                yield from puts
                yield from engine.transfers.failures.flush(owner)
        except errors.Error:
            if closing:  # which drops whatever is still under way
                yield from puts
                yield from engine.channels.drain()
            raise
        if closing:
            yield from engine.channels.flush()

    return _Flush(engine, steps())


class Closing:
    """The steps of `close`, between which its caller waits."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._first = not engine.life.closed_here()
        if self._first:
            try:
                engine.begin_closing()  # first, so that no receive takes mail that nobody will see
                engine.advance()
                engine.last_flush = flush(engine, None, None, True)
            except BaseException:
                engine.abort()
                raise
        # None if the client is closed already.
        self.flush = engine.last_flush if self._first or engine.life.state.attached else None

    def report(self, seconds: float) -> None:
        """No later call can tell of a failure, so the one that is raised names the others."""
        assert self.flush is not None
        engine, shielded = self._engine, self._engine.session.shielded
        try:
            if not self.flush.finished:
                raise shielded(_close_timeout, engine, seconds)
            self.flush.collect()
        except errors.Error as error:
            if not hasattr(error, "__notes__"):  # two closes raise the same one
                for other in untold(engine):
                    error.add_note(shielded(str, other))
            raise

    def farewell(self) -> Operation | None:
        """What to wait for before `abort`. A second, hastier close must not end the first."""
        if self.flush is None or not (self._first or self.flush.finished):
            return None
        try:
            return self._engine.farewell()
        except BaseException:
            self._engine.abort()
            raise


def untold(engine: Engine) -> list[BaseException]:
    puts = engine.transfers.failures.untold
    return [
        *engine.sender.failures,
        *(failure.error for failure in puts),
        *engine.channels.untold(),
    ]


def _close_timeout(engine: Engine, seconds: float) -> errors.CloseTimeout:
    where, unconfirmed = engine.sender.unconfirmed()
    unconfirmed += len(engine.transfers.puts(None)) + engine.channels.unconfirmed()
    return errors.CloseTimeout(
        f"close gave up after {seconds:g} s with up to {unconfirmed} messages or puts unconfirmed"
        + (f", most of them to {where}" if where else ""),
        where,
        unconfirmed,
    )


def ping(session: Session, node: str, providers: Providers) -> Operation:
    checked = address.check_node(node)
    query = session.ask(Command.PING, checked, providers)
    query.what = f"node {checked} to answer"
    return query


def status(session: Session, node: str | None) -> Operation:
    return session.ask(Command.STATUS, session.node if node is None else address.check_node(node))


def waits(session: Session, node: str | None) -> Operation:
    return session.ask(Command.WAITS, session.node if node is None else address.check_node(node))


def peek(session: Session, name: str) -> Operation:
    return session.ask(Command.PEEK, *address.split(name, session.node))


def purge(session: Session, name: str, tag: int | None, source: str | None) -> Operation:
    node, mailbox = address.split(name, session.node)
    if node != session.node:
        raise ValueError(f"cannot purge {name}: only a client on node {node} can")
    address.pattern(source, session.node)
    return session.ask(
        Command.PURGE, mailbox, None if tag is None else address.check_tag(tag), source
    )


def choose_providers(
    session: Session, provider: str | None, include: Names, exclude: Names, transport: str | None
) -> Providers:
    """The open providers that a conduit may use, or None for the default conduit."""
    asked = {"provider": provider, "include": include, "exclude": exclude, "transport": transport}
    terms = [f"{key}={value!r}" for key, value in asked.items() if value is not None]
    if not terms:
        return None
    if transport not in (None, "fabric", "ethernet"):
        raise ValueError(f"bad transport {transport!r}: use 'fabric' or 'ethernet'")
    opened = [each.name for each in session.providers if transport in (None, each.transport)]
    allowed = set(opened) - _names(session, exclude or ())
    for names in (provider, include):
        if names is not None:
            allowed &= _names(session, names)
    if not allowed:
        raise ValueError(f"no open provider fits {', '.join(terms)}; {_on_offer(session)}")
    return tuple(name for name in opened if name in allowed)


def _names(session: Session, given: str | Iterable[str]) -> set[str]:
    names = given.split(",") if isinstance(given, str) else list(given)
    if not all(isinstance(name, str) for name in names):
        raise TypeError("a provider's name must be a str")
    chosen = set(map(address.provider_name, names))
    if unknown := chosen - {*session.providers, *session.known_providers, ""}:
        raise ValueError(f"unknown provider {min(unknown)!r}: {_on_offer(session)}")
    return chosen


def _on_offer(session: Session) -> str:
    return f"node {session.node} has {', '.join(session.providers)}"
