/* A preload that gives a program the kernel's SMC sockets in place of TCP's. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <sys/socket.h>

int socket(int family, int type, int protocol) {
    int (*next)(int, int, int) = dlsym(RTLD_NEXT, "socket");
    if (family == AF_INET && (type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC)) == SOCK_STREAM) return next(AF_SMC, type, 0);
    return next(family, type, protocol);
}
