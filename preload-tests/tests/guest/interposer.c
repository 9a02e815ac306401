/* Comes after our library, and reaches libc in each of the usual ways. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <unistd.h>

int __close(int fd);

ssize_t write(int fd, const void *bytes, size_t length) {
    return ((__typeof__(write) *)dlsym(RTLD_NEXT, "write"))(fd, bytes, length);
}

int close(int fd) {
    return __close(fd);
}
