/* The hot window: polling for a short while, and yielding the core between looks. */
#include "native.h"

#include <poll.h>
#include <sched.h>

/* A yield that takes this long gave a whole time slice to a process that only computes.
 * Sleeping is then faster, as the scheduler lets a waking process run first. */
#define LOST_SLICE_NS 1000000
#define SHORTEST_REST_NS INT64_C(2000000)
#define LONGEST_REST_NS INT64_C(2000000000)
/* So many quick yields in a row show that the core is ours again. */
#define QUICK_YIELDS 200
#define DESCRIPTOR_INTERVAL_NS 30000
#define SHORT_LOOKS 2

static _Atomic int64_t resting_until, rest, quick_yields;

static void back_off(int64_t now) {
    int64_t next = quick_yields < QUICK_YIELDS ? rest * 4 : 0;
    rest = next < SHORTEST_REST_NS ? SHORTEST_REST_NS : next > LONGEST_REST_NS ? LONGEST_REST_NS : next;
    resting_until = now + rest;
    quick_yields = 0;
}

bool spin_until(bool (*ready)(void *), void *argument, int64_t nanoseconds) {
    int64_t now = clock_ns(CLOCK_MONOTONIC), end = now + nanoseconds;
    if (now < resting_until || nanoseconds <= 0)
        return ready(argument);
    do {
        int64_t before = now;
        sched_yield();
        now = clock_ns(CLOCK_MONOTONIC);
        if (now - before > LOST_SLICE_NS) {
            back_off(now);
            return ready(argument);
        }
        if (quick_yields < QUICK_YIELDS)
            quick_yields++;
        if (ready(argument))
            return true;
    } while (now < end);
    return false;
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
static bool look(void *argument) {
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

static PyObject *spinner_wait(Spinner *self, PyObject *seconds) {
    int64_t nanoseconds = (int64_t)(PyFloat_AsDouble(seconds) * 1e9);
    PyObject *keys = PyErr_Occurred() ? NULL : PyList_New(0);
    if (!keys || !spin_until(look, self, nanoseconds))
        return keys;
    for (Watch *watch = self->watches; watch < self->watches + self->count; watch++)
        if (watch->ready && PyList_Append(keys, watch->key) < 0) {
            Py_DECREF(keys);
            return NULL;
        }
    return keys;
}

static PyObject *spinner_resting(Spinner *Py_UNUSED(self), PyObject *Py_UNUSED(unused)) {
    return PyBool_FromLong(clock_ns(CLOCK_MONOTONIC) < resting_until);
}

static void spinner_dealloc(Spinner *self) {
    Py_XDECREF(self->owners);
    PyMem_Free(self->watches);
    free_instance((PyObject *)self);
}

static PyMethodDef methods[] = {{"watch", METHOD(spinner_watch), METH_O, NULL},
                                {"wait", METHOD(spinner_wait), METH_O, NULL},
                                {"resting", METHOD(spinner_resting), METH_NOARGS, NULL},
                                {0}};

static PyType_Slot slots[] = {{Py_tp_new, PyType_GenericNew},
                              {Py_tp_dealloc, spinner_dealloc},
                              {Py_tp_methods, methods},
                              {0}};

PyType_Spec spinner_spec = {"rml.ipc._native.Spinner", sizeof(Spinner), 0, Py_TPFLAGS_DEFAULT,
                            slots};
