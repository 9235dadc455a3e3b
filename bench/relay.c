/* Mail through two daemons, without any of rml's own work: four spinning processes, and plain TCP.
 * It makes the four copies, and has no headers, acknowledgements, credit or matching.
 *
 *     relay latency|bandwidth SIZE SECONDS
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#define PIECE (1L << 20)
#define ROOM (4 * PIECE)
#define SLOTS (ROOM / piece)
#define SAMPLES (1 << 20)
#define CHECK(call) ((call) < 0 ? err(1, #call) : (void)0)

typedef struct {
    _Alignas(64) _Atomic long written;
    _Alignas(64) _Atomic long read;
    _Alignas(4096) char slots[ROOM];
} Queue;

typedef struct {
    Queue out, in;
} Node;

static long size, piece;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static char *slot(Queue *queue, long number) { return queue->slots + number % SLOTS * piece; }

static void send_message(Queue *queue, const char *message) {
    for (long at = 0; at < size; at += piece, queue->written++) {
        while (queue->written - queue->read == SLOTS)
            sched_yield();
        memcpy(slot(queue, queue->written), message + at, piece);
    }
}

static void receive_message(Queue *queue, char *message) {
    for (long at = 0; at < size; at += piece, queue->read++) {
        while (queue->written == queue->read)
            sched_yield();
        memcpy(message + at, slot(queue, queue->read), piece);
    }
}

/* Adds a call's result to what is `done` of a piece, and counts that piece once it is whole. */
static bool advance(long result, long *done, _Atomic long *pieces) {
    if (result < 0 && errno != EAGAIN)
        _exit(0); /* the other daemon has ended first */
    if (result > 0 && (*done += result) == piece) {
        *done = 0;
        ++*pieces;
    }
    return result > 0;
}

static void be_daemon(Node *node, int peer) {
    Queue *out = &node->out, *in = &node->in;
    CHECK(setsockopt(peer, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)));
    for (long sent = 0, got = 0;;) {
        char *from = slot(out, out->read) + sent, *to = slot(in, in->written) + got;
        bool moved = false;
        if (out->read < out->written)
            moved = advance(send(peer, from, piece - sent, MSG_DONTWAIT), &sent, &out->read);
        else if (in->written - in->read < SLOTS)
            moved = advance(recv(peer, to, piece - got, MSG_DONTWAIT), &got, &in->written);
        if (!moved || size < PIECE / 64) /* after a small one, a client has the next move */
            sched_yield();
    }
}

static bool in_child(void) {
    pid_t parent = getpid(), child;
    CHECK(child = fork());
    if (!child && (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent))
        _exit(1);
    return !child;
}

static void connect_on_loopback(int ends[2]) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *named = (struct sockaddr *)&address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(bind(listener, named, sizeof address));
    CHECK(listen(listener, 1));
    CHECK(getsockname(listener, named, &(socklen_t){sizeof address}));
    CHECK(connect(ends[0] = socket(AF_INET, SOCK_STREAM, 0), named, sizeof address));
    CHECK(ends[1] = accept(listener, NULL, NULL));
}

static int shorter(const void *one, const void *other) {
    return (*(double *)one > *(double *)other) - (*(double *)one < *(double *)other);
}

int main(int count, char **arguments) {
    if (count != 4 || (size = atol(arguments[2])) < 1 || (size > PIECE && size % PIECE))
        errx(2, "give latency or bandwidth, a size up to or in whole MiB, and the seconds");
    bool echo = !strcmp(arguments[1], "latency");
    piece = size < PIECE ? size : PIECE;
    int access = PROT_READ | PROT_WRITE, ends[2];
    Node *nodes = mmap(NULL, 2 * sizeof(Node), access, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    char *message = mmap(NULL, size, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (nodes == MAP_FAILED || message == MAP_FAILED)
        err(1, "mmap");
    memset(message, 0xa5, size);
    connect_on_loopback(ends);
    for (int node = 0; node < 2; node++)
        if (in_child())
            be_daemon(nodes + node, ends[node]);
    if (in_child())
        for (;; send_message(&nodes[1].out, message))
            if (echo)
                receive_message(&nodes[1].in, message);

    static double samples[SAMPLES];
    double seconds = atof(arguments[3]), start = 0, time = 0;
    int taken = 0;
    for (int pass = 0; pass < 2; pass++) /* the first is the warm-up */
        for (taken = 0, start = time = now(); time < start + seconds && taken < SAMPLES; taken++) {
            if (echo)
                send_message(&nodes[0].out, message);
            receive_message(&nodes[0].in, message);
            samples[taken] = now() - time;
            time += samples[taken];
        }
    qsort(samples, taken, sizeof *samples, shorter);
    if (echo)
        printf("{\"median us\": %f}\n", samples[taken / 2] * 1e6);
    else
        printf("{\"GB/s\": %f}\n", 1e-9 * size * taken / (time - start));
}
