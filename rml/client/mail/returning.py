"""Handing back to the daemon the mail of which an ending client has the only copy."""

import contextlib
import os
import socket
from typing import TYPE_CHECKING

from rml.client.mail.matching import Mail
from rml.formats import returns
from rml.formats.notes import Command
from rml.formats.records import Bytes
from rml.ipc import handshake, segment

if TYPE_CHECKING:
    from rml.client.engine import Core


def owed(core: "Core") -> list[returns.Return]:
    """Once no receive is under way."""
    receiver = core.receiver
    whole = [_return(mail, True, mail.data) for mail in receiver.only_copies.values()]
    return whole + [
        _return(stream.mail, False, stream.own.getbuffer())
        for stream in receiver.streams.begun.values()
        if stream.own is not None and stream.copied and stream.lane is receiver.mail
    ]


def _return(mail: Mail, whole: bool, data: Bytes) -> returns.Return:
    message = mail.message
    return returns.Return(mail.number, message.source, message.tag, message.missed, whole, data)


def hand_back(core: "Core") -> None:
    """If this fails, the daemon tells of the loss: in its log, or to a stream's sender."""
    if not (mail := owed(core)):
        return
    parts = [part for each in mail for part in each.encode()]
    size = sum(map(len, parts))
    with contextlib.suppress(OSError), open(segment.create("rml:returns", size), "wb") as file:
        file.writelines(parts)
        file.flush()
        socket.send_fds(core.connection, [handshake.DESCRIPTOR], [file.fileno()])
        core.tell(Command.HAND_BACK, os.fstat(file.fileno()).st_ino, size)
