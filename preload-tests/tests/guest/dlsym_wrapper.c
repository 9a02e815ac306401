/* Wraps dlsym, as overlays and GPU limiters do. RTLD_NEXT then counts from here, not from the caller. */

#define _GNU_SOURCE
#include <dlfcn.h>

void *dlsym(void *handle, const char *name) {
    __typeof__(dlsym) *real = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
    void *volatile found = real(handle, name);
    return found;
}
