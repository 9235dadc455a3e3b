/* Messages and RMA. */
#include "provider.h"

#include <sys/random.h>

#define PACKETS_A_TURN 64

static void complete(struct endpoint *endpoint, struct fi_cq_data_entry entry, int error) {
    struct completion *completion = NEW(struct completion);
    *completion = (struct completion){entry, error};
    TAILQ_INSERT_TAIL(&endpoint->queue->completions, completion, link);
}

static bool covers(struct region *region, const char *start, size_t size, uint64_t access) {
    size_t offset = (uintptr_t)start - (uintptr_t)region->start;
    return region->enabled && region->access & access && offset <= region->size &&
           size <= region->size - offset;
}

/* Checks what every operation has to bring, and uses the context as a provider may. */
static void begin(struct endpoint *endpoint, const void *start, size_t size, void *descriptor,
                  uint64_t access, void *context) {
    if (ROW.modes & FI_CONTEXT2)
        memset(context, 0xA5, sizeof(struct fi_context2));
    if (size && endpoint->domain->registration & FI_MR_LOCAL)
        DEMAND(descriptor && covers(descriptor, start, size, access), "unregistered local memory");
}

static int send_to(struct endpoint *endpoint, fi_addr_t peer, struct head head, const void *body,
                   size_t size) {
    struct vector *vector = endpoint->vector;
    DEMAND(peer < vector->count && vector->addresses[peer].lookalike, "a stale address handle");
    head.to = vector->addresses[peer];
    return wire_send(endpoint, head, body, size);
}

/* Messages. */

static ssize_t send_message(struct endpoint *endpoint, struct head head, const void *body,
                            size_t size, void *descriptor, fi_addr_t peer, void *context) {
    begin(endpoint, body, size, descriptor, FI_SEND, context);
    int result = send_to(endpoint, peer, head, body, size);
    if (result == -FI_EAGAIN)
        return result;
    complete(endpoint, (struct fi_cq_data_entry){context, FI_SEND}, -result);
    return 0;
}

static ssize_t send_plain(struct fid_ep *ep, const void *body, size_t size, void *descriptor,
                          fi_addr_t peer, void *context) {
    struct head head = {MESSAGE};
    return send_message(FIRST_FIELD(ep), head, body, size, descriptor, peer, context);
}

static ssize_t send_tagged(struct fid_ep *ep, const void *body, size_t size, void *descriptor,
                           fi_addr_t peer, uint64_t tag, void *context) {
    struct head head = {TAGGED, .tag = tag};
    if (tag >> (ROW.tag_bits - 1) > 1)
        return -FI_EINVAL;
    return send_message(FIRST_FIELD(ep), head, body, size, descriptor, peer, context);
}

static void land(struct endpoint *endpoint, struct receive *receive, struct packet *packet) {
    uint64_t flags = FI_RECV | (receive->tagged ? FI_TAGGED : FI_MSG);
    size_t padding = receive->multi ? ROW.context_in_buffer : 0;
    struct fi_cq_data_entry entry = {receive->context, flags, packet->size, receive->next};
    DEMAND(receive->next + packet->size <= receive->end, "a message overruns its buffer");
    memset(receive->next - padding, 0xA5, padding);
    memcpy(receive->next, packet->body, packet->size);

    /* As in opx, this can be more than is left, which then wraps round to plenty. */
    size_t used = padding ? ((packet->size + 8) & ~(size_t)7) + padding : packet->size;
    receive->next += used;
    receive->left -= used;
    bool full = receive->multi && receive->left < endpoint->minimum;
    entry.flags |= full && !padding ? FI_MULTI_RECV : 0;
    complete(endpoint, entry, 0);
    if (full && padding) {
        entry = (struct fi_cq_data_entry){receive->context, FI_MULTI_RECV, receive->left, receive->next};
        complete(endpoint, entry, 0);
    }
    if (full || !receive->multi) {
        TAILQ_REMOVE(&endpoint->receives, receive, link);
        free(receive);
    }
}

static void match(struct endpoint *endpoint) {
    struct receive *receive;
    for (struct packet *next, *packet = TAILQ_FIRST(&endpoint->unexpected); packet; packet = next) {
        next = TAILQ_NEXT(packet, link);
        TAILQ_FOREACH(receive, &endpoint->receives, link)
            if (receive->tagged == (packet->head.kind == TAGGED) && receive->tag == packet->head.tag)
                break;
        if (receive) {
            land(endpoint, receive, packet);
            TAILQ_REMOVE(&endpoint->unexpected, packet, link);
            free(packet);
        }
    }
}

static ssize_t post(struct endpoint *endpoint, struct receive wanted, void *descriptor) {
    size_t padding = wanted.multi ? ROW.context_in_buffer : 0;
    struct receive *receive = NEW(struct receive);
    begin(endpoint, wanted.next, wanted.left, descriptor, FI_RECV, wanted.context);
    *receive = wanted;
    receive->end = receive->next + receive->left;
    receive->next += padding;
    receive->left -= padding;
    TAILQ_INSERT_TAIL(&endpoint->receives, receive, link);
    match(endpoint);
    return 0;
}

static ssize_t receive_plain(struct fid_ep *ep, const struct fi_msg *message, uint64_t flags) {
    struct receive wanted = {message->msg_iov->iov_base, message->msg_iov->iov_len,
                             .multi = flags & FI_MULTI_RECV, .context = message->context};
    return post(FIRST_FIELD(ep), wanted, message->desc[0]);
}

static ssize_t receive_tagged(struct fid_ep *ep, void *buffer, size_t size, void *descriptor,
                              fi_addr_t peer, uint64_t tag, uint64_t ignored, void *context) {
    struct receive wanted = {buffer, size, .tagged = true, .tag = tag, .context = context};
    return post(FIRST_FIELD(ep), wanted, descriptor);
}

/* RMA. */

static ssize_t start_transfer(struct endpoint *endpoint, const struct fi_msg_rma *message,
                              bool writing) {
    struct iovec local = *message->msg_iov;
    struct head head = {writing ? WRITE : READ, .key = message->rma_iov->key,
                        .remote = message->rma_iov->addr, .size = local.iov_len};
    uint64_t access = writing ? FI_WRITE : FI_READ;
    begin(endpoint, local.iov_base, local.iov_len, message->desc[0], access, message->context);
    DEMAND(getrandom(&head.serial, sizeof head.serial, 0) > 0, "no random bytes");
    int result = send_to(endpoint, message->addr, head, local.iov_base, writing ? head.size : 0);
    if (result == -FI_EAGAIN)
        return result;
    if (result) {
        complete(endpoint, (struct fi_cq_data_entry){message->context, FI_RMA}, -result);
        return 0;
    }
    struct transfer *transfer = NEW(struct transfer);
    *transfer = (struct transfer){message->context, local.iov_base, head.serial};
    TAILQ_INSERT_TAIL(&endpoint->transfers, transfer, link);
    return 0;
}

static ssize_t start_read(struct fid_ep *ep, const struct fi_msg_rma *message, uint64_t flags) {
    return start_transfer(FIRST_FIELD(ep), message, false);
}

static ssize_t start_write(struct fid_ep *ep, const struct fi_msg_rma *message, uint64_t flags) {
    return start_transfer(FIRST_FIELD(ep), message, true);
}

static char *target_of(struct domain *domain, struct head head) {
    struct region *region;
    LIST_FOREACH(region, &domain->regions, link) {
        uintptr_t base = domain->registration & FI_MR_VIRT_ADDR ? 0 : (uintptr_t)region->start;
        char *target = (char *)(base + head.remote);
        uint64_t access = head.kind == WRITE ? FI_REMOTE_WRITE : FI_REMOTE_READ;
        if (region->key == head.key && covers(region, target, head.size, access))
            return target;
    }
    return NULL;
}

static void serve(struct endpoint *endpoint, struct packet *request) {
    char *target = target_of(endpoint->domain, request->head);
    struct head head = {ANSWER, target ? 0 : FI_EACCES, .to = request->head.from,
                        .serial = request->head.serial};
    bool reading = request->head.kind == READ;
    struct packet *answer = new_packet(head, target && reading ? request->head.size : 0);
    if (target)
        memcpy(reading ? answer->body : target, reading ? target : request->body, request->head.size);
    TAILQ_INSERT_TAIL(&endpoint->answers, answer, link);
}

static void end_transfer(struct endpoint *endpoint, struct packet *answer) {
    struct transfer *transfer;
    TAILQ_FOREACH(transfer, &endpoint->transfers, link)
        if (transfer->serial == answer->head.serial)
            break;
    if (!transfer)
        return;
    memcpy(transfer->local, answer->body, answer->size);
    complete(endpoint, (struct fi_cq_data_entry){transfer->context, FI_RMA}, answer->head.error);
    TAILQ_REMOVE(&endpoint->transfers, transfer, link);
    free(transfer);
}

void progress(struct endpoint *endpoint) {
    struct packet *packet, *next;
    for (int count = 0; count < PACKETS_A_TURN && (packet = wire_receive(endpoint)); count++) {
        if (packet->head.kind == MESSAGE || packet->head.kind == TAGGED) {
            TAILQ_INSERT_TAIL(&endpoint->unexpected, packet, link);
            match(endpoint);
            continue;
        }
        (packet->head.kind == ANSWER ? end_transfer : serve)(endpoint, packet);
        free(packet);
    }
    for (packet = TAILQ_FIRST(&endpoint->answers); packet; packet = next) {
        next = TAILQ_NEXT(packet, link);
        if (wire_send(endpoint, packet->head, packet->body, packet->size) != -FI_EAGAIN) {
            TAILQ_REMOVE(&endpoint->answers, packet, link);
            free(packet);
        }
    }
}

struct fi_ops_msg message_calls = {sizeof message_calls, .recvmsg = receive_plain, .send = send_plain};
struct fi_ops_tagged tagged_calls = {sizeof tagged_calls, .recv = receive_tagged, .send = send_tagged};
struct fi_ops_rma rma_calls = {sizeof rma_calls, .readmsg = start_read, .writemsg = start_write};
