"""Everything that rml raises, apart from ValueError and TypeError for a wrong argument."""


class Error(Exception):
    """The base of rml's errors."""


class Timeout(Error, TimeoutError):
    """A call's time ran out. A receive has lost nothing; a send has delivered nothing."""

    missing: "list[int] | tuple[()]" = ()  # of a collective: the ranks known not to have come
    sent = False  # of a sendrecv: only its receive is left to do


class DeliveryError(Error, ConnectionError):
    """Mail for `address` did not get through. The `unconfirmed` messages may have arrived."""

    started = True  # of a call: False only if no server has taken it, or ever will

    def __init__(self, text: str = "", address: str = "", unconfirmed: int = 0) -> None:
        super().__init__(text)
        self.address = address
        self.unconfirmed = unconfirmed


class PeerLost(DeliveryError):
    """The node, or the watched client, has gone."""


class NoSuchAddress(DeliveryError):
    """Nobody has heard of the node, or the generated name has ended."""


class CloseTimeout(DeliveryError, Timeout):
    """`close` ran out of time with mail unconfirmed. Accepted mail still travels."""


class DaemonUnavailable(Error, ConnectionError):
    """This node's daemon is not there, has gone, or has refused the client."""


class Closed(Error):
    """The client is closed."""


class Cancelled(Error):
    """The request was cancelled."""


class NameInUse(Error):
    """Another client is attached to that name."""


class AccessDenied(Error):
    """A region's key is wrong or withdrawn, or the access was not granted."""


class Mismatch(Error):
    """Members of a group made different collective calls. The group is broken."""


class RemoteError(Error):
    """A server has failed a call. Its exception's class is named in `type`."""

    def __init__(self, text: str = "", type: str = "", traceback: str = "") -> None:
        super().__init__(text)
        self.type = type
        self.traceback = traceback


class SetupError(Error):
    """The daemon or a job cannot start. The text is one line: the cause, then any remedy."""

    def __init__(self, cause: str, remedy: str | None = None) -> None:
        super().__init__(f"{cause}: {remedy}" if remedy else cause)
        self.cause = cause
        self.remedy = remedy


_BY_NAME: dict[str, type[Exception]] = {
    kind.__name__: kind
    for kind in (
        *(Error, DeliveryError, PeerLost, NoSuchAddress, DaemonUnavailable),
        *(NameInUse, AccessDenied, Mismatch, ValueError),
    )
}


def to_wire(error: Exception) -> list[str]:
    """An error as it travels between processes."""
    return [type(error).__name__, str(error), getattr(error, "address", "")]


def from_wire(fields: "list[str] | tuple[str, str, str]") -> Exception:
    name, text, address = fields
    kind = _BY_NAME.get(name, Error)
    return kind(text, address) if issubclass(kind, DeliveryError) else kind(text)
