"""The progress loop itself, on real time and descriptors."""

import os

import pytest

from rml.daemon.clock import PatientClock
from rml.daemon.loop import Loop
from rml.daemon.spinner import Source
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
