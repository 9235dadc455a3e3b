"""The course of a self-test. All ranks know every result, and so take the same steps."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

import msgspec

from rml import limits
from rml.bootstrap import open_launcher
from rml.daemon.config.settings import Settings
from rml.launch import keeper
from rml.launch.layout import Layout
from rml.launch.plan import Plan, planned
from rml.providers.quirks import quirks_of
from rml.selftest import cards
from rml.selftest.cards import Card, Stock
from rml.selftest.checks import CHECKS
from rml.selftest.report import Case, Printer, Step, overall
from rml.selftest.rig import Note, Rig


def run(settings: Settings, timeout: float, printer: Printer) -> int:
    """Returns the exit status. Only rank 0 prints. This forks, so call it before any thread."""

    def in_keeper(folder: Path, _: object) -> int:
        seen = cards.survey(settings)
        # Another rank may use all of a step's time.
        wait = settings.join_timeout + timeout + limits.STOP_GRACE
        with contextlib.closing(open_launcher(settings.bootstrap or "auto", wait)) as launcher:
            layout = Layout(2 if launcher.size == 1 else 1, 1, 0)
            with planned(settings, launcher, layout, folder) as plan:
                stock = cards.take_stock(seen, plan.daemons[0], launcher.one_host)
                passed = _Session(plan, stock, folder, timeout).run(printer)
            # A launcher may end all ranks once one has failed, so none goes before the printing.
            launcher.allgather("")
            launcher.finish()
        return 0 if passed else 1

    return keeper.run_kept(in_keeper)


class _Session:
    def __init__(self, plan: Plan, stock: Stock, folder: Path, timeout: float) -> None:
        self._plan, self._folder, self._timeout = plan, folder, timeout
        lines = plan.launcher.allgather(msgspec.json.encode(stock).decode())
        stocks = [msgspec.json.decode(line, type=Stock) for line in lines for _ in plan.daemons]
        self._stocks = dict(zip(plan.nodes, stocks, strict=True))

    def run(self, printer: Printer) -> bool:
        launcher, results = self._plan.launcher, []
        if launcher.rank == 0:
            versions = {node: stock.versions for node, stock in self._stocks.items()}
            printer.begin(versions, launcher.one_host)
        for case in self._cases():
            results.append(case.result)
            if launcher.rank == 0:
                printer.add(case)
        passed = overall(results) == "passed"
        if launcher.rank == 0:
            printer.end(passed)
        return passed

    def _cases(self) -> Iterator[Case]:
        stocks = self._stocks
        for name in dict.fromkeys(name for each in stocks.values() for name in each.faults):
            faults = {node: x.faults[name] for node, x in stocks.items() if name in x.faults}
            yield Case(name, {}, [Step("find", "failed", faults=faults)])
        providers = dict.fromkeys(name for each in stocks.values() for name in each.cards)
        for provider in providers:
            for found in cards.match([each.cards.get(provider, []) for each in stocks.values()]):
                present = {node: card for node, card in zip(stocks, found, strict=True) if card}
                whole = len(present) == len(stocks)
                yield (self._test if whole else self._incomplete)(provider, present)
        shy = {name: why for each in stocks.values() for name, why in each.passed_over.items()}
        for provider, reason in shy.items():
            if provider not in providers:
                yield Case(provider, {}, [Step("find", "skipped", reason)])

    def _incomplete(self, provider: str, present: dict[str, Card]) -> Case:
        """A spare Ethernet port on some nodes is no fault. A missing RDMA card is one."""
        lacking = [node for node in self._stocks if node not in present]
        has_none = any(provider not in self._stocks[node].cards for node in lacking)
        if quirks_of(provider).hardware or has_none:
            step = Step("find", "failed", faults=dict.fromkeys(lacking, "it has no such card"))
        else:
            step = Step("find", "skipped", f"{lacking[0]} has no such card")
        return Case(provider, _domains(present), [step])

    def _test(self, provider: str, present: dict[str, Card]) -> Case:
        """After a failed check the others get new daemons, so that it decides nothing for them."""
        steps: dict[str, Step] = {}
        links: list[Note] = []
        if (quirks := quirks_of(provider)).daemon_only:
            reason = f"it never opens in a client: {quirks.only_when_named}"
            steps["channels"] = Step("channels", "skipped", reason)

        def take(name: str, own: list[Note]) -> bool:
            notes = self._gather(own)
            steps[name] = _step(name, notes)
            links.extend(note for note in notes.values() if "sealed" in note)
            return steps[name].result == "passed"

        card = present[str(self._plan.daemons[0].node)]
        while untried := [name for name in CHECKS if name not in steps]:
            rig = Rig(self._plan, provider, card, self._folder, self._timeout)
            if not (take("start", rig.start()) and take("link", rig.link())):
                steps |= {name: Step(name, "skipped", "there is no link") for name in untried}
            elif all(take(name, rig.check(name)) for name in untried):
                take("stop", rig.stop())
                continue
            self._gather(rig.stop())  # no new daemon may meet an old one
        return Case(
            provider,
            _domains(present),
            [steps[name] for name in ("start", "link", *CHECKS, "stop") if name in steps],
            any(note["sealed"] for note in links) if links else None,
            all(note["rma"] for note in links) if links else None,
        )

    def _gather(self, own: list[Note]) -> dict[str, Note]:
        lines = self._plan.launcher.allgather(json.dumps(own))
        notes = (note for line in lines for note in json.loads(line))
        return dict(zip(self._plan.nodes, notes, strict=True))


def _step(name: str, notes: dict[str, Note]) -> Step:
    faults, seconds, rates = (
        {node: note[key] for node, note in notes.items() if key in note}
        for key in ("fault", "seconds", "bytes_per_second")
    )
    if faults:
        return Step(name, "failed", faults=faults)
    return Step(name, "passed", seconds=seconds, bytes_per_second=rates)


def _domains(present: dict[str, Card]) -> dict[str, str]:
    return {node: card.domain for node, card in present.items()}
