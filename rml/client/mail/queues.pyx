# cython: overflowcheck=False
"""A hash table of queues, in which adding, finding and removing each take constant time.

A queue's key is a tag and a source, and a shape: the bits that say which parts of those count.
"""

cimport cython
from cpython.list cimport PyList_SetItem
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Realloc
from cpython.ref cimport Py_INCREF

cdef enum:
    TAG = 1
    NODE = 2
    NAME = 4
    FEWEST_PLACES = 16
    KEPT_PLACES = 4096  # an empty table that has more gives them back

BY_TAG, BY_NODE, BY_NAME = TAG, NODE, NAME
ASIDE = 8  # keeps two uses of one table apart


@cython.final
cdef class Source:
    """An address, or with None for either part a pattern of them."""

    def __init__(self, str node, str name):
        self.node, self.name = node, name
        self.address = f"{node or '*'}/{name or '*'}"
        self.shape = (0 if node is None else NODE) | (0 if name is None else NAME)
        self._node_hash, self._name_hash = hash(node), hash(name)

    cdef bint agrees(self, Source other, int shape) noexcept:
        if self is other:
            return True
        if shape & NODE and (self._node_hash != other._node_hash or self.node != other.node):
            return False
        return not shape & NAME or (self._name_hash == other._name_hash and self.name == other.name)


cdef inline uint32_t hash_of(int shape, uint64_t tag, Source source) noexcept:
    cdef uint64_t mixed = tag if shape & TAG else 0
    if shape & NODE:
        mixed += 3 * source._node_hash
    if shape & NAME:
        mixed += source._name_hash
    mixed = (mixed ^ mixed >> 32) * 0x9E3779B97F4A7C15ULL
    return (mixed >> 32) + shape


@cython.final
cdef class Queues:
    """Places are numbered from 1. An item keeps its source alive for as long as it has one."""

    def __cinit__(self):
        self._reset()

    def __dealloc__(self):
        PyMem_Free(self._places)
        PyMem_Free(self._buckets)

    cdef int _reset(self) except -1:
        self._items = [None]
        self._capacity = self._free = 0
        return self._grow()

    cdef int _grow(self) except -1:
        cdef int place, capacity = max(2 * self._capacity, FEWEST_PLACES)
        cdef int *bucket
        cdef Place *places = <Place *>PyMem_Realloc(self._places, capacity * sizeof(Place))
        if places == NULL:
            raise MemoryError
        self._places = places
        cdef int *buckets = <int *>PyMem_Calloc(capacity, sizeof(int))
        if buckets == NULL:
            raise MemoryError
        PyMem_Free(self._buckets)
        self._buckets, self._capacity = buckets, capacity
        for place in range(1, len(self._items)):
            if places[place].first:
                bucket = buckets + (places[place].hash & (capacity - 1))
                places[place].next_queue, bucket[0] = bucket[0], place
        return 0

    cdef int *_find(self, int shape, uint64_t tag, Source source, uint32_t hash) noexcept:
        """Where the number of that queue's first place is kept; or a zero, where it would be."""
        cdef int *link = self._buckets + (hash & (self._capacity - 1))
        cdef Place *first
        while link[0]:
            first = self._places + link[0]
            if first.hash == hash and first.shape == shape and (first.tag == tag or not shape & TAG):
                if source.agrees(<Source>first.source, shape):
                    break
            link = &first.next_queue
        return link

    cdef int _claim(self, item) except 0:
        cdef int place = self._free
        if place:
            self._free = self._places[place].sibling
            self._put(place, item)
        else:
            place = len(self._items)
            if place == self._capacity:
                self._grow()
            self._items.append(item)
        return place

    cpdef int add(self, item, int shape, uint64_t tag, Source source, int64_t number,
                  int sibling) except 0:
        """Each queue is in the order of its numbers. `sibling` is a place that the item has."""
        cdef int place = self._claim(item)
        cdef Place *places = self._places
        cdef uint32_t hash = hash_of(shape, tag, source)
        cdef int *link = self._find(shape, tag, source, hash)
        cdef int first = link[0], later = first
        places[place] = Place(tag, number, <void *>source, hash, place, place, 0, sibling, shape, 0)
        if first:
            if number < places[places[first].earlier].number:
                while places[later].number < number:  # what is put back belongs near the front
                    later = places[later].later
            places[place].earlier, places[place].later = places[later].earlier, later
            places[places[later].earlier].later = place
            places[later].earlier = place
        if not first or number < places[first].number:
            link[0], places[place].first = place, True
            if first:
                places[place].next_queue, places[first].first = places[first].next_queue, False
        self._used += 1
        self._counts[shape] += 1
        self.shapes |= 1 << shape
        return place

    cpdef int follow(self, item, int64_t number, int leader) except 0:
        """Adds it right behind that place, and behind each of its siblings."""
        cdef int place = 0, sibling
        cdef Place *made
        while leader:
            sibling, place = place, self._claim(item)
            made = self._places + place
            made[0] = self._places[leader]
            made.number, made.earlier, made.sibling, made.first = number, leader, sibling, False
            self._places[made.later].earlier = self._places[leader].later = place
            self._used += 1
            self._counts[made.shape] += 1
            leader = self._places[leader].sibling
        return place

    cpdef int remove(self, int place) except -1:
        """With all its siblings."""
        cdef int sibling
        while place:
            self._unlink(place)
            sibling = self._places[place].sibling
            self._places[place].sibling, self._free = self._free, place
            self._put(place, None)
            place = sibling
        if not self._used and self._capacity > KEPT_PLACES:
            self._reset()
        return 0

    cdef int _put(self, int place, item) except -1:
        Py_INCREF(item)
        return PyList_SetItem(self._items, place, item)

    cdef void _unlink(self, int place) noexcept:
        cdef Place *gone = self._places + place
        cdef Place *later = self._places + gone.later
        cdef int *link = self._buckets + (gone.hash & (self._capacity - 1))
        if gone.first:
            while link[0] != place:
                link = &self._places[link[0]].next_queue
            link[0] = gone.next_queue if later == gone else gone.later
            later.first, later.next_queue = True, gone.next_queue
        gone.first = False
        self._places[gone.earlier].later, later.earlier = gone.later, gone.earlier
        self._used -= 1
        self._counts[gone.shape] -= 1
        if not self._counts[gone.shape]:
            self.shapes &= ~(1 << gone.shape)

    cpdef first(self, int shape, uint64_t tag, Source source):
        """Or None."""
        return self._items[self._find(shape, tag, source, hash_of(shape, tag, source))[0]]

    cpdef scan(self, int shape, uint64_t tag, Source source, int most):
        """The first that agrees, among so many in the queue of shape zero. Or None."""
        cdef int first = self._find(0, 0, source, hash_of(0, 0, source))[0]
        cdef int place = first
        while place and most:
            if self._places[place].tag == tag or not shape & TAG:
                if source.agrees(<Source>self._places[place].source, shape):
                    return self._items[place]
            place = self._places[place].later
            most = 0 if place == first else most - 1
        return None

    cpdef list all(self, int shape, uint64_t tag, Source source, Py_ssize_t most=-1):
        """Of one queue, in its order."""
        cdef list items = []
        cdef int first = self._find(shape, tag, source, hash_of(shape, tag, source))[0]
        cdef int place = first
        while place and len(items) != most:
            items.append(self._items[place])
            place = self._places[place].later
            if place == first:
                break
        return items

    cpdef list of_shapes(self, long shapes):
        """The items in all queues whose shapes have their bits set here, in no order."""
        cdef int place
        return [
            self._items[place]
            for place in range(1, len(self._items))
            if self._items[place] is not None and shapes >> self._places[place].shape & 1
        ]
