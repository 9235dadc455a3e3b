"""What the daemon asks of the fabric. Importing this does not load libfabric."""

import ipaddress
import socket
from collections.abc import Iterator
from dataclasses import dataclass

from rml.address import provider_name
from rml.errors import SetupError
from rml.limits import MIB


@dataclass(frozen=True)
class FabricRequest:
    host: str
    providers: tuple[str, ...] = ()
    interfaces: tuple[str, ...] = ()  # addresses or interfaces' names; they override `host`
    domains: tuple[str, ...] = ()
    ports: tuple[int, int] | None = None  # first and last
    trusted: tuple[str, ...] = ()
    receive_buffers: int = 8
    receive_buffer_size: int = MIB
    transmit_slots: int = 8

    def trusts(self, provider: str) -> bool:
        return provider in map(provider_name, self.trusted)

    def source_addresses(self) -> list[str]:
        """The numeric addresses that endpoints are to be opened on."""
        return list(dict.fromkeys(map(self._address, self.interfaces or [self.host])))

    def _address(self, wanted: str) -> str:
        names = [name for _, name in socket.if_nameindex()]
        if self.interfaces and wanted in names:
            return _address_of_interface(wanted, prefer_ipv6=":" in self.host)
        try:
            found = socket.getaddrinfo(wanted.strip("[]"), None, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError):
            raise SetupError(
                f"{wanted!r} is neither an address nor an interface of this machine",
                f"set --fabric-interface to one of {', '.join(names)}",
            ) from None
        family, _, _, _, address = found[0]
        if ipaddress.ip_address(address[0]).is_unspecified:
            raise SetupError(
                f"the fabric cannot be opened on {wanted}", "give --fabric-interface one address"
            )
        try:
            with socket.socket(family) as trial:
                trial.bind(address)
        except OSError as error:
            raise SetupError(
                f"cannot open the fabric on {wanted} ({error.strerror})",
                f"set --fabric-interface to one of {', '.join(names)}",
            ) from None
        return str(address[0])


def interfaces(*, running: bool = False) -> Iterator[tuple[str, str]]:
    """Each address of each interface; with `running`, of those that have a link just now."""
    import psutil  # a daemon that is given its address never needs it

    status = psutil.net_if_stats() if running else {}
    for device, addresses in psutil.net_if_addrs().items():
        if device not in status or status[device].isup:
            for each in addresses:
                if each.family in (socket.AF_INET, socket.AF_INET6):
                    yield device, each.address


def interface_of(address: str) -> str | None:
    return next((device for device, own in interfaces() if own == address), None)


def _address_of_interface(name: str, *, prefer_ipv6: bool) -> str:
    # An address with a scope is link-local.
    addresses = [own for device, own in interfaces() if device == name and "%" not in own]
    if not addresses:
        raise SetupError(
            f"interface {name} has no address", "give it one, or change --fabric-interface"
        )
    return min(addresses, key=lambda address: (":" in address) != prefer_ipv6)
