/* How a client reads and writes the words of its segment, and looks at its socket. */
#ifndef RML_WORDS_H
#define RML_WORDS_H

#include "ring.h"
#include "spin.h"

#include <errno.h>
#include <poll.h>

static inline uint64_t load_word(uint64_t *word) {
    return atomic_load_explicit((_Atomic uint64_t *)word, memory_order_acquire);
}

static inline void store_word(uint64_t *word, uint64_t value) {
    atomic_store_explicit((_Atomic uint64_t *)word, value, memory_order_release);
}

/* False if it holds something else than `expected`. */
static inline bool clear_word(uint64_t *word, uint64_t expected) {
    return atomic_compare_exchange_strong((_Atomic uint64_t *)word, &expected, 0);
}

static inline void fence(void) { atomic_thread_fence(memory_order_seq_cst); }

static inline void bell_disarm(Bell *bell) { atomic_store(&bell->shared->sleeping, 0); }

static inline int64_t kernel_tick(void) { return clock_ns(CLOCK_MONOTONIC_COARSE); }

static inline bool has_hung_up(int socket) {
    return poll(&(struct pollfd){.fd = socket, .events = POLLRDHUP}, 1, 0) > 0;
}

/* False if the other end has gone. */
static inline bool read_doorbells(int socket) {
    char doorbells[4096];
    ssize_t count = recv(socket, doorbells, sizeof doorbells, MSG_DONTWAIT);
    return count > 0 || (count < 0 && (errno == EAGAIN || errno == EINTR));
}

#endif
