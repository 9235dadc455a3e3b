"""What the daemon asks of the fabric. Importing this does not load libfabric."""

import errno
import fcntl
import ipaddress
import socket
import struct
from dataclasses import dataclass
from pathlib import Path

from rml.address import provider_name
from rml.errors import SetupError
from rml.limits import MIB

_SIOCGIFADDR = 0x8915


@dataclass(frozen=True)
class FabricRequest:
    host: str
    providers: tuple[str, ...] = ()
    interface: str | None = None  # an address or an interface's name; it overrides `host`
    domain: str | None = None
    ports: tuple[int, int] | None = None  # first and last
    trusted: tuple[str, ...] = ()
    receive_buffers: int = 8
    receive_buffer_size: int = MIB
    transmit_slots: int = 8

    def trusts(self, provider: str) -> bool:
        return provider in map(provider_name, self.trusted)

    def source_address(self) -> str:
        """The numeric address that endpoints are to be opened on."""
        wanted = self.interface or self.host
        names = [name for _, name in socket.if_nameindex()]
        if self.interface in names:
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


def interface_of(address: str) -> str | None:
    names = (name for _, name in socket.if_nameindex())
    return next((n for n in names if address in _ipv4_addresses(n) + _ipv6_addresses(n)), None)


def _address_of_interface(name: str, *, prefer_ipv6: bool) -> str:
    ipv4, ipv6 = _ipv4_addresses(name), _ipv6_addresses(name)
    addresses = ipv6 + ipv4 if prefer_ipv6 else ipv4 + ipv6
    if not addresses:
        raise SetupError(
            f"interface {name} has no address", "give it one, or change --fabric-interface"
        )
    return addresses[0]


def _ipv4_addresses(name: str) -> list[str]:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        try:
            reply = fcntl.ioctl(handle, _SIOCGIFADDR, struct.pack("40s", name.encode()))
        except OSError as error:
            if error.errno == errno.EADDRNOTAVAIL:
                return []
            raise
    return [socket.inet_ntoa(reply[20:24])]


def _ipv6_addresses(name: str) -> list[str]:
    table = Path("/proc/net/if_inet6")
    rows = [line.split() for line in table.read_text().splitlines()] if table.exists() else []
    addresses = [ipaddress.IPv6Address(int(row[0], 16)) for row in rows if row[-1] == name]
    return [str(address) for address in addresses if not address.is_link_local]
