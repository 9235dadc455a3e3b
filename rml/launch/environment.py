"""What a copy finds in its environment."""

import importlib.util
import os

from rml.bootstrap import guards
from rml.bootstrap.ranks import without_pmi
from rml.launch.plan import Plan, Slot

# From a job around this one. With torchrun's, copy 0 would leave the store to an agent.
_NOT_INHERITED = ("RML_RESTART", "TORCHELASTIC_")


def environment(plan: Plan, slot: Slot, restart: int) -> dict[str, str]:
    inherited = {
        name: value
        for name, value in without_pmi(os.environ).items()
        if not name.startswith(_NOT_INHERITED)
    }
    place = {"RANK": slot.rank, "WORLD_SIZE": plan.size, "LOCAL_RANK": slot.local_rank}
    own = {
        **{f"RML_{name}": value for name, value in place.items()},
        "RML_WORLD": plan.world,
        "RML_RUN_NODE": plan.daemons[0].node,
        "RML_SOCKET": os.path.abspath(slot.daemon.socket),
        **place,
        "LOCAL_WORLD_SIZE": slot.local_size,
        "MASTER_ADDR": plan.master[0],
        "MASTER_PORT": plan.master[1],
    }
    # Only if it is installed, as the guard would make it seem so.
    if plan.size > 1 and importlib.util.find_spec("mpi4py"):
        paths = *guards.__path__, inherited.get("PYTHONPATH")
        own["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    if restart:
        own["RML_RESTART"] = restart
    return {"PYTHONUNBUFFERED": "1"} | inherited | {name: str(value) for name, value in own.items()}
