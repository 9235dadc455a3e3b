"""Offering services, and finding those who do. The daemons keep the list."""

from typing import Any

from rml import address, limits
from rml.client.core import arguments
from rml.client.core.operation import Operation
from rml.client.core.session import Query, Session
from rml.formats.notes import Command

_TOO_LARGE = f"the info of an offer may take {limits.OFFER_INFO} bytes; serve the rest by a call"


class _Finding(Query):
    """The daemon holds it until there are enough."""

    def __init__(self, session: Session, service: str, at_least: int) -> None:
        super().__init__(session.agenda)
        self._session, self._service, self._at_least = session, service, at_least
        try:
            session.call(self.answered, Command.FIND, id(self), service, at_least)
        except BaseException as error:
            self.fail(error)
            raise

    def awaited(self) -> str:
        if not self._at_least:
            return "this node to learn which services there are"
        return f"{self._at_least} to offer the service {self._service}"

    def withdraw(self) -> bool:
        self._session.tell(Command.UNFIND, id(self))
        return True


def check(service: object) -> str:
    return address.check_name(service, "service name")


def offer(session: Session, service: object, info: Any) -> Operation:
    name, data = check(service), arguments.joined(info)
    if len(data) > limits.OFFER_INFO:
        raise ValueError(_TOO_LARGE)
    query = session.ask(Command.OFFER, name, data)
    query.what = f"every node to hear of the offer of {name}"
    return query


def withdraw(session: Session, service: object) -> Operation:
    query = session.ask(Command.RETRACT, check(service))
    query.what = "every node to hear that an offer is withdrawn"
    return query


def find(session: Session, service: object, at_least: object) -> Operation:
    return _Finding(session, check(service), arguments.integer(at_least, "at_least"))
