import importlib.util

import pytest


@pytest.fixture(scope="session", autouse=True)
def torch_is_installed():
    """Without importing it, which takes seconds."""
    if importlib.util.find_spec("torch") is None:
        pytest.skip("torch is not installed")
