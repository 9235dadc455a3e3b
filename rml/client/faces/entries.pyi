from typing import Any

from rml.client.core.hints import Data, Seconds
from rml.client.faces.waiter import BaseWaiter
from rml.client.mail.sending import Outlet

class WithSend:
    _waiter: BaseWaiter
    _outlet: Outlet
    def __init__(self, waiter: BaseWaiter, outlet: Outlet) -> None: ...
    def send(self, address: str, tag: int, data: Data, timeout: Seconds = None) -> None:
        """Returns once daemons hold every byte that has not been received."""
    def _send(self, address: str, tag: int, data: Data, timeout: Seconds = None) -> Any: ...

class Receiving:
    def __init__(self, waiter: BaseWaiter) -> None: ...
    def __getitem__(self, arguments: tuple[Any, ...]) -> Any: ...
