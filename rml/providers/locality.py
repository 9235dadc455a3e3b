"""Which cores a card is near to, as the kernel has it."""

import re
from pathlib import Path

_CLASSES = ("infiniband", "cxi", "net")
_ENDPOINT_TYPE = re.compile(r"-(rdm|dgram|dgrm|xrc)$")  # efa and verbs add it to a device's name


def nearness(domain: str, cores: set[int]) -> float:
    """The share of `cores` that are near the domain's card: none, if it is no device on a bus."""
    for kind in _CLASSES:
        path = Path("/sys/class", kind, _ENDPOINT_TYPE.sub("", domain), "device/local_cpus")
        if path.exists():
            mask = int(path.read_text().replace(",", ""), 16)
            return sum(mask >> core & 1 for core in cores) / len(cores)
    return 0.0
