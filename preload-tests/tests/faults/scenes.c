// A client takes its connections to a lane, waits for the file "go", and plays one scene. Its server
// echoes until then, and afterwards prints what each connection delivers.
//
// scenes server|client ADDRESS PORT SCENE
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <linux/tcp.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { MOST = 5, MESSAGE = 500, BURST = 64, NOBODY = 65534 };

#define CHECK(holds) ((holds) ? (void)0 : (perror(#holds), exit(1)))

static int sockets[MOST], count;

static long milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void set(int fd, int level, int name, int value) {
    CHECK(!setsockopt(fd, level, name, &value, sizeof value));
}

static void say(const char *text) {
    CHECK(send(sockets[0], text, strlen(text), MSG_NOSIGNAL) == (ssize_t)strlen(text));
}

static unsigned long long tcp_bytes(int fd) {
    struct tcp_info info;
    CHECK(!getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}));
    return info.tcpi_bytes_received + info.tcpi_bytes_sent;
}

// Returns whether every message and echo went round TCP. The first byte says if more will follow.
static bool round_trip(bool more) {
    bool on_lanes = true;
    for (int index = 0; index < count; index++) {
        char message[MESSAGE] = {more};
        unsigned long long before = tcp_bytes(sockets[index]);
        CHECK(send(sockets[index], message, MESSAGE, 0) == MESSAGE);
        CHECK(recv(sockets[index], message, MESSAGE, MSG_WAITALL) == MESSAGE);
        on_lanes &= tcp_bytes(sockets[index]) == before;
    }
    return on_lanes;
}

static void reach_lanes(void) {
    while (!round_trip(true))
        usleep(10000);
}

static void serve(void) {
    char message[MESSAGE] = {true};
    while (message[0])
        for (int index = 0; index < count; index++) {
            CHECK(recv(sockets[index], message, MESSAGE, MSG_WAITALL) == MESSAGE);
            CHECK(send(sockets[index], message, MESSAGE, 0) == MESSAGE);
        }
    for (int index = 0; index < count; index++) {
        static char bytes[1 << 16];
        long total = 0, length;
        while ((length = recv(sockets[index], bytes, sizeof bytes, 0)) > 0) {
            total += length;
            for (long at = 0; at < length; at++)
                if (bytes[at])
                    putchar(bytes[at]);
        }
        CHECK(length == 0);
        printf("received=%ld\n", total);
    }
}

// Returns the longest that one call took.
static long fill(long *sent) {
    static char zeros[1 << 14];
    long longest = 0;
    for (long began = milliseconds(), now = began; now < began + 2000; usleep(1000)) {
        now = milliseconds();
        long length = send(sockets[0], zeros, sizeof zeros, MSG_DONTWAIT);
        CHECK(length > 0 || errno == EAGAIN);
        *sent += length > 0 ? length : 0;
        longest = milliseconds() - now > longest ? milliseconds() - now : longest;
    }
    return longest;
}

static void play(const char *scene) {
    long began = milliseconds(), sent = 0;
    if (!strcmp(scene, "pthread_exit")) {
        pthread_exit(NULL);
    } else if (!strcmp(scene, "burst")) {
        set(sockets[0], IPPROTO_TCP, TCP_NODELAY, 1);
        for (int number = 1; number <= BURST; number++)
            say(number < BURST ? "." : "the last\n");
        raise(SIGSTOP);
    } else if (!strcmp(scene, "seteuid")) {
        CHECK(!seteuid(NOBODY));
        say("afterwards\n");
    } else if (!strcmp(scene, "system")) {
        CHECK(!system("true"));
        say("afterwards\n");
    } else if (!strcmp(scene, "fill")) {
        long longest = fill(&sent);
        began = milliseconds() - longest;
    }
    printf("sent=%ld took_ms=%ld\n", sent, milliseconds() - began);
}

int main(int argc, char **argv) {
    CHECK(argc == 5);
    struct sockaddr_in address = {AF_INET, htons(atoi(argv[3])), {inet_addr(argv[2])}};
    const char *scene = argv[4];
    count = !strcmp(scene, "seteuid") || !strcmp(scene, "system") ? MOST : 1;
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (!strcmp(argv[1], "server")) {
        int listener = socket(AF_INET, SOCK_STREAM, 0);
        CHECK(!bind(listener, (void *)&address, sizeof address) && !listen(listener, MOST));
        puts("listening");
        for (int index = 0; index < count; index++)
            CHECK((sockets[index] = accept(listener, NULL, NULL)) >= 0);
        serve();
        return 0;
    }
    for (int index = 0; index < count; index++) {
        sockets[index] = socket(AF_INET, SOCK_STREAM, 0);
        CHECK(!connect(sockets[index], (void *)&address, sizeof address));
    }
    reach_lanes();
    if (!strcmp(scene, "tos")) {
        set(sockets[0], IPPROTO_IP, IP_TOS, 0x68);
        while (round_trip(true))
            ;
        reach_lanes();
    }
    CHECK(round_trip(false));
    puts("on a lane");
    while (access("go", F_OK))
        usleep(20000);
    play(scene);
}
