"""Stand-ins for opx, cxi and efa: plug-ins that libfabric loads in place of the real providers.

`python -m tests.providers.stand_ins COMMAND...` runs a command that has all three.
"""

import os
import subprocess
from pathlib import Path

NAMES = ["opx", "cxi", "efa"]
_SOURCES = sorted(Path(__file__).parent.glob("*.c"))
_FLAGS = ["-std=gnu11", "-shared", "-fPIC", "-fvisibility=hidden", "-Wall", "-Werror"]


def build(folder):
    """Returns the environment of a process that has them. All such processes share one card."""
    for name in NAMES:
        plug_in = Path(folder, f"lib{name}-fi.so")
        command = ["cc", *_FLAGS, f"-DROW={name}", *_SOURCES, "-lfabric", "-o", plug_in]
        subprocess.run(command, check=True)
    return os.environ | {
        "FI_PROVIDER_PATH": str(folder),
        "STAND_IN_FABRIC": f"rml-{os.urandom(8).hex()}",
        "FI_MR_CACHE_MAX_COUNT": "1024",  # as on a machine that has a cxi card
    }
