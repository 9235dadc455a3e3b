"""The passive end of a measurement. As a program, it serves one driver on the same node.

A trial is BEGIN, answered by READY; any number of DATA and SYNC; and END.
"""

import contextlib
import sys

import rml
from rml.limits import BENCH_TIMEOUT, BENCH_TRIAL

NAME = "rml-bench"
BEGIN, READY, REFUSED, DATA, SYNC, END = range(6)


def serve(client: rml.Client) -> None:
    """Serve drivers one trial at a time, for ever."""
    for request in client.messages():
        if request.tag == BEGIN:  # anything else is left over from a driver that died
            with contextlib.suppress(rml.DeliveryError, rml.Timeout):
                client.watch(request.source)
                try:
                    serve_trial(client, request)
                finally:
                    client.unwatch(request.source)


def serve_trial(client: rml.Client, request: rml.Message) -> None:
    driver = request.source
    try:
        operation, size, in_flight = request.obj()
        if not 0 <= size * in_flight <= BENCH_TRIAL:
            raise ValueError(f"a trial may hold {BENCH_TRIAL} bytes at most")
        if operation in ("put", "get"):
            _lend_region(client, driver, size * in_flight)
        else:
            _take_messages(client, driver, size, echo=operation == "round-trip")
    except (rml.DeliveryError, rml.DaemonUnavailable):
        raise
    except (rml.Error, ValueError, TypeError) as error:
        client.send(driver, REFUSED, str(error).encode())


def _take_messages(client: rml.Client, driver: str, size: int, echo: bool) -> None:
    buffer = bytearray(size)
    client.send(driver, READY, b"")
    while (tag := client.recv_into(buffer, None, driver, timeout=BENCH_TIMEOUT).tag) != END:
        if tag == SYNC:
            client.send(driver, SYNC, b"")
        elif echo:
            client.send(driver, DATA, buffer)


def _lend_region(client: rml.Client, driver: str, size: int) -> None:
    with client.expose(max(size, 1)) as region:
        client.send(driver, READY, region.key)
        client.recv(END, driver)  # the driver is watched, so its death ends this too


def _serve_one(driver: str) -> None:
    with rml.connect() as client:
        client.watch(driver)
        if client.ievent().wait(BENCH_TIMEOUT).kind == "up":
            client.send(driver, READY, b"")
            while True:
                serve_trial(client, client.recv(BEGIN, driver))


if __name__ == "__main__":
    # The driver's or the daemon's end is this program's end; the driver reports what went wrong.
    with contextlib.suppress(KeyboardInterrupt, rml.DeliveryError, rml.DaemonUnavailable):
        _serve_one(sys.argv[1])
