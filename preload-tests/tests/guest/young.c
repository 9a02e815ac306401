// Short connections to itself.
//
// young calls    makes a few between two calls of getppid, for a tracer to see
// young memory   prints the bytes of memory that each of many takes while it is idle
#include "check.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/resource.h>

static struct sockaddr_in address = {AF_INET};
static int listener, set;

static void pass(int from, int to) {
    char word[4];
    struct epoll_event event;
    check(write(from, "word", 4) == 4);
    check(epoll_wait(set, &event, 1, 5000) == 1 && event.data.fd == to);
    check(poll(&(struct pollfd){to, POLLIN}, 1, 5000) == 1);
    check(recv(to, word, 4, 0) == 4);
}

static void watch(int fd, int operation, int events) {
    check(!epoll_ctl(set, operation, fd, &(struct epoll_event){events, {.fd = fd}}));
}

static void exchange(int closes) {
    int client = socket(AF_INET, SOCK_STREAM, 0);
    check(!connect(client, (void *)&address, sizeof address));
    int server = accept(listener, NULL, NULL);
    check(!setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)));
    check(!fcntl(server, F_SETFL, O_NONBLOCK));
    watch(client, EPOLL_CTL_ADD, EPOLLOUT);
    watch(client, EPOLL_CTL_MOD, EPOLLIN);
    watch(server, EPOLL_CTL_ADD, EPOLLIN | EPOLLET);
    pass(client, server);
    pass(server, client);
    if (closes) {
        watch(client, EPOLL_CTL_DEL, 0);
        check(!shutdown(server, SHUT_WR) && !close(server) && !close(client));
    }
}

// Counted from the page tables: the figures in /proc/self/status lag.
static long resident_kib(void) {
    char line[256];
    long kib = -1;
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    while (fgets(line, sizeof line, file) && sscanf(line, "Rss: %ld", &kib) != 1) {}
    fclose(file);
    return kib;
}

int main(int argc, char **argv) {
    enum { PAIRS = 1500 };
    struct rlimit limit;
    check(!getrlimit(RLIMIT_NOFILE, &limit));
    check(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max}));
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    listener = socket(AF_INET, SOCK_STREAM, 0), set = epoll_create1(0);
    check(!bind(listener, (void *)&address, sizeof address) && !listen(listener, 1));
    check(!getsockname(listener, (void *)&address, &(socklen_t){sizeof address}));
    exchange(1);
    if (!strcmp(argv[1], "calls")) {
        getppid();
        for (int count = 0; count < 3; count++)
            exchange(1);
        getppid();
    } else {
        long before = resident_kib();
        for (int count = 0; count < PAIRS; count++)
            exchange(0);
        printf("%ld\n", (resident_kib() - before) * 1024 / (2 * PAIRS));
    }
}
