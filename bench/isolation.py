"""The cases which show that one client cannot hurt another, with their goals."""

from bench import contenders, hosts, pairs
from bench.contenders import Contender
from bench.goals import Case, at_most, ratio
from bench.rig import Figures, Rig, figures, worker
from rml import limits
from rml.limits import MIB

LONGEST_PAUSE = 0.25  # seconds
NOISE = 1.5  # by which two runs of the same work differ; work that is quadratic shows as 10
SMALL_MAILBOXES = {"mailbox_limit": "1MiB"}
RML, CLEAR, TCP = "rml", "rml clear", "plain TCP"
BETWEEN_HOSTS = {RML: {}, CLEAR: {"encrypt": False}}
DISTANT_SIZES = {"200 kB": 200_000, "4 MiB": 4 * MIB}
DELAY = 0.02


def on_fresh_daemons(function: str, settings: dict[str, str], **arguments: object) -> Contender:
    """What one round leaves behind in them cannot weigh on the next."""

    def measure(rig: Rig) -> Figures:
        with Rig(rig.seconds) as own:
            sockets = own.cluster(**settings).sockets
            return figures(worker(function, sockets=sockets, **arguments))

    return measure


def tenfold(load: str, what: str, usual: int, **settings: str) -> Case:
    few, many = f"{usual:,}", f"{10 * usual:,}"
    return Case(
        f"{what}: the usual number, and ten times that",
        {
            name: on_fresh_daemons("tenfold:measure", settings, load=load, count=count)
            for name, count in ((few, usual), (many, 10 * usual))
        },
        [
            ratio("all of them ms", many, few, "<=", 10 * NOISE),
            ratio("round trip us", many, few, "<=", NOISE),
            ratio("visit us", many, few, "<=", NOISE),
            at_most("longest pause s", many, LONGEST_PAUSE),
        ],
        rounds=1,
    )


def saturated(settings: dict[str, bool]) -> Contender:
    def measure(rig: Rig) -> Figures:
        with (
            hosts.narrow("100mbit") as ends,
            hosts.cluster(ends, peer_timeout=6, **settings) as nodes,
        ):
            seconds = 25 * rig.seconds
            return figures(
                worker("excess:saturate", sockets=nodes.sockets, senders=48, seconds=seconds)
            )

    return measure


def distant(settings: dict[str, bool] | None) -> Contender:
    """rml with these settings, or with None plain TCP."""

    def bandwidths(rig: Rig, pair: pairs.Pair) -> Figures:
        return {
            f"{label}, MB/s": contenders.exchange(pair, "bandwidth", [size], 4)(rig)["GB/s"] * 1e3
            for label, size in DISTANT_SIZES.items()
        }

    def measure(rig: Rig) -> Figures:
        with hosts.distant(DELAY) as ends:
            if settings is None:
                return bandwidths(rig, pairs.tcp(*ends))
            with hosts.cluster(ends, **settings) as nodes:
                return bandwidths(rig, pairs.rml_between(*nodes))

    return measure


CASES = {
    "purge": Case(
        "Purging one tag from 4,000,000 messages, as another client sees it",
        {RML: contenders.load("excess:purge", waiting=4_000_000)},
        [at_most("longest pause s", RML, LONGEST_PAUSE)],
        rounds=1,
    ),
    "close": Case(
        "close(timeout=1) with 25,000 open isends",
        {RML: on_fresh_daemons("excess:close", SMALL_MAILBOXES, sends=25_000, timeout=1)},
        [at_most("close s", RML, 1 + limits.GRACE)],
        rounds=1,
    ),
    "backlog": Case(
        "recv(tag=...) behind other mail",
        {
            "1,000,000 waiting": contenders.load("loads:backlog", waiting=1_000_000),
            "with 1,000 tags in turn": contenders.load("loads:backlog", waiting=10**6, tags=1000),
            "10 waiting": contenders.load("loads:backlog", waiting=10),
        },
        [
            ratio("median us", "1,000,000 waiting", "10 waiting", "<=", 1.2),
            at_most("first two s", "1,000,000 waiting", LONGEST_PAUSE),
        ],
        rounds=3,
    ),
    "tenfold-clients": tenfold("clients", "Clients", 100),
    "tenfold-deaths": tenfold("deaths", "Deaths of clients", 100),
    "tenfold-receives": tenfold("receives", "Open irecvs", 5000),
    "tenfold-sends": tenfold("sends", "Open isends", 2500, **SMALL_MAILBOXES),
    "tenfold-mail": tenfold("mail", "Waiting messages", 50_000),
    "tenfold-watches": tenfold("watches", "Watches", 2000),
    "tenfold-groups": tenfold("groups", "Groups", 100),
    "tenfold-regions": tenfold("regions", "Regions, with a lease on each", 400),
    "visitors": Case(
        "Growth for each short-lived client, once the collector has found its level",
        {RML: on_fresh_daemons("excess:visitors", {}, warm_up=16_000, count=8000)},
        [
            at_most(f"{who}, B a client", RML, 50)
            for who in ("server", "its daemon", "their daemon")
        ],
        rounds=1,
    ),
    "narrow-path": Case(
        "48 clients send 4 MiB messages over 100 Mbit/s, with --peer-timeout 6",
        {name: saturated(settings) for name, settings in BETWEEN_HOSTS.items()},
        [
            at_most(figure, name, bound)
            for name in BETWEEN_HOSTS
            for figure, bound in (("peers lost", 0), ("failed sends", 0), ("slowest small s", 1))
        ],
        rounds=1,
    ),
    "long-path": Case(
        "20 ms of delay each way",
        {name: distant(settings) for name, settings in {**BETWEEN_HOSTS, TCP: None}.items()},
        [
            ratio(f"{label}, MB/s", name, TCP, ">=", 0.8)
            for name in BETWEEN_HOSTS
            for label in DISTANT_SIZES
        ],
        rounds=1,
    ),
}
