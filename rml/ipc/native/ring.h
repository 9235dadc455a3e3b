/* Rings and bells, for every compiled module to inline.
 *
 * A record never wraps: a filler takes up the end of the ring instead. It becomes visible by
 * one release store, so a writer killed at any point leaves whole records only.
 *
 * A bell's ringer stores the count and then loads `sleeping`; the sleeper stores `sleeping` and
 * then loads the count. Both are sequentially consistent, so at least one sees the other. */
#ifndef RML_RING_H
#define RML_RING_H

#ifndef Py_LIMITED_API
#define Py_LIMITED_API 0x030B0000
#endif
#ifndef PY_SSIZE_T_CLEAN
#define PY_SSIZE_T_CLEAN
#endif
#include <Python.h>

#include "copy.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/socket.h>

#define FILLER UINT32_MAX
#define PREFETCH 512

/* A counter that one process advances and the other watches, or sleeps on. */
typedef struct {
    _Alignas(CACHE_LINE) _Atomic uint64_t count;
    _Alignas(CACHE_LINE) _Atomic uint32_t sleeping;
} SharedBell;

typedef struct {
    PyObject_HEAD
    Py_buffer memory;
    SharedBell *shared;
    uint64_t rung; /* the ringer's own count, so that it never reads what the watcher polls */
    uint64_t seen; /* the count at which the watcher last looked */
    int fd;        /* the socket that wakes a sleeper; -1 once closed */
} Bell;

/* The head of a record. Its payload follows, padded to 8 bytes. */
typedef struct {
    uint32_t size;
    uint32_t channel;
    uint64_t tag;
} Record;

typedef struct {
    _Alignas(CACHE_LINE) _Atomic uint64_t written;
    _Alignas(CACHE_LINE) _Atomic uint64_t read;
    _Alignas(CACHE_LINE) _Atomic uint32_t starved; /* the writer waits for room */
} Cursors;

/* One end of a single-producer ring. It trusts nothing that it reads from shared memory. */
typedef struct {
    PyObject_HEAD
    Py_buffer memory;
    Cursors *cursors;
    char *data;
    uint64_t capacity;
    uint64_t position; /* this end's cursor */
    uint64_t other;    /* the other end's, as last read */
    Bell *peer;        /* may be NULL */
    Crossing crossing;
} Ring;

static inline uint64_t padded(uint64_t size) { return (size + 7) & ~(uint64_t)7; }
static inline uint64_t footprint(uint64_t size) { return sizeof(Record) + padded(size); }

static inline bool ring_has_data(Ring *ring) {
    return atomic_load_explicit(&ring->cursors->written, memory_order_acquire) != ring->position;
}

static inline void bell_ring(Bell *bell) {
    const char doorbell = 0x07; /* as in rml/ipc/handshake.py */
    atomic_store(&bell->shared->count, ++bell->rung);
    if (atomic_load(&bell->shared->sleeping) && atomic_exchange(&bell->shared->sleeping, 0)) {
        /* A full socket is readable already, and a broken one shows when it is next read. */
        (void)send(bell->fd, &doorbell, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
    }
}

static inline uint64_t bell_count(Bell *bell) { return atomic_load(&bell->shared->count); }

/* Asks to be woken. False if the bell has rung since `seen`. */
static inline bool bell_arm(Bell *bell, uint64_t seen) {
    atomic_store(&bell->shared->sleeping, 1);
    if (bell_count(bell) == seen)
        return true;
    atomic_store(&bell->shared->sleeping, 0);
    return false;
}

static inline uint64_t offset_of(Ring *ring, uint64_t position) {
    return position & (ring->capacity - 1);
}

static inline bool has_room(Ring *ring, uint64_t needed) {
    if (ring->position - ring->other <= ring->capacity - needed)
        return true;
    ring->other = atomic_load(&ring->cursors->read);
    return ring->position - ring->other <= ring->capacity - needed;
}

/* If there is no room, the reader rings once it has made some. */
static inline bool ask_for_room(Ring *ring, uint64_t needed) {
    if (has_room(ring, needed))
        return true;
    atomic_store(&ring->cursors->starved, 1);
    return has_room(ring, needed);
}

/* Where the payload goes, or NULL when there is no room. ring_commit publishes it. */
#ifdef __x86_64__
__attribute__((target("prfchw"))) /* or the lines are fetched for reading only */
#endif
static inline char *ring_reserve(Ring *ring, Record record) {
    uint64_t size = footprint(record.size);
    uint64_t to_end = ring->capacity - offset_of(ring, ring->position);
    uint64_t skipped = size > to_end ? to_end : 0;
    if (!ask_for_room(ring, skipped + size))
        return NULL;
    if (skipped) {
        uint32_t filler = FILLER;
        memcpy(ring->data + offset_of(ring, ring->position), &filler, sizeof filler);
        ring->position += skipped;
    }
    char *place = ring->data + offset_of(ring, ring->position);
    /* The fence in bell_ring waits for these stores, so their lines had better be here. */
    __builtin_prefetch(place + PREFETCH, 1);
    __builtin_prefetch(place + PREFETCH + CACHE_LINE, 1);
    memset(place + size - 8, 0, 8); /* padding travels, so it must not hold older mail */
    memcpy(place, &record, sizeof record);
    return place + sizeof record;
}

static inline void ring_commit(Ring *ring, uint64_t size) {
    ring->position += footprint(size);
    atomic_store_explicit(&ring->cursors->written, ring->position, memory_order_release);
    if (ring->peer)
        bell_ring(ring->peer);
}

/* A record of two `bytes`. 1 once it is written, 0 when there is no room, -1 and an exception. */
static inline int ring_write(Ring *ring, uint32_t channel, uint64_t tag, PyObject *first,
                             PyObject *second) {
    char *head, *body;
    Py_ssize_t head_size, body_size;
    if (PyBytes_AsStringAndSize(first, &head, &head_size) < 0 ||
        PyBytes_AsStringAndSize(second, &body, &body_size) < 0)
        return -1;
    if (footprint(head_size + body_size) > ring->capacity / 2) {
        PyErr_SetString(PyExc_ValueError, "a record may take half of a ring at most");
        return -1;
    }
    char *place = ring_reserve(ring, (Record){head_size + body_size, channel, tag});
    if (!place)
        return 0;
    memcpy(place, head, head_size);
    copy_across(place + head_size, body, body_size, &ring->crossing);
    ring_commit(ring, head_size + body_size);
    return 1;
}

static inline int corrupt(const char *how) {
    PyErr_Format(PyExc_ValueError, "corrupt ring: %s", how);
    return -1;
}

/* 1 and the next record, 0 when empty, -1 and an exception when the ring is corrupt. */
static inline int ring_peek(Ring *ring, Record *record, char **payload) {
    if (ring->position == ring->other) {
        uint64_t written = atomic_load_explicit(&ring->cursors->written, memory_order_acquire);
        if (written == ring->position)
            return 0;
        if (written - ring->position > ring->capacity || written % 8)
            return corrupt("the write cursor is out of range");
        ring->other = written;
    }
    uint64_t offset = offset_of(ring, ring->position);
    if (*(volatile uint32_t *)(ring->data + offset) == FILLER) {
        if (ring->capacity - offset >= ring->other - ring->position)
            return corrupt("nothing follows a filler");
        ring->position += ring->capacity - offset;
        offset = 0;
    }
    uint64_t room = ring->other - ring->position;
    if (room > ring->capacity - offset)
        room = ring->capacity - offset;
    if (room < sizeof *record)
        return corrupt("a record's head is cut short");
    memcpy(record, ring->data + offset, sizeof *record);
    atomic_signal_fence(memory_order_seq_cst); /* the copy is checked, never the original */
    if (footprint(record->size) > room)
        return corrupt("a record is longer than what was written");
    *payload = ring->data + offset + sizeof *record;
    return 1;
}

/* Gives everything before ring->position back to the writer. */
static inline void ring_release(Ring *ring) {
    atomic_store(&ring->cursors->read, ring->position);
    if (!atomic_load(&ring->cursors->starved) || !ring->peer)
        return;
    /* Waiting for half the ring spares the writer a wake-up for every record. */
    if (atomic_load(&ring->cursors->written) - ring->position <= ring->capacity / 2) {
        atomic_store(&ring->cursors->starved, 0);
        bell_ring(ring->peer);
    }
}

/* Takes the next record. Its payload as `bytes`, None when empty, or NULL and an exception. */
static inline PyObject *ring_read(Ring *ring, Record *record) {
    char *payload;
    int found = ring_peek(ring, record, &payload);
    if (found <= 0)
        return found ? NULL : Py_NewRef(Py_None);
    PyObject *copy = PyBytes_FromStringAndSize(payload, record->size);
    if (copy) {
        ring->position += footprint(record->size);
        ring_release(ring);
    }
    return copy;
}

/* The bytes that wait to be read. */
static inline uint64_t ring_pending(Ring *ring) {
    return atomic_load(&ring->cursors->written) - ring->position;
}

#endif
