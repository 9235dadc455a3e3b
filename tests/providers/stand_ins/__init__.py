"""Stand-ins for opx, cxi and efa: plug-ins that libfabric loads in place of the real providers.

`python -m tests.providers.stand_ins COMMAND...` runs a command that has all three.
"""

import os
from pathlib import Path

from tests.support.compiling import build_library

NAMES = ["opx", "cxi", "efa"]
_SOURCES = sorted(Path(__file__).parent.glob("*.c"))
_FLAGS = ["-std=gnu11", "-fvisibility=hidden", "-Wall", "-Werror"]


def build(folder):
    """Returns the environment of a process that has them. All such processes share one card."""
    for name in NAMES:
        plug_in = Path(folder, f"lib{name}-fi.so")
        build_library(plug_in, *_FLAGS, f"-DROW={name}", *_SOURCES, "-lfabric")
    return os.environ | {
        "FI_PROVIDER_PATH": str(folder),
        "STAND_IN_FABRIC": f"rml-{os.urandom(8).hex()}",
        "FI_MR_CACHE_MAX_COUNT": "1024",  # as on a machine that has a cxi card
    }
