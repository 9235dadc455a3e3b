"""One sender over two cards, against one."""

from bench import contenders, hosts, pairs
from bench.contenders import Contender
from bench.goals import Case, ratio
from bench.rig import Figures, Rig
from rml.limits import MIB

SIZES = {"1 MiB": MIB, "32 MiB": 32 * MIB}
RATE = "800mbit"


def over(*rates: str, **settings: bool) -> Contender:
    def measure(rig: Rig) -> Figures:
        devices = hosts.devices(len(rates))
        with (
            hosts.narrow(*rates) as ends,
            hosts.cluster(ends, fabric_interface=devices, **settings) as nodes,
        ):
            pair = pairs.rml_between(*nodes)
            return {
                f"{label}, MB/s": contenders.exchange(pair, "bandwidth", [size], 4)(rig)["GB/s"]
                * 1e3
                for label, size in SIZES.items()
            }

    return measure


CASES = {
    "cards": Case(
        "One sender, over cards that are each held to 800 Mbit/s",
        {
            "one": over(RATE),
            "two": over(RATE, RATE),
            "two, clear": over(RATE, RATE, encrypt=False),
            "one, and one of 200": over(RATE, "200mbit"),
        },
        [
            ratio(f"{label}, MB/s", name, "one", *goal)
            for name, *goal in [
                ("two", ">=", 1.7),
                ("two, clear", ">=", 1.7),
                ["one, and one of 200"],
            ]
            for label in SIZES
        ],
        rounds=1,
    ),
}
