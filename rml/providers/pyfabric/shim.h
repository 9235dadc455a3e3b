/* The calls that run once a frame, batched so that Python never touches a libfabric struct.
 *
 * build.py hands everything after the includes to cffi, so keep to plain declarations. */
#pragma once
#include <stdint.h>
#include <rdma/fabric.h>
#include <rdma/fi_endpoint.h>

/* The most completions that one poll stashes. */
#define RML_BATCH 32

/* The operation number of an entry that belongs to no operation. */
#define RML_NO_OPERATION -1

/* An entry's status is a libfabric error number, or 0, plus this if a buffer was released. */
#define RML_RELEASED 0x10000

struct rml_peer {
    fi_addr_t address;
    int64_t held;  /* small buffers in flight to it */
    int64_t limit; /* the most it may hold */
};

struct rml_operation {
    struct fi_context2 context; /* first, as FI_CONTEXT and FI_CONTEXT2 demand */
    char *buffer;
    struct rml_peer *peer;      /* of a small send */
    struct rml_operation *next; /* in the list of free small sends */
};

struct rml_entry {
    int64_t operation, start, length, status;
};

struct rml_port {
    struct fid_ep *endpoint;
    struct fid_cq *queue;
    struct fid_fabric *fabric;
    struct rml_operation *operations;
    int64_t operation_count;
    struct rml_operation *free_small;
    int64_t small_in_flight;
    size_t small_size;
    void *small_descriptor;
    int64_t *stashed; /* how many entries of the stash are filled */
    struct rml_entry *stash;
};

int rml_poll(void *argument);
ssize_t rml_send_small(struct rml_port *port, struct rml_peer *peer, const char *frame,
                       size_t length);
ssize_t rml_send(struct rml_port *port, int operation, struct rml_peer *peer, void *buffer,
                 size_t length, void *descriptor, void *tail, size_t tail_length, size_t tail_at);
ssize_t rml_receive(struct rml_port *port, int operation, void *buffer, size_t length,
                    void *descriptor, int multi);
ssize_t rml_transfer(struct rml_port *port, int operation, struct rml_peer *peer, void *buffer,
                     size_t length, void *descriptor, uint64_t key, uint64_t remote, int writing);
ssize_t rml_send_tagged(struct rml_port *port, int operation, fi_addr_t peer, uint64_t tag,
                        void *buffer, size_t length, void *descriptor, void *tail,
                        size_t tail_length, size_t tail_at);
ssize_t rml_receive_tagged(struct rml_port *port, int operation, uint64_t tag, void *buffer,
                           size_t length, void *descriptor);
int rml_may_sleep(struct rml_port *port);
int rml_count_ready(int fd);
