"""A client's requests about topics."""

from functools import partial

from rml import errors, limits
from rml.daemon.sessions.connection import Connection
from rml.daemon.sessions.reader import Reader
from rml.daemon.sessions.service_requests import ServiceRequests
from rml.daemon.sessions.staging import Staging
from rml.daemon.sessions.topic_memory import SharedValue, Subscriber
from rml.formats import topics
from rml.formats.notes import Notice
from rml.ipc import shortage
from rml.protocol.links.conversation import Respond
from rml.protocol.node import Node
from rml.protocol.shapes import Natural
from rml.protocol.topics.publishers import Publisher
from rml.protocol.topics.subscriptions import Subscription


class TopicRequests(ServiceRequests):
    def __init__(
        self, node: Node, reader: Reader, connection: Connection, staging: Staging
    ) -> None:
        super().__init__(node, reader, connection, staging)
        self.unshown: dict[Subscription, None] = {}  # these wait for room in their rings
        self.publisher: Publisher | None = None
        self._topics = node.topics
        self._subscriptions: dict[int, Subscription] = {}

    def end_topics(self) -> None:
        while self._subscriptions:
            self._topics.unsubscribe(self._subscriptions.popitem()[1])
        if self.publisher is not None:
            self._topics.remove_publisher(self.publisher)
            self.publisher = None

    # Publishing.

    def do_publisher(self) -> None:
        if self.publisher is not None:
            raise ValueError("it began to publish twice")
        tell = partial(self._notify, Notice.PUBLISHED)
        self.publisher = self._topics.add_publisher(self._name, tell)

    def _begun(self) -> Publisher:
        if self.publisher is None:
            raise ValueError("it has not begun to publish")
        return self.publisher

    def do_reserve(self, respond: Respond, topic: str, size: Natural, retain: bool) -> None:
        if size <= self._topics.largest:
            self._begun().reserve(topics.check(topic), size, retain, respond)
            return
        respond(
            ValueError(
                f"a value of {size} bytes is over the limit of {self._topics.largest}; "
                "split it, or raise the daemon's settings daemon_limit and message_limit"
            )
        )

    def do_unreserve(self) -> None:
        self._begun().unreserve()

    def do_value(self, respond: Respond, inode: Natural) -> None:
        take = self._connection.take_descriptor
        self._begun().commit(lambda size: SharedValue.adopt(take(inode), size))
        respond(None)

    # Subscribing.

    def do_subscribe(
        self, respond: Respond, number: Natural, inode: Natural, topic: str, keep: Natural
    ) -> None:
        memory = self._connection.map(inode, topics.SUBSCRIPTION_SIZE, "the subscription")
        full = len(self._subscriptions) >= limits.SUBSCRIPTIONS
        if full or number in self._subscriptions or not 0 < keep <= limits.FLOW_POSITION:
            raise ValueError("it made a subscription that it may not")
        subscriber = Subscriber(self._name, memory, self._reader.bell(), self.unshown)
        self._subscriptions[number] = self._topics.subscribe(
            subscriber, topics.check(topic, subscribing=True), keep, partial(respond, None)
        )

    def do_unsubscribe(self, respond: Respond, number: Natural) -> None:
        if subscription := self._subscriptions.pop(number, None):
            self._topics.unsubscribe(subscription)
        respond(None)

    def do_fetch(self, respond: Respond, number: Natural, index: Natural, inode: Natural) -> None:
        """Sends a large value's descriptor on the socket that has come with this."""
        subscription = self._subscriptions[number]
        try:
            with self._connection.take_socket(inode) as hatch:
                if item := subscription.value_at(index):
                    assert isinstance(item.value, SharedValue)
                    item.value.hand_over(hatch)
        except errors.Error as error:
            respond(error)
        except OSError as error:
            respond(errors.Error(f"the daemon cannot hand over a value: {shortage.reason(error)}"))
        else:
            respond(item and item.size)
        subscription.pass_values(index + 1)
