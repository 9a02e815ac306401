// Changes one function of libibverbs or librdmacm for whoever looks it up with dlsym.
//
// FAIL_FUNCTION fails with FAIL_ERRNO and returns FAIL_RESULT. With RDMA_PORT, the program listens at
// and dials that port instead of its own connection's. With LISTEN_DELAY_US, it is that slow to listen.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int (*real_bind)(void *id, struct sockaddr_in *address);
static int (*real_resolve)(void *id, void *source, struct sockaddr_in *address, int timeout);
static int (*real_listen)(void *id, int backlog);

static long fail(void) {
    long result = atol(getenv("FAIL_RESULT"));
    errno = atoi(getenv("FAIL_ERRNO"));
    return result;
}

static struct sockaddr_in moved(struct sockaddr_in address) {
    address.sin_port = htons(atoi(getenv("RDMA_PORT")));
    return address;
}

static int bind_elsewhere(void *id, struct sockaddr_in *address) {
    struct sockaddr_in elsewhere = moved(*address);
    return real_bind(id, &elsewhere);
}

static int resolve_elsewhere(void *id, void *source, struct sockaddr_in *address, int timeout) {
    struct sockaddr_in elsewhere = moved(*address);
    return real_resolve(id, source, &elsewhere, timeout);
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
    if (getenv("RDMA_PORT") && !strcmp(name, "rdma_bind_addr")) {
        real_bind = symbol;
        return bind_elsewhere;
    }
    if (getenv("RDMA_PORT") && !strcmp(name, "rdma_resolve_addr")) {
        real_resolve = symbol;
        return resolve_elsewhere;
    }
    if (getenv("LISTEN_DELAY_US") && !strcmp(name, "rdma_listen")) {
        real_listen = symbol;
        return listen_late;
    }
    return symbol;
}
