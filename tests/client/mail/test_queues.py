"""The matcher's table, against a list that is searched from its start."""

import random

import pytest

from rml.client.mail.queues import BY_NAME, BY_NODE, BY_TAG, Queues, Source

SOURCES = [Source(node, name) for node in "ab" for name in "xyz" for _ in range(2)]


def key(shape, tag, source):
    parts = {BY_TAG: tag, BY_NODE: source.node, BY_NAME: source.name}
    return shape, *(part for bit, part in parts.items() if shape & bit)


@pytest.mark.parametrize(("tags", "steps"), [(3, 3000), (2**64, 9000)])
def test_each_queue_stays_in_the_order_of_its_numbers(tags, steps):
    chance, queues, model, places = random.Random(tags), Queues(), {}, []
    numbers = [number - chance.choice([0, 0, 0, 50.5]) for number in range(steps)]
    for step, number in enumerate(int(2 * number) for number in numbers):
        tag, source, place = chance.randrange(tags), chance.choice(SOURCES), 0
        shapes = chance.sample(range(8), 2)
        for shape in shapes:
            place = queues.add(number, shape, tag, source, number, place)
            model.setdefault(key(shape, tag, source), []).append(number)
        places.append((place, number, tag, source, shapes))
        while places and (chance.random() < 0.3 or step == steps - 1):
            place, number, tag, source, shapes = places.pop(chance.randrange(len(places)))
            queues.remove(place)
            for shape in shapes:
                (expected := model[key(shape, tag, source)]).remove(number)
                assert queues.first(shape, tag, source) == min(expected, default=None)
                assert step % 50 or queues.all(shape, tag, source) == sorted(expected)
    assert not queues.shapes and not queues.of_shapes(-1)


def test_an_item_follows_another_in_each_of_its_queues():
    queues, source = Queues(), SOURCES[0]
    places = {}
    for number, tag in (0, 7), (5, 8), (9, 7):
        plain = queues.add(number, 0, tag, source, number, 0)
        places[number] = queues.add(number, BY_TAG, tag, source, number, plain)
    for number in 1, 6, 10, 2:
        places[number] = queues.follow(number, number, places[number - 1])
    assert queues.all(0, 0, source) == [0, 1, 2, 5, 6, 9, 10]
    assert queues.all(BY_TAG, 7, source) == [0, 1, 2, 9, 10]
    for number in 0, 5, 2, 10:
        queues.remove(places.pop(number))
    assert [queues.all(BY_TAG, tag, source) for tag in (7, 8)] == [[1, 9], [6]]
    for place in places.values():
        queues.remove(place)
    assert not queues.shapes
