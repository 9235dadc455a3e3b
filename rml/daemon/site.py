"""Where this daemon can be reached: its control port and its fabric endpoints."""

import contextlib
import ipaddress
import logging
import socket
from collections.abc import Sequence

from rml.address import format_host_port
from rml.bootstrap import address_file
from rml.daemon.config import interface
from rml.daemon.config.settings import Settings
from rml.errors import SetupError
from rml.protocol.membership.member import Advert
from rml.providers.discovery import open_endpoints
from rml.providers.endpoint import Endpoint
from rml.providers.quirks import quirks_of

log = logging.getLogger(__name__)


class Site:
    def __init__(
        self, settings: Settings, listener: socket.socket, choice: interface.Choice
    ) -> None:
        self.listener = listener
        self.guessed = choice.guessed
        self._settings = settings
        self._opened = contextlib.ExitStack()
        self._open(choice.address)

    @property
    def control(self) -> tuple[str, int]:
        return self.host, self.listener.getsockname()[1]

    def adverts(self) -> list[Advert]:
        return [
            Advert(
                each.name,
                each.scope,
                each.address,
                each.where,
                loopback=self._on_loopback(each),
                trusted=each.trusted,
            )
            for each in self.endpoints
        ]

    def _on_loopback(self, endpoint: Endpoint) -> bool:
        if endpoint.scope in ("ipv4", "ipv6"):
            host, _ = interface.parse_host_port(endpoint.where, 0)
            return ipaddress.ip_address(host).is_loopback
        # A card without IP addresses reaches other machines, wherever the daemon listens.
        return quirks_of(endpoint.name).one_host and ipaddress.ip_address(self.host).is_loopback

    def move(self, host: str) -> None:
        """Opens the endpoints anew on another of this machine's addresses, if they can be."""
        self.close()  # first, because --fabric-ports may leave no port to spare
        try:
            self._open(host)
        except SetupError as error:
            log.warning("staying at %s: %s", self.host, error)
            self._open(self.host)

    def close(self) -> None:
        self._opened.close()

    def _open(self, host: str) -> None:
        request = self._settings.fabric_request(host)
        self.endpoints: Sequence[Endpoint] = [
            self._opened.enter_context(each) for each in open_endpoints(request)
        ]
        self.host: str = host

    def publish(self, ident: bytes) -> None:
        path = self._settings.address_file
        if path is None:
            return
        try:
            address_file.write(path, format_host_port(*self.control), address_file.life_name(ident))
        except OSError as error:
            raise SetupError(
                f"cannot write {path}: {error.strerror}; give --address-file another path"
            ) from None
