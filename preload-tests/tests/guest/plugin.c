/* A library that writes. With -DLOADER, its constructor opens another copy of itself. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <unistd.h>

__thread int plugin_state;

ssize_t plugin_write(int fd, const void *bytes, size_t length) {
    plugin_state++;
    return write(fd, bytes, length);
}

ssize_t plugin_write_by_next(int fd, const void *bytes, size_t length) {
    return ((__typeof__(write) *)dlsym(RTLD_NEXT, "write"))(fd, bytes, length);
}

#ifdef LOADER
void *opened_early;

__attribute__((constructor)) static void open_early(void) {
    opened_early = dlopen("./plugin.so", RTLD_NOW | RTLD_DEEPBIND);
}
#endif
