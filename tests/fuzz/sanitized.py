"""Makes sure that the sanitized copy of the package is the one in use. As a script, runs pytest."""

import sys
from pathlib import Path

import rml.fragment.codec

assert Path(rml.fragment.codec.__file__).parents[2].name == "sanitized"

if __name__ == "__main__":
    import pytest

    plugins = ["-p", "no:cacheprovider", "-p", "tests.support.fixtures"]
    sys.exit(pytest.main([*plugins, "--noconftest", *sys.argv[1:]]))
