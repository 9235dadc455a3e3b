"""One call after another to a server that decodes the object, and answers with it."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import msgpack

import rml
from bench.exchange import Figures
from bench.timing import round_trips

OBJECT = {"method": "update", "step": 1234, "values": [0.25, 0.5, 0.75], "final": False}  # 65 B
WARM_UP = 100
SERVICE, TAG = "echo", 0
GRPC_OPTIONS = [("grpc.enable_http_proxy", 0)]


def measure(call: Callable[[Any], Any], seconds: float) -> Figures:
    def batch(count: int) -> list[float]:
        samples, clock = [], time.perf_counter
        for _ in range(count):
            start = clock()
            answer = call(OBJECT)
            samples.append(clock() - start)
        if answer != OBJECT:
            raise RuntimeError(f"the answer is {answer!r}")
        return samples

    batch(WARM_UP)
    return round_trips(batch, seconds)


def call_server(socket: str, name: str) -> None:
    with rml.connect(name, socket) as client:
        print("ready", flush=True)
        for call in client.calls():  # until the worker's lifetime is over
            call.reply(call.obj())


def call_client(socket: str, address: str, seconds: float) -> Figures:
    with rml.connect(socket=socket) as client:
        return measure(partial(client.call, address), seconds)


def mail_server(socket: str, name: str) -> None:
    with rml.connect(name, socket) as client:
        print("ready", flush=True)
        for message in client.messages(TAG):  # likewise
            client.send_obj(message.source, TAG, message.obj())


def mail_client(socket: str, address: str, seconds: float) -> Figures:
    def call(obj: Any) -> Any:
        client.send_obj(address, TAG, obj)
        return client.recv(TAG, address).obj()

    with rml.connect(socket=socket) as client:
        return measure(call, seconds)


def grpc_server(address: str) -> None:
    import grpc

    echo = grpc.unary_unary_rpc_method_handler(lambda obj, _: obj, msgpack.unpackb, msgpack.packb)
    handlers = [grpc.method_handlers_generic_handler(SERVICE, {"call": echo})]
    server = grpc.server(ThreadPoolExecutor(1), handlers)
    server.add_insecure_port(address)
    server.start()
    print("ready", flush=True)
    server.wait_for_termination()


def grpc_client(address: str, seconds: float) -> Figures:
    import grpc

    with grpc.insecure_channel(f"ipv4:{address}", GRPC_OPTIONS) as channel:
        call = channel.unary_unary(f"/{SERVICE}/call", msgpack.packb, msgpack.unpackb)
        return measure(call, seconds)
