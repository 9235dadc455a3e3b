/* An endpoint's life, and its completion queue. */
#include "provider.h"

#include <sys/epoll.h>

#define FREE_ALL(list) \
    for (__typeof__(TAILQ_FIRST(list)) each; (each = TAILQ_FIRST(list)); free(each)) \
        TAILQ_REMOVE(list, each, link)

static ssize_t read_queue(struct fid_cq *cq, void *buffer, size_t room) {
    struct queue *queue = FIRST_FIELD(cq);
    struct completion *first;
    size_t count = 0;
    if (queue->endpoint && queue->endpoint->enabled)
        progress(queue->endpoint);
    while (count < room && (first = TAILQ_FIRST(&queue->completions)) && !first->error) {
        ((struct fi_cq_data_entry *)buffer)[count++] = first->entry;
        TAILQ_REMOVE(&queue->completions, first, link);
        free(first);
    }
    return count ? (ssize_t)count : TAILQ_EMPTY(&queue->completions) ? -FI_EAGAIN : -FI_EAVAIL;
}

static ssize_t read_error(struct fid_cq *cq, struct fi_cq_err_entry *failed, uint64_t flags) {
    struct queue *queue = FIRST_FIELD(cq);
    struct completion *first = TAILQ_FIRST(&queue->completions);
    if (!first || !first->error)
        return -FI_EAGAIN;
    failed->op_context = first->entry.op_context;
    failed->flags = first->entry.flags;
    failed->err = first->error;
    TAILQ_REMOVE(&queue->completions, first, link);
    free(first);
    return 1;
}

static int signal_queue(struct fid_cq *cq) { return -FI_ENOSYS; }

static int get_descriptor(struct fid *fid, int command, void *argument) {
    struct queue *queue = FIRST_FIELD(fid);
    if (command != FI_GETWAIT || queue->epoll < 0)
        return -FI_ENOSYS;
    *(int *)argument = queue->epoll;
    return 0;
}

int try_wait(struct fid_fabric *fabric, struct fid **fids, int count) {
    struct queue *queue = FIRST_FIELD(fids[0]);
    if (queue->epoll < 0)
        return -FI_EINVAL;
    return TAILQ_EMPTY(&queue->completions) ? 0 : -FI_EAGAIN;
}

static int close_queue(struct fid *fid) {
    struct queue *queue = FIRST_FIELD(fid);
    if (queue->endpoint)
        return -FI_EBUSY;
    if (queue->epoll >= 0)
        close(queue->epoll);
    FREE_ALL(&queue->completions);
    free(queue);
    return 0;
}

int open_queue(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **opened,
               void *context) {
    static struct fi_ops base = {sizeof base, .close = close_queue, .control = get_descriptor};
    static struct fi_ops_cq calls = {
        sizeof calls, .read = read_queue, .readerr = read_error, .signal = signal_queue};
    if (attr->format != FI_CQ_FORMAT_DATA || (attr->wait_obj && !ROW.has_descriptor))
        return -FI_ENOSYS;
    struct queue *queue = NEW(struct queue);
    queue->cq = (struct fid_cq){{FI_CLASS_CQ, context, &base}, &calls};
    queue->epoll = attr->wait_obj ? epoll_create1(EPOLL_CLOEXEC) : -1;
    TAILQ_INIT(&queue->completions);
    *opened = &queue->cq;
    return 0;
}

static int bind_endpoint(struct fid *fid, struct fid *other, uint64_t flags) {
    struct endpoint *endpoint = FIRST_FIELD(fid);
    if (other->fclass == FI_CLASS_CQ) {
        endpoint->queue = FIRST_FIELD(other);
        endpoint->queue->endpoint = endpoint;
        return 0;
    }
    struct vector *vector = FIRST_FIELD(other);
    if (ROW.vector_serves_once && vector->has_served)
        return -FI_EOPNOTSUPP;
    endpoint->vector = vector;
    vector->endpoint = endpoint;
    vector->has_served = true;
    return 0;
}

static int enable_endpoint(struct fid *fid, int command, void *argument) {
    struct endpoint *endpoint = FIRST_FIELD(fid);
    if (command != FI_ENABLE || !endpoint->queue || !endpoint->vector)
        return -FI_EINVAL;
    int result = wire_open(endpoint);
    endpoint->enabled = !result;
    if (endpoint->enabled && endpoint->queue->epoll >= 0)
        epoll_ctl(endpoint->queue->epoll, EPOLL_CTL_ADD, endpoint->socket,
                  &(struct epoll_event){.events = EPOLLIN});
    return result;
}

static int set_option(struct fid *fid, int level, int name, const void *value, size_t size) {
    struct endpoint *endpoint = FIRST_FIELD(fid);
    if (name != FI_OPT_MIN_MULTI_RECV)
        return -FI_ENOPROTOOPT;
    DEMAND(endpoint->enabled || !ROW.minimum_only_after_enable, "a minimum before fi_enable");
    endpoint->minimum = *(const size_t *)value;
    return 0;
}

static int get_name(struct fid *fid, void *address, size_t *size) {
    struct endpoint *endpoint = FIRST_FIELD(fid);
    memcpy(address, &endpoint->address, *size = sizeof endpoint->address);
    return 0;
}

static int close_endpoint(struct fid *fid) {
    struct endpoint *endpoint = FIRST_FIELD(fid);
    struct region *region;
    LIST_FOREACH(region, &endpoint->domain->regions, link)
        if (region->endpoint == endpoint)
            return -FI_EBUSY;
    if (endpoint->enabled)
        close(endpoint->socket);
    if (endpoint->queue)
        endpoint->queue->endpoint = NULL;
    if (endpoint->vector)
        endpoint->vector->endpoint = NULL;
    FREE_ALL(&endpoint->unexpected);
    FREE_ALL(&endpoint->answers);
    FREE_ALL(&endpoint->receives);
    FREE_ALL(&endpoint->transfers);
    free(endpoint);
    return 0;
}

int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **opened,
                  void *context) {
    static struct fi_ops base = {sizeof base, close_endpoint, bind_endpoint, enable_endpoint};
    static struct fi_ops_ep calls = {sizeof calls, .setopt = set_option};
    static struct fi_ops_cm naming = {sizeof naming, .getname = get_name};
    struct endpoint *endpoint = NEW(struct endpoint);
    endpoint->ep = (struct fid_ep){{FI_CLASS_EP, context, &base}, &calls, &naming,
                                   .msg = &message_calls, .rma = &rma_calls, .tagged = &tagged_calls};
    endpoint->domain = FIRST_FIELD(domain);
    endpoint->minimum = 64;
    TAILQ_INIT(&endpoint->unexpected);
    TAILQ_INIT(&endpoint->answers);
    TAILQ_INIT(&endpoint->receives);
    TAILQ_INIT(&endpoint->transfers);
    *opened = &endpoint->ep;
    return 0;
}
