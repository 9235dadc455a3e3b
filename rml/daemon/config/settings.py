"""The daemon's settings. This one table gives the flags, variables, TOML keys and help."""

import os
import re
import sys
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

from rml import limits
from rml.address import default_socket
from rml.daemon.config import values
from rml.daemon.config.interface import DEFAULT_PORT
from rml.daemon.config.values import Kind
from rml.errors import SetupError
from rml.limits import GIB, KIB, MIB
from rml.providers.request import FabricRequest

_T = TypeVar("_T")


def _setting(default: _T, kind: Kind, about: str, item: str | None = None) -> _T:
    return field(default=default, metadata={"kind": kind, "about": about, "item": item})


_OFF_BY_DEFAULT = (
    *("socket_group", "join", "address_file", "hostfile", "bootstrap"),
    *("trusted_providers", "metrics"),
)


@dataclass(frozen=True)
class Settings:
    # Who and where
    node: str | None = _setting(
        None, values.NODE, "This node's name; else the batch system's name for the host."
    )
    listen: tuple[str, int] | None = _setting(
        None,
        values.endpoint(DEFAULT_PORT),
        f"Where other nodes join: port {DEFAULT_PORT} unless given, 0 for a free one. "
        "Unset, it is the address that leads to the hosts of --join, --hostfile or the launcher, "
        "or else loopback.",
    )
    advertise: str | None = _setting(
        None, values.HOST, "The address that peers are told, if the choice is wrong."
    )
    socket: str = _setting(default_socket(), values.PATH, "The Unix socket for clients.")
    socket_group: str | None = _setting(
        None, values.word("GROUP"), "Also admit this Unix group's members, who can take any mail."
    )

    # Forming a cluster
    join: tuple[str, ...] = _setting(
        (), values.JOIN, "Any member of the cluster, or @ and a member's address file."
    )
    address_file: str | None = _setting(None, values.PATH, "Write this node's HOST:PORT here.")
    hostfile: str | None = _setting(None, values.PATH, "A list of the hosts to join and expect.")
    bootstrap: str | None = _setting(
        None, values.BOOTSTRAP, "Find the other daemons through the launcher that started them."
    )
    key_file: str | None = _setting(
        None, values.PATH, "The cluster's key; else cluster.key in ~/.config/rml, made if missing."
    )
    encrypt: bool | None = _setting(
        None,
        values.SWITCH,
        "Unset, frames are sealed except on loopback and on a provider that both ends trust. "
        "--encrypt seals those too. --no-encrypt seals none, and every node must then say so.",
    )

    # The fabric
    providers: tuple[str, ...] = _setting(
        (),
        values.PROVIDERS,
        "The libfabric providers to open, best first; else those that are safe unasked.",
        item="provider",
    )
    trusted_providers: tuple[str, ...] = _setting(
        (),
        values.PROVIDERS,
        "Providers whose network nobody else can read or write. Between nodes that both name one, "
        "frames are not sealed, and RMA is used even if its keys can be guessed.",
        item="trusted_provider",
    )
    fabric_interface: tuple[str, ...] = _setting(
        (), values.NAMES, "The interface or address of each card, if not the one listened on."
    )
    fabric_domain: tuple[str, ...] = _setting(
        (), values.NAMES, "The libfabric domain of each card, such as mlx5_0."
    )
    fabric_ports: tuple[int, int] | None = _setting(
        None, values.PORTS, "Keep the fabric's endpoints to these ports."
    )

    # Time
    peer_timeout: float = _setting(
        limits.PEER_TIMEOUT, values.seconds(0.1), "A node that is silent for this long is lost."
    )
    join_timeout: float = _setting(
        60.0, values.seconds(0.1), "How long a listed node or a launcher's rank is waited for."
    )
    drain_timeout: float = _setting(
        10.0, values.seconds(0), "How long a stopping daemon goes on delivering accepted mail."
    )
    hot_window: float = _setting(
        0.0002, values.seconds(0, 1), "How long to poll after work before sleeping; 0 for never."
    )

    # Memory
    message_limit: int = _setting(limits.MESSAGE_LIMIT, values.size(KIB), "The largest message.")
    mailbox_limit: int = _setting(
        limits.MAILBOX_LIMIT, values.size(MIB), "The mail that one mailbox holds."
    )
    daemon_limit: int = _setting(
        limits.DAEMON_LIMIT, values.size(2 * MIB), "The mail that all mailboxes hold together."
    )
    max_clients: int = _setting(4096, values.count(1, 1 << 20), "Clients attached at one time.")
    receive_buffers: int = _setting(8, values.count(4, 1024), "Receive buffers of each endpoint.")
    receive_buffer_size: int = _setting(MIB, values.size(MIB, GIB), "The size of each of them.")
    transmit_slots: int = _setting(8, values.count(1, 1024), "Peers being sent to at one time.")
    transmit_quota: int = _setting(
        MIB, values.size(KIB), "What a peer sends before it yields its slot to one that waits."
    )

    # Watching it
    metrics: tuple[str, int] | None = _setting(
        None,
        values.endpoint(limits.METRICS_PORT),
        f"Serve Prometheus metrics here, to whoever asks: port {limits.METRICS_PORT} unless given.",
    )
    log_level: str = _setting(
        "info", values.choice("debug", "info", "warning", "error"), "The least that is logged."
    )
    log_format: str = _setting("text", values.choice("text", "json"), "The form of log lines.")

    def fabric_request(self, host: str) -> FabricRequest:
        return FabricRequest(
            host,
            providers=self.providers,
            interfaces=self.fabric_interface,
            domains=self.fabric_domain,
            ports=self.fabric_ports,
            trusted=self.trusted_providers,
            receive_buffers=self.receive_buffers,
            receive_buffer_size=self.receive_buffer_size,
            transmit_slots=self.transmit_slots,
        )


@dataclass(frozen=True)
class Option:
    """One row of the table."""

    key: str
    default: Any
    kind: Kind
    about: str
    item: str | None  # another name for a list, which its flag has

    @property
    def flag(self) -> str:
        return "--" + (self.item or self.key).replace("_", "-")

    def read(self, raw: object) -> Any:
        if self._means_default(str(raw).strip().lower()):
            return self.default
        if not self.kind.many:
            return self.kind.read(raw)
        if isinstance(raw, list | tuple):
            return tuple(dict.fromkeys(item for each in raw for item in self.read(each)))
        if not isinstance(raw, str) or raw.startswith("@"):  # a path may hold spaces and commas
            return (self.kind.read(raw),)
        return tuple(self.kind.read(item) for item in re.findall(r"[^\s,]+", raw))

    def _means_default(self, word: str) -> bool:
        """Such a word never passes for a host or a path. A node may have any name."""
        if self.kind in (values.NODE, values.SWITCH) or (self.key, word) == ("bootstrap", "auto"):
            return False
        off = self.key in _OFF_BY_DEFAULT
        if word == "default" or word in (values.NOTHING if off else ()):
            return True
        if word in values.WHICHEVER and not off and (self.key, word) != ("listen", "any"):
            return True
        if self.kind.is_text and word in (*values.NOTHING, *values.WHICHEVER, *values.SOMETHING):
            everywhere = ", with 0.0.0.0 for all interfaces" * (self.key in ("listen", "metrics"))
            raise ValueError(f"give {self.kind.metavar}{everywhere}, or leave the setting out")
        return False

    def show(self, value: Any) -> list[str]:
        """The value as text: one item for each use of the flag."""
        items = value if self.kind.many else [] if value is None else [value]
        return [self.kind.show(item) for item in items]


OPTIONS = {row.name: Option(row.name, row.default, **row.metadata) for row in fields(Settings)}


def check_relations(settings: Settings, origins: dict[str, str]) -> None:
    """Refuse values that are each right but do not fit together."""

    def told(key: str) -> str:
        value = ", ".join(OPTIONS[key].show(getattr(settings, key)))
        return f"{key} = {value} ({origins[key]})"

    if settings.daemon_limit < settings.mailbox_limit:
        raise SetupError(
            f"{told('daemon_limit')} is less than {told('mailbox_limit')}",
            "raise the first or lower the second",
        )
    if settings.hot_window > settings.peer_timeout / 10:
        raise SetupError(
            f"{told('hot_window')} is over a tenth of {told('peer_timeout')}",
            "lower the first or raise the second",
        )
    if settings.metrics and settings.metrics == settings.listen and settings.metrics[1]:
        raise SetupError(f"{told('metrics')} is also {told('listen')}", "give another port")
    if len(os.fsencode(settings.socket)) > limits.SOCKET_PATH:
        raise SetupError(
            f"{told('socket')} is longer than the {limits.SOCKET_PATH} bytes that the system "
            "allows a socket's path",
            "choose a shorter one",
        )


def daemon_command(chosen: dict[str, Any]) -> list[str]:
    # -P: a file such as random.py in the user's folder must not be taken for a module.
    return [sys.executable, "-P", "-m", "rmld", *to_flags(chosen)]


def to_flags(chosen: dict[str, Any]) -> list[str]:
    """rmld's flags for settings that have been read already."""
    flags = []
    for key, value in chosen.items():
        option = OPTIONS[key]
        if option.kind is values.SWITCH and value is not None:
            flags.append(option.flag if value else f"--no-{option.flag[2:]}")
        else:
            flags += [f"{option.flag}={text}" for text in option.show(value)]
    return flags
