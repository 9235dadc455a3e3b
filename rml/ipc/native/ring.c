/* Ring: records from one process to another.
 *
 * A record never wraps: a filler takes up the end of the ring instead. It becomes visible by
 * one release store, so a writer killed at any point leaves whole records only. */
#include "native.h"

#define FILLER UINT32_MAX
#define PREFETCH 512
#define CURSOR_SPACE 256
#define DRAIN_RECORDS 4096
#define DRAIN_CHANNELS 256
#define DRAIN_CONTROLS 256

static uint64_t offset_of(Ring *ring, uint64_t position) {
    return position & (ring->capacity - 1);
}

static bool has_room(Ring *ring, uint64_t needed) {
    if (ring->position - ring->other <= ring->capacity - needed)
        return true;
    ring->other = atomic_load(&ring->cursors->read);
    return ring->position - ring->other <= ring->capacity - needed;
}

#ifdef __x86_64__
__attribute__((target("prfchw"))) /* or the lines are fetched for reading only */
#endif
char *ring_reserve(Ring *ring, Record record) {
    uint64_t size = footprint(record.size);
    uint64_t to_end = ring->capacity - offset_of(ring, ring->position);
    uint64_t skipped = size > to_end ? to_end : 0;
    if (!has_room(ring, skipped + size)) {
        atomic_store(&ring->cursors->starved, 1);
        if (!has_room(ring, skipped + size))
            return NULL;
    }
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

void ring_commit(Ring *ring, uint64_t size) {
    ring->position += footprint(size);
    atomic_store_explicit(&ring->cursors->written, ring->position, memory_order_release);
    if (ring->peer)
        bell_ring(ring->peer);
}

static int corrupt(const char *how) {
    PyErr_Format(PyExc_ValueError, "corrupt ring: %s", how);
    return -1;
}

int ring_peek(Ring *ring, Record *record, char **payload) {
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

void ring_release(Ring *ring) {
    atomic_store(&ring->cursors->read, ring->position);
    if (!atomic_load(&ring->cursors->starved) || !ring->peer)
        return;
    /* Waiting for half the ring spares the writer a wake-up for every record. */
    if (atomic_load(&ring->cursors->written) - ring->position <= ring->capacity / 2) {
        atomic_store(&ring->cursors->starved, 0);
        bell_ring(ring->peer);
    }
}

static PyObject *ring_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    Ring *self = (Ring *)PyType_GenericAlloc(type, 0);
    Bell *peer = NULL;
    if (!self)
        return NULL;
    if (PyArg_ParseTuple(args, "w*|O!", &self->memory, bell_type, &peer)) {
        self->peer = (Bell *)Py_XNewRef((PyObject *)peer);
        self->cursors = self->memory.buf;
        self->capacity = self->memory.len - CURSOR_SPACE;
        if (self->memory.len >= CURSOR_SPACE + 64 && !(self->capacity & (self->capacity - 1)) &&
            (uintptr_t)self->cursors % CACHE_LINE == 0) {
            self->data = (char *)self->memory.buf + CURSOR_SPACE;
            return (PyObject *)self;
        }
        PyErr_SetString(PyExc_ValueError, "a ring needs 256 aligned bytes and a power of two");
    }
    Py_DECREF(self);
    return NULL;
}

static void ring_dealloc(Ring *self) {
    PyBuffer_Release(&self->memory);
    Py_XDECREF((PyObject *)self->peer);
    free_instance((PyObject *)self);
}

static PyObject *ring_write(Ring *self, PyObject *const *args, Py_ssize_t count) {
    char *head, *body;
    Py_ssize_t head_size, body_size;
    if (!check_arity("write", count, 4) ||
        PyBytes_AsStringAndSize(args[2], &head, &head_size) < 0 ||
        PyBytes_AsStringAndSize(args[3], &body, &body_size) < 0)
        return NULL;
    Record record = {head_size + body_size, PyLong_AsUnsignedLongMask(args[0]),
                     PyLong_AsUnsignedLongLongMask(args[1])};
    if (PyErr_Occurred())
        return NULL;
    if (footprint(head_size + body_size) > self->capacity / 2)
        return PyErr_Format(PyExc_ValueError, "a record may take half of a ring at most");
    char *place = ring_reserve(self, record);
    if (!place)
        Py_RETURN_FALSE;
    memcpy(place, head, head_size);
    memcpy(place + head_size, body, body_size);
    ring_commit(self, record.size);
    Py_RETURN_TRUE;
}

static PyObject *ring_read(Ring *self, PyObject *Py_UNUSED(unused)) {
    Record record;
    char *payload;
    int found = ring_peek(self, &record, &payload);
    if (found <= 0)
        return found ? NULL : Py_NewRef(Py_None);
    PyObject *result = Py_BuildValue("IKy#", record.channel, (unsigned long long)record.tag,
                                     payload, (Py_ssize_t)record.size);
    if (result) {
        self->position += footprint(record.size);
        ring_release(self);
    }
    return result;
}

/* Records that were read and checked, sorted by channel, but not yet copied out. */
static struct {
    struct {
        Record record;
        const char *payload;
        int batch;
    } records[DRAIN_RECORDS];
    struct {
        uint32_t channel, count;
        uint64_t size;
        char *end;
    } batches[DRAIN_CHANNELS];
    int record_count, batch_count;
} staged;

static bool stage(Record record, const char *payload) {
    int batch = staged.batch_count - 1;
    while (batch >= 0 && staged.batches[batch].channel != record.channel)
        batch--;
    if (staged.record_count == DRAIN_RECORDS || (batch < 0 && staged.batch_count == DRAIN_CHANNELS))
        return false;
    if (batch < 0) {
        batch = staged.batch_count++;
        staged.batches[batch].channel = record.channel;
        staged.batches[batch].count = staged.batches[batch].size = 0;
    }
    staged.batches[batch].count++;
    staged.batches[batch].size += footprint(record.size);
    staged.records[staged.record_count].record = record;
    staged.records[staged.record_count].payload = payload;
    staged.records[staged.record_count++].batch = batch;
    return true;
}

/* Appends (channel, count, bytes) to the list, and returns where the bytes are to be written. */
static char *append_batch(PyObject *list, uint32_t channel, uint32_t count, uint64_t size) {
    PyObject *data = PyBytes_FromStringAndSize(NULL, size);
    PyObject *batch = data ? Py_BuildValue("IIN", channel, count, data) : NULL;
    bool appended = batch && PyList_Append(list, batch) == 0;
    Py_XDECREF(batch);
    return appended ? PyBytes_AsString(data) : NULL;
}

static bool copy_staged(PyObject *list) {
    for (int i = 0; i < staged.batch_count; i++) {
        staged.batches[i].end = append_batch(list, staged.batches[i].channel,
                                             staged.batches[i].count, staged.batches[i].size);
        if (!staged.batches[i].end)
            return false;
    }
    for (int i = 0; i < staged.record_count; i++) {
        Record *record = &staged.records[i].record;
        char **end = &staged.batches[staged.records[i].batch].end;
        memcpy(*end, record, sizeof *record);
        memcpy(*end + sizeof *record, staged.records[i].payload, padded(record->size));
        *end += footprint(record->size);
    }
    staged.record_count = staged.batch_count = 0;
    return true;
}

static bool drain_into(Ring *ring, PyObject *list, uint64_t limit) {
    Record record;
    char *payload;
    int found, controls = 0;
    staged.record_count = staged.batch_count = 0;
    for (uint64_t left = limit; (found = ring_peek(ring, &record, &payload)) > 0;) {
        if (footprint(record.size) > limit)
            return corrupt("a record is too long") == 0;
        if (footprint(record.size) > left || controls == DRAIN_CONTROLS)
            break;
        if (record.channel == 0) { /* keeps its place between the batches */
            char *place = copy_staged(list) ? append_batch(list, 0, 0, record.size) : NULL;
            if (!place)
                return false;
            memcpy(place, payload, record.size);
            controls++;
        } else if (!stage(record, payload))
            break;
        left -= footprint(record.size);
        ring->position += footprint(record.size);
    }
    return found >= 0 && copy_staged(list);
}

static PyObject *ring_drain(Ring *self, PyObject *limit) {
    uint64_t bytes = PyLong_AsUnsignedLongLongMask(limit);
    PyObject *list = PyErr_Occurred() ? NULL : PyList_New(0);
    if (list && !drain_into(self, list, bytes))
        Py_CLEAR(list);
    ring_release(self);
    return list;
}

/* The bytes that wait to be read. */
static PyObject *ring_pending(Ring *self, PyObject *Py_UNUSED(unused)) {
    return PyLong_FromUnsignedLongLong(atomic_load(&self->cursors->written) - self->position);
}

static PyMethodDef methods[] = {{"write", METHOD(ring_write), METH_FASTCALL, NULL},
                                {"read", METHOD(ring_read), METH_NOARGS, NULL},
                                {"drain", METHOD(ring_drain), METH_O, NULL},
                                {"pending", METHOD(ring_pending), METH_NOARGS, NULL},
                                {0}};

static PyType_Slot slots[] = {
    {Py_tp_new, ring_new}, {Py_tp_dealloc, ring_dealloc}, {Py_tp_methods, methods}, {0}};

PyType_Spec ring_spec = {"rml.ipc._native.Ring", sizeof(Ring), 0, Py_TPFLAGS_DEFAULT, slots};
