/* The few functions that libfabric exports, forwarded to whichever library was opened. All the
 * others, and so all that run for a frame, are inline calls through its objects.
 *
 * Each is taken in its newest version, whatever our headers are. That holds because only the
 * library allocates a struct fi_info, and later versions only add fields at the end. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <stddef.h>

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>

#define EXPORTS(X) \
    X(fi_version) X(fi_strerror) X(fi_tostr) X(fi_getinfo) X(fi_dupinfo) X(fi_freeinfo) X(fi_fabric)

#define FIELD(name) __typeof__(name) *name;
static struct {
    EXPORTS(FIELD)
} loaded;

/* Returns what went wrong, or NULL. Called from here, dlopen also searches the folder that the build
 * recorded in this extension. */
const char *rml_load(const char *name)
{
    void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return dlerror();
#define FIND(name) \
    if (!(loaded.name = dlsym(library, #name))) \
        return "it has no " #name ", and so is no libfabric";
    EXPORTS(FIND)
    return NULL;
}

int rml_is_loaded(const char *name)
{
    return dlopen(name, RTLD_LAZY | RTLD_NOLOAD) != NULL;
}

static const char *file_of(void *function)
{
    Dl_info found;
    return function && dladdr(function, &found) ? found.dli_fname : NULL;
}

const char *rml_loaded_file(void)
{
    return file_of(loaded.fi_version);
}

/* Another libfabric, to which the linker has bound this one's own calls, or NULL. */
const char *rml_rival_file(void)
{
    void *global = dlsym(RTLD_DEFAULT, "fi_version");
    return global == loaded.fi_version ? NULL : file_of(global);
}

/* Hidden, so that these neither stand in for a libfabric's nor give way to one. */
#define FORWARD __attribute__((visibility("hidden")))

FORWARD uint32_t fi_version(void)
{
    return loaded.fi_version();
}

FORWARD const char *fi_strerror(int error)
{
    return loaded.fi_strerror(error);
}

FORWARD char *fi_tostr(const void *data, enum fi_type type)
{
    return loaded.fi_tostr(data, type);
}

FORWARD int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
                       const struct fi_info *hints, struct fi_info **info)
{
    return loaded.fi_getinfo(version, node, service, flags, hints, info);
}

FORWARD struct fi_info *fi_dupinfo(const struct fi_info *info)
{
    return loaded.fi_dupinfo(info);
}

FORWARD void fi_freeinfo(struct fi_info *info)
{
    loaded.fi_freeinfo(info);
}

FORWARD int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
    return loaded.fi_fabric(attr, fabric, context);
}
