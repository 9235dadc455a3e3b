"""A plugin with the fixtures that need no daemon, which the sanitized tests load too."""

import pytest


@pytest.fixture(scope="session")
def torch():
    """Loaded only where a test needs it, as that takes seconds."""
    return pytest.importorskip("torch")
