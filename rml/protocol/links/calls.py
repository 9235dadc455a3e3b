"""All that one daemon can say to another, and the check that a call is one of those.

Handlers change state that outlives the conversation, so a call is checked before they see it.
"""

from typing import Any, Literal

import msgpack

from rml.formats.records import Bytes
from rml.formats.shapes import checker
from rml.fragment.frame import MalformedFrame
from rml.protocol.regions import messages

_Error = tuple[str, str, str]
_Roster = tuple[int, list[str], list[int], list[str], list[int]]

# By name, the arguments. Those about a flow begin with its number.
CALLS: dict[str, Any] = {
    "open": tuple[int, str, str, int, tuple[int, int], int, list[tuple[int, int, int]]],
    "ask": tuple[int, int, int],
    "give_back": tuple[int, int],
    "sync": tuple[int],
    "close": tuple[int],
    "grant": tuple[int, int],
    "recall": tuple[int],
    "stored": tuple[int, int, int, int],
    "refused": tuple[int, _Error, int],
    "begin": tuple[int, int, int, int, bool, int],
    "offer": tuple[int, int, str, int, int],
    "whole": tuple[int, int, int, str, int, int],
    "abort": tuple[int, int],
    "allow": tuple[int, int, int],
    "seek": tuple[int, int, list[int] | None],
    "found": tuple[int, int, int, int],
    **messages.CALLS,
    "watch": tuple[int, str, str, bool],
    "unwatch": tuple[int],
    "watching": tuple[int],
    "presence": tuple[int, int | None, Literal["left", "lost"]],
    "join": tuple[int, str, int, int, str, str | None],
    "unjoin": tuple[int],
    "unfit": tuple[int, _Error],
    "departed": tuple[int, tuple[int, str, str, bool]],
    "bowed_out": tuple[int],
    "moved": tuple[()],
    "missed": tuple[()],
}

# By name, the arguments and the result.
REQUESTS: dict[str, tuple[Any, Any]] = {
    "refetch": (tuple[int, int, int], None),
    **messages.REQUESTS,
    "formed": (tuple[_Roster, tuple[int, str, str, bool] | None], bool),
    "ping": (tuple[()], None),
    "status": (tuple[()], dict),
}

ANSWER = "answer"

_UNNUMBERED = {name: checker(shape) for name, shape in CALLS.items()}
_NUMBERED = {name: checker(shape) for name, (shape, _) in REQUESTS.items()}
_NUMBERED[ANSWER] = checker(tuple[_Error | None, object])
_RESULTS = {name: checker(result) for name, (_, result) in REQUESTS.items()}


def decode(body: Bytes) -> tuple[str, int, list[Any]]:
    """A call's name, its serial number if it is a request or an answer, and its arguments."""
    try:
        name, serial, *arguments = msgpack.unpackb(body)
        fits = (_NUMBERED if serial else _UNNUMBERED)[name]
    except (ValueError, TypeError, KeyError):
        raise MalformedFrame("a call is garbled or unknown") from None
    if type(serial) is not int or not fits(arguments):
        raise MalformedFrame(f"the call {name} has wrong arguments")
    return name, serial, arguments


def check_result(request: str, result: object) -> None:
    if not _RESULTS[request](result):
        raise MalformedFrame(f"the answer to {request} has a wrong result")
