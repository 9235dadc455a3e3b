/* Bell: tells the other process that there is news, with a system call only if it sleeps. */
#include "native.h"

static PyObject *bell_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    Bell *self = (Bell *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    if (PyArg_ParseTuple(args, "w*i", &self->memory, &self->fd)) {
        self->shared = self->memory.buf;
        if (self->memory.len >= (Py_ssize_t)sizeof(SharedBell) &&
            (uintptr_t)self->shared % CACHE_LINE == 0)
            return (PyObject *)self;
        PyErr_SetString(PyExc_ValueError, "a bell needs 128 aligned bytes");
    }
    Py_DECREF(self);
    return NULL;
}

static void bell_dealloc(Bell *self) {
    PyBuffer_Release(&self->memory);
    free_instance((PyObject *)self);
}

static PyObject *bell_count_method(Bell *self, PyObject *Py_UNUSED(unused)) {
    return PyLong_FromUnsignedLongLong(bell_count(self));
}

static PyObject *bell_arm_method(Bell *self, PyObject *seen) {
    uint64_t count = PyLong_AsUnsignedLongLongMask(seen);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(bell_arm(self, count));
}

typedef struct {
    SharedBell *shared;
    uint64_t seen;
} Listening;

static int has_rung(void *argument) {
    Listening *listening = argument;
    return atomic_load_explicit(&listening->shared->count, memory_order_acquire) != listening->seen;
}

static PyObject *bell_spin(Bell *self, PyObject *args) {
    unsigned long long seen;
    double seconds;
    if (!PyArg_ParseTuple(args, "Kd", &seen, &seconds))
        return NULL;
    Listening listening = {self->shared, seen};
    PyThreadState *thread = PyEval_SaveThread();
    bool rung = spin_until(has_rung, &listening, (int64_t)(seconds * 1e9));
    PyEval_RestoreThread(thread);
    return PyBool_FromLong(rung);
}

static PyObject *bell_ring_method(Bell *self, PyObject *Py_UNUSED(unused)) {
    bell_ring(self);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"ring", METHOD(bell_ring_method), METH_NOARGS, NULL},
                                {"count", METHOD(bell_count_method), METH_NOARGS, NULL},
                                {"arm", METHOD(bell_arm_method), METH_O, NULL},
                                {"spin", METHOD(bell_spin), METH_VARARGS, NULL},
                                {0}};

static PyMemberDef members[] = {{"seen", T_ULONGLONG, offsetof(Bell, seen), 0, NULL},
                                {"fd", T_INT, offsetof(Bell, fd), 0, NULL},
                                {0}};

static PyType_Slot slots[] = {{Py_tp_new, bell_new},
                              {Py_tp_dealloc, bell_dealloc},
                              {Py_tp_methods, methods},
                              {Py_tp_members, members},
                              {0}};

PyType_Spec bell_spec = {"rml.ipc._native.Bell", sizeof(Bell), 0, Py_TPFLAGS_DEFAULT, slots};
