import os
import tempfile

import pytest


@pytest.fixture
def env():
    """An environment with a home and a temporary folder that the job must leave empty."""
    with tempfile.TemporaryDirectory(prefix="rml", dir="/tmp") as folder:
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("RML_", "XDG_"))}
        yield inherited | {"TMPDIR": folder, "HOME": folder, "RML_PROVIDER": "tcp"}
