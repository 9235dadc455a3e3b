/* A domain, with its regions and address vectors. */
#include "provider.h"

static int close_region(struct fid *fid) {
    struct region *region = FIRST_FIELD(fid);
    LIST_REMOVE(region, link);
    free(region);
    return 0;
}

static int bind_region(struct fid *fid, struct fid *other, uint64_t flags) {
    struct region *region = FIRST_FIELD(fid);
    struct endpoint *endpoint = FIRST_FIELD(other);
    if (region->enabled || region->endpoint || other->fclass != FI_CLASS_EP || !endpoint->enabled)
        return -FI_EINVAL;
    region->endpoint = endpoint;
    return 0;
}

static int enable_region(struct fid *fid, int command, void *argument) {
    struct region *region = FIRST_FIELD(fid);
    if (command != FI_ENABLE || !region->endpoint)
        return -FI_EINVAL;
    region->enabled = true;
    region->mr.key = region->key;
    return 0;
}

static int open_region(struct fid *fid, const void *start, size_t size, uint64_t access,
                       uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **opened,
                       void *context) {
    static struct fi_ops base = {sizeof base, close_region, bind_region, enable_region};
    struct domain *domain = FIRST_FIELD(fid);
    struct region *region;
    if (domain->registration & FI_MR_PROV_KEY)
        key = ++domain->last_key;
    else if (ROW.key_size < 8 && key >> 32)
        return -FI_EKEYREJECTED;
    LIST_FOREACH(region, &domain->regions, link)
        if (region->key == key)
            return -FI_ENOKEY;

    bool enabled = !(domain->registration & FI_MR_ENDPOINT);
    region = NEW(struct region);
    *region = (struct region){
        {{FI_CLASS_MR, context, &base}, region, enabled ? key : FI_KEY_NOTAVAIL}, domain,
        .start = (char *)start, .size = size, .access = access, .key = key, .enabled = enabled};
    LIST_INSERT_HEAD(&domain->regions, region, link);
    *opened = &region->mr;
    return 0;
}

static int insert_address(struct fid_av *av, const void *address, size_t count, fi_addr_t *handle,
                          uint64_t flags, void *context) {
    struct vector *vector = FIRST_FIELD(av);
    vector->addresses = reallocarray(vector->addresses, vector->count + 1, sizeof(struct address));
    memcpy(&vector->addresses[vector->count], address, sizeof(struct address));
    *handle = vector->count++;
    return 1;
}

static int remove_address(struct fid_av *av, fi_addr_t *handle, size_t count, uint64_t flags) {
    struct vector *vector = FIRST_FIELD(av);
    if (*handle >= vector->count || !vector->addresses[*handle].lookalike)
        return -FI_EINVAL;
    vector->addresses[*handle].lookalike = 0;
    return 0;
}

static const char *show_address(struct fid_av *av, const void *raw, char *text, size_t *size) {
    struct address address;
    memcpy(&address, raw, sizeof address);
    snprintf(text, *size, "fi_addr_%s://%u:%u", ROW.name, address.number, address.life);
    return text;
}

static int close_vector(struct fid *fid) {
    struct vector *vector = FIRST_FIELD(fid);
    if (vector->endpoint)
        return -FI_EBUSY;
    free(vector->addresses);
    free(vector);
    return 0;
}

static int open_vector(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **opened,
                       void *context) {
    static struct fi_ops base = {sizeof base, .close = close_vector};
    static struct fi_ops_av calls = {
        sizeof calls, .insert = insert_address, .remove = remove_address, .straddr = show_address};
    *opened = &NEW(struct vector)->av;
    **opened = (struct fid_av){{FI_CLASS_AV, context, &base}, &calls};
    return 0;
}

static int close_domain(struct fid *fid) {
    struct domain *domain = FIRST_FIELD(fid);
    DEMAND(LIST_EMPTY(&domain->regions), "a domain was closed before its regions");
    free(domain);
    return 0;
}

int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **opened,
                void *context) {
    static struct fi_ops base = {sizeof base, .close = close_domain};
    static struct fi_ops_mr memory_calls = {sizeof memory_calls, .reg = open_region};
    static struct fi_ops_domain calls = {
        sizeof calls, .av_open = open_vector, .cq_open = open_queue, .endpoint = open_endpoint};
    const char *cached = getenv("FI_MR_CACHE_MAX_COUNT");
    if (ROW.needs_cache && cached && !atoi(cached))
        return -FI_EOPNOTSUPP;
    struct domain *domain = NEW(struct domain);
    domain->domain = (struct fid_domain){{FI_CLASS_DOMAIN, context, &base}, &calls, &memory_calls};
    domain->registration = info->domain_attr->mr_mode;
    *opened = &domain->domain;
    return 0;
}
