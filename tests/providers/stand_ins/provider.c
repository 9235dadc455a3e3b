/* What libfabric loads, and what it is offered. */
#include "provider.h"

#include <rdma/providers/fi_prov.h>

#define PLAIN (FI_MSG | FI_RMA | FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)
#define FULL (PLAIN | FI_TAGGED | FI_MULTI_RECV)

static struct fi_info *offer(const struct fi_info *hints, const char *fabric, uint64_t caps) {
    int modes = hints && hints->domain_attr ? hints->domain_attr->mr_mode : ~0;
    uint64_t prefix = hints && ROW.takes_prefix ? hints->mode & FI_MSG_PREFIX : 0;
    if (prefix)
        caps &= ~FI_MULTI_RECV;
    if (ROW.registration & ~modes || (hints && (hints->caps & ~caps || ROW.modes & ~hints->mode)))
        return NULL;
    if (hints && hints->ep_attr && hints->ep_attr->type && hints->ep_attr->type != FI_EP_RDM)
        return NULL;

    struct fi_info *info = fi_allocinfo();
    info->caps = hints && hints->caps ? hints->caps : caps;
    info->mode = ROW.modes | prefix;
    info->addr_format = ROW.address_format;
    info->ep_attr->type = FI_EP_RDM;
    info->ep_attr->max_msg_size = 1 << 30;
    info->fabric_attr->name = strdup(fabric);
    info->domain_attr->name = strdup(ROW.card);
    info->domain_attr->mr_mode = modes = ROW.registration | (ROW.welcome_registration & modes);
    info->domain_attr->mr_key_size = modes & FI_MR_PROV_KEY ? 8 : ROW.key_size;
    return info;
}

static int get_info(uint32_t version, const char *node, const char *service, uint64_t flags,
                    const struct fi_info *hints, struct fi_info **info) {
    if (node || service)
        return -FI_ENODATA;
    struct fi_info *full = offer(hints, ROW.name, FULL);
    struct fi_info *direct = ROW.has_direct_fabric ? offer(hints, "efa-direct", PLAIN) : NULL;
    if (direct)
        direct->next = full;
    *info = direct ? direct : full;
    return *info ? 0 : -FI_ENODATA;
}

static int close_fabric(struct fid *fid) {
    free(fid);
    return 0;
}

static int open_fabric(struct fi_fabric_attr *attr, struct fid_fabric **opened, void *context) {
    static struct fi_ops base = {sizeof base, .close = close_fabric};
    static struct fi_ops_fabric calls = {sizeof calls, .domain = open_domain, .trywait = try_wait};
    DEMAND(!strcmp(attr->name, ROW.name), "the fabric without multi-receive was opened");
    *opened = NEW(struct fid_fabric);
    **opened = (struct fid_fabric){{FI_CLASS_FABRIC, context, &base}, .ops = &calls};
    return 0;
}

FI_EXT_INI {
    /* Newer than any, so that it replaces a real one of its name, and serves every libfabric. */
    static struct fi_provider provider = {
        FI_VERSION(999, 0), FI_VERSION(999, 0), .getinfo = get_info, .fabric = open_fabric};
    provider.name = ROW.name;
    return &provider;
}
