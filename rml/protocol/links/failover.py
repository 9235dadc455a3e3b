"""Keeps one link on a path that works, or gives the peer up.

While something waits on the link, silence leads from one step to the next: a probe on the
present path, probes on the other providers, probes through relays, giving up. A probe travels
behind the data, so when its answer acknowledges nothing new, frames were lost and are replayed.
RMA has no such probe, and can vanish from a path that works, as when the peer reopens its endpoint.
"""

import logging
from math import inf

from rml import limits
from rml.errors import DeliveryError, PeerLost
from rml.fragment import frame
from rml.protocol.links.calls import Call
from rml.protocol.links.card_watch import CardWatch
from rml.protocol.links.contacts import Contacts
from rml.protocol.links.link import Link
from rml.protocol.links.paths import Path
from rml.protocol.membership.table import SUSPECT
from rml.protocol.timers import Alarm

log = logging.getLogger(__name__)

FIRST_PROBE = 0.05  # seconds
# The rest are shares of the peer time-out.
KEEPALIVE = 1 / 10
SLOWEST_PROBES = 1 / 20
OTHER_PROVIDERS = 1 / 6
RELAYS = 1 / 4
SECOND_THOUGHTS = 1 / 30  # a worse path has answered: the better ones get this long to follow
REOPEN = 1 / 8
BETTER_PATHS = 1 / 2
LOST_RMA = 1 / 2
GIVE_UP = 0.9


class Failover:
    def __init__(self, link: Link, contacts: Contacts, peer_timeout: float) -> None:
        self._link = link
        self._contacts = contacts
        self._timers = contacts.shared.timers
        self._timeout = peer_timeout
        self.cards = CardWatch(link, contacts, peer_timeout)
        self._watching = False
        self._alarm = Alarm(self._timers, self._check)
        self._probes: dict[int, tuple[Path, int, int]] = {}  # with the frames sent and acknowledged
        self._last_probe = 0
        self._round = 0
        self._wanted_until = 0.0
        self._reopen_at = inf
        self._begin_epoch()

    def _begin_epoch(self) -> None:
        self._probes.clear()
        self._acknowledged = 0
        self._fallback: tuple[Path, float] | None = None
        self._proved_at = self._probed_at = self._compared_at = self._timers.now

    def restart(self, error: DeliveryError, epoch: int | None = None) -> None:
        """Ends this epoch."""
        self._begin_epoch()
        self._link.restart(error, self._link.epoch + 1 if epoch is None else epoch)

    def meet(self, arrival: Path, kind: int, probe: int, epoch: int) -> bool:
        """Settles a difference of epochs. True if the frame now belongs to ours."""
        link, name = self._link, self._link.peer.name
        if epoch < link.epoch:
            if kind in (frame.DATA, frame.PROBE):
                link.signal(arrival, frame.ANSWER, probe)
            return False
        if link.path is None and not link.receiving.expected and not link.receiving.early:
            link.epoch = epoch
        else:
            self.restart(PeerLost(f"node {name} had given this node up", name), epoch)
        return True

    def stop(self) -> None:
        link = self._link
        self._watching = link.alert = link.given_up = False
        link.problem = None
        self._wanted_until = 0.0
        self._contacts.shared.stirred.pop(link, None)
        self._contacts.set_in_use(link, False)

    def watch(self) -> None:
        """Something may have begun to wait on the link."""
        if not self._watching:
            self._watching = True
            self._contacts.set_in_use(self._link, True)
            self._proved_at = self._timers.now
            self._probed_at = -inf
        if not self._link.alert:
            self._link.alert = True
            self._alarm.within(0 if self._link.path is None else self._pace())

    def want(self) -> None:
        """Finds a path and keeps it for a while, although no conversation needs it."""
        self._wanted_until = self._timers.now + self._timeout * KEEPALIVE
        self.watch()

    @property
    def stalled(self) -> bool:
        return self._timers.now - self._proved_at > self._timeout * OTHER_PROVIDERS

    def peer_returned(self) -> None:
        """The control plane hears the peer again, so the fabric deserves a fresh start."""
        if self._watching:
            self._proved_at = self._timers.now
            self._reopen_at = self._timers.now + self._timeout * REOPEN
            self._alarm.within(0)

    def _check(self) -> None:
        link, now = self._link, self._timers.now
        if not self._watching:
            return
        if link.sending.acknowledged != self._acknowledged:
            self._proved()
        if link.forwarded.used:
            link.forwarded.used = False
            self._wanted_until = now + self._timeout * KEEPALIVE
        urgent = link.path is None or bool(link.sending.unacknowledged)
        link.alert = urgent
        if not (urgent or self._needed()):
            self._watching = False
            self._contacts.set_in_use(link, False)
            return
        self._mind_cards(urgent and now - self._proved_at >= self._pace())
        silence = now - self._proved_at
        if self._fallback and now >= self._fallback[1]:
            self._settle_on(self._fallback[0])
        elif silence >= self._timeout * GIVE_UP and not link.given_up:
            self._give_up()
        elif urgent or silence >= self._timeout * KEEPALIVE:
            self._probe_in_turn(silence)
        self._look_for_better()
        self._mind_rma()
        calm = link.given_up or not (urgent or link.problem or self._fallback)
        self._alarm.within(self._timeout * SLOWEST_PROBES if calm else self._pace())

    def _mind_cards(self, in_doubt: bool) -> None:
        if path := self.cards.look(in_doubt):
            self._proved()  # another card has answered
            self._use(path)

    def _mind_rma(self) -> None:
        """Only the oldest operation is timed, as the others may just be waiting behind it."""
        operations, now = self._link.conversation.on_path, self._timers.now
        if not operations:
            return
        oldest = next(iter(operations))
        if oldest.first_since is None or self.stalled:
            oldest.first_since = now
        elif now - oldest.first_since >= self._timeout * LOST_RMA:
            log.warning("RMA with node %s does not end, and goes in frames", self._link.peer.name)
            for operation in operations:
                operation.strand_within(0)

    def _use(self, path: Path) -> None:
        self._probes.clear()  # their answers would only ask for the same replay
        self.cards.arrange(path)
        self._link.use(path)

    def _needed(self) -> bool:
        """A watcher has to hear of a cut that only the other node's mail runs into."""
        link = self._link
        watched = link.provider is None and self._contacts.is_watched(link.peer.name)
        in_use = link.conversation.in_use or link.forwarded.size > 0
        return watched or in_use or self._timers.now < self._wanted_until

    def _pace(self) -> float:
        return min(FIRST_PROBE, self._timeout * SLOWEST_PROBES)

    def _proved(self) -> None:
        self._acknowledged = self._link.sending.acknowledged
        self._proved_at = self._timers.now
        self._fallback = self._link.problem = None
        self._reopen_at = inf
        self._contacts.membership.vouch(self._link.peer.name, self._timers.now)

    def _probe_in_turn(self, silence: float) -> None:
        link, now = self._link, self._timers.now
        interval = min(max(silence / 2, FIRST_PROBE), self._timeout * SLOWEST_PROBES)
        fresh = link.path is not None and silence < self._pace()
        if fresh or now - self._probed_at < interval:
            return
        self._probed_at = now
        self._round += 1
        direct = self._contacts.direct_paths(link.peer, link.provider)
        best = [path for path in direct if path.carrier.name == direct[0].carrier.name]
        paths = [link.path] if link.path else best
        if now >= self._reopen_at:
            # TCP backs off for as long as the partition lasted. A new connection does not wait.
            self._reopen_at = inf
            for path in paths:
                self._contacts.reopen(path.carrier)
        if self.stalled or link.given_up:
            self._complain(direct)
            paths += direct
        hopeless = link.given_up or not direct or silence >= self._timeout * RELAYS
        if link.provider is None and hopeless:
            paths += self._contacts.relayed_paths(link.peer, self._round)
        for path in {path.key: path for path in paths}.values():
            self._probe(path)

    def _complain(self, direct: list[Path]) -> None:
        link = self._link
        link.forwarded.drop_all()
        if link.given_up:
            return
        self._contacts.membership.doubt(link.peer.name, self._proved_at, self._timers.now)
        known, link.problem = link.problem, self._problem([link.path] if link.path else direct)
        if known is None:
            log.warning("cannot reach node %s: %s", link.peer.name, link.problem)

    def _problem(self, paths: list[Path]) -> str:
        if not paths:
            return "it shares no provider with this node, and no relay answers"
        peer, tried = self._link.peer, " or ".join(map(str, paths))
        if self._contacts.membership.state(peer.name) == SUSPECT:
            return (
                f"no answer over {tried}, nor at its control port {peer.member.where}; "
                "check that its daemon runs and that its host can be reached"
            )
        return f"no answer over {tried}; if its daemon runs, open that port to this node"

    def _look_for_better(self) -> None:
        link, now = self._link, self._timers.now
        if link.path is not None and now - self._compared_at >= self._timeout * BETTER_PATHS:
            self._compared_at = now
            for path in self._contacts.direct_paths(link.peer, link.provider):
                if path.carrier.name == link.path.carrier.name and not link.path.via:
                    break
                self._probe(path)

    def _probe(self, path: Path) -> None:
        self._last_probe = self._last_probe % 0xFFFF + 1
        sending = self._link.sending
        self._probes[self._last_probe] = (path, sending.next_number, sending.acknowledged)
        if len(self._probes) > limits.PROBES:
            del self._probes[next(iter(self._probes))]
        self._link.signal(path, frame.PROBE, self._last_probe)

    def probed(self, arrival: Path, probe: int) -> None:
        """The peer is looking for a path. Ours is likely to be the same, so try it at once."""
        self._link.signal(arrival, frame.ANSWER, probe)
        if self._link.path is None:
            self.watch()
            if all(path.key != arrival.key for path, _, _ in self._probes.values()):
                self._probed_at = self._timers.now
                self._probe(arrival)

    def answered(self, probe: int) -> None:
        if probe not in self._probes:
            return
        path, sent, acknowledged = self._probes.pop(probe)
        link = self._link
        if link.path is not None and path.key == link.path.key:
            lost = link.sending.acknowledged == acknowledged < sent and not link.sending.unsent
            # A probe does not travel behind the frames on other cards.
            lost = lost and not any(rail.carries_frames for rail in self.cards.rails)
            if lost or path is not link.path:
                self._use(path)
            self._proved()
        elif self._rank(path) < (self._rank(link.path) if link.path else 1):
            self._settle_on(path)
        elif self._fallback is None:
            if link.path is None or self.stalled:
                self._fallback = (path, self._timers.now + self._timeout * SECOND_THOUGHTS)
        elif self._rank(path) < self._rank(self._fallback[0]):
            self._fallback = (path, self._fallback[1])

    def _rank(self, path: Path) -> int:
        """One provider's cards are equals."""
        direct = self._contacts.direct_paths(path.peer, self._link.provider)
        providers = [each.carrier.name for each in direct]
        known = any(each.key == path.key for each in direct)
        return providers.index(path.carrier.name) if known else len(direct)

    def follow(self, path: Path) -> None:
        """The peer has left its path for this one, which spares us finding out for ourselves."""
        if self._link.path is not None and not self._link.conversation.uses(path):
            self._probe(path)
            self._proved_at = min(
                self._proved_at, self._timers.now - self._timeout * OTHER_PROVIDERS
            )

    def _settle_on(self, path: Path) -> None:
        link, former = self._link, self._link.path
        if former is not None:
            log.warning("the link to node %s moves from %s to %s", link.peer.name, former, path)
            link.conversation.call(Call.MOVED)
        elif link.problem or path.via:
            log.info("reached node %s over %s", link.peer.name, path)
        self._compared_at = self._timers.now
        self._proved()
        self._use(path)
        if link.given_up:
            link.given_up = False
            self._contacts.changed.append(link.peer.name)

    def _give_up(self) -> None:
        link = self._link
        error = PeerLost(f"node {link.peer.name} is lost: {link.problem}", link.peer.name)
        log.warning("%s", error)
        # The default link stands for the node, and goes on looking for it.
        link.given_up = link.provider is None
        if not link.given_up:
            self.stop()
        self.restart(error)
        if link.given_up:
            self._contacts.changed.append(link.peer.name)
