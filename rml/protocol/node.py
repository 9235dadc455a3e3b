"""One node's protocol, put together. The daemon and the simulator both drive it from here.

They hand it frames (`plane.receive`) and the time (`timers.run`), and tell it of news in the
membership (`take_news`). After any of that, and after a client's work, they call `plane.flush`.
"""

from collections.abc import Callable, Sequence
from typing import Any

from rml.protocol.channels import Channels
from rml.protocol.dispatch import Dispatcher, Handlers
from rml.protocol.fates import Fates
from rml.protocol.flows.post import PostOffice
from rml.protocol.groups.rendezvous import Rendezvous
from rml.protocol.groups.seats import Groups
from rml.protocol.links.calls import Call
from rml.protocol.links.carrier import Carrier
from rml.protocol.links.contacts import ALIVE
from rml.protocol.links.network import Network, NetworkSettings
from rml.protocol.mailboxes.directory import Mailboxes
from rml.protocol.mailboxes.store import Bounds, Store
from rml.protocol.mailboxes.waits import Waits
from rml.protocol.membership.table import Membership
from rml.protocol.plane import DataPlane
from rml.protocol.regions.initiator import Initiator
from rml.protocol.regions.owner import Regions
from rml.protocol.services.directory import Directory
from rml.protocol.services.services import Services
from rml.protocol.timers import Alarm, Timers
from rml.protocol.topics.topics import Topics
from rml.protocol.tunnels import Tunnels
from rml.protocol.watches import Watches


class Node:
    def __init__(
        self,
        membership: Membership,
        carriers: Sequence[Carrier],
        timers: Timers,
        settings: NetworkSettings,
        bounds: Bounds,
        status: Callable[[], dict[str, Any]],
    ) -> None:
        self.timers = timers
        self.network = network = Network(membership, carriers, timers, settings)
        self.mailboxes = Mailboxes(Store(timers, bounds))
        self.office = PostOffice(network, self.mailboxes)
        self.regions = Regions(network)
        self.initiator = Initiator(network)
        self.watches = Watches(network, self.office.flows, self.office.died)
        self.waits = Waits(network.name, self.mailboxes)
        self.directory = Directory(network)
        self.services = Services(self.directory)
        self.topics = Topics(network, self.directory, bounds)
        self.groups = Groups(network, self.office.flows)
        self.channels = Channels(network, self.watches)
        self.tunnels = Tunnels(network)
        self.rendezvous = Rendezvous(network)
        self._fates = Fates(network, self.watches)
        self._greeting = Alarm(timers, self._greet_parent)
        handlers: Handlers = {
            Call.PING: lambda conversation, respond: respond(None),
            Call.STATUS: lambda conversation, respond: respond(status()),
            Call.WAITS: self.waits.list_all,
            Call.PEEK: self.waits.peek,
            Call.MOVED: network.peer_moved,
            Call.MISSED: self._fates.missed,
            Call.OPEN: self.office.open_inflow,
            Call.REFETCH: self.office.refetch,
            Call.LEASE: self.regions.lease,
            Call.READ: self.regions.read,
            Call.WRITTEN: self.regions.written,
            Call.ATOMIC: self.regions.atomic,
            Call.FENCE: self.regions.fence,
            Call.SETTLE: self.regions.settle,
            Call.RELEASE: self.regions.release,
            Call.REVOKE: self.initiator.revoke,
            Call.WATCH: self.watches.subscribe,
            Call.UNWATCH: self.watches.unsubscribe,
            Call.WATCHING: self.watches.watching,
            Call.PRESENCE: self.watches.presence,
            Call.TUNNEL_OPEN: self.tunnels.opened,
            Call.TUNNEL_DATA: self.tunnels.data,
            Call.TUNNEL_CLOSE: self.tunnels.closed,
            **group_handlers(self.groups, self.rendezvous),
            **self.directory.handlers,
            **self.topics.handlers,
            Call.KNOCK: self.channels.knock,
            Call.INTRODUCED: self.channels.introduced,
            Call.SAID: self.channels.said,
            Call.CHECK: self.channels.checked,
            Call.ENDED: self.channels.ended,
        }
        self.dispatcher = Dispatcher(network.name, self.regions, handlers)
        self.plane = DataPlane(network, self.dispatcher, self.take_news)

    def take_news(self) -> None:
        """Of nodes whose state has changed, in the membership or on the fabric."""
        network = self.network
        for name in network.take_news():
            self._fates.node_changed(name)
            self.office.node_changed(name)
            self.watches.node_changed(name)
            self.groups.node_changed(name)
            self.channels.node_changed(name)
            self.directory.node_changed(name)
            self.topics.node_changed(name)
            self._greeting.within(network.peer_timeout / 10)

    def _greet_parent(self) -> None:
        """Tries the fabric once after joining, so that a closed port shows before any mail."""
        network = self.network
        parent = network.membership.parent()
        if parent is not None and network.state(parent) in ALIVE:
            link = network.contacts.link(parent)
            if link.path is None:
                network.failover(link).want()


def group_handlers(groups: Groups, rendezvous: Rendezvous) -> Handlers:
    return {
        Call.JOIN: rendezvous.join,
        Call.UNJOIN: rendezvous.unjoin,
        Call.FORMED: groups.formed,
        Call.UNFIT: groups.unfit,
        Call.DEPARTED: groups.departed,
        Call.BOWED_OUT: groups.bowed_out,
        Call.FOLLOW: groups.followed,
        Call.ROLL_CALL: groups.call_roll,
        Call.URGE: groups.successions.urge,
        Call.CANVASS: groups.successions.canvass,
        Call.VOTE: groups.successions.vote,
        Call.STRUCK: groups.successions.struck,
        Call.SUPERSEDED: groups.successions.superseded,
        Call.LOOK: rendezvous.lobby.look,
        Call.WAITING: groups.waiting,
        Call.RECRUIT: rendezvous.lobby.recruit,
        Call.RECRUITED: rendezvous.lobby.recruited,
    }
