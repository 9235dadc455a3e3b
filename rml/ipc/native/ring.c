/* Ring: records from one process to another. */
#include "native.h"

#define CURSOR_SPACE 256
#define DRAIN_RECORDS 4096
#define DRAIN_CHANNELS 256
#define DRAIN_CONTROLS 256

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

static PyObject *ring_write_method(Ring *self, PyObject *const *args, Py_ssize_t count) {
    if (!check_arity("write", count, 4))
        return NULL;
    uint32_t channel = PyLong_AsUnsignedLongMask(args[0]);
    uint64_t tag = PyLong_AsUnsignedLongLongMask(args[1]);
    int written = PyErr_Occurred() ? -1 : ring_write(self, channel, tag, args[2], args[3]);
    return written < 0 ? NULL : PyBool_FromLong(written);
}

static PyObject *ring_read_method(Ring *self, PyObject *Py_UNUSED(unused)) {
    Record record;
    PyObject *payload = ring_read(self, &record);
    if (!payload || payload == Py_None)
        return payload;
    return Py_BuildValue("IKN", record.channel, (unsigned long long)record.tag, payload);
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
    PyObject *number = PyLong_FromUnsignedLong(channel), *many = PyLong_FromUnsignedLong(count);
    PyObject *batch = data && number && many ? PyTuple_Pack(3, number, many, data) : NULL;
    bool appended = batch && PyList_Append(list, batch) == 0;
    Py_XDECREF(number);
    Py_XDECREF(many);
    Py_XDECREF(data);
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

static PyObject *ring_pending_method(Ring *self, PyObject *Py_UNUSED(unused)) {
    return PyLong_FromUnsignedLongLong(ring_pending(self));
}

static PyMethodDef methods[] = {{"write", METHOD(ring_write_method), METH_FASTCALL, NULL},
                                {"read", METHOD(ring_read_method), METH_NOARGS, NULL},
                                {"drain", METHOD(ring_drain), METH_O, NULL},
                                {"pending", METHOD(ring_pending_method), METH_NOARGS, NULL},
                                {0}};

static PyType_Slot slots[] = {
    {Py_tp_new, ring_new}, {Py_tp_dealloc, ring_dealloc}, {Py_tp_methods, methods}, {0}};

PyType_Spec ring_spec = {"rml.ipc._native.Ring", sizeof(Ring), 0, Py_TPFLAGS_DEFAULT, slots};
