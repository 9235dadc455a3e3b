/* Comes before all else in a module that Cython compiles.
 *
 * On the stable ABI of 3.11 Cython calls the interpreter to change any count of references, which
 * doubles the cost of a message. These do it in line, as Python's own headers for that ABI do. Later
 * Pythons mark an immortal object with bit 31, and its count has to stay as it is. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#if SIZEOF_VOID_P == 8
static inline void count_up(PyObject *object) {
    if ((int32_t)object->ob_refcnt >= 0)
        object->ob_refcnt++;
}

static inline void count_down(PyObject *object) {
    if ((int32_t)object->ob_refcnt > 1)
        object->ob_refcnt--;
    else if ((int32_t)object->ob_refcnt >= 0)
        _Py_DecRef(object);
}

static inline void count_up_if_any(PyObject *object) {
    if (object)
        count_up(object);
}

static inline void count_down_if_any(PyObject *object) {
    if (object)
        count_down(object);
}

#define _Py_IncRef(object) count_up(object)
#define _Py_DecRef(object) count_down(object)
#define Py_IncRef(object) count_up_if_any(object)
#define Py_DecRef(object) count_down_if_any(object)
#endif
