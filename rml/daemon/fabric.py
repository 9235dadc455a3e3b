"""Ties the providers' endpoints to the protocol and to the progress loop, and keeps them fit."""

import logging
from collections.abc import Sequence
from functools import partial
from math import inf

from rml.daemon.progress import Progress
from rml.daemon.site import Site
from rml.daemon.spinner import Source
from rml.errors import Error
from rml.limits import REOPEN_PAUSE
from rml.protocol.links.carrier import Carrier
from rml.protocol.node import Node
from rml.protocol.plane import Inlet
from rml.protocol.timers import Alarm
from rml.providers.endpoint import Endpoint

log = logging.getLogger(__name__)

MAINTENANCE = 0.05  # seconds between checks of the buffers, while frames flow


class Fabric:
    def __init__(self, site: Site, node: Node, progress: Progress) -> None:
        self._site = site
        self._node = node
        self._network = node.network
        self._progress = progress
        self._sources: dict[Endpoint, Source] = {}
        self._maintained_at = -inf
        self._reopened_at: dict[Endpoint, float] = {}
        self._while_busy = Alarm(node.timers, self.tend)
        self.replace(site.endpoints)

    def replace(self, endpoints: Sequence[Endpoint]) -> None:
        """Only while the network has no contacts. With none, the former ones can be closed."""
        progress = self._progress
        while self._sources:
            endpoint, source = self._sources.popitem()
            progress.drop(source)
            if endpoint.wait_fd is not None:
                progress.remove(endpoint.wait_fd)
        self.endpoints = endpoints
        self._network.contacts.use(endpoints)
        progress.poll_interval = min((each.longest_sleep for each in endpoints), default=inf)
        for endpoint in endpoints:
            endpoint.deliver_to(Inlet(self._node.plane, endpoint))
            self._sources[endpoint] = Source(endpoint.poll_hook, endpoint.dispatch, endpoint.arm)
            self._listen(endpoint)

    def _listen(self, endpoint: Endpoint) -> None:
        source = self._sources[endpoint]
        if endpoint.wait_fd is not None:
            self._progress.add_edge(endpoint.wait_fd, source, endpoint.poll)
        source.always_hot = endpoint.wait_fd is None
        self._progress.heat(source)

    def busy(self) -> bool:
        return any(endpoint.busy for endpoint in self.endpoints)

    def tend(self) -> None:
        now, to_reopen = self._network.timers.now, self._network.contacts.to_reopen
        while to_reopen:
            self._reopen_soon(to_reopen.popitem()[0])
        for endpoint, source in self._sources.items():
            if not self._progress.is_hot(source) and (endpoint.busy or not endpoint.arm()):
                self._progress.heat(source)
        if now - self._maintained_at >= MAINTENANCE:
            self._maintained_at = now
            for endpoint in self.endpoints:
                if endpoint.maintain(now):
                    self._reopen(endpoint, "buffers or transfers are stuck on peers that have gone")
                if endpoint.busy:
                    self._while_busy.within(MAINTENANCE)

    def _reopen_soon(self, carrier: Carrier) -> None:
        endpoint = next(each for each in self.endpoints if each is carrier)
        timers = self._network.timers
        pause = self._reopened_at.get(endpoint, -inf) + REOPEN_PAUSE - timers.now
        reopen = partial(self._reopen, endpoint, "its connections have to be made anew")
        Alarm(timers, reopen).within(max(pause + MAINTENANCE, 0))

    def _reopen(self, endpoint: Endpoint, reason: str) -> None:
        now = self._network.timers.now
        if now - self._reopened_at.get(endpoint, -inf) < REOPEN_PAUSE:
            return
        self._reopened_at[endpoint] = now
        log.info("reopening the %s endpoint: %s", endpoint.name, reason)
        if endpoint.wait_fd is not None:
            self._progress.remove(endpoint.wait_fd)
        try:
            endpoint.reopen()
        except (Error, OSError) as error:
            log.error("cannot reopen the %s endpoint, and will try again: %s", endpoint.name, error)
        self._listen(endpoint)
        membership, adverts = self._network.membership, self._site.adverts()
        if list(membership.me.endpoints) != adverts:
            membership.advertise(adverts)
