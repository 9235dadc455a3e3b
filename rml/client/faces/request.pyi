from typing import Any

from rml.client.core.operation import Operation

class Holder:
    _client: object
    _waiter: Any
    _operation: Operation

class Taken:
    _client: Any
    _message: Any
    _answered: bool
    source: str
