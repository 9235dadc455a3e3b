"""Failed transfers, kept until a request or a flush has told of them and they can do no harm."""

from rml import errors, limits
from rml.client.core.operation import Operation, Steps, unattached
from rml.client.core.session import Session
from rml.formats.notes import Command

_MORE = "{} more puts to node {} failed; the first: {}"


class Failure:
    """Of one put; or with no owner, of those to one node that there was no room to keep."""

    def __init__(self, node: str, owner: str | None, error: BaseException) -> None:
        self.node = node
        self.owner = owner
        self.error = error
        self.puts = 0
        self._why = error.args[0] if error.args else type(error).__name__

    def add(self, puts: int, session: Session) -> None:
        self.puts += puts
        if self.owner is None:
            self.error.args = (session.shielded(_MORE.format, self.puts, self.node, self._why),)


class _Doubt:
    """Something that failed on its way to one node may yet touch memory."""

    query: Operation | None = None
    error: BaseException | None = None  # why the last flush could not make sure
    told = False


class Failures:
    def __init__(self, session: Session) -> None:
        self.untold: dict[Failure, None] = {}  # nobody has looked at their requests
        self._session = session
        self._more: dict[str, Failure] = {}  # by node
        self._doubts: dict[str, _Doubt] = {}  # likewise

    def note(self, node: str, owner: str, error: BaseException) -> Failure:
        if len(self.untold) < limits.TRANSFERS:
            failure = Failure(node, owner, error)
        elif node in self._more:
            failure = self._more[node]
        else:
            failure = self._more[node] = Failure(node, None, unattached(error))
        failure.add(1, self._session)
        self._session.agenda.untold += failure not in self.untold
        self.untold[failure] = None
        return failure

    def forget(self, failure: Failure) -> None:
        """One of its puts has raised."""
        if failure in self.untold:
            failure.add(-1, self._session)
            if not failure.puts:
                self._remove(failure)

    def _remove(self, failure: Failure) -> None:
        del self.untold[failure]
        self._session.agenda.untold -= 1
        if failure.owner is None:
            del self._more[failure.node]

    def doubt(self, node: str) -> None:
        self._doubts[node] = _Doubt()

    def flush(self, owner: str | None) -> Steps[None]:
        node = owner and owner.partition("/")[0]
        doubts = yield from self._settle(node)
        for failed in self.untold:
            meant = node in (None, failed.node) and failed.owner in (None, owner or failed.owner)
            if meant and failed.error not in self._session.agenda.being_told:
                raise failed.error
        # A node may never come back. So only a flush that names it goes on raising for it, and
        # `close` does not begin to: the failure itself has been told.
        for doubt in doubts:
            if doubt.error and (node or not (doubt.told or self._session.life.closed_here())):
                raise doubt.error

    def _settle(self, only: str | None) -> Steps[list[_Doubt]]:
        """Waits until what has failed can touch no memory. Gives the doubts that remain."""
        asked = []
        for node, doubt in self._doubts.items():
            if only in (None, node):
                if doubt.query is None or doubt.query.error:
                    doubt.query = self._session.ask(Command.FENCE, node)
                asked.append((node, doubt, doubt.query))
        for node, doubt, query in asked:
            yield query
            doubt.error = query.error
            if query.error is None and self._doubts.get(node) is doubt:
                del self._doubts[node]
        return [doubt for _, doubt, _ in asked if doubt.error]

    def told(self, error: BaseException) -> None:
        told = [failed for failed in self.untold if failed.error is error]
        for failed in told:
            self._remove(failed)
        nodes = {failed.node for failed in told}
        for node, doubt in self._doubts.items():
            if doubt.error is error or (node in nodes and isinstance(error, errors.DeliveryError)):
                doubt.told = doubt.error is not None
