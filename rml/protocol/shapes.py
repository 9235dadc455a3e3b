"""Types for what another process has sent. msgspec checks them as it decodes."""

from typing import Annotated

import msgspec

Natural = Annotated[int, msgspec.Meta(ge=0)]
Failure = tuple[str, str, str]  # as `errors.to_wire` makes it
