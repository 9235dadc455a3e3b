#include "native.h"

#include <poll.h>

#define DESCRIPTOR_INTERVAL_NS 30000
#define SHORT_LOOKS 2
#define ANSWER_NS 3000 /* about what it costs to yield a core and get it back */

/* Where the readers are that have been written to since the last wait. */
static bool reader_here, reader_elsewhere;

void note_reader(Bell *bell) {
    uint32_t core = atomic_load_explicit(&bell->shared->core, memory_order_relaxed);
    *(core && core != this_core() ? &reader_elsewhere : &reader_here) = true;
}

/* Spinner: the daemon's hot window, over bells, providers' hooks and one descriptor. */

typedef struct {
    PyObject *key;
    Bell *bell;
    int (*hook)(void *);
    void *argument;
    bool ready;
} Watch;

typedef struct {
    PyObject_HEAD
    PyObject *owners; /* keeps the keys and the bells alive */
    Watch *watches;
    Py_ssize_t count;
    struct pollfd descriptor;
    int64_t descriptor_due;
    int cut_short; /* looks in a row */
} Spinner;

static int descriptor_ready(void *argument) {
    Spinner *self = argument;
    int64_t now = clock_ns(CLOCK_MONOTONIC);
    if (now < self->descriptor_due)
        return 0;
    self->descriptor_due = now + DESCRIPTOR_INTERVAL_NS;
    return poll(&self->descriptor, 1, 0) > 0;
}

/* Hooks make system calls, so what is ready does not wait for them, unless they would starve. */
static int look(void *argument) {
    Spinner *self = argument;
    Watch *end = self->watches + self->count;
    bool any = false, may_cut = self->cut_short < SHORT_LOOKS;
    for (Watch *watch = self->watches; watch < end; watch++) {
        uint64_t count = watch->bell ? atomic_load(&watch->bell->shared->count) : 0;
        if ((watch->ready = watch->bell && count != watch->bell->seen))
            watch->bell->seen = count;
        any |= watch->ready;
    }
    for (Watch *watch = self->watches; watch < end && !(any && may_cut); watch++)
        if (watch->hook)
            any |= watch->ready = watch->hook(watch->argument);
    self->cut_short = any && may_cut ? self->cut_short + 1 : 0;
    return any;
}

static bool parse_watch(Spinner *self, PyObject *pair, Watch *watch) {
    PyObject *source;
    unsigned long long hook, argument;
    if (!PyArg_ParseTuple(pair, "OO", &watch->key, &source))
        return false;
    if (Py_IS_TYPE(source, bell_type))
        watch->bell = (Bell *)source;
    else if (PyLong_Check(source)) {
        self->descriptor = (struct pollfd){.fd = PyLong_AsLong(source), .events = POLLIN};
        watch->hook = descriptor_ready;
        watch->argument = self;
    } else if (PyArg_ParseTuple(source, "KK", &hook, &argument)) {
        watch->hook = (int (*)(void *))(uintptr_t)hook;
        watch->argument = (void *)(uintptr_t)argument;
    }
    return !PyErr_Occurred();
}

static PyObject *spinner_watch(Spinner *self, PyObject *pairs) {
    self->count = 0;
    Py_XDECREF(self->owners);
    if (!(self->owners = PySequence_Tuple(pairs)))
        return NULL;
    Py_ssize_t count = PyTuple_Size(self->owners);
    PyMem_Free(self->watches);
    if (!(self->watches = PyMem_Calloc(count, sizeof(Watch))))
        return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count; i++)
        if (!parse_watch(self, PyTuple_GetItem(self->owners, i), &self->watches[i]))
            return NULL;
    self->count = count;
    Py_RETURN_NONE;
}

static PyObject *keys_if(Spinner *self, bool any) {
    PyObject *keys = PyList_New(0);
    if (!keys || !any)
        return keys;
    for (Watch *watch = self->watches; watch < self->watches + self->count; watch++)
        if (watch->ready && PyList_Append(keys, watch->key) < 0) {
            Py_DECREF(keys);
            return NULL;
        }
    return keys;
}

/* A reader on another core may answer before a yield would return, and needs none to do so. */
static bool answered(Spinner *self) {
    bool expected = reader_elsewhere && !reader_here && !spin_is_resting();
    reader_here = reader_elsewhere = false;
    for (int64_t end = expected ? clock_ns(CLOCK_MONOTONIC) + ANSWER_NS : 0; expected;) {
        if (look(self))
            return true;
        expected = clock_ns(CLOCK_MONOTONIC) < end;
    }
    return false;
}

static PyObject *spinner_wait(Spinner *self, PyObject *seconds) {
    int64_t nanoseconds = (int64_t)(PyFloat_AsDouble(seconds) * 1e9);
    if (PyErr_Occurred())
        return NULL;
    bool news = nanoseconds > ANSWER_NS && answered(self);
    return keys_if(self, news || spin_until(look, self, nanoseconds));
}

static PyObject *spinner_look(Spinner *self, PyObject *Py_UNUSED(unused)) {
    return keys_if(self, look(self));
}

static PyObject *spinner_resting(Spinner *Py_UNUSED(self), PyObject *Py_UNUSED(unused)) {
    return PyBool_FromLong(spin_is_resting());
}

static void spinner_dealloc(Spinner *self) {
    Py_XDECREF(self->owners);
    PyMem_Free(self->watches);
    free_instance((PyObject *)self);
}

static PyMethodDef methods[] = {{"watch", METHOD(spinner_watch), METH_O, NULL},
                                {"wait", METHOD(spinner_wait), METH_O, NULL},
                                {"look", METHOD(spinner_look), METH_NOARGS, NULL},
                                {"resting", METHOD(spinner_resting), METH_NOARGS, NULL},
                                {0}};

static PyType_Slot slots[] = {{Py_tp_new, PyType_GenericNew},
                              {Py_tp_dealloc, spinner_dealloc},
                              {Py_tp_methods, methods},
                              {0}};

PyType_Spec spinner_spec = {"rml.ipc._native.Spinner", sizeof(Spinner), 0, Py_TPFLAGS_DEFAULT,
                            slots};
