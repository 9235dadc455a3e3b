"""The rmld command. It lies outside `rml`, whose `__init__` loads the client: that would be a tenth
of a daemon's memory. Programs need it loaded at import, before they fork or register exit handlers.
"""

import importlib.util
import sys


def main() -> None:
    spec = importlib.util.find_spec("rml")
    assert spec is not None, "rml is installed beside this"
    sys.modules.setdefault("rml", importlib.util.module_from_spec(spec))
    from rml import release

    release.check_python()
    from rml.daemon import main as daemon

    daemon.main()
