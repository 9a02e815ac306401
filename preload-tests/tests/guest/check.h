/* A connection on a lane, and the checks that the programs here share. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define check(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s (%m)\n", __LINE__, #condition), _exit(1)))

struct connection {
    int near, far;
};

typedef ssize_t writer(int, const void *, size_t);

static unsigned long received_over_tcp(int fd) {
    struct tcp_info info;
    check(getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) == 0);
    return info.tcpi_bytes_received;
}

static void pass_bytes(int from, int to) {
    char bytes[2048] = {0};
    check(write(from, bytes, sizeof bytes) == sizeof bytes);
    check(recv(to, bytes, sizeof bytes, MSG_WAITALL) == sizeof bytes);
}

/* Under the library, goes on until the kernel's counters show that TCP is idle both ways. */
static void prove_lane(struct connection ends) {
    for (int round = 0;; round++, usleep(1000)) {
        unsigned long before = received_over_tcp(ends.near) + received_over_tcp(ends.far);
        pass_bytes(ends.near, ends.far);
        pass_bytes(ends.far, ends.near);
        unsigned long after = received_over_tcp(ends.near) + received_over_tcp(ends.far);
        if (!getenv("EXPECT_LANES") || after - before < 100) return;
        check(round < 10000);
    }
}

static struct connection connection(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int listener = socket(AF_INET, SOCK_STREAM, 0), near = socket(AF_INET, SOCK_STREAM, 0);
    check(bind(listener, &address, sizeof address) == 0 && listen(listener, 1) == 0);
    check(getsockname(listener, &address, &(socklen_t){sizeof address}) == 0);
    check(connect(near, &address, sizeof address) == 0);
    struct connection ends = {near, accept(listener, NULL, NULL)};
    close(listener);
    return ends;
}

static struct connection lane(void) {
    struct connection ends = connection();
    prove_lane(ends);
    return ends;
}

static void keeps_its_place(struct connection ends, writer *other) {
    char bytes[6] = {0};
    check(write(ends.near, "ab", 2) == 2 && other(ends.near, "c", 1) == 1);
    check(write(ends.near, "de", 2) == 2);
    check(recv(ends.far, bytes, 5, MSG_WAITALL) == 5 && strcmp(bytes, "abcde") == 0);
}

struct named {
    const char *name;
    void (*run)(void);
};

/* Defines `main`, which runs the function that its argument names. */
#define CASE(function) {#function, function}
#define MAIN(...)                                                           \
    int main(int count, char **arguments) {                                 \
        struct named cases[] = {__VA_ARGS__};                               \
        for (size_t index = 0; index < sizeof cases / sizeof *cases; index++) \
            if (count == 2 && strcmp(arguments[1], cases[index].name) == 0) { \
                cases[index].run();                                         \
                return puts("passed") < 0;                                  \
            }                                                               \
        return 2;                                                           \
    }
