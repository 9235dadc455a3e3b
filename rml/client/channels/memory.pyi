import _socket

from rml.client.channels.poller import Poller
from rml.client.channels.wire import Wire
from rml.ipc._native import Mapping

SIZE: int  # of the shared memory

class MemoryWire(Wire):
    def __init__(
        self,
        poller: Poller,
        socket: _socket.socket,
        mapping: Mapping,
        hosts: bool,
        single_copy: bool,
    ) -> None: ...
