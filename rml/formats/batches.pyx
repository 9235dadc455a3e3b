"""Walks over the records of a batch."""

cimport cython
from libc.stdint cimport uint32_t
from libc.string cimport memcpy
from cpython.bytes cimport PyBytes_FromStringAndSize

from array import array

from rml import limits
from rml.formats import topics

cdef struct Record:
    uint32_t size
    uint32_t channel
    uint64_t tag

cdef enum:
    HERE, GONE, CUT_OUT

cdef uint64_t TOPIC = topics.TOPIC, RETAINED = topics.RETAINED
cdef Py_ssize_t EAGER_LIMIT = limits.EAGER_LIMIT, TOPIC_BATCH = limits.TOPIC_BATCH
cdef Py_ssize_t TOPIC_LENGTH = limits.TOPIC_LENGTH


cdef inline Py_ssize_t read(bytes batch, Py_ssize_t start, Record *record) except -1:
    """Where the record ends."""
    cdef Py_ssize_t end = start + <Py_ssize_t>sizeof(Record)
    if end <= len(batch):
        memcpy(record, <const char *>batch + start, sizeof(Record))
        end += <Py_ssize_t>record.size + 7 & ~7
    if end > len(batch):
        raise ValueError("a record is longer than its batch")
    return end


cdef class Batches:
    @staticmethod
    cdef Py_ssize_t count(bytes batch) noexcept:
        cdef const char *data = batch
        cdef Py_ssize_t start = 0, count = 0, size = len(batch)
        cdef uint32_t length
        while start + <Py_ssize_t>sizeof(Record) <= size:
            memcpy(&length, data + start, sizeof(length))
            start += <Py_ssize_t>sizeof(Record) + (<Py_ssize_t>length + 7 & ~7)
            count += 1
        return count if start == size else 0

    @staticmethod
    cdef bytes describe(uint64_t tag, uint64_t size, list pieces, long missed):
        cdef Py_ssize_t at, length = 8 * (1 + len(pieces))
        cdef Record record = Record(length, missed, tag)
        cdef bytes batch = PyBytes_FromStringAndSize(NULL, sizeof(record) + length)
        cdef char *place = batch
        cdef uint64_t word
        memcpy(place, &record, sizeof(record))
        memcpy(place + sizeof(record), &size, 8)
        for at in range(len(pieces)):
            word = pieces[at]
            memcpy(place + sizeof(record) + 8 * (1 + at), &word, 8)
        return batch


def tags(bytes batch not None):
    cdef Record record
    cdef Py_ssize_t start = 0
    found = array("Q")
    while start < len(batch):
        start = read(batch, start, &record)
        found.append(record.tag)
    return found


def split(bytes batch not None):
    cdef Record record
    cdef Py_ssize_t start = 0, end
    cdef list records = []
    while start < len(batch):
        end = read(batch, start, &record)
        records.append(batch[start:end])
        start = end
    return records


def after_gap(bytes batch not None, uint32_t missed):
    cdef Record record
    cdef Py_ssize_t start = 0, end
    cdef bytearray marked = bytearray(batch)
    while start < len(batch):
        end = read(batch, start, &record)
        record.channel, missed = missed, 0
        memcpy(<char *>marked + start, &record, sizeof(record))
        start = end
    return bytes(marked)


def publications(bytes batch not None):
    """How many messages a topic's batch holds."""
    cdef Record record
    cdef Py_ssize_t start = 0, end, count = 0
    while start < len(batch):
        end = read(batch, start, &record)
        if record.size > TOPIC_LENGTH if record.tag == TOPIC else not start:
            raise ValueError("a batch has no proper topic")
        count += record.tag != TOPIC
        start = end
    return count


def by_audience(bytes records not None, bytes heading not None, audiences):
    """Cuts what a client has published into batches, all of whose messages have one audience.

    `heading` is the record of the topic that holds, and `audiences` maps such records. Gives the
    heading that holds afterwards, and each batch with its count, its audience, and whether it is
    retained. A retained message is a batch by itself."""
    cdef Record record
    cdef Py_ssize_t start = 0, end, first = 0, last = 0, count = 0
    cdef bytes its_heading = b""
    cdef list batches = []
    audience = its_audience = audiences[heading] if heading else None
    cdef bint same = True
    while start < len(records):
        end = read(records, start, &record)
        if record.tag == TOPIC:
            if record.size > TOPIC_LENGTH:
                raise ValueError("it named a topic that is too long")
            heading = records[start:end]
            audience = audiences[heading]
            same = audience == its_audience
        elif not heading or record.size > EAGER_LIMIT or record.tag > RETAINED:
            raise ValueError("it published a message that it may not")
        else:
            if count and (
                not same or record.tag == RETAINED or len(its_heading) + end - first > TOPIC_BATCH
            ):
                batches.append((its_heading + records[first:last], count, its_audience, False))
                count = 0
            if record.tag == RETAINED:
                batches.append((heading + records[start:end], 1, audience, True))
            else:
                if not count:
                    first, its_heading, its_audience, same = start, heading, audience, True
                count, last = count + 1, end
        start = end
    if count:
        batches.append((its_heading + records[first:last], count, its_audience, False))
    return heading, batches


@cython.final
@cython.no_gc
cdef class Remains:
    def __cinit__(self, long count):
        self.left = count
        self._fates = bytearray(count)

    cpdef strike(self, long start, long end):
        cdef char *fates = self._fates
        for at in range(max(start, 0), min(end, len(self._fates))):
            if fates[at] == HERE:
                fates[at] = GONE
                self.left -= 1

    cpdef bytes compact(self, bytes batch):
        cdef char *fates = self._fates
        cdef bytearray kept = bytearray(len(batch))
        cdef char *place = kept
        cdef Record record
        cdef Py_ssize_t start = 0, size = 0, end
        for at in range(len(self._fates)):
            if fates[at] != CUT_OUT:
                end = read(batch, start, &record)
                if fates[at] == HERE:
                    memcpy(place + size, <const char *>batch + start, end - start)
                    size += end - start
                else:
                    fates[at] = CUT_OUT
                start = end
        return place[:size]

    def messages(self, bytes batch not None):
        cdef char *fates = self._fates
        cdef Record record
        cdef Py_ssize_t start = 0
        cdef list found = []
        for at in range(len(self._fates)):
            if fates[at] != CUT_OUT:
                start = read(batch, start, &record)
                if fates[at] == HERE:
                    found.append((record.tag, record.size))
        return found

    cpdef list runs(self, bytes batch, tag):
        cdef char *fates = self._fates
        cdef bint any_tag = tag is None, found
        cdef uint64_t wanted = 0 if any_tag else tag
        cdef Record record
        cdef Py_ssize_t start = 0, first = -1, count = len(self._fates)
        cdef list runs = []
        for at in range(count + 1):
            found = False
            if at < count and fates[at] != CUT_OUT:
                start = read(batch, start, &record)
                found = fates[at] == HERE and (any_tag or record.tag == wanted)
            if found and first < 0:
                first = at
            elif first >= 0 and not found:
                runs.append((first, at))
                first = -1
        return runs
