/* The hot window: polling for a short while, and yielding the core between looks.
 * Each file that spins keeps its own account of whether that pays. */
#ifndef RML_SPIN_H
#define RML_SPIN_H

#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/resource.h>
#include <time.h>

static inline int64_t clock_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static inline uint32_t this_core(void) { return sched_getcpu() + 1; }

/* A yield that takes this long gave a whole time slice to a process that only computes.
 * Sleeping is then faster, as the scheduler lets a waking process run first. */
#define LOST_SLICE_NS 1000000
#define SHORTEST_REST_NS INT64_C(2000000)
#define LONGEST_REST_NS INT64_C(2000000000)
/* So many quick yields in a row show that the core is ours again. */
#define QUICK_YIELDS 200

static _Atomic int64_t resting_until, rest, quick_yields;

static inline void back_off(int64_t now) {
    int64_t next = quick_yields < QUICK_YIELDS ? rest * 4 : 0;
    rest = next < SHORTEST_REST_NS ? SHORTEST_REST_NS : next > LONGEST_REST_NS ? LONGEST_REST_NS : next;
    resting_until = now + rest;
    quick_yields = 0;
}

static inline bool spin_is_resting(void) { return clock_ns(CLOCK_MONOTONIC) < resting_until; }

/* While no other process takes the core, a yield only delays the next look. */
#define LONELY_LOOKING_NS 20000
#define YIELDS_A_COUNT 16

static _Thread_local struct {
    int64_t yield_at;
    long switches;
    int yields; /* since those were counted */
    bool alone;
} core;

static inline void count_switches(void) {
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    core.alone = usage.ru_nivcsw == core.switches;
    core.switches = usage.ru_nivcsw;
    core.yields = 0;
}

/* Yields the core until ready(argument) or the time is up. Runs without the GIL. */
static inline bool spin_until(int (*ready)(void *), void *argument, int64_t nanoseconds) {
    int64_t now = clock_ns(CLOCK_MONOTONIC), end = now + nanoseconds;
    if (now < resting_until || nanoseconds <= 0)
        return ready(argument);
    do {
        int64_t before = now;
        if (core.alone && now < core.yield_at) {
            if (ready(argument))
                return true;
            now = clock_ns(CLOCK_MONOTONIC);
            continue;
        }
        sched_yield();
        if (core.alone || ++core.yields == YIELDS_A_COUNT)
            count_switches();
        now = clock_ns(CLOCK_MONOTONIC);
        if (now - before > LOST_SLICE_NS) {
            back_off(now);
            return ready(argument);
        }
        core.yield_at = now + LONELY_LOOKING_NS;
        if (quick_yields < QUICK_YIELDS)
            quick_yields++;
        if (ready(argument))
            return true;
    } while (now < end);
    return false;
}

#endif
