#include "shim.h"

#include <poll.h>
#include <string.h>
#include <sys/epoll.h>

#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

static void stash(struct rml_port *port, struct rml_entry entry)
{
    port->stash[(*port->stashed)++] = entry;
}

/* Providers report some errors with no context, or with one of their own. */
static struct rml_operation *operation_of(struct rml_port *port, void *context)
{
    uintptr_t offset = (uintptr_t)context - (uintptr_t)port->operations;
    return offset < (uintptr_t)port->operation_count * sizeof *port->operations ? context : NULL;
}

/* Frees a small send's buffer. True if somebody may have been waiting for that. */
static int retire_small(struct rml_port *port, struct rml_operation *operation)
{
    struct rml_peer *peer = operation->peer;
    int awaited = peer->held >= peer->limit || !port->free_small;
    peer->held--;
    operation->peer = NULL;
    operation->next = port->free_small;
    port->free_small = operation;
    port->small_in_flight--;
    return awaited;
}

static void complete(struct rml_port *port, const struct fi_cq_data_entry *done, int error)
{
    struct rml_operation *operation = operation_of(port, done->op_context);
    struct rml_entry entry = {.operation = RML_NO_OPERATION, .status = error};

    if (operation && operation->peer) {
        entry.start = (int64_t)operation->peer->address;
        if (!retire_small(port, operation) && !error)
            return;
        entry.operation = operation - port->operations;
    } else if (operation) {
        entry.operation = operation - port->operations;
        if (done->flags & FI_RECV) { /* on opx, a release has the length that was left unused */
            entry.start = done->buf ? (char *)done->buf - operation->buffer : 0;
            entry.length = (int64_t)done->len;
        }
        if (done->flags & FI_MULTI_RECV)
            entry.status |= RML_RELEASED;
    }
    stash(port, entry);
}

/* Makes progress and fills the stash. Nonzero while the stash holds anything. */
int rml_poll(void *argument)
{
    struct rml_port *port = argument;
    struct fi_cq_data_entry done[RML_BATCH];

    if (*port->stashed || !port->queue)
        return *port->stashed != 0;

    ssize_t count = fi_cq_read(port->queue, done, RML_BATCH);
    if (count == -FI_EAVAIL) {
        struct fi_cq_err_entry failed = {0};
        count = fi_cq_readerr(port->queue, &failed, 0);
        if (count > 0) {
            done[0] = (struct fi_cq_data_entry){.op_context = failed.op_context,
                                                .flags = failed.flags};
            int error = failed.err < 0 ? -failed.err : failed.err;
            complete(port, done, error > 0 && error < RML_RELEASED ? error : FI_EOTHER);
            return 1;
        }
    }
    for (ssize_t i = 0; i < count; i++)
        complete(port, &done[i], 0);
    if (count < 0 && count != -FI_EAGAIN && count != -FI_EINTR)
        stash(port, (struct rml_entry){.operation = RML_NO_OPERATION, .status = -count});
    return *port->stashed != 0;
}

ssize_t rml_send_small(struct rml_port *port, struct rml_peer *peer, const char *frame,
                       size_t length)
{
    struct rml_operation *operation = port->free_small;

    if (length > port->small_size)
        return -FI_EMSGSIZE;
    if (!operation || peer->held >= peer->limit)
        return -FI_EAGAIN;

    memcpy(operation->buffer, frame, length);
    ssize_t result = fi_send(port->endpoint, operation->buffer, length, port->small_descriptor,
                             peer->address, operation);
    if (result == 0) {
        port->free_small = operation->next;
        port->small_in_flight++;
        operation->peer = peer;
        peer->held++;
    }
    return result;
}

/* A tail is put in at `tail_at`. It has no descriptor, so not every provider can take one. */
ssize_t rml_send(struct rml_port *port, int operation, struct rml_peer *peer, void *buffer,
                 size_t length, void *descriptor, void *tail, size_t tail_length, size_t tail_at)
{
    void *context = &port->operations[operation];

    if (!port->endpoint)
        return -FI_EOPBADSTATE;
    if (!tail_length)
        return fi_send(port->endpoint, buffer, length, descriptor, peer->address, context);
    struct iovec parts[] = {
        {buffer, tail_at}, {tail, tail_length}, {(char *)buffer + tail_at, length - tail_at}};
    return fi_sendv(port->endpoint, parts, NULL, 3, peer->address, context);
}

ssize_t rml_receive(struct rml_port *port, int operation, void *buffer, size_t length,
                    void *descriptor, int multi)
{
    struct iovec local = {.iov_base = buffer, .iov_len = length};
    struct fi_msg message = {.msg_iov = &local, .desc = &descriptor, .iov_count = 1,
                             .addr = FI_ADDR_UNSPEC, .context = &port->operations[operation]};

    if (!port->endpoint)
        return -FI_EOPBADSTATE;
    port->operations[operation].buffer = buffer;
    return fi_recvmsg(port->endpoint, &message, FI_COMPLETION | (multi ? FI_MULTI_RECV : 0));
}

ssize_t rml_transfer(struct rml_port *port, int operation, struct rml_peer *peer, void *buffer,
                     size_t length, void *descriptor, uint64_t key, uint64_t remote, int writing)
{
    struct iovec local = {.iov_base = buffer, .iov_len = length};
    struct fi_rma_iov target = {.addr = remote, .len = length, .key = key};
    struct fi_msg_rma message = {.msg_iov = &local, .desc = &descriptor, .iov_count = 1,
                                 .addr = peer->address, .rma_iov = &target, .rma_iov_count = 1,
                                 .context = &port->operations[operation]};

    if (!port->endpoint)
        return -FI_EOPBADSTATE;
    /* With anything weaker than delivery, a write with a wrong key reports success. */
    if (writing)
        return fi_writemsg(port->endpoint, &message, FI_COMPLETION | FI_DELIVERY_COMPLETE);
    return fi_readmsg(port->endpoint, &message, FI_COMPLETION);
}

/* With a tail as in rml_send. */
ssize_t rml_send_tagged(struct rml_port *port, int operation, fi_addr_t peer, uint64_t tag,
                        void *buffer, size_t length, void *descriptor, void *tail,
                        size_t tail_length, size_t tail_at)
{
    void *context = &port->operations[operation];

    if (!port->endpoint)
        return -FI_EOPBADSTATE;
    if (!tail_length)
        return fi_tsend(port->endpoint, buffer, length, descriptor, peer, tag, context);
    struct iovec parts[] = {
        {buffer, tail_at}, {tail, tail_length}, {(char *)buffer + tail_at, length - tail_at}};
    return fi_tsendv(port->endpoint, parts, NULL, 3, peer, tag, context);
}

ssize_t rml_receive_tagged(struct rml_port *port, int operation, uint64_t tag, void *buffer,
                           size_t length, void *descriptor)
{
    if (!port->endpoint)
        return -FI_EOPBADSTATE;
    return fi_trecv(port->endpoint, buffer, length, descriptor, FI_ADDR_UNSPEC, tag, 0,
                    &port->operations[operation]);
}

/* Whether the provider allows sleeping on the queue's descriptor now. */
int rml_may_sleep(struct rml_port *port)
{
    struct fid *queue = port->queue ? &port->queue->fid : NULL;
    return queue && !fi_trywait(port->fabric, &queue, 1);
}

/* How many sources behind a wait descriptor are ready. Most are epoll sets; others count as one. */
int rml_count_ready(int fd)
{
    struct epoll_event events[8];
    int count = epoll_wait(fd, events, sizeof events / sizeof *events, 0);
    return count >= 0 ? count : poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 0);
}
