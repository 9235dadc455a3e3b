/* QEMU refuses mremap with an old size of 0, which on Linux maps the same file once more.
 * scripts/aarch64 preloads this in its place. Only root may open /proc/self/map_files. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static int open_file_at(unsigned long address, unsigned long *offset) {
    unsigned long start, end;
    char path[64] = "";
    FILE *maps = fopen("/proc/thread-self/maps", "re");
    if (!maps)
        return -1;
    while (!*path && fscanf(maps, "%lx-%lx %*s %lx%*[^\n]", &start, &end, offset) == 3)
        if (start <= address && address < end) {
            snprintf(path, sizeof path, "/proc/self/map_files/%lx-%lx", start, end);
            *offset += address - start;
        }
    fclose(maps);
    return open(path, O_RDWR | O_CLOEXEC);
}

void *mremap(void *old, size_t old_size, size_t size, int flags, ...) {
    va_list more;
    va_start(more, flags);
    void *target = flags & MREMAP_FIXED ? va_arg(more, void *) : NULL;
    va_end(more);
    if (old_size)
        return (void *)syscall(SYS_mremap, old, old_size, size, flags, target);

    unsigned long offset;
    int file = open_file_at((unsigned long)old, &offset);
    if (file < 0)
        return MAP_FAILED;
    int kind = MAP_SHARED | (target ? MAP_FIXED : 0);
    void *mapped = mmap(target, size, PROT_READ | PROT_WRITE, kind, file, offset);
    close(file);
    return mapped;
}
