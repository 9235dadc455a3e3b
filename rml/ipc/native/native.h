/* What the files of rml.ipc._native share. Every function needs the GIL unless it says not. */
#ifndef RML_NATIVE_H
#define RML_NATIVE_H

#ifndef Py_LIMITED_API
#define Py_LIMITED_API 0x030B0000
#endif
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <structmember.h>

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <time.h>

#define CACHE_LINE 64
#define METHOD(function) ((PyCFunction)(void (*)(void))(function))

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
} Ring;

extern PyType_Spec mapping_spec, bell_spec, ring_spec, spinner_spec;
extern PyType_Spec window_spec, message_spec, port_spec;
extern PyTypeObject *bell_type, *ring_type, *window_type, *message_type;

static inline uint64_t padded(uint64_t size) { return (size + 7) & ~(uint64_t)7; }
static inline uint64_t footprint(uint64_t size) { return sizeof(Record) + padded(size); }

static inline int64_t clock_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static inline bool ring_has_data(Ring *ring) {
    return atomic_load_explicit(&ring->cursors->written, memory_order_acquire) != ring->position;
}

void free_instance(PyObject *self);
bool check_arity(const char *name, Py_ssize_t given, Py_ssize_t wanted);
PyObject *address_of(PyObject *module, PyObject *buffer);
PyObject *exit_on_bus_error(PyObject *module, PyObject *line);
PyObject *uncapture_on_crash(PyObject *module, PyObject *args);
PyObject *copy_piece(PyObject *module, PyObject *args);
PyObject *memory_file(PyObject *module, PyObject *args);

void bell_ring(Bell *bell);

/* Where the payload goes, or NULL when there is no room. ring_commit publishes it. */
char *ring_reserve(Ring *ring, Record record);
void ring_commit(Ring *ring, uint64_t size);
/* 1 and the next record, 0 when empty, -1 and an exception when the ring is corrupt. */
int ring_peek(Ring *ring, Record *record, char **payload);
/* Gives everything before ring->position back to the writer. */
void ring_release(Ring *ring);

/* Yields the core until ready(argument) or the time is up. Runs without the GIL. */
bool spin_until(bool (*ready)(void *), void *argument, int64_t nanoseconds);

/* Takes over the reference to `data`, which may be NULL after a failure. */
PyObject *message_of(PyObject *source, uint64_t tag, PyObject *data, uint32_t missed);
/* The bytes that `description` names in the arena; or, copied to `into`, empty bytes. */
PyObject *gather(Py_buffer *arena, const char *description, size_t length, Py_buffer *into);

#endif
