/* A libfabric provider that behaves as its row says, and carries traffic over Unix sockets.
 * It has only the calls that rml makes. Where the real one would crash or corrupt, it aborts. */
#define _GNU_SOURCE
#include "rows.h"

#include <errno.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define DEMAND(condition, fault) \
    ((condition) ? (void)0 : (fprintf(stderr, "%s stand-in: %s\n", ROW.name, fault), abort()))
#define NEW(type) ((type *)calloc(1, sizeof(type)))
#define FIRST_FIELD(pointer) ((void *)(pointer)) /* each object begins with libfabric's own */

/* Opaque. It begins as an IPv6 socket's address does, which a real one may do by chance. */
struct address {
    uint16_t lookalike, number;
    uint32_t life;
};

struct region {
    struct fid_mr mr;
    struct domain *domain;
    struct endpoint *endpoint;
    char *start;
    size_t size;
    uint64_t access, key;
    bool enabled;
    LIST_ENTRY(region) link;
};

struct domain {
    struct fid_domain domain;
    int registration;
    uint64_t last_key;
    LIST_HEAD(, region) regions;
};

struct vector {
    struct fid_av av;
    struct address *addresses;
    size_t count;
    bool has_served;
    struct endpoint *endpoint;
};

struct completion {
    struct fi_cq_data_entry entry;
    int error;
    TAILQ_ENTRY(completion) link;
};

struct queue {
    struct fid_cq cq;
    int epoll;
    struct endpoint *endpoint;
    TAILQ_HEAD(, completion) completions;
};

struct head {
    enum { MESSAGE, TAGGED, WRITE, READ, ANSWER } kind;
    int error;
    struct address from, to;
    uint64_t job, tag, key, remote;
    size_t size;
    uint64_t serial; /* of a transfer, which its answer carries back */
};

struct packet {
    struct head head;
    size_t size;
    TAILQ_ENTRY(packet) link;
    char body[];
};
TAILQ_HEAD(packets, packet);

struct receive {
    char *next;
    size_t left;
    char *end;
    bool tagged, multi;
    uint64_t tag;
    void *context;
    TAILQ_ENTRY(receive) link;
};

struct transfer {
    void *context, *local;
    uint64_t serial;
    TAILQ_ENTRY(transfer) link;
};

struct endpoint {
    struct fid_ep ep;
    struct domain *domain;
    struct vector *vector;
    struct queue *queue;
    struct address address;
    int socket;
    bool enabled;
    size_t minimum;
    struct packets unexpected, answers;
    TAILQ_HEAD(, receive) receives;
    TAILQ_HEAD(, transfer) transfers;
};

/* wire.c */
int wire_open(struct endpoint *endpoint);
int wire_send(struct endpoint *endpoint, struct head head, const void *body, size_t size);
struct packet *wire_receive(struct endpoint *endpoint);
struct packet *new_packet(struct head head, size_t size);

/* traffic.c */
extern struct fi_ops_msg message_calls;
extern struct fi_ops_tagged tagged_calls;
extern struct fi_ops_rma rma_calls;
void progress(struct endpoint *endpoint);

/* endpoint.c */
int open_endpoint(struct fid_domain *, struct fi_info *, struct fid_ep **, void *context);
int open_queue(struct fid_domain *, struct fi_cq_attr *, struct fid_cq **, void *context);
int try_wait(struct fid_fabric *, struct fid **, int count);

/* domain.c */
int open_domain(struct fid_fabric *, struct fi_info *, struct fid_domain **, void *context);
