// Changes one function of libibverbs or librdmacm for whoever looks it up with dlsym.
//
// FAIL_FUNCTION fails with FAIL_ERRNO and returns FAIL_RESULT. With LISTEN_DELAY_US, the program is that
// slow to listen.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int (*real_listen)(void *id, int backlog);

static long fail(void) {
    long result = atol(getenv("FAIL_RESULT"));
    errno = atoi(getenv("FAIL_ERRNO"));
    return result;
}

static int listen_late(void *id, int backlog) {
    usleep(atoi(getenv("LISTEN_DELAY_US")));
    return real_listen(id, backlog);
}

void *dlsym(void *handle, const char *name) {
    void *(*real_dlsym)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
    void *symbol = real_dlsym(handle, name);
    const char *failing = getenv("FAIL_FUNCTION");
    if (failing && !strcmp(name, failing))
        return fail;
    if (getenv("LISTEN_DELAY_US") && !strcmp(name, "rdma_listen")) {
        real_listen = symbol;
        return listen_late;
    }
    return symbol;
}
