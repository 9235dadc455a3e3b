/* The hot window: polling for a short while, and yielding the core between looks.
 * Its accounts of whether that pays are static, so a daemon or a client spins in one file only. */
#ifndef RML_SPIN_H
#define RML_SPIN_H

#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

static inline int64_t clock_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

/* Within 0 and an hour, which is as good as for ever. */
static inline int64_t nanoseconds_of(double seconds) {
    return seconds <= 0 ? 0 : (int64_t)((seconds < 3600 ? seconds : 3600) * 1e9);
}

/* A core can take a millisecond to wake, as on a virtual machine whose host is busy. Meanwhile the
 * peer's window runs out too, and the two go on waking each other. So polling that brings news
 * within its window earns as much *overtime*, which later waits may spend beyond theirs. */
#define MOST_OVERTIME_NS 4000000

static _Thread_local int64_t overtime;

/* A yield that outlasts the overtime by this much gave a time slice to a process that only
 * computes. Sleeping is then faster, as the scheduler lets a waking process run first. */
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

/* However long the window is, a lost slice has to cost. */
static inline void settle_overtime(int64_t took, int64_t window, bool news) {
    int64_t prompt = window < LOST_SLICE_NS ? window : LOST_SLICE_NS;
    int64_t sum = overtime + (took > prompt ? prompt - took : news ? took : 0);
    overtime = sum < 0 ? 0 : sum > MOST_OVERTIME_NS ? MOST_OVERTIME_NS : sum;
}

static inline bool spin_is_resting(void) { return clock_ns(CLOCK_MONOTONIC) < resting_until; }

static _Thread_local int64_t back_at; /* from the latest yield */

/* False if that has begun a rest. */
static inline bool yield_at(int64_t now) {
    sched_yield();
    back_at = clock_ns(CLOCK_MONOTONIC);
    bool quick = back_at - now <= LOST_SLICE_NS + overtime;
    if (!quick)
        back_off(back_at);
    else if (quick_yields < QUICK_YIELDS)
        quick_yields++;
    return quick;
}

static inline void give_way(void) {
    int64_t now = clock_ns(CLOCK_MONOTONIC);
    if (now < resting_until)
        return;
    yield_at(now);
    settle_overtime(back_at - now, LOST_SLICE_NS, false);
}

#define WAITS_A_READING 64 /* of the thread's time, which takes a system call */

/* Whether this thread has lately had over that share of a core. */
static inline bool has_had_share(double share) {
    static _Thread_local int64_t read_at, had_run;
    static _Thread_local unsigned waits;
    static _Thread_local bool has_had;
    if (++waits % WAITS_A_READING == 0) {
        int64_t now = clock_ns(CLOCK_MONOTONIC), has_run = clock_ns(CLOCK_THREAD_CPUTIME_ID);
        has_had = has_run - had_run > share * (now - read_at);
        read_at = now, had_run = has_run;
    }
    return has_had;
}

/* News that comes from another core needs no yield, and would only wait for us to be back. Whether
 * it does depends on where the scheduler has put everyone. So a wait tries *holding* the core, and
 * after each failure goes without for longer. */
#define HOLD_NS 100000
#define LEAST_ABSTENTION 8
#define MOST_ABSTENTION 2048

typedef int (*Ready)(void *argument);

typedef struct {
    int abstention, left; /* in waits */
} Habit;

/* For one kind of wait: before its first yield, and after it. */
typedef struct {
    Habit at_once, once_back;
} Habits;

static inline bool hold(Habit *habit, Ready ready, void *argument, int64_t *now, int64_t end) {
    if (habit->left) {
        habit->left--;
        return false;
    }
    for (int64_t failed_at = *now + HOLD_NS; *now < failed_at; *now = clock_ns(CLOCK_MONOTONIC)) {
        if (*now >= end)
            return false;
        if (ready(argument)) {
            habit->abstention -= (habit->abstention + 7) / 8;
            return true;
        }
    }
    int next = 2 * habit->abstention + LEAST_ABSTENTION;
    habit->left = habit->abstention = next < MOST_ABSTENTION ? next : MOST_ABSTENTION;
    return false;
}

static inline bool poll_until(Habits *habits, Ready ready, void *argument, int64_t *now,
                              int64_t end) {
    if (*now - back_at < HOLD_NS && hold(&habits->at_once, ready, argument, now, end))
        return true;
    for (bool first = true;; first = false) {
        bool quick = yield_at(*now);
        *now = back_at;
        if (!quick)
            return ready(argument);
        if (ready(argument) || (first && hold(&habits->once_back, ready, argument, now, end)))
            return true;
        if (*now >= end)
            return false;
    }
}

/* Polls until ready(argument), or the window and the overtime are up, or `limit` is. Both are in
 * seconds from now. Runs without the GIL. */
static inline bool spin_with(Habits *habits, Ready ready, void *argument, double window_seconds,
                             double limit_seconds) {
    int64_t window = nanoseconds_of(window_seconds), limit = nanoseconds_of(limit_seconds);
    int64_t began = clock_ns(CLOCK_MONOTONIC), now = began;
    int64_t allowed = window + overtime < limit ? window + overtime : limit;
    if (now < resting_until || !allowed)
        return ready(argument);
    bool news = poll_until(habits, ready, argument, &now, began + allowed);
    settle_overtime(now - began, window, news);
    return news;
}

#endif
