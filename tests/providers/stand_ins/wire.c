/* The cable: a datagram holds a packet's head, and the descriptor of a file with its body. */
#include "provider.h"

#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>

typedef union {
    struct cmsghdr head;
    char space[CMSG_SPACE(sizeof(int))];
} Enclosure;

static const char *variable(const char *name) { return name && getenv(name) ? getenv(name) : ""; }

/* An abstract name. All processes with the same $STAND_IN_FABRIC share one card. */
static struct sockaddr_un place_of(struct address address) {
    struct sockaddr_un place = {AF_UNIX};
    snprintf(place.sun_path + 1, sizeof place.sun_path - 1, "%s/%s/%u", variable("STAND_IN_FABRIC"),
             ROW.name, address.number);
    return place;
}

static uint64_t job(void) { return strtoull(variable(ROW.job_variable), NULL, 16); }

int wire_open(struct endpoint *endpoint) {
    struct address *address = &endpoint->address;
    int endpoints = atoi(variable("STAND_IN_ENDPOINTS")) ?: ROW.endpoints;
    endpoint->socket = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    address->lookalike = AF_INET6;
    if (ROW.fresh_addresses)
        DEMAND(getrandom(&address->life, sizeof address->life, 0) > 0, "no random bytes");
    for (address->number = 0; address->number < endpoints; address->number++) {
        struct sockaddr_un place = place_of(*address);
        if (!bind(endpoint->socket, (struct sockaddr *)&place, sizeof place))
            return 0;
    }
    close(endpoint->socket);
    return -FI_ENOSPC;
}

int wire_send(struct endpoint *endpoint, struct head head, const void *body, size_t size) {
    struct sockaddr_un place = place_of(head.to);
    int file = memfd_create("packet", MFD_CLOEXEC);
    DEMAND(write(file, body, size) == (ssize_t)size, "a buffer cannot be read");
    head.from = endpoint->address;
    head.job = job();

    Enclosure enclosure = {{CMSG_LEN(sizeof file), SOL_SOCKET, SCM_RIGHTS}};
    memcpy(CMSG_DATA(&enclosure.head), &file, sizeof file);
    struct iovec part = {&head, sizeof head};
    struct msghdr datagram = {&place, sizeof place, &part, 1, &enclosure, sizeof enclosure};
    int error = sendmsg(endpoint->socket, &datagram, 0) < 0 ? errno : 0;
    close(file);
    return error == EAGAIN || error == ETOOMANYREFS ? -FI_EAGAIN : error ? -FI_EHOSTUNREACH : 0;
}

struct packet *new_packet(struct head head, size_t size) {
    struct packet *packet = malloc(sizeof *packet + size);
    packet->head = head;
    packet->size = size;
    return packet;
}

/* What is meant for an earlier endpoint, or comes from another job, is dropped unanswered. */
struct packet *wire_receive(struct endpoint *endpoint) {
    struct packet *packet = NULL;
    while (!packet) {
        struct head head;
        struct stat status;
        Enclosure enclosure;
        int file;
        struct iovec part = {&head, sizeof head};
        struct msghdr datagram = {NULL, 0, &part, 1, &enclosure, sizeof enclosure};
        if (recvmsg(endpoint->socket, &datagram, MSG_CMSG_CLOEXEC) < 0)
            return NULL;
        DEMAND(!(datagram.msg_flags & MSG_CTRUNC), "no descriptor is left for a packet");
        memcpy(&file, CMSG_DATA(&enclosure.head), sizeof file);
        if (head.to.life == endpoint->address.life && head.job == job() && !fstat(file, &status)) {
            packet = new_packet(head, status.st_size);
            DEMAND(pread(file, packet->body, packet->size, 0) == status.st_size, "a short packet");
        }
        close(file);
    }
    return packet;
}
