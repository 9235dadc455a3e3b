/* copy.h on a clock that only its copies move, each kind by what the test says that it costs. */
#include <string.h>
#include <time.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

long cost_through, cost_past;   /* in nanoseconds a byte */
long bytes_through, bytes_past; /* the cache */

static int read_clock(clockid_t clock, struct timespec *now) {
    *now = (struct timespec){0, bytes_through * cost_through + bytes_past * cost_past};
    return 0;
}

#define clock_gettime read_clock
#define memcpy(target, source, size) (bytes_through += (size), memcpy(target, source, size))
#define _mm_stream_si128(target, data) (bytes_past += 16, _mm_stream_si128(target, data))
#include "copy.h"

static Crossing crossing;

void copy(char *target, const char *source, size_t size, size_t position, bool across) {
    bytes_through = bytes_past = 0;
    copy_part(target, source, size, position, across ? &crossing : NULL);
}
