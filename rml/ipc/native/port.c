/* Port: the client's per-message calls.
 *
 * `send` and `recv` do the plain case whole. For anything else, wrong arguments included, they
 * change nothing and answer False or None, and the client's Python takes over. From `recv`, False
 * says that it has polled for the whole hot window in vain. */
#include "native.h"

#include <poll.h>
#include <sys/socket.h>

/* How far a client may write on one route. Python moves the limit. */
typedef struct {
    PyObject_HEAD
    unsigned int id;
    unsigned long long limit, written, sent;
    char direct; /* nothing is queued ahead, so `send` may write */
} Window;

static PyMemberDef window_members[] = {
    {"id", T_UINT, offsetof(Window, id), 0, NULL},
    {"limit", T_ULONGLONG, offsetof(Window, limit), 0, NULL},
    {"written", T_ULONGLONG, offsetof(Window, written), 0, NULL},
    {"sent", T_ULONGLONG, offsetof(Window, sent), 0, NULL},
    {"direct", T_BOOL, offsetof(Window, direct), 0, NULL},
    {0}};

static PyType_Slot window_slots[] = {
    {Py_tp_new, PyType_GenericNew}, {Py_tp_members, window_members}, {0}};

PyType_Spec window_spec = {"rml.ipc._native.Window", sizeof(Window), 0,
                           Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, window_slots};

/* The words of the segment, as rml/ipc/segment.py numbers them. */
typedef struct {
    _Atomic uint64_t run;    /* the latest messages taken: first number << 16 | count */
    _Atomic uint64_t hungry; /* the last receive found nothing */
    uint64_t unused[8];
    _Atomic uint64_t withdrawals, stopping;
} Marks;

/* Bits of a batch's kind, as in rml/formats/records.py. */
#define LARGE 2
#define AFTER_GAP 4

#define LONGEST_RUN 0xFFFF

/* Which calls may go ahead. Python sets it, by the rules in rml/client/core/state.py. */
enum { SEND_AND_RECV, SEND_ONLY, SEND_UNTIL_MAIL, SHUT };

typedef struct {
    PyObject_HEAD
    Ring *outbound, *mail, *notices, *taken;
    Bell *bell;
    Py_buffer marks_memory, arena;
    Marks *marks;
    PyObject *patterns; /* a source as the caller writes it -> (prefix, suffix) */
    PyObject *plain_buffers; /* the types of data in which Python has found nothing to refuse */
    Py_ssize_t eager_limit;
    double hot_window, bulk_window; /* seconds of polling, after a small and a large message */
    int64_t checked_at;
    uint64_t run;
    unsigned long long withdrawals; /* those that Python has dealt with */
    int gate;
    /* The batch being read. */
    PyObject *source;
    const char *next, *end;
    uint32_t kind, batch_size;
    unsigned long long number;
} Port;

static bool label_is(PyObject *source, const char *label, Py_ssize_t size) {
    Py_ssize_t known_size;
    const char *known = source ? PyUnicode_AsUTF8AndSize(source, &known_size) : NULL;
    return known && known_size == size && memcmp(known, label, size) == 0;
}

static int open_batch(Port *self) {
    Record batch;
    char *payload;
    int found = ring_peek(self->mail, &batch, &payload);
    if (found <= 0)
        return found;
    uint32_t label_size = batch.channel >> 8;
    if (padded(label_size) >= batch.size) {
        PyErr_SetString(PyExc_ValueError, "corrupt ring: a batch holds no message");
        return -1;
    }
    if (!label_is(self->source, payload, label_size)) {
        Py_XDECREF(self->source);
        if (!(self->source = PyUnicode_FromStringAndSize(payload, label_size)))
            return -1;
    }
    self->kind = batch.channel & 0xFF;
    self->number = batch.tag;
    self->batch_size = batch.size;
    self->next = payload + padded(label_size);
    self->end = payload + batch.size;
    return 1;
}

/* The head of the next message, with results as for ring_peek. */
static int peek_message(Port *self, Record *record) {
    int found = self->next ? 1 : open_batch(self);
    if (found <= 0)
        return found;
    uint64_t left = self->end - self->next;
    if (left >= sizeof *record) {
        memcpy(record, self->next, sizeof *record);
        if (footprint(record->size) <= left)
            return 1;
    }
    PyErr_SetString(PyExc_ValueError, "corrupt ring: a message is longer than its batch");
    return -1;
}

static PyObject *copy_message(Port *self, Record record) {
    PyObject *data = PyBytes_FromStringAndSize(self->next + sizeof record, record.size);
    return message_of(self->source, record.tag, data, self->kind & AFTER_GAP ? record.channel : 0);
}

static void pass_message(Port *self, Record record) {
    self->number++;
    self->next += footprint(record.size);
    if (self->next == self->end) {
        self->next = NULL;
        self->mail->position += footprint(self->batch_size);
        ring_release(self->mail);
    }
}

/* Marks a message as received, in one store that survives the client's death. */
static bool take(Port *self, uint64_t number) {
    uint64_t count = self->run & LONGEST_RUN;
    if (count && count < LONGEST_RUN && (self->run >> 16) + count == number)
        self->run++;
    else {
        if (count) {
            if (!ring_reserve(self->taken, (Record){.tag = self->run}))
                return false;
            ring_commit(self->taken, 0);
        }
        self->run = number << 16 | 1;
    }
    atomic_store_explicit(&self->marks->run, self->run, memory_order_release);
    atomic_store_explicit(&self->marks->hungry, 0, memory_order_relaxed);
    return true;
}

static bool daemon_hung_up(Port *self) {
    int64_t tick = clock_ns(CLOCK_MONOTONIC_COARSE);
    struct pollfd socket = {.fd = self->bell->fd, .events = POLLRDHUP};
    if (self->marks->stopping)
        return true;
    if (tick != self->checked_at && poll(&socket, 1, 0) > 0)
        return true;
    self->checked_at = tick;
    return false;
}

static bool needs_python(Port *self) {
    return self->gate == SHUT || ring_has_data(self->notices) || daemon_hung_up(self);
}

static bool plain_tag(PyObject *object, uint64_t *tag) {
    if (!PyLong_CheckExact(object))
        return false;
    *tag = PyLong_AsUnsignedLongLong(object);
    if (*tag != UINT64_MAX || !PyErr_Occurred())
        return true;
    PyErr_Clear();
    return false;
}

/* The time-out in seconds; negative or NaN if it is not a plain one. */
static double plain_timeout(PyObject *timeout) {
    if (timeout == Py_None)
        return 1e9;
    if (!PyFloat_CheckExact(timeout) && !PyLong_CheckExact(timeout))
        return -1;
    double seconds = PyFloat_AsDouble(timeout);
    PyErr_Clear();
    return seconds;
}

static bool put(Port *self, Window *window, uint64_t tag, const char *data, Py_ssize_t size) {
    if (size > self->eager_limit || window->written + footprint(size) > window->limit)
        return false;
    char *place = ring_reserve(self->outbound, (Record){size, window->id, tag});
    if (!place)
        return false;
    memcpy(place, data, size);
    window->written += footprint(size);
    window->sent++;
    ring_commit(self->outbound, size);
    return true;
}

static bool put_buffer(Port *self, Window *window, uint64_t tag, PyObject *data) {
    if (PyBytes_CheckExact(data))
        return put(self, window, tag, PyBytes_AsString(data), PyBytes_Size(data));
    Py_buffer view;
    if (PyObject_GetBuffer(data, &view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) < 0) {
        PyErr_Clear();
        return false;
    }
    bool pointers = view.format && strpbrk(view.format, "OPzZ&X"); /* or may be: Python decides */
    bool done = !pointers && put(self, window, tag, view.buf, view.len);
    PyBuffer_Release(&view);
    return done;
}

static bool plain_buffer(Port *self, PyObject *data) {
    return PyBytes_CheckExact(data) ||
           PySet_Contains(self->plain_buffers, (PyObject *)Py_TYPE(data)) > 0;
}

/* send(routes, address, tag, data, timeout) */
static PyObject *port_send(Port *self, PyObject *const *args, Py_ssize_t count) {
    uint64_t tag;
    if (!check_arity("send", count, 5))
        return NULL;
    PyObject *window = PyUnicode_CheckExact(args[1]) ? PyDict_GetItem(args[0], args[1]) : NULL;
    return PyBool_FromLong(window && PyObject_TypeCheck(window, window_type) &&
                           ((Window *)window)->direct && plain_tag(args[2], &tag) &&
                           plain_timeout(args[4]) >= 0 && plain_buffer(self, args[3]) &&
                           !needs_python(self) &&
                           !(self->gate == SEND_UNTIL_MAIL && ring_has_data(self->mail)) &&
                           put_buffer(self, (Window *)window, tag, args[3]) &&
                           !self->marks->stopping); /* or the daemon's last look may have missed it */
}

/* put(window, tag, data): what Python calls once it has decided that the message is next. */
static PyObject *port_put(Port *self, PyObject *args) {
    Window *window;
    unsigned long long tag;
    PyObject *data;
    if (!PyArg_ParseTuple(args, "O!KO", window_type, &window, &tag, &data))
        return NULL;
    return PyBool_FromLong(put_buffer(self, window, tag, data));
}

static int has_news(void *argument) {
    Port *self = argument;
    return ring_has_data(self->mail) || ring_has_data(self->notices);
}

static bool may_receive(Port *self) {
    return self->gate == SEND_AND_RECV && !needs_python(self);
}

static bool source_matches(Port *self, PyObject *source) {
    if (source == Py_None)
        return true;
    PyObject *ends = PyDict_GetItem(self->patterns, source);
    return ends &&
           PyUnicode_Tailmatch(self->source, PyTuple_GetItem(ends, 0), 0, PY_SSIZE_T_MAX, -1) > 0 &&
           PyUnicode_Tailmatch(self->source, PyTuple_GetItem(ends, 1), 0, PY_SSIZE_T_MAX, 1) > 0;
}

/* The message at the head as a Message; or copied to `into`, and as (source, tag, size).
 * None if it is not plain after all. */
static PyObject *hand_over(Port *self, Record record, Py_buffer *into) {
    const char *payload = self->next + sizeof record;
    uint64_t size = record.size;
    if (self->kind == LARGE && record.size > sizeof size)
        memcpy(&size, payload, sizeof size);
    else if (self->kind)
        Py_RETURN_NONE;
    if (into && size > (uint64_t)into->len)
        Py_RETURN_NONE;
    if (!self->kind && !into)
        return copy_message(self, record);
    PyObject *data = NULL;
    if (!self->kind)
        memcpy(into->buf, payload, size);
    else if (!(data = gather(&self->arena, payload, record.size, into)))
        return NULL;
    atomic_thread_fence(memory_order_acquire);
    bool intact = !self->kind || self->marks->withdrawals == self->withdrawals;
    if (intact && !into)
        return message_of(self->source, record.tag, data, 0);
    Py_XDECREF(data);
    if (!intact) /* the pages may have been reused under us */
        Py_RETURN_NONE;
    return Py_BuildValue("OKK", self->source, (unsigned long long)record.tag,
                         (unsigned long long)size);
}

/* recv(tag, source, timeout[, into]), where `into` is a flat, writable memoryview */
static PyObject *port_recv(Port *self, PyObject *const *args, Py_ssize_t count) {
    uint64_t tag = 0;
    if (count != 4 && !check_arity("recv", count, 3))
        return NULL;
    double timeout = plain_timeout(args[2]);
    if ((args[0] != Py_None && !plain_tag(args[0], &tag)) ||
        (args[1] != Py_None && !PyUnicode_CheckExact(args[1])) || !(timeout >= 0) ||
        !may_receive(self))
        Py_RETURN_NONE;
    if (!self->next && timeout > 0 && !has_news(self)) {
        int64_t window = (self->kind & LARGE ? self->bulk_window : self->hot_window) * 1e9;
        window = timeout * 1e9 < window ? timeout * 1e9 : window;
        PyThreadState *thread = PyEval_SaveThread();
        bool news = spin_until(has_news, self, window);
        PyEval_RestoreThread(thread);
        if (!news)
            Py_RETURN_FALSE;
        if (!may_receive(self)) /* another thread may have had the client meanwhile */
            Py_RETURN_NONE;
    }
    Record record;
    int found = peek_message(self, &record);
    if (found < 0)
        return NULL;
    if (!found || (args[0] != Py_None && record.tag != tag) || !source_matches(self, args[1]))
        Py_RETURN_NONE;
    Py_buffer into;
    if (count == 4 && PyObject_GetBuffer(args[3], &into, PyBUF_WRITABLE) < 0)
        return NULL;
    /* Making a tuple can run the collector, and with it another thread's receive. */
    uint64_t number = self->number;
    PyObject *result = hand_over(self, record, count == 4 ? &into : NULL);
    if (count == 4)
        PyBuffer_Release(&into);
    if (!result || result == Py_None)
        return result;
    /* A signal that came meanwhile would otherwise raise when the message has been taken. */
    if (PyErr_CheckSignals() < 0) {
        Py_DECREF(result);
        return NULL;
    }
    if (self->gate == SHUT || number != self->number || !take(self, number)) {
        Py_DECREF(result);
        Py_RETURN_NONE;
    }
    pass_message(self, record);
    return result;
}

/* gather(description, into): copies a large message out of the arena. */
static PyObject *port_gather(Port *self, PyObject *args) {
    const char *description;
    Py_ssize_t length;
    Py_buffer into = {0};
    if (!PyArg_ParseTuple(args, "y#|w*", &description, &length, &into))
        return NULL;
    PyObject *data = gather(&self->arena, description, length, into.obj ? &into : NULL);
    PyBuffer_Release(&into);
    return data;
}

/* doze(seconds): sleeps until the daemon rings. Only for a process with no other thread. */
static PyObject *port_doze(Port *self, PyObject *seconds) {
    SharedBell *bell = self->bell->shared;
    struct pollfd socket = {.fd = self->bell->fd, .events = POLLIN};
    int milliseconds = (int)(PyFloat_AsDouble(seconds) * 1000);
    char doorbells[64];
    if (PyErr_Occurred())
        return NULL;
    atomic_store(&bell->sleeping, 1);
    atomic_thread_fence(memory_order_seq_cst);
    if (!has_news(self)) {
        PyThreadState *thread = PyEval_SaveThread();
        int ready = poll(&socket, 1, milliseconds);
        PyEval_RestoreThread(thread);
        if (ready > 0)
            (void)recv(self->bell->fd, doorbells, sizeof doorbells, MSG_DONTWAIT);
    }
    Py_RETURN_NONE;
}

static PyObject *port_pull(Port *self, PyObject *Py_UNUSED(unused)) {
    Record record;
    int found = peek_message(self, &record);
    if (found <= 0)
        return found ? NULL : Py_NewRef(Py_None);
    PyObject *pulled = Py_BuildValue("KIN", self->number, self->kind, copy_message(self, record));
    if (pulled)
        pass_message(self, record);
    return pulled;
}

static PyObject *port_take(Port *self, PyObject *number) {
    uint64_t value = PyLong_AsUnsignedLongLongMask(number);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(take(self, value));
}

static PyObject *port_hung_up(Port *self, PyObject *Py_UNUSED(unused)) {
    return PyBool_FromLong(daemon_hung_up(self));
}

static PyObject *port_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    PyObject *outbound, *mail, *notices, *taken, *bell, *patterns, *plain_buffers;
    Port *self = (Port *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    if (PyArg_ParseTuple(args, "O!O!O!O!O!w*y*O!O!nd", ring_type, &outbound, ring_type, &mail,
                         ring_type, &notices, ring_type, &taken, bell_type, &bell,
                         &self->marks_memory, &self->arena, &PyDict_Type, &patterns,
                         &PySet_Type, &plain_buffers, &self->eager_limit, &self->hot_window)) {
        self->outbound = (Ring *)Py_NewRef(outbound);
        self->mail = (Ring *)Py_NewRef(mail);
        self->notices = (Ring *)Py_NewRef(notices);
        self->taken = (Ring *)Py_NewRef(taken);
        self->bell = (Bell *)Py_NewRef(bell);
        self->patterns = Py_NewRef(patterns);
        self->plain_buffers = Py_NewRef(plain_buffers);
        self->marks = self->marks_memory.buf;
        if (self->marks_memory.len >= (Py_ssize_t)sizeof(Marks) &&
            footprint(self->eager_limit) <= self->outbound->capacity / 2)
            return (PyObject *)self;
        PyErr_SetString(PyExc_ValueError, "the segment is too small for a port");
    }
    Py_DECREF(self);
    return NULL;
}

static void port_dealloc(Port *self) {
    void *owned[] = {self->outbound, self->mail,     self->notices,       self->taken,
                     self->bell,     self->patterns, self->plain_buffers, self->source};
    for (size_t i = 0; i < sizeof owned / sizeof *owned; i++)
        Py_XDECREF((PyObject *)owned[i]);
    PyBuffer_Release(&self->marks_memory);
    PyBuffer_Release(&self->arena);
    free_instance((PyObject *)self);
}

static PyMethodDef methods[] = {{"send", METHOD(port_send), METH_FASTCALL, NULL},
                                {"recv", METHOD(port_recv), METH_FASTCALL, NULL},
                                {"put", METHOD(port_put), METH_VARARGS, NULL},
                                {"pull", METHOD(port_pull), METH_NOARGS, NULL},
                                {"gather", METHOD(port_gather), METH_VARARGS, NULL},
                                {"doze", METHOD(port_doze), METH_O, NULL},
                                {"take", METHOD(port_take), METH_O, NULL},
                                {"hung_up", METHOD(port_hung_up), METH_NOARGS, NULL},
                                {0}};

static PyMemberDef members[] = {{"gate", T_INT, offsetof(Port, gate), 0, NULL},
                                {"withdrawals", T_ULONGLONG, offsetof(Port, withdrawals), 0, NULL},
                                {"hot_window", T_DOUBLE, offsetof(Port, hot_window), 0, NULL},
                                {"bulk_window", T_DOUBLE, offsetof(Port, bulk_window), 0, NULL},
                                {"number", T_ULONGLONG, offsetof(Port, number), READONLY, NULL},
                                {0}};

static PyType_Slot slots[] = {{Py_tp_new, port_new},
                              {Py_tp_dealloc, port_dealloc},
                              {Py_tp_methods, methods},
                              {Py_tp_members, members},
                              {0}};

PyType_Spec port_spec = {"rml.ipc._native.Port", sizeof(Port), 0, Py_TPFLAGS_DEFAULT, slots};
