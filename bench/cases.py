"""Every comparison, with its goals."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from bench import contenders, pairs
from bench.contenders import Contender
from bench.goals import Goal, at_most, no_cliff, ratio
from rml import limits
from rml.limits import KIB, MIB


class Case(NamedTuple):
    title: str
    contenders: dict[str, Contender]
    goals: Sequence[Goal] = ()


RML, INTO, SEALED = "rml", "rml recv_into", "rml sealed"
DIRECT, RELAYED, MPI = "pyzmq direct", "pyzmq relayed", "mpi4py"
PAIRS = {
    RML: pairs.rml(),
    INTO: pairs.rml(into=True),
    SEALED: pairs.rml(sealed=True),
    "rml trio": pairs.rml("async_links:rml_trio"),
    "rml asyncio": pairs.rml("async_links:rml_asyncio"),
    "rml one node": pairs.rml(nodes=1),
    DIRECT: pairs.zmq_direct,
    RELAYED: pairs.zmq_relayed(),
    "pyzmq ipc": pairs.zmq_ipc,
    "zmq.asyncio relayed": pairs.zmq_relayed("async_links:zmq_asyncio"),
    "NATS": pairs.nats,
    MPI: pairs.mpi,
    "fi_pingpong": pairs.fi_pingpong,
}
EVERYONE = [RML, SEALED, DIRECT, RELAYED, "NATS", MPI]

# Where the way of moving a message changes, the sweep has a size on either side.
SEAMS = (limits.EAGER_LIMIT, limits.FRAME_PAYLOAD, limits.PIECE)
SWEEP = sorted(
    {0, 16, 64, 256, KIB, 4 * KIB, *(1 << power for power in range(14, 23))}
    | {16 * MIB, 64 * MIB, 256 * MIB}
    | {seam + step for seam in SEAMS for step in (-seam // 16, seam // 16)}
)


def among(names: Sequence[str], kind: str, *sizes: int, **job: Any) -> dict[str, Contender]:
    return {name: contenders.exchange(PAIRS[name], kind, sizes, **job) for name in names}


def sealing_columns(name: str) -> dict[str, tuple[Contender, str]]:
    pair, sealed = PAIRS[name], name == SEALED
    return {
        "round trip us": (contenders.exchange(pair, "latency", [64]), "median us"),
        "M messages/s": (contenders.exchange(pair, "rate", [64]), "M messages/s"),
        "send GB/s": (contenders.exchange(pair, "bandwidth", [MIB]), "GB/s"),
        "put GB/s": (contenders.transfers(MIB, 8, sealed=sealed), "GB/s"),
        "get GB/s": (contenders.transfers(MIB, 8, get=True, sealed=sealed), "GB/s"),
    }


ONE_PAIR = [*among([RML], "latency", 64).values(), *among([RML], "rate", 64).values()]

CASES = {
    "latency": Case(
        "64 B round trip between two nodes",
        among([*EVERYONE, "fi_pingpong"], "latency", 64),
        [
            ratio("median us", RML, RELAYED, "<=", 0.25),
            ratio("median us", RML, DIRECT, "<=", 0.8),
            ratio("p99 us", RML, RELAYED, "<=", 0.5),
            ratio("median us", RML, MPI),
            ratio("median us", SEALED, RML),
        ],
    ),
    "rate": Case(
        "64 B messages, one way",
        among(EVERYONE, "rate", 64),
        [
            ratio("M messages/s", RML, DIRECT, ">=", 3),
            ratio("M messages/s", RML, RELAYED, ">=", 1.5),
            ratio("M messages/s", SEALED, RML),
        ],
    ),
    "bandwidth": Case(
        "1 MiB messages, one way",
        among([*EVERYONE, INTO], "bandwidth", MIB),
        [
            ratio("GB/s", RML, DIRECT, ">=", 0.9),
            ratio("GB/s", RML, RELAYED, ">=", 2.5),
            ratio("GB/s", RML, MPI),
            ratio("GB/s", SEALED, RML),
        ],
    ),
    "large": Case(
        "64 MiB messages, one way",
        among([RML, SEALED, INTO, DIRECT, RELAYED, MPI], "bandwidth", 64 * MIB, stretch=1.5),
        [
            ratio("GB/s", RML, RELAYED, ">=", 2.5),
            ratio("GB/s", INTO, RELAYED, ">=", 2.5),
            ratio("GB/s", SEALED, RML),
        ],
    ),
    "put": Case(
        "1 MiB puts between regions on two nodes",
        {f"put, {depth} in flight": contenders.transfers(MIB, depth) for depth in (1, 8)}
        | {"put sealed, 8 in flight": contenders.transfers(MIB, 8, sealed=True)}
        | among([DIRECT], "bandwidth", MIB),
        [
            ratio("GB/s", "put, 8 in flight", DIRECT, ">=", 0.9),
            ratio("GB/s", "put, 1 in flight", DIRECT),
            ratio("GB/s", "put sealed, 8 in flight", "put, 8 in flight"),
        ],
    ),
    "sealing": Case(
        "Sealed, as between hosts, and clear, as with --trusted-provider; 64 B and 1 MiB",
        {name: contenders.side_by_side(sealing_columns(name)) for name in (RML, SEALED)},
        [ratio(figure, SEALED, RML) for figure in sealing_columns(RML)],
    ),
    "regions": Case(
        "Puts and gets, by size and by requests in flight",
        {
            f"{verb} {label}, {depth} in flight": contenders.transfers(
                size, depth, get=verb == "get", stretch=0.3
            )
            for verb in ("put", "get")
            for label, size in (("64 B", 64), ("64 KiB", 64 * KIB), ("4 MiB", 4 * MIB))
            for depth in (1, 16)
        },
    ),
    "async": Case(
        "64 B round trip, async clients",
        among(["rml trio", "rml asyncio", "zmq.asyncio relayed"], "latency", 64),
        [
            ratio("median us", "rml trio", "zmq.asyncio relayed", "<=", 0.6),
            ratio("median us", "rml asyncio", "zmq.asyncio relayed", "<=", 0.6),
        ],
    ),
    "local": Case(
        "64 B round trip within one node",
        among(["rml one node", "pyzmq ipc"], "latency", 64),
        [ratio("median us", "rml one node", "pyzmq ipc", "<=", 0.5)],
    ),
    "sparse": Case(
        "64 B round trip every 10 ms, so that everything sleeps in between",
        among([RML, RELAYED], "latency", 64, stretch=2.5, gap=0.01),
        [ratio("median us", RML, RELAYED, "<=", 1)],
    ),
    "loaded": Case(
        "64 B round trip while other processes keep every core busy",
        {
            name: contenders.beside_busy_cores(contender)
            for name, contender in among([RML, RELAYED], "latency", 64, stretch=2).items()
        },
        [ratio(figure, RML, RELAYED, "<=", 1) for figure in ("median us", "mean us")],
    ),
    "crowd": Case(
        "64 B messages from many clients, to two destinations in turn",
        {"64 clients": contenders.crowd(64, 2), "one pair": contenders.crowd(1, 1)},
        [ratio("M messages/s", "64 clients", "one pair", ">=", 0.5)],
    ),
    "bystanders": Case(
        "One active pair beside idle clients",
        {
            "1,000 idle": contenders.beside_idle_clients(1000, *ONE_PAIR),
            "none idle": contenders.beside_idle_clients(0, *ONE_PAIR),
        },
        [
            ratio("median us", "1,000 idle", "none idle", "<=", 1.1),
            ratio("M messages/s", "1,000 idle", "none idle", ">=", 0.9),
        ],
    ),
    "backlog": Case(
        "recv(tag=...) behind other mail",
        {f"{n:,} waiting": contenders.load("backlog", waiting=n) for n in (1_000_000, 10)},
        [ratio("median us", "1,000,000 waiting", "10 waiting", "<=", 1.2)],
    ),
    "sweep": Case(
        "Messages of 0 B to 256 MiB, one way",
        among([RML, INTO, DIRECT], "sweep", *SWEEP, stretch=0.2),
        [no_cliff(RML, 0.7), no_cliff(INTO, 0.7)],
    ),
    "idle": Case(
        "At rest, after traffic",
        {RML: contenders.idle},
        [
            at_most("daemon CPU %", RML, 1),
            at_most("daemon MB", RML, 100),
            at_most("blocked recv CPU %", RML, 0.1),
        ],
    ),
    "startup": Case(
        "import rml, and connect", {RML: contenders.startup}, [at_most("ms", RML, 100)]
    ),
    "collectives": Case(
        "Barrier and 1 MiB broadcast, one rank a node",
        {f"{nodes} nodes": contenders.collectives(nodes, of=16) for nodes in (2, 4, 8, 16)},
    ),
    "fairness": Case(
        "16 busy peers on 4 transmit slots",
        {RML: contenders.shares(peers=16, slots=4)},
        [at_most("worst % off equal", RML, 20)],
    ),
    "dask": Case(
        "Dask, with a worker on each of two nodes",
        {f"{protocol}://": contenders.dask(protocol) for protocol in ("rml", "tcp")},
        [ratio(figure, "rml://", "tcp://") for figure in ("transpose-sum ms", "tasks/s")],
    ),
}
