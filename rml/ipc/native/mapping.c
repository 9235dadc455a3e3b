/* Mapping: shared memory as a buffer. Unlike mmap.mmap it keeps no descriptor, and it is
 * unmapped only when its last view has gone, so nobody can be left with a dangling pointer. */
#include "native.h"

#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

typedef struct {
    PyObject_HEAD
    char *start;
    Py_ssize_t size;
    int read_only;
} Mapping;

static PyObject *wrap(PyTypeObject *type, char *start, Py_ssize_t size, int read_only) {
    if (start == MAP_FAILED)
        return PyErr_SetFromErrno(PyExc_OSError);
    Mapping *self = (Mapping *)PyType_GenericAlloc(type, 0);
    if (!self) {
        munmap(start, size);
        return NULL;
    }
    /* A core dump would otherwise fill in every page of a mostly empty file. */
    madvise(start, size, MADV_DONTDUMP);
    self->start = start;
    self->size = size;
    self->read_only = read_only;
    return (PyObject *)self;
}

static PyObject *mapping_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    int fd, read_only = 0;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "in|p", &fd, &size, &read_only))
        return NULL;
    /* Before Linux 6.7 a file that is sealed against writing has no shared mappings at all. */
    char *start = read_only ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0)
                            : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return wrap(type, start, size, read_only);
}

/* With an old size of 0, mremap maps the same file once more, and needs no descriptor for it. */
static PyObject *mapping_again(PyTypeObject *type, PyObject *args) {
    Py_buffer source;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "w*n", &source, &size))
        return NULL;
    PyObject *mapping = wrap(type, mremap(source.buf, 0, size, MREMAP_MAYMOVE), size, 0);
    PyBuffer_Release(&source);
    return mapping;
}

static void mapping_dealloc(Mapping *self) {
    munmap(self->start, self->size);
    free_instance((PyObject *)self);
}

static int mapping_get_buffer(Mapping *self, Py_buffer *view, int flags) {
    return PyBuffer_FillInfo(view, (PyObject *)self, self->start, self->size, self->read_only, flags);
}

static bool check_range(Mapping *self, Py_ssize_t offset, Py_ssize_t size) {
    bool inside = offset >= 0 && size >= 0 && size <= self->size - offset;
    if (!inside)
        PyErr_SetString(PyExc_ValueError, "the range lies outside the mapping");
    return inside;
}

static PyObject *mapping_overlay(Mapping *self, PyObject *args) {
    Py_buffer source;
    Py_ssize_t offset, size;
    if (!PyArg_ParseTuple(args, "nw*n", &offset, &source, &size))
        return NULL;
    if (check_range(self, offset, size) &&
        mremap(source.buf, 0, size, MREMAP_MAYMOVE | MREMAP_FIXED, self->start + offset) == MAP_FAILED)
        PyErr_SetFromErrno(PyExc_OSError);
    PyBuffer_Release(&source);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *mapping_discard(Mapping *self, PyObject *args) {
    Py_ssize_t offset, size;
    if (!PyArg_ParseTuple(args, "nn", &offset, &size) || !check_range(self, offset, size))
        return NULL;
    if (madvise(self->start + offset, size, MADV_REMOVE) < 0)
        return PyErr_SetFromErrno(PyExc_OSError);
    Py_RETURN_NONE;
}

static PyObject *mapping_detach(Mapping *self, PyObject *Py_UNUSED(args)) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE;
    if (mmap(self->start, self->size, PROT_READ | PROT_WRITE, flags, -1, 0) == MAP_FAILED)
        return PyErr_SetFromErrno(PyExc_OSError);
    Py_RETURN_NONE;
}

PyObject *address_of(PyObject *Py_UNUSED(module), PyObject *buffer) {
    Py_buffer view;
    if (PyObject_GetBuffer(buffer, &view, PyBUF_SIMPLE) < 0)
        return NULL;
    PyObject *address = PyLong_FromVoidPtr(view.buf);
    PyBuffer_Release(&view);
    return address;
}

static char last_words[1024];

static void say_last_words(int Py_UNUSED(number)) {
    ssize_t written = write(STDERR_FILENO, last_words, strlen(last_words));
    (void)written;
    _exit(1);
}

/* Touching a mapped file beyond its end raises SIGBUS, from which Python cannot return. */
PyObject *exit_on_bus_error(PyObject *Py_UNUSED(module), PyObject *line) {
    const char *text = PyBytes_AsString(line);
    if (!text)
        return NULL;
    snprintf(last_words, sizeof last_words, "%.1000s\n", text);
    signal(SIGBUS, say_last_words);
    Py_RETURN_NONE;
}

static int captured_errors, real_errors;
static struct sigaction former_actions[NSIG];

static void pass_on_last_words(int number) {
    alarm(1); /* ends the process if the real standard error is stuck */
    /* A thread may have taken the words from the pipe already, and be about to write them. */
    nanosleep(&(struct timespec){.tv_nsec = 100 * 1000 * 1000}, NULL);
    dup2(real_errors, STDERR_FILENO);
    char text[4096];
    ssize_t size;
    while ((size = read(captured_errors, text, sizeof text)) > 0 &&
           write(STDERR_FILENO, text, size) > 0) {
    }
    sigaction(number, &former_actions[number], NULL);
    raise(number);
}

/* What a library says as it aborts would die in the pipe that stands in for standard error. */
PyObject *uncapture_on_crash(PyObject *Py_UNUSED(module), PyObject *args) {
    static const int fatal[] = {SIGABRT, SIGSEGV, SIGBUS, SIGILL, SIGFPE};
    if (!PyArg_ParseTuple(args, "ii", &captured_errors, &real_errors))
        return NULL;
    struct sigaction action = {.sa_handler = pass_on_last_words, .sa_flags = SA_ONSTACK};
    for (size_t i = 0; i < sizeof fatal / sizeof *fatal; i++)
        sigaction(fatal[i], &action, &former_actions[fatal[i]]);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"again", METHOD(mapping_again), METH_VARARGS | METH_CLASS, NULL},
                                {"overlay", METHOD(mapping_overlay), METH_VARARGS, NULL},
                                {"discard", METHOD(mapping_discard), METH_VARARGS, NULL},
                                {"detach", METHOD(mapping_detach), METH_NOARGS, NULL},
                                {0}};

static PyType_Slot slots[] = {{Py_tp_new, mapping_new},
                              {Py_tp_dealloc, mapping_dealloc},
                              {Py_bf_getbuffer, mapping_get_buffer},
                              {Py_tp_methods, methods},
                              {0}};

PyType_Spec mapping_spec = {"rml.ipc._native.Mapping", sizeof(Mapping), 0, Py_TPFLAGS_DEFAULT,
                            slots};
