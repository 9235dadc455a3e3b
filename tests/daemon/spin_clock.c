/* spin.h on a clock that only it moves: a microsecond for each reading. */
#include <sched.h>
#include <time.h>

static long long time_ns = 1000000000, news_at, next_yield_ns, lost_ns;

static int read_clock(clockid_t clock, struct timespec *now) {
    time_ns += 1000;
    long long reading = time_ns - (clock == CLOCK_THREAD_CPUTIME_ID ? lost_ns : 0);
    *now = (struct timespec){reading / 1000000000, reading % 1000000000};
    return 0;
}

static void lose_core(void) {
    time_ns += next_yield_ns;
    next_yield_ns = 0;
}

#define clock_gettime read_clock
#define sched_yield lose_core
#include "spin.h"

static Habits habits;

static int has_come(void *unused) { return time_ns >= news_at; }

/* How long it polls for news that takes so long to come. */
double polls_for(double delay, double window, double limit) {
    long long began = time_ns;
    news_at = began + delay * 1e9;
    spin_with(&habits, has_come, NULL, window, limit);
    return (time_ns - began) / 1e9;
}

/* In a poll with that window, or with none in the middle of work. */
bool rests_after_yield(double seconds, double window) {
    next_yield_ns = seconds * 1e9;
    if (window)
        polls_for(seconds, window, window);
    else
        give_way();
    return spin_is_resting();
}

/* After a wait of a millisecond, for so much of which it ran. */
bool has_three_quarters(double share) {
    time_ns += 1000000, lost_ns += (1 - share) * 1000000;
    return has_had_share(0.75);
}
