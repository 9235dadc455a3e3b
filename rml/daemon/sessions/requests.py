"""What a client can ask of its daemon, apart from the commands of `large`.

A method that takes `respond` answers its command, with an rml.Error too. Any other exception shows
that the client broke a rule.
"""

import contextlib
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from rml import address, errors, limits
from rml.address import EVERY_NODE, OWN_WATCH
from rml.daemon.sessions.connection import Connection
from rml.daemon.sessions.reader import Reader
from rml.daemon.sessions.staging import Staging
from rml.daemon.sessions.topic_requests import TopicRequests
from rml.formats import records, returns
from rml.formats.notes import Command, Notice
from rml.protocol.flows.table import FlowKey
from rml.protocol.links.calls import Call
from rml.protocol.links.conversation import Respond
from rml.protocol.mailboxes.waits import Wait
from rml.protocol.node import Node
from rml.protocol.shapes import Natural, decoder, fields_of
from rml.protocol.watches import Watch

Providers = list[str] | None

_LANES = records.MAIL, *records.FLEETING


class Requests(TopicRequests):
    def __init__(
        self,
        node: Node,
        reader: Reader,
        connection: Connection,
        staging: Staging,
        clock: Callable[[], float],
    ) -> None:
        super().__init__(node, reader, connection, staging)
        self.said_goodbye = False
        self.handed_back: list[returns.Return] = []
        self._mailbox = reader.mailbox
        self._routes = reader.routes
        self._clock = clock
        self._watches: dict[str, Watch] = {}
        self._unanswered = 0

    def handle(self, command: int, body: bytes) -> None:
        method, decode, answers = _METHODS[command]
        arguments = decode(body)
        if not answers:
            method(self, *arguments)
            return
        self._unanswered += 1
        if self._unanswered > limits.QUERIES:
            raise ValueError("it has too many requests under way")
        respond = partial(self._answer, arguments[0])
        try:
            method(self, respond, *arguments[1:])
        except errors.Error as error:
            respond(error)

    def _answer(self, serial: int, result: Any) -> None:
        self._unanswered -= 1
        if isinstance(result, Exception):
            self._notify(Notice.ANSWER, serial, errors.to_wire(result), None)
        else:
            self._notify(Notice.ANSWER, serial, None, result)

    def close(self) -> None:
        for route in self._routes.values():
            route.abandon()
        self._node.watches.remove_all(self._watches.values())
        why = "has closed" if self.said_goodbye else "is lost"
        self.leave_groups(why)
        self.end_channels(why)
        self.end_services(self.said_goodbye or self._reader.stopping)
        self.end_topics()
        self._node.waits.client_went(self._name)
        self._routes.clear()
        self._watches.clear()
        super().close()

    def do_goodbye(self) -> None:
        self.said_goodbye = True

    def do_ring(self) -> None:
        self._reader.ring()

    def do_echo(self, respond: Respond, after_mail: bool) -> None:
        if after_mail:
            self._mailbox.after_mail(partial(respond, None))
        else:
            respond(None)

    # Sending.

    def do_open(
        self,
        number: Natural,
        node: str,
        name: str,
        lane: Natural,
        providers: Providers,
        group: Natural,
        ahead: Natural,
    ) -> None:
        full = len(self._routes) >= limits.ROUTES + limits.CALLEES
        if full or number in self._routes or lane not in _LANES:
            raise ValueError("it opened a route that it may not")
        node, name = address.check_node(node), address.check_name(name)
        key = FlowKey(self._name, node, name, lane, _conduit(providers), group)
        about_calls = lane in (records.CALL, records.ANSWER)
        notify = partial(self._notify_of_calls, key) if about_calls else self._notify
        self._routes[number] = self._node.office.open_route(key, number, ahead, notify)

    def _notify_of_calls(self, key: FlowKey, notice: Notice, *fields: Any) -> None:
        if notice == Notice.FAILED and key.lane == records.CALL:  # behind the last answers
            self._reader.notify_after_mail((notice, *fields), lambda: False)
            return
        self._notify(notice, *fields)
        if notice == Notice.FAILED and fields[1][0] == errors.DeliveryError.__name__:
            lost = errors.DeliveryError(f"an answer was lost: {fields[1][1]}")
            self._node.office.refuse_calls(self._mailbox, f"{key.node}/{key.name}", lost)

    def do_close(self, number: Natural) -> None:
        self._routes.pop(number).close()

    def do_abort(self, number: Natural) -> None:
        self._routes[number].abort()

    def do_found(self, number: Natural, ahead: Natural | None) -> None:
        self._routes[number].found(ahead)

    def do_settle(self, number: Natural) -> None:
        self._routes[number].tell_when_settled()

    def do_flush(self, respond: Respond, numbers: list[Natural], node: str | None) -> None:
        routes = [self._routes[number] for number in numbers]
        left = len(routes) + 1

        def one_done() -> None:
            nonlocal left
            left -= 1
            if not left:
                network = self._node.network
                waits = node is None or network.state(node) == "expected"
                respond(None if node is None or waits else network.obstacle(node))

        for route in routes:
            route.when_stored(one_done)
        one_done()

    # Receiving.

    def do_reap(self) -> None:
        self._mailbox.reap()
        self._mailbox.serve()
        self._node.mailboxes.searches[self._mailbox].stir()

    def do_wants(
        self, keys: list[tuple[Natural | None, str | None, str | None]], more: bool
    ) -> None:
        self._node.mailboxes.searches[self._mailbox].wants(keys, more)

    def do_hand_back(self, inode: Natural, size: Natural) -> None:
        """If this fails, the log counts the mail as dropped."""
        with contextlib.suppress(errors.Error):
            self.handed_back = list(returns.decode(self._connection.map(inode, size, "the mail")))

    def do_accept(self, number: Natural) -> None:
        self._mailbox.accept(number)

    def do_unmatched(self, number: Natural) -> None:
        if stream := self._mailbox.stream(number):
            self._mailbox.await_match(stream)

    def do_discard(self, number: Natural) -> None:
        if (stream := self._mailbox.stream(number)) and stream.feed:
            stream.feed.discard(stream, "its receiver ran out of memory")

    def do_purge(
        self, respond: Respond, name: str, tag: Natural | None, source: str | None
    ) -> None:
        wanted = address.pattern(source, self._node.network.name)
        self._node.mailboxes.purge(name, tag, wanted, respond)

    # Watches.

    def do_watch(self, target: str, serial: Natural) -> None:
        if len(self._watches) >= limits.WATCHES + limits.OWN_WATCHES or target in self._watches:
            raise ValueError("it has too many watches")
        node, slash, name = target.removeprefix(OWN_WATCH).partition("/")
        checked = node if node == EVERY_NODE and not slash else address.check_node(node)
        checked += slash and slash + address.check_name(name)
        blunt = target.startswith(OWN_WATCH)

        def tell(subject: str, kind: str | None) -> None:
            def outdated() -> bool:
                """A death that waited behind mail must not fail a receive from the successor."""
                watch = self._watches.get(target)
                return bool(kind == "lost" and blunt and slash and watch and watch.alive)

            notice = (Notice.SOURCE if blunt else Notice.EVENT, target, serial, subject, kind)
            self._reader.notify_after_mail(notice, outdated)

        self._watches[target] = self._node.watches.add(self._name, checked, tell, blunt)

    def do_unwatch(self, target: str) -> None:
        self._node.watches.remove(self._watches.pop(target))

    # Asking about the cluster.

    def do_ping(self, respond: Respond, node: str, providers: Providers) -> None:
        conversation = self._node.network.conversation(node, _conduit(providers))
        clock = self._clock

        def answered(since: float | None, result: object) -> None:
            path = conversation.path
            if isinstance(result, Exception):
                respond(result)
            elif since is None:  # that one only opened the link
                conversation.request(partial(answered, clock()), Call.PING)
            else:
                respond([clock() - since, path and path.carrier.name, path and path.via])

        conversation.request(partial(answered, clock() if conversation.path else None), Call.PING)

    def do_nodes(self, respond: Respond) -> None:
        network = self._node.network
        respond([[name, network.state(name)] for name in sorted(network.membership.states())])

    def do_status(self, respond: Respond, node: str) -> None:
        self._node.network.conversation(node).request(respond, Call.STATUS)

    def do_waits(self, respond: Respond, node: str) -> None:
        self._node.network.conversation(node).request(respond, Call.WAITS)

    def do_peek(self, respond: Respond, node: str, name: str) -> None:
        self._node.network.conversation(node).request(respond, Call.PEEK, name)

    # Telling of its own waits.

    def do_wait(
        self,
        number: Natural,
        rank: Natural | None,
        one_of_several: bool,
        call: str,
        tag: Natural | None,
        source: str | None,
        what: str,
    ) -> None:
        if max(map(len, (call, source or "", what))) > limits.WAIT_TEXT:
            raise ValueError("it said too much about a wait")
        wait = Wait(self._connection.pid, rank, call, tag, source, what, one_of_several)
        self._node.waits.add(self._name, number, wait)

    def do_waited(self, number: Natural) -> None:
        self._node.waits.remove(self._name, number)


def _conduit(providers: Providers) -> tuple[str, ...] | None:
    return None if providers is None else tuple(providers)


HANDLERS: dict[Command, Callable[..., None]] = {
    Command.GOODBYE: Requests.do_goodbye,
    Command.RING: Requests.do_ring,
    Command.ECHO: Requests.do_echo,
    Command.OPEN: Requests.do_open,
    Command.CLOSE: Requests.do_close,
    Command.ABORT: Requests.do_abort,
    Command.FOUND: Requests.do_found,
    Command.SETTLE: Requests.do_settle,
    Command.FLUSH: Requests.do_flush,
    Command.REAP: Requests.do_reap,
    Command.WANTS: Requests.do_wants,
    Command.HAND_BACK: Requests.do_hand_back,
    Command.ACCEPT: Requests.do_accept,
    Command.UNMATCHED: Requests.do_unmatched,
    Command.DISCARD: Requests.do_discard,
    Command.PURGE: Requests.do_purge,
    Command.WATCH: Requests.do_watch,
    Command.UNWATCH: Requests.do_unwatch,
    Command.JOIN: Requests.do_join,
    Command.CALL_OFF: Requests.do_call_off,
    Command.FOLLOW: Requests.do_follow,
    Command.CUT_OFF: Requests.do_cut_off,
    Command.ROLL_CALL: Requests.do_roll_call,
    Command.REMIND: Requests.do_remind,
    Command.SPOIL: Requests.do_spoil,
    Command.LEAVE: Requests.do_leave,
    Command.REGROUP: Requests.do_regroup,
    Command.PING: Requests.do_ping,
    Command.NODES: Requests.do_nodes,
    Command.STATUS: Requests.do_status,
    Command.WAITS: Requests.do_waits,
    Command.PEEK: Requests.do_peek,
    Command.WAIT: Requests.do_wait,
    Command.WAITED: Requests.do_waited,
    Command.OFFER: Requests.do_offer,
    Command.RETRACT: Requests.do_retract,
    Command.FIND: Requests.do_find,
    Command.UNFIND: Requests.do_unfind,
    Command.SERVICES: Requests.do_services,
    Command.WATCH_SERVICE: Requests.do_watch_service,
    Command.UNWATCH_SERVICE: Requests.do_unwatch_service,
    Command.PUBLISHER: Requests.do_publisher,
    Command.RESERVE: Requests.do_reserve,
    Command.UNRESERVE: Requests.do_unreserve,
    Command.VALUE: Requests.do_value,
    Command.SUBSCRIBE: Requests.do_subscribe,
    Command.UNSUBSCRIBE: Requests.do_unsubscribe,
    Command.FETCH: Requests.do_fetch,
    Command.EXPOSE: Requests.do_expose,
    Command.WITHDRAW: Requests.do_withdraw,
    Command.ABANDON: Requests.do_abandon,
    Command.FENCE: Requests.do_fence,
    Command.GET: Requests.do_get,
    Command.PUT: Requests.do_put,
    Command.ATOMIC: Requests.do_atomic,
    Command.CHANNEL: Requests.do_channel,
    Command.SAY: Requests.do_say,
    Command.CHECK: Requests.do_check,
    Command.END: Requests.do_end,
}


def _prepare(command: Command) -> tuple[Callable[..., None], Callable[[bytes], Any], bool]:
    """Its method, a decoder for that method's arguments, and whether it is answered."""
    method = HANDLERS[command]
    answers = "respond" in inspect.signature(method).parameters
    decode = decoder(*[Natural] * answers, *fields_of(method).values())
    return method, decode, answers


_METHODS: dict[int, Any] = {command: _prepare(command) for command in HANDLERS}
