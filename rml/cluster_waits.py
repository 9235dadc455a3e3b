"""Who waits for whom in a cluster, and which of those waits go round in a circle."""

from collections.abc import Iterator, Mapping
from typing import Any

import rml
from rml.cluster_status import Unanswered, ask_all

Wait = dict[str, Any]
Graph = Mapping[str, list[str]]


def gather(
    client: rml.Client, everyone: bool, timeout: float
) -> tuple[list[Wait], list[Unanswered]]:
    """Of the client's node, or of all. Each wait says whether it is part of a `cycle`."""
    if everyone:
        answers, unanswered = ask_all(client, client.waits, timeout)
    else:
        answers, unanswered = [client.waits(timeout=timeout)], []
    waits = [wait for answer in answers for wait in answer if wait["address"] != client.address]
    mark_cycles(waits)
    waits.sort(key=lambda wait: (not wait["cycle"], wait["rank"] or 0, wait["address"]))
    return waits, unanswered


def mark_cycles(waits: list[Wait]) -> None:
    """A wait is in one if its client can be reached again from whom it waits for (Kosaraju)."""
    needs: dict[str, list[str]] = {}
    needed_by: dict[str, list[str]] = {}
    binding = [wait for wait in waits if wait["source"] and not wait["one_of_several"]]
    for wait in binding:
        needs.setdefault(wait["address"], []).append(wait["source"])
        needed_by.setdefault(wait["source"], []).append(wait["address"])
    seen: set[str] = set()
    order = [each for start in needs for each in _walk(needs, start, seen)]
    seen.clear()
    circle = {each: start for start in reversed(order) for each in _walk(needed_by, start, seen)}
    for wait in waits:
        wait["cycle"] = False
    for wait in binding:
        wait["cycle"] = circle[wait["source"]] == circle[wait["address"]]


def _walk(graph: Graph, start: str, seen: set[str]) -> Iterator[str]:
    """What can be reached and is not yet seen, each after all that it leads to."""
    path = [] if start in seen else [(start, iter(graph.get(start, ())))]
    seen.add(start)
    while path:
        onward = next((each for each in path[-1][1] if each not in seen), None)
        if onward is None:
            yield path.pop()[0]
        else:
            seen.add(onward)
            path.append((onward, iter(graph.get(onward, ()))))
