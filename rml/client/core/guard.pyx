# cython: nonecheck=False, overflowcheck=False
"""Lets one thread at a time work on a client, and keeps signals out of that work.

Python runs a signal's handler, and raises what that raises, only in bytecode and where C asks it to:
in `str`, `repr`, `os.fstat` and the formatting of an `int`. So all of the work is compiled, and calls those
only by way of `shielded`.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.pythread cimport (
    NOWAIT_LOCK,
    WAIT_LOCK,
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_free_lock,
    PyThread_release_lock,
)
from cpython.ref cimport Py_DECREF, Py_INCREF

from rml import limits

cdef extern from "Python.h":
    int Py_AddPendingCall(int (*call)(void *) except -1, void *argument)
    int Py_MakePendingCalls() except -1

cdef enum:
    PROMISED = 1  # as the owner: to the thread that wakes next

cdef long interrupts_due = 0


cdef int raise_interrupt(void *reference) except -1:
    global interrupts_due
    interrupts_due -= 1
    interrupt = <object>reference
    Py_DECREF(interrupt)
    raise interrupt


@cython.final
cdef class Guard:
    def __cinit__(self):
        self._turn = PyThread_allocate_lock()
        if self._turn == NULL:
            raise MemoryError
        PyThread_acquire_lock(self._turn, NOWAIT_LOCK)

    def __dealloc__(self):
        if self._turn != NULL:
            PyThread_free_lock(self._turn)

    cdef bint take_if_free(self) noexcept:
        return not self._owner and self.take()

    cdef void _await_turn(self) noexcept:
        """The GIL does the locking. This is for the times when an owner has let go of that."""
        cdef bint starved = False
        self._queued += 1
        while True:
            with nogil:
                PyThread_acquire_lock(self._turn, WAIT_LOCK)
            self._called = False
            if self._owner <= PROMISED:
                break
            self._starved += not starved
            starved = True
        self._starved -= starved
        self._queued -= 1

    cdef void _hand_on(self) noexcept:
        """An interrupt that was held back is raised where the next signal would be."""
        global interrupts_due
        self._owner = PROMISED if self._starved else 0
        if self._queued and not self._called:
            self._called = True
            PyThread_release_lock(self._turn)
        if self._interrupt is None:
            return
        if Py_AddPendingCall(raise_interrupt, <void *>self._interrupt) == 0:
            Py_INCREF(self._interrupt)
            self._interrupt = None
            interrupts_due += 1

    cpdef void hold_back(self, interrupt) noexcept:
        self._interrupt = interrupt

    cpdef int look_for_signals(self) except -1:
        """Runs their handlers. Not while at work."""
        return Py_MakePendingCalls() if interrupts_due else PyErr_CheckSignals()

    def shielded(self, function, *arguments):
        """Calls what can be repeated and raises nothing of its own, until no signal cuts it short."""
        earlier = self._interrupt
        for _ in range(limits.INTERRUPTS):
            result = attempt(self, function, arguments, INTERRUPTED)
            if result is not INTERRUPTED:
                return result
        self._interrupt = earlier
        return function(*arguments)

    def unless_interrupted(self, function, *arguments):
        """Likewise for what is too slow to fit between two signals, and can wait. Gives None then."""
        return attempt(self, function, arguments, None)

    def forked(self):
        """In the child, where no other thread goes on."""
        PyThread_acquire_lock(self._turn, NOWAIT_LOCK)
        self._owner = self._queued = self._starved = self._called = 0
        self._interrupt = None


cdef object INTERRUPTED = object()


cdef attempt(Guard guard, function, tuple arguments, otherwise):
    """Gives `otherwise` if it is interrupted, and keeps the interrupt for later."""
    try:
        return function(*arguments)
    except MemoryError:
        raise
    except BaseException as error:
        guard._interrupt = error
    return otherwise
