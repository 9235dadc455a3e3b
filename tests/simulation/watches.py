"""Seeded faults against the real watches.

Clients come and go while others watch them and their nodes. Events alternate, tell of no death
without cause, and end at the truth.
"""

from dataclasses import dataclass, field

from .scenario import Scenario

NAMES = ("x", "y")


@dataclass(eq=False)
class Watcher:
    host: object
    target: str
    watch: object = None
    kinds: list = field(default_factory=list)

    def begin(self):
        self.watch = self.host.node.watches.add("watcher", self.target, self._told)

    def end(self):
        self.host.node.watches.remove(self.watch)

    def _told(self, target, kind):
        assert target == self.target
        if not self.kinds:
            assert kind in ("up", "absent"), f"the first event is {kind}"
        else:
            assert kind in (("left", "lost") if self.kinds[-1] == "up" else ("up",)), self.kinds
        self.kinds.append(kind)


class Watches(Scenario):
    def __init__(self, seed):
        super().__init__(seed)
        self.watchers = []
        self.attached = set()  # (host, name)

    def act(self, host):
        self.random.choices([self.watch, self.unwatch, self.come_or_go], [3, 1, 4])[0](host)

    def watch(self, host):
        node, name = self.any_host().name, self.random.choice([*NAMES, None])
        self.watchers.append(Watcher(host, f"{node}/{name}" if name else node))
        host.run(self.watchers[-1].begin)

    def unwatch(self, host):
        if watcher := next((each for each in self.watchers if each.host is host), None):
            self.watchers.remove(watcher)
            host.run(watcher.end)

    def come_or_go(self, host):
        name, watches = self.random.choice(NAMES), host.node.watches
        self.attached ^= {(host, name)}
        if (host, name) in self.attached:
            host.run(watches.client_came, name)
        else:
            host.run(watches.client_went, name, True)

    def check_nothing_waits_on(self, dead):
        for watcher in self.watchers:
            if watcher.target.partition("/")[0] == dead.name != watcher.host.name:
                believes_in_it = watcher.kinds[-1:] == ["up"]
                assert not (believes_in_it and watcher.host.running), "the dead are up"

    def conclude(self):
        self.wait(1)
        for watcher in filter(lambda watcher: watcher.host.running, self.watchers):
            node, _, name = watcher.target.partition("/")
            there = not name or (self.world.hosts[node], name) in self.attached
            assert (watcher.kinds[-1] == "up") == there, f"{watcher.target}: {watcher.kinds}"
            excused = self.excuses & {node, watcher.host.name}
            assert excused or "lost" not in watcher.kinds, f"{watcher.target} is lost without cause"
            watcher.host.run(watcher.end)

    def holdings(self, host):
        return {"conversations in use": host.conversations_in_use()}
