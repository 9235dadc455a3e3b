"""The calls that only ask the daemon something, or that span the parts of the core."""

from collections.abc import Iterable
from typing import Any

from rml import address, errors
from rml.client.core.operation import Operation, Steps, Task
from rml.client.core.results import NodeInfo, ProviderInfo, RoundTrip
from rml.client.engine import Core
from rml.client.mail.sending import Providers
from rml.formats.notes import Command

Names = str | Iterable[str] | None


class _Flush(Task[None]):
    """A failure is told only when the caller has it: until then, the caller may be cancelled."""

    def collect(self) -> None:
        if self.error is not None:
            self.core.sender.told(self.error)
            self.core.regions.told(self.error)
            self.core.being_told.discard(self.error)
        super().collect()

    def fail(self, error: BaseException) -> None:
        if not self.finished:
            self.core.being_told.add(error)
        super().fail(error)

    def abandon(self, error: BaseException) -> None:
        super().abandon(error)
        self.core.being_told.difference_update([self.error])


def flush(core: Core, to: str | None, conduits: list[Providers] | None = None) -> Operation[None]:
    parts = None if to is None else address.split(to, core.node)
    owner = parts and "/".join(parts)

    def steps() -> Steps[None]:
        puts = core.regions.puts(owner) if conduits is None else None
        yield from core.sender.flush(parts, conduits)
        if puts is not None:
            yield from core.regions.flush(puts, owner)

    return _Flush(core, steps(), "earlier mail to reach its nodes")


def begin_closing(core: Core) -> tuple[Operation[None], bool] | None:
    """The last flush, and whether this call began it. None if the client is closed already."""
    if core.closing:
        return None if core.detached or core.last_flush is None else (core.last_flush, False)
    try:
        core.begin_closing()  # first, so that no receive takes mail which nobody will look at
        core.advance()
        core.last_flush = flush(core, None)
    except BaseException:
        core.abort()
        raise
    return core.last_flush, True


def untold(core: Core) -> list[BaseException]:
    return [*core.sender.untold(), *(put.error for put in core.regions.untold if put.error)]


def farewell(core: Core) -> Operation[None]:
    """Ends when the daemon has let go of the mailbox, which it shows by hanging up."""
    core.say_goodbye()
    hang_up = Operation[None](core)
    if core.detached:
        hang_up.finish(None)
    return hang_up


def close_timeout(core: Core, seconds: float) -> errors.CloseTimeout:
    where, unconfirmed = core.sender.unconfirmed()
    unconfirmed += len(core.regions.puts(None))
    return errors.CloseTimeout(
        f"close gave up after {seconds:g} s with up to {unconfirmed} messages or puts unconfirmed"
        + (f", most of them to {where}" if where else ""),
        where,
        unconfirmed,
    )


def trace(core: Core, node: str, providers: Providers) -> Operation[RoundTrip]:
    checked = address.check_node(node)
    query = core.query(RoundTrip._make, Command.PING, checked, providers)
    query.what = f"node {checked} to answer"
    return query


def nodes(core: Core) -> Operation[list[NodeInfo]]:
    return core.query(lambda rows: [NodeInfo(*row) for row in rows], Command.NODES)


def providers(core: Core) -> Operation[list[ProviderInfo]]:
    return core.query(lambda _: list(core.providers), Command.ECHO, False)


def status(core: Core, node: str | None) -> Operation[dict[str, Any]]:
    return core.ask(Command.STATUS, core.node if node is None else address.check_node(node))


def purge(core: Core, name: str, tag: int | None, source: str | None) -> Operation[int]:
    node, mailbox = address.split(name, core.node)
    if node != core.node:
        raise ValueError(f"cannot purge {name}: only a client on node {node} can")
    address.pattern(source, core.node)
    return core.ask(Command.PURGE, mailbox, None if tag is None else address.check_tag(tag), source)


def choose_providers(
    core: Core, provider: str | None, include: Names, exclude: Names, transport: str | None
) -> Providers:
    """The open providers that a conduit may use, or None for the default conduit."""
    if (provider, include, exclude, transport) == (None,) * 4:
        return None
    if transport not in (None, "fabric", "ethernet"):
        raise ValueError(f"bad transport {transport!r}: use 'fabric' or 'ethernet'")
    opened = [each.provider for each in core.providers]
    allowed = set(opened) - _names(core, exclude or ())
    for names in (provider, include):
        if names is not None:
            allowed &= _names(core, names)
    chosen = tuple(
        each.provider
        for each in core.providers
        if each.provider in allowed and transport in (None, each.transport)
    )
    if not chosen:
        asked = {
            "provider": provider,
            "include": include,
            "exclude": exclude,
            "transport": transport,
        }
        terms = ", ".join(f"{key}={value!r}" for key, value in asked.items() if value is not None)
        raise ValueError(f"no open provider fits {terms}; node {core.node} has {', '.join(opened)}")
    return chosen


def _names(core: Core, given: str | Iterable[str]) -> set[str]:
    names = given.split(",") if isinstance(given, str) else list(given)
    if not all(isinstance(name, str) for name in names):
        raise TypeError("a provider's name must be a str")
    chosen, opened = set(map(address.provider_name, names)), [p.provider for p in core.providers]
    if unknown := chosen - {*opened, *core.known_providers, ""}:
        raise ValueError(
            f"unknown provider {min(unknown)!r}: node {core.node} has {', '.join(opened)}"
        )
    return chosen
