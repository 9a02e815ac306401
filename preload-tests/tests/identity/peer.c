// Usage: peer server|client SCENE ADDRESS PORTS...
//
// A server takes its port and a number of connections. A client takes FROM:TO ports for each.
// All connections open with the same bytes. After that each has bytes of its own, which are checked.
#define _GNU_SOURCE
#include <assert.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

// `network.rs` has these too.
enum { ROUNDS = 1000, MESSAGE = 8 << 10 };
enum { MOST_CONNECTIONS = 2, SMALL = 32 };

static const int on = 1;
static const char *scene, *address;
static char **ports;
static int listener = -1;

static bool is_scene(const char *name) { return strcmp(scene, name) == 0; }
static bool is_server(void) { return listener >= 0; }

static struct addrinfo *resolve(const char *host, const char *port) {
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
    assert(getaddrinfo(host, port, &hints, &found) == 0);
    return found;
}

static int bound_to(const char *port, int protocol) {
    struct addrinfo *at = resolve(strchr(address, ':') ? "::" : "0.0.0.0", port);
    int fd = socket(at->ai_family, SOCK_STREAM, protocol);
    assert(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0);
    assert(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0);
    assert(bind(fd, at->ai_addr, at->ai_addrlen) == 0);
    return fd;
}

static int open_connection(int number) {
    if (is_server()) return accept(listener, NULL, NULL);
    char from[8], to[8];
    assert(sscanf(ports[number], "%7[^:]:%7s", from, to) == 2);
    struct addrinfo *at = resolve(address, to);
    int fd = bound_to(from, 0);
    assert(connect(fd, at->ai_addr, at->ai_addrlen) == 0);
    return fd;
}

static void say(int fd, char letter, int size) {
    char message[MESSAGE];
    memset(message, letter, size);
    assert(send(fd, message, size, 0) == size);
}

static void hear(int fd, char letter, int size) {
    char message[MESSAGE];
    assert(recv(fd, message, size, MSG_WAITALL) == size);
    for (int i = 0; i < size; i++) assert(message[i] == letter);
}

static void exchange(int fd, char letter, int size) {
    (is_server() ? hear : say)(fd, letter, size);
    (is_server() ? say : hear)(fd, letter ^ ' ', size);
}

// The name comes from outside the stream, so that twins can have different ones.
static void converse(const int *fds, int count) {
    char name = getenv("NAME") ? *getenv("NAME") : 'a';
    for (int round = 0; round < ROUNDS; round++)
        for (int i = 0; i < count; i++) exchange(fds[i], round == 0 ? 'o' : name + i, MESSAGE);
}

// The first connection becomes busy with what its client left behind, while the second has its ports.
static void reuse_the_port(void) {
    enum { LEFT = 200 };
    int ended = open_connection(0);
    if (is_server()) {
        hear(ended, 'e', SMALL);
        say(ended, 'E', SMALL);
    } else {
        say(ended, 'e', (1 + LEFT) * SMALL);
        hear(ended, 'E', SMALL);
        struct linger reset = {.l_onoff = 1};
        assert(setsockopt(ended, SOL_SOCKET, SO_LINGER, &reset, sizeof reset) == 0);
        close(ended);
    }
    int successor = open_connection(0);
    for (int i = 0; i < LEFT; i++) {
        is_server() ? hear(ended, 'e', SMALL) : say(successor, 's', SMALL);
        usleep(1000);
    }
    for (int i = 0; i < (is_server() ? LEFT : 0); i++) hear(successor, 's', SMALL);
    converse(&successor, 1);
}

static void download(void) {
    int fd = open_connection(0);
    for (int round = 0; round < 2 * ROUNDS; round++) {
        (is_server() ? say : hear)(fd, 'd', MESSAGE);
        usleep(100);
    }
}

// The client's first bytes leave only after it has acknowledged much of the server's.
static void open_late(int fd) {
    enum { MEANWHILE = 64 };
    if (!is_server()) {
        assert(setsockopt(fd, IPPROTO_TCP, TCP_CORK, &on, sizeof on) == 0);
        say(fd, 'l', SMALL);
    }
    for (int i = 0; i < MEANWHILE; i++) {
        usleep(1000);
        (is_server() ? say : hear)(fd, 'm', MESSAGE / 2);
    }
    if (is_server()) return hear(fd, 'l', SMALL);
    assert(setsockopt(fd, IPPROTO_TCP, TCP_CORK, &(int){0}, sizeof(int)) == 0);
}

static void *await_error_by_poll(void *fd) {
    poll(&(struct pollfd){.fd = *(int *)fd}, 1, -1);
    abort();
}

static void *await_error_by_epoll(void *fd) {
    struct epoll_event event = {.events = EPOLLET};
    int set = epoll_create1(0);
    assert(epoll_ctl(set, EPOLL_CTL_ADD, *(int *)fd, &event) == 0);
    epoll_wait(set, &event, 1, -1);
    abort();
}

static void watch_for_errors(int *fd) {
    pthread_t thread;
    assert(pthread_create(&thread, NULL, await_error_by_poll, fd) == 0);
    assert(pthread_create(&thread, NULL, await_error_by_epoll, fd) == 0);
    usleep(50000);
}

int main(int argc, char **argv) {
    scene = argv[2], address = argv[3], ports = argv + 4;
    int count = argc - 4;
    if (strcmp(argv[1], "server") == 0) {
        listener = bound_to(ports[0], is_scene("multipath") ? IPPROTO_MPTCP : 0);
        count = atoi(ports[1]);
        assert(listen(listener, count) == 0);
    }
    static int fds[MOST_CONNECTIONS];
    if (is_scene("reuse")) {
        reuse_the_port();
    } else if (is_scene("download")) {
        download();
    } else {
        for (int i = 0; i < count; i++) fds[i] = open_connection(i);
        if (is_scene("watched")) watch_for_errors(fds);
        if (is_scene("late")) open_late(fds[0]);
        converse(fds, count);
        // So it is the client's socket that stays in TIME_WAIT.
        if (is_server()) assert(recv(fds[0], &(char){0}, 1, 0) == 0);
    }
    puts("passed");
}
