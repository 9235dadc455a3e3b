/* Copying large messages, for compiled modules to inline. */
#ifndef RML_COPY_H
#define RML_COPY_H

#include "spin.h"

#include <string.h>
#ifdef __SSE2__
#include <cpuid.h>
#include <emmintrin.h>
#endif

/* So much of a message is worth having in the cache. The rest would only push that out. */
#define CACHED_HEAD (UINT64_C(8) << 20)
#define CACHE_LINE 64

/* They are the family 0x19, which is 0xf and 0xa more. Asking is slow in a virtual machine. */
static inline int on_zen_3_or_4(void) {
#ifdef __SSE2__
    static _Atomic unsigned version;
    unsigned asked, unused;
    if (!version && __get_cpuid(1, &asked, &unused, &unused, &unused))
        version = asked;
    return (version & 0x0ff00f00) == 0x00a00f00;
#else
    return 0;
#endif
}

/* On AMD's Zen 3 a long memcpy is 15 times slower if the target lies a few bytes further into its
 * page than the source. That is where malloc puts a large array, and our pieces begin on a page.
 * Short copies avoid that, but on a Zen 5 or a Xeon they have as little as half the speed. */
static inline void copy_long(char *target, const char *source, size_t size) {
    int just_ahead = ((uintptr_t)target - (uintptr_t)source - 1) % 4096 < 31;
    size_t step = just_ahead && on_zen_3_or_4() ? 1024 : size;
    for (size_t done = 0; done < size; done += step)
        memcpy(target + done, source + done, size - done < step ? size - done : step);
}

/* Without fetching the lines that it overwrites. The C library does that only for a single huge
 * copy, and ours come in pieces. Arm's cores find such a stream for themselves. */
static inline void copy_past_cache(char *target, const char *source, size_t size) {
#ifdef __SSE2__
    size_t done = -(uintptr_t)target % CACHE_LINE;
    if (size >= done + CACHE_LINE) {
        memcpy(target, source, done);
        for (size_t end = size - (size - done) % CACHE_LINE; done < end; done += CACHE_LINE) {
            const __m128i *from = (const __m128i *)(source + done);
            __m128i *to = (__m128i *)(target + done);
            __m128i a = _mm_loadu_si128(from), b = _mm_loadu_si128(from + 1);
            __m128i c = _mm_loadu_si128(from + 2), d = _mm_loadu_si128(from + 3);
            _mm_stream_si128(to, a), _mm_stream_si128(to + 1, b);
            _mm_stream_si128(to + 2, c), _mm_stream_si128(to + 3, d);
        }
        _mm_sfence(); /* no other fence or atomic orders these stores */
        target += done, source += done, size -= done;
    }
#endif
    copy_long(target, source, size);
}

/* To overwrite what a distant core has read, as on another die or socket, can take three times as
 * long as to write past the cache. Beside the reader, the cache is faster. The scheduler and the
 * hypervisor decide which it is, so now and then the start of a copy tries both. */
typedef struct {
    uint8_t until_trial; /* in copies */
    bool past_cache;
} Crossing;

#define TRIAL_SIZE (8 << 10)
#define COPIES_A_TRIAL 16

/* It has to win by half, as the reader then waits for memory. */
static inline bool is_quicker_past_cache(char *target, const char *source) {
    int64_t began = clock_ns(CLOCK_MONOTONIC);
    copy_long(target, source, TRIAL_SIZE);
    int64_t between = clock_ns(CLOCK_MONOTONIC);
    copy_past_cache(target + TRIAL_SIZE, source + TRIAL_SIZE, TRIAL_SIZE);
    return 2 * (between - began) > 3 * (clock_ns(CLOCK_MONOTONIC) - between);
}

/* Into memory that another process reads. Each ring or area has a crossing of its own. */
static inline void copy_across(char *target, const char *source, size_t size, Crossing *crossing) {
    if (size < 2 * TRIAL_SIZE) {
        copy_long(target, source, size);
        return;
    }
    if (!crossing->until_trial--) {
        *crossing = (Crossing){COPIES_A_TRIAL - 1, is_quicker_past_cache(target, source)};
        target += 2 * TRIAL_SIZE, source += 2 * TRIAL_SIZE, size -= 2 * TRIAL_SIZE;
    }
    (crossing->past_cache ? copy_past_cache : copy_long)(target, source, size);
}

/* For the part of a message that begins so many bytes into it. `crossing` may be NULL, as for
 * what this process will read. */
static inline void copy_part(char *target, const char *source, size_t size, size_t position,
                             Crossing *crossing) {
    size_t head = position < CACHED_HEAD ? CACHED_HEAD - position : 0;
    head = head < size ? head : size;
    if (crossing)
        copy_across(target, source, head, crossing);
    else
        copy_long(target, source, head);
    if (head < size)
        copy_past_cache(target + head, source + head, size - head);
}

#endif
