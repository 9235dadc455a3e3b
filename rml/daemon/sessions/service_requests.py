"""A client's requests about services."""

from functools import partial

from rml import address, limits
from rml.daemon.sessions.connection import Connection
from rml.daemon.sessions.group_requests import GroupRequests
from rml.daemon.sessions.reader import Reader
from rml.daemon.sessions.staging import Staging
from rml.formats.notes import Notice
from rml.protocol.links.conversation import Respond
from rml.protocol.node import Node
from rml.protocol.services.services import Finder, Offers, Watcher
from rml.protocol.shapes import Natural


class ServiceRequests(GroupRequests):
    def __init__(
        self, node: Node, reader: Reader, connection: Connection, staging: Staging
    ) -> None:
        super().__init__(node, reader, connection, staging)
        self._services = node.services
        self._finders: dict[int, Finder] = {}
        self._watchers: dict[str, Watcher] = {}

    def end_services(self, cleanly: bool) -> None:
        for parties in self._finders, self._watchers:
            while parties:
                self._services.remove(parties.popitem()[1])
        self._services.client_went(self._name, cleanly)

    def do_offer(self, respond: Respond, service: str, info: bytes) -> None:
        if len(info) > limits.OFFER_INFO:
            raise ValueError("it offered too much info")
        self._services.offer(self._name, address.check_name(service), info, partial(respond, None))

    def do_retract(self, respond: Respond, service: str) -> None:
        self._services.withdraw(self._name, service, partial(respond, None))

    def do_find(self, respond: Respond, number: Natural, service: str, at_least: Natural) -> None:
        def found(offers: Offers) -> None:
            del self._finders[number]
            respond(offers)

        if number in self._finders:
            raise ValueError("it began a search twice")
        self._finders[number] = Finder(address.check_name(service), at_least, found)
        self._services.add(self._finders[number])

    def do_unfind(self, number: Natural) -> None:
        if finder := self._finders.get(number):
            self._services.remove(finder)
            finder.found({})

    def do_services(self, respond: Respond) -> None:
        self._services.list_all(respond)

    def do_watch_service(self, service: str, serial: Natural) -> None:
        def tell(subject: str, kind: str | None) -> None:
            notice = Notice.SERVICE, service, serial, subject, kind
            self._reader.notify_after_mail(notice, lambda: False)

        if len(self._watchers) >= limits.WATCHES or service in self._watchers:
            raise ValueError("it has too many watches")
        self._watchers[service] = Watcher(address.check_name(service), tell)
        self._services.add(self._watchers[service])

    def do_unwatch_service(self, service: str) -> None:
        self._services.remove(self._watchers.pop(service))
