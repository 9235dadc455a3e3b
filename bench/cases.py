"""Every comparison of speed, with its goals."""

from collections.abc import Sequence
from typing import Any

from bench import cards, contenders, gpu, isolation, pairs, topics
from bench.calls import cases as calls
from bench.contenders import Contender
from bench.goals import Case, at_most, no_cliff, ratio
from bench.groups import cases as groups
from rml import limits
from rml.limits import KIB, MIB

RML, RECV, SEALED = "rml", "rml recv", "rml sealed"
MIXED, THREADS = "rml mixed", "rml 100 threads"
DIRECT, RELAYED, MPI = "pyzmq direct", "pyzmq relayed", "mpi4py"
BARE, DRAGON = "bare relay", "Dragon"
CHANNEL, SEALED_CHANNEL, TWO_COPIES = "channel", "channel sealed", "channel, two copies"
PAIRS = {
    RML: pairs.rml(),
    RECV: pairs.rml(into=False),
    MIXED: pairs.rml("mixed:everything"),
    THREADS: pairs.rml("mixed:beside_threads", threads=100),
    SEALED: pairs.rml(sealed=True),
    "rml trio": pairs.rml("async_links:rml_trio"),
    "rml asyncio": pairs.rml("async_links:rml_asyncio"),
    CHANNEL: pairs.rml("blocking_links:channel"),
    SEALED_CHANNEL: pairs.rml("blocking_links:channel", sealed=True),
    DIRECT: pairs.zmq_direct,
    RELAYED: pairs.zmq_relayed(),
    "zmq.asyncio relayed": pairs.zmq_relayed("async_links:zmq_asyncio"),
    "NATS": pairs.nats,
    MPI: pairs.mpi(nodes=2),
    "fi_pingpong": pairs.fi_pingpong,
    BARE: pairs.bare_relay,
}
ONE_NODE = {
    RML: pairs.rml(nodes=1),
    CHANNEL: pairs.rml("blocking_links:channel", nodes=1),
    TWO_COPIES: pairs.rml("blocking_links:channel", nodes=1, single_copy=False),
    MPI: pairs.mpi(nodes=1),
    "pyzmq ipc": pairs.zmq_ipc,
    DRAGON: pairs.dragon,
}
EVERYONE = [RML, SEALED, CHANNEL, SEALED_CHANNEL, DIRECT, RELAYED, "NATS", MPI]

# Where the way of moving a message changes, the sweep has a size on either side.
SEAMS = (limits.EAGER_LIMIT, limits.FRAME_PAYLOAD, limits.PIECE)
SWEEP = sorted(
    {0, 16, 64, 256, KIB, 4 * KIB, *(1 << power for power in range(14, 23))}
    | {16 * MIB, 64 * MIB, 256 * MIB}
    | {seam + step for seam in SEAMS for step in (-seam // 16, seam // 16)}
)


def among(names: Sequence[str], kind: str, *sizes: int, **job: Any) -> dict[str, Contender]:
    return {name: contenders.exchange(PAIRS[name], kind, sizes, **job) for name in names}


def within_a_node(names: Sequence[str], kind: str, size: int) -> dict[str, Contender]:
    return {name: contenders.exchange(ONE_NODE[name], kind, [size]) for name in names}


def local_bandwidth(label: str, size: int) -> Case:
    return Case(
        f"{label} messages, one way within one node",
        within_a_node([RML, CHANNEL, TWO_COPIES, MPI, DRAGON], "bandwidth", size),
        [ratio("GB/s", RML, MPI, ">=", 0.6), ratio("GB/s", CHANNEL, MPI, ">=", 0.95)],
        in_turns=True,
    )


def small_message_columns(name: str) -> dict[str, tuple[Contender, str]]:
    return {
        "round trip us": (contenders.exchange(PAIRS[name], "latency", [64]), "median us"),
        "M messages/s": (contenders.exchange(PAIRS[name], "rate", [64]), "M messages/s"),
    }


def sealing_columns(name: str) -> dict[str, tuple[Contender, str]]:
    sealed = name == SEALED
    return {
        "put GB/s": (contenders.transfers(MIB, 8, sealed=sealed), "GB/s"),
        "get GB/s": (contenders.transfers(MIB, 8, get=True, sealed=sealed), "GB/s"),
    }


BANDWIDTH_GOALS = [
    ratio("GB/s", RML, MPI, ">=", 0.75),
    ratio("GB/s", CHANNEL, MPI, ">=", 0.95),
    ratio("GB/s", BARE, MPI),
    ratio("GB/s", SEALED, RML, ">=", 0.75),
]
ONE_PAIR = [*among([RML], "latency", 64).values(), *among([RML], "rate", 64).values()]

CASES = {
    "latency": Case(
        "64 B round trip between two nodes",
        among([*EVERYONE, BARE, "fi_pingpong"], "latency", 64),
        [
            ratio("median us", RML, MPI, "<=", 2),
            ratio("median us", CHANNEL, MPI, "<=", 0.9),
            ratio("mean us", CHANNEL, "fi_pingpong"),
            ratio("median us", BARE, MPI),
            ratio("median us", SEALED, RML, "<=", 1.15),
            ratio("median us", RML, RELAYED, "<=", 0.25),
            ratio("median us", RML, DIRECT, "<=", 0.8),
            ratio("p99 us", RML, RELAYED, "<=", 0.5),
        ],
        in_turns=True,
    ),
    "rate": Case(
        "64 B messages, one way",
        among(EVERYONE, "rate", 64),
        [
            ratio("M messages/s", RML, MPI, ">=", 8),
            ratio("M messages/s", CHANNEL, MPI, ">=", 1),
            ratio("M messages/s", RML, DIRECT, ">=", 3),
            ratio("M messages/s", RML, RELAYED, ">=", 1.5),
            ratio("M messages/s", SEALED, RML),
        ],
        in_turns=True,
    ),
    "bandwidth-64k": Case(
        "64 KiB messages, one way",
        among([RML, SEALED, CHANNEL, SEALED_CHANNEL, MPI, BARE], "bandwidth", 64 * KIB),
        BANDWIDTH_GOALS,
        in_turns=True,
    ),
    "bandwidth-1m": Case(
        "1 MiB messages, one way",
        among([*EVERYONE, RECV, BARE], "bandwidth", MIB),
        [
            *BANDWIDTH_GOALS,
            ratio("GB/s", RML, DIRECT, ">=", 0.9),
            ratio("GB/s", RML, RELAYED, ">=", 2.5),
        ],
        in_turns=True,
    ),
    "bandwidth-32m": Case(
        "32 MiB messages, one way",
        among([RML, SEALED, CHANNEL, SEALED_CHANNEL, MPI, BARE], "bandwidth", 32 * MIB),
        BANDWIDTH_GOALS,
        in_turns=True,
    ),
    "bandwidth-64m": Case(
        "64 MiB messages, one way",
        among([RML, RECV, RELAYED], "bandwidth", 64 * MIB, stretch=1.5),
        [ratio("GB/s", name, RELAYED, ">=", 2.5) for name in (RML, RECV)],
        rounds=3,
    ),
    "local-latency": Case(
        "64 B round trip within one node",
        within_a_node([RML, CHANNEL, MPI, DRAGON, "pyzmq ipc"], "latency", 64),
        [
            ratio("median us", RML, MPI, "<=", 2.5),
            ratio("median us", CHANNEL, MPI, "<=", 0.5),
            ratio("median us", RML, "pyzmq ipc", "<=", 0.5),
        ],
        in_turns=True,
    ),
    "local-rate": Case(
        "64 B messages, one way within one node",
        within_a_node([RML, CHANNEL, MPI, DRAGON], "rate", 64),
        [ratio("M messages/s", name, MPI, ">=", 4) for name in (RML, CHANNEL)],
        in_turns=True,
    ),
    "local-64k": local_bandwidth("64 KiB", 64 * KIB),
    "local-1m": local_bandwidth("1 MiB", MIB),
    "local-32m": local_bandwidth("32 MiB", 32 * MIB),
    "mixed": Case(
        "64 B messages with time-outs, wildcards, enum tags, lists of buffers, isend, an open"
        " irecv, a watch and other threads, received out of order",
        {name: contenders.side_by_side(small_message_columns(name)) for name in (RML, MIXED)},
        [ratio("round trip us", MIXED, RML, "<=", 4), ratio("M messages/s", RML, MIXED, "<=", 4)],
    ),
    "threads": Case(
        "64 B round trip while 100 threads at each end wait for other tags",
        among([RML, THREADS], "latency", 64),
        [ratio("median us", THREADS, RML, "<=", 3)],
        in_turns=True,
    ),
    "put": Case(
        "1 MiB puts between regions on two nodes",
        {f"put, {depth} in flight": contenders.transfers(MIB, depth) for depth in (1, 8)}
        | among([DIRECT], "bandwidth", MIB),
        [
            ratio("GB/s", "put, 8 in flight", DIRECT, ">=", 0.9),
            ratio("GB/s", "put, 1 in flight", DIRECT),
        ],
        in_turns=True,
    ),
    "sealed-regions": Case(
        "1 MiB puts and gets, 8 in flight: sealed, as between hosts, and clear",
        {name: contenders.side_by_side(sealing_columns(name)) for name in (RML, SEALED)},
        [ratio(figure, SEALED, RML) for figure in sealing_columns(RML)],
        rounds=1,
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
        rounds=1,
    ),
    "async": Case(
        "64 B round trip, async clients",
        among(["rml trio", "rml asyncio", "zmq.asyncio relayed"], "latency", 64),
        [
            ratio("median us", "rml trio", "zmq.asyncio relayed", "<=", 0.6),
            ratio("median us", "rml asyncio", "zmq.asyncio relayed", "<=", 0.6),
        ],
        in_turns=True,
    ),
    "sparse": Case(
        "64 B round trip every 10 ms, so that everything sleeps in between",
        among([RML, RELAYED], "latency", 64, stretch=2.5, gap=0.01),
        [ratio("median us", RML, RELAYED, "<=", 1)],
        rounds=3,
    ),
    "loaded": Case(
        "64 B round trip while other processes keep every core busy",
        {
            name: contenders.beside_busy_cores(contender)
            for name, contender in among([RML, CHANNEL, RELAYED], "latency", 64, stretch=2).items()
        },
        [
            ratio(figure, ours, theirs, "<=", 1)
            for ours, theirs in ((RML, RELAYED), (CHANNEL, RML))
            for figure in ("median us", "mean us")
        ],
        rounds=3,
    ),
    "crowd": Case(
        "64 B messages from many clients, to two destinations in turn",
        {"64 clients": contenders.crowd(64, 2), "one pair": contenders.crowd(1, 1)},
        [ratio("M messages/s", "64 clients", "one pair", ">=", 0.5)],
        rounds=3,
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
    "sweep": Case(
        "Messages of 0 B to 256 MiB, one way",
        among([RML, RECV, DIRECT], "sweep", *SWEEP, stretch=0.1),
        [no_cliff(RML, 0.7), no_cliff(RECV, 0.7)],
        rounds=9,  # the worst of so many steps would find a size that met slow moments
    ),
    "idle": Case(
        "At rest, after traffic",
        {RML: contenders.idle},
        [
            at_most("daemon CPU %", RML, 1),
            at_most("daemon MB", RML, 80),
            at_most("blocked recv CPU %", RML, 0.1),
        ],
        rounds=1,
    ),
    "startup": Case(
        "import rml, and connect", {RML: contenders.startup}, [at_most("ms", RML, 100)]
    ),
    "collectives": Case(
        "Barrier and 1 MiB broadcast, one rank a node",
        {f"{nodes} nodes": contenders.collectives(nodes, of=16) for nodes in (2, 4, 8, 16)},
        rounds=1,
    ),
    **groups.CASES,
    **calls.CASES,
    **topics.CASES,
    **gpu.CASES,
    "fairness": Case(
        "16 busy peers on 4 transmit slots",
        {RML: contenders.shares(peers=16, slots=4)},
        [at_most("worst % off equal", RML, 20)],
        rounds=1,
    ),
    "dask": Case(
        "Dask, with a worker on each of two nodes",
        {f"{protocol}://": contenders.dask(protocol) for protocol in ("rml", "tcp")},
        [ratio(figure, "rml://", "tcp://") for figure in ("transpose-sum ms", "tasks/s")],
        rounds=1,
    ),
    **cards.CASES,
    **isolation.CASES,
}
