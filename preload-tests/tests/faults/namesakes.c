// Two connections that one end or the other knows by the same addresses. Each must get its own bytes.
#define _GNU_SOURCE
#include <assert.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { ROUNDS = 200, MESSAGE = 32 };

static const char *host;
static const int on = 1;

static struct addrinfo *resolve(const char *port) {
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
    assert(getaddrinfo(host, port, &hints, &found) == 0);
    return found;
}

static int bound_to(const char *port) {
    struct addrinfo *at = resolve(port);
    int fd = socket(at->ai_family, SOCK_STREAM, 0);
    assert(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0);
    assert(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0);
    assert(bind(fd, at->ai_addr, at->ai_addrlen) == 0);
    return fd;
}

struct pair {
    int client, server;
};

// Every client has the same port.
static struct pair connect_to(const char *port, int listener) {
    struct addrinfo *to = resolve(port);
    int client = bound_to("4000");
    assert(connect(client, to->ai_addr, to->ai_addrlen) == 0);
    return (struct pair){client, accept(listener, NULL, NULL)};
}

static void say(int fd, char letter) {
    char message[MESSAGE];
    memset(message, letter, MESSAGE);
    assert(send(fd, message, MESSAGE, 0) == MESSAGE);
}

static void hear(int fd, char letter) {
    char message[MESSAGE];
    assert(recv(fd, message, MESSAGE, MSG_WAITALL) == MESSAGE);
    for (int i = 0; i < MESSAGE; i++) assert(message[i] == letter);
}

// Port 81 leads to 8081, so the first server sees the addresses that the second client does.
static void redirected(int listener) {
    struct pair steered = connect_to("81", listener), direct = connect_to("8081", listener);
    for (int round = 0; round < ROUNDS; round++) {
        say(steered.client, 's');
        say(direct.client, 'd');
        hear(steered.server, 's');
        hear(direct.server, 'd');
    }
}

// The first server becomes busy with what its client left behind, while the second client is calling.
static void succeeded(int listener) {
    struct pair ended = connect_to("8081", listener);
    char left[ROUNDS * MESSAGE];
    memset(left, 'e', sizeof left);
    assert(send(ended.client, left, sizeof left, 0) == sizeof left);
    for (int round = 0; round < ROUNDS / 10; round++) hear(ended.server, 'e');
    struct linger reset = {.l_onoff = 1};
    assert(setsockopt(ended.client, SOL_SOCKET, SO_LINGER, &reset, sizeof reset) == 0);
    close(ended.client);

    struct pair successor = connect_to("8081", listener);
    for (int round = 0; round < ROUNDS / 2; round++) {
        say(successor.client, 's');
        hear(ended.server, 'e');
    }
    for (int round = 0; round < ROUNDS / 2; round++) hear(successor.server, 's');
}

int main(int count, char **arguments) {
    assert(count == 3);
    alarm(10);
    host = arguments[2];
    int listener = bound_to("8081");
    assert(listen(listener, 4) == 0);
    (strcmp(arguments[1], "redirected") == 0 ? redirected : succeeded)(listener);
    puts("passed");
}
