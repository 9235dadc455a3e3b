"""The progress loop itself, on real time and descriptors."""

import functools
import itertools
import mmap
import os
import random

import pytest

from rml.daemon.clock import PatientClock
from rml.daemon.loop import Loop
from rml.daemon.spinner import Source
from rml.ipc._native import Bell
from rml.protocol.timers import Alarm
from tests.simulation.fabric import World


@pytest.fixture
def node():
    return World().boot("a").node


def take_turn(loop):
    return loop._take_turn(lambda: None, lambda: False)


@pytest.mark.parametrize("hot_window", [0, 10])
def test_an_alarm_for_the_next_turn_waits_for_neither_polling_nor_a_nap(node, hot_window):
    loop, left = Loop(node, PatientClock(1), hot_window), list(range(1000))
    read, write = os.pipe()

    def go_off():
        if left and left.pop():
            alarm.within(1e-6)

    def begin():
        os.read(read, 1)
        alarm.within(1e-6)

    alarm, turns = Alarm(node.timers, go_off), 0
    loop.add(read, begin)
    os.write(write, b"x")
    take_turn(loop)  # so that the loop has its time
    loop.look_at_descriptors()
    while left and turns < 100:  # one wait for each alarm would take twice as many, or more
        take_turn(loop)
        turns += 1
    os.close(read)
    os.close(write)
    assert not left


def test_an_idle_endpoint_whose_descriptor_stays_readable_is_left_alone(node):
    loop, news, done = Loop(node, PatientClock(1), 0), [], []
    read, write = os.pipe()
    endpoint = Source((0, 0), lambda: done.append(news.pop()), lambda: not news)
    loop.add_edge(read, endpoint, lambda: bool(news))
    os.write(write, b"x")
    loop.look_at_descriptors()
    assert loop.is_hot(endpoint)
    for _ in range(2):  # busy with others, the loop never naps
        loop._listen(False)
        loop._cool()
        loop.look_at_descriptors()
    assert not loop.is_hot(endpoint)

    news.append("a frame")
    os.write(write, b"x")
    loop.look_at_descriptors()
    os.close(read)
    os.close(write)
    assert loop.is_hot(endpoint) and done == ["a frame"]


class Crowd:
    """Clients that stay hot."""

    def __init__(self, node, size, hot_window):
        self.loop = Loop(node, PatientClock(1), hot_window)
        self.bells = [Bell(mmap.mmap(-1, 128), -1) for _ in range(size)]
        self.served, self.on_service = [], lambda number: None
        self.sources = [
            Source(bell, functools.partial(self._serve, number), lambda: True)
            for number, bell in enumerate(self.bells)
        ]
        for source in self.sources:
            source.always_hot = True
            self.loop.heat(source)

    def _serve(self, number):
        self.served.append(number)
        self.on_service(number)

    def serve(self, numbers):
        """Who is served, in order, from when those ring until they all have been."""
        self.served = []
        for number in numbers:
            self.bells[number].ring()
        for _ in range(1000):
            take_turn(self.loop)
            if set(numbers) <= set(self.served):
                return self.served
        raise AssertionError(f"never served: {set(numbers) - set(self.served)}")


@pytest.mark.parametrize("hot_window", [0, 0.0002])
@pytest.mark.parametrize("size", [1, 64, 65, 129, 1000])
def test_whoever_rings_is_served_once(node, size, hot_window):
    crowd, chance = Crowd(node, size, hot_window), random.Random(size)
    for count in (1, size, 1, 9, 1, size // 2 + 1, 1):
        numbers = chance.sample(range(size), min(count, size))
        assert sorted(crowd.serve(numbers)) == sorted(numbers)


def test_a_busy_client_and_a_quiet_crowd_take_turns(node):
    crowd, scattered = Crowd(node, 2000, 0.0002), range(200, 2000, 200)
    crowd.on_service = lambda number: crowd.bells[0].ring()
    crowd.serve([0])
    served = crowd.serve(scattered)
    assert all(0 in pair for pair in itertools.pairwise(served))


def test_a_busy_crowd_is_found_by_one_look(node):
    crowd, unseen = Crowd(node, 1000, 0.0002), []
    crowd.on_service = lambda number: unseen.extend(b for b in crowd.bells if b.seen != b.count())
    crowd.serve(range(1000))
    assert not unseen


@pytest.mark.parametrize("times", [1, 2])
def test_a_client_with_work_left_has_another_turn(node, times):
    crowd = Crowd(node, 1, 0.0002)
    for _ in range(times):
        crowd.sources[0].come_again()
    while take_turn(crowd.loop):
        pass
    assert crowd.served == [0]
