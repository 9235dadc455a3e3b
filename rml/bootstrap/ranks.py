"""What launchers say, in the environment, about the process that they started."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from rml import limits
from rml.errors import SetupError


class Place(NamedTuple):
    rank: int
    size: int
    job: str  # tells this launch from others at the same time; may be empty


class _Variables(NamedTuple):
    rank: str
    sizes: tuple[str, ...]
    job: tuple[str, ...]


# Innermost first: mpirun inside a Slurm job inherits Slurm's variables, and they are not its own.
_LAUNCHERS = (
    _Variables(
        "OMPI_COMM_WORLD_RANK",
        ("OMPI_COMM_WORLD_SIZE",),
        ("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"),
    ),
    _Variables("PALS_RANKID", ("PALS_NRANKS", "PMI_SIZE"), ("PALS_APID",)),
    _Variables(
        "PMI_RANK", ("PMI_SIZE",), ("FLUX_JOB_ID", "PMI_JOBID", "SLURM_JOB_ID", "PBS_JOBID")
    ),
    _Variables("FLUX_TASK_RANK", ("FLUX_JOB_SIZE",), ("FLUX_JOB_ID",)),
    _Variables(
        "SLURM_PROCID",
        ("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"),
        ("SLURM_JOB_ID", "SLURM_STEP_ID"),
    ),
)
_OF_BATCH_SYSTEMS = ("FLUX_TASK_RANK", "SLURM_PROCID")
_SLURM_SPECIAL_STEPS = 0xFFFFFFF0  # from here up: the batch script, salloc's shell
# Launchers with which there is no meeting, by a variable that each gives its ranks.
_FOREIGN = {
    "PMI_PORT": "a launcher that serves PMI on a port",
    "PMI_ID": "a launcher that serves PMI on a port",
    "ALPS_APP_PE": "aprun",
    "JSM_NAMESPACE_RANK": "jsrun",
    "MV2_COMM_WORLD_RANK": "mpirun_rsh",
    "MPIRUN_RANK": "mpirun_rsh",
    "MP_CHILD": "poe",
    "TORCHELASTIC_RUN_ID": "torchrun",
}


def find_place(env: Mapping[str, str]) -> Place | None:
    # The batch system's ranks may be those of a launcher's own helpers, or of a shell around it.
    within = any(name in env for name in ("PRTE_LAUNCHED", *_FOREIGN))
    for variables in _LAUNCHERS:
        if variables.rank in env and not (within and variables.rank in _OF_BATCH_SYSTEMS):
            return _read_place(variables, env)
    return None


def refusal(env: Mapping[str, str]) -> SetupError | None:
    """For a process that has no place, if it is one of a launcher's ranks all the same."""
    for variable, launcher in _FOREIGN.items():
        if variable in env:
            return SetupError(
                f"{variable} shows that {launcher} started this, and rml cannot meet its ranks",
                "give each PMI_RANK, PMI_SIZE and PMI_JOBID; "
                "to run without the others, give --bootstrap alone",
            )
    return None


def is_launched(env: Mapping[str, str]) -> bool:
    """Whether a launcher started this process. A Slurm batch script has a rank, yet runs alone."""
    if any(variables.rank in env for variables in _LAUNCHERS if variables.rank != "SLURM_PROCID"):
        return True
    if any(name in env for name in ("PMI_FD", "PMIX_RANK", *_FOREIGN)):
        return True
    step = env.get("SLURM_STEP_ID", "")
    return "SLURM_PROCID" in env and step.isdecimal() and int(step) < _SLURM_SPECIAL_STEPS


def without_pmi(env: Mapping[str, str]) -> dict[str, str]:
    """The environment for a child, which must not take itself for the launcher's rank."""
    return {name: value for name, value in env.items() if not name.startswith(("PMI_", "PMIX_"))}


def name_ranks(ranks: Iterable[int]) -> str:
    numbers = sorted(ranks)
    shown = ", ".join(map(str, numbers[:20]))
    more = f" and {len(numbers) - 20} more" if len(numbers) > 20 else ""
    return f"rank {shown}" if len(numbers) == 1 else f"ranks {shown}{more}"


def timed_out(timeout: float, place: Place, absent: list[int]) -> SetupError:
    """In a launcher's barrier. `absent` is empty if it does not say who is."""
    absent = absent or ([1 - place.rank] if place.size == 2 else [])
    whom = name_ranks(absent) if absent else "the other ranks (the launcher does not say which)"
    return SetupError(
        f"timed out after {timeout:g} s waiting for {whom}",
        "start every rank with the same command, or raise --join-timeout; "
        "to run without the others, give --bootstrap alone",
    )


def _read_place(variables: _Variables, env: Mapping[str, str]) -> Place:
    size_variable = next((name for name in variables.sizes if name in env), None)
    if size_variable is None:
        raise SetupError(
            f"the launcher set {variables.rank} but not the number of ranks: "
            f"export {variables.sizes[-1]}=N before launching"
        )
    rank, size = env[variables.rank].strip(), env[size_variable].strip()
    if not (rank.isdecimal() and size.isdecimal() and int(rank) < int(size) <= limits.HOSTS):
        raise SetupError(
            f"{variables.rank}={rank!r:.20} and {size_variable}={size!r:.20} are not a rank and a "
            f"size of at most {limits.HOSTS}: unset them, or start this with a launcher"
        )
    job = "-".join(env[name] for name in variables.job if name in env)
    return Place(int(rank), int(size), re.sub(r"[^\w.-]", "_", job, flags=re.ASCII)[:200])
