"""A table of watches that the daemon keeps for this client."""

from itertools import count

from rml.client.core.operation import Operation
from rml.client.core.session import Session
from rml.formats.notes import Command


class Watches:
    def __init__(
        self,
        session: Session,
        prefix: str = "",
        commands: tuple[Command, Command] = (Command.WATCH, Command.UNWATCH),
    ) -> None:
        self.serials: dict[str, int] = {}  # by target; they tell a repeat from the former
        self.unanswered: dict[str, list[Operation]] = {}  # with what waits for the answer
        self._session = session
        self._prefix = prefix
        self._watch, self._unwatch = commands
        self._count = count()

    def add(self, target: str) -> None:
        serial = self.serials[target] = next(self._count)
        self.unanswered[target] = []
        self._session.tell(self._watch, self._prefix + target, serial)

    def remove(self, target: str) -> None:
        self.answer(target, self.serials[target])
        del self.serials[target]
        self._session.tell(self._unwatch, self._prefix + target)

    def answer(self, watch: str, serial: int) -> bool:
        """False if the daemon speaks of a watch that has ended."""
        target = watch.removeprefix(self._prefix)
        if self.serials.get(target) != serial:
            return False
        for operation in self.unanswered.pop(target, ()):
            operation.finish(None)
        return True
