/* Comes before the C that Cython writes, and mends what it does on the stable ABI. */
#ifndef RML_PRELUDE_H
#define RML_PRELUDE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <string.h>

/* It calls a function to count a reference. That ABI lets a module do it inline, as C's do. */
static inline void count_up(PyObject *object) { Py_XINCREF(object); }
static inline void count_down(PyObject *object) { Py_XDECREF(object); }
static inline void count_up_surely(PyObject *object) { Py_INCREF(object); }
static inline void count_down_surely(PyObject *object) { Py_DECREF(object); }
#define Py_IncRef count_up
#define Py_DecRef count_down
#define _Py_IncRef count_up_surely
#define _Py_DecRef count_down_surely

/* Every path of an error calls this. So those paths move away, and the rest fills fewer lines. */
#pragma GCC diagnostic ignored "-Wunused-function"
static void __Pyx_AddTraceback() __attribute__((cold));

/* It imports `inspect` for these, which would add a quarter to the time of `import rml`. */
#define CO_OPTIMIZED 0x1
#define CO_NEWLOCALS 0x2
#define CO_VARARGS 0x4
#define CO_VARKEYWORDS 0x8
#define CO_GENERATOR 0x20
#define CO_COROUTINE 0x80
#define CO_ASYNC_GENERATOR 0x200
#define PyImport_ImportModule(name) PyImport_ImportModule(strcmp(name, "inspect") ? name : "sys")

/* It runs bytecode for each line of a traceback, and drops what a signal's handler raises there.
 * So the client's compiled code has no lines, unless CFLAGS has -DRML_TRACEBACKS. */
#if defined(RML_CLIENT) && !defined(RML_TRACEBACKS)
#undef Py_CompileString
#define Py_CompileString(source, file, start) NULL

/* It counts on a traceback in a `with`, and in an `except` that a `return` leaves. None will do. */
static inline void fetch_error(PyObject **kind, PyObject **error, PyObject **traceback) {
    PyErr_Fetch(kind, error, traceback);
    if (*kind && !*traceback)
        *traceback = Py_NewRef(Py_None);
}
#define PyErr_Fetch fetch_error
#endif

#endif
