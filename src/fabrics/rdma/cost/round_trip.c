// Trades 64 bytes over a connection to ADDRESS, beside IDLE other lanes, with one thread for both ends
// or one for each. Prints two times for a round trip, in nanoseconds: that of the fastest batch, which
// other work has disturbed least, and the whole process's CPU.
//
// round_trip ADDRESS 1|2 IDLE
#include <arpa/inet.h>
#include <linux/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { MESSAGE = 64, BATCH = 500, SECONDS = 3 };

#define CHECK(holds) ((holds) ? (void)0 : (perror(#holds), exit(1)))

struct connection { int near, far; };

static double now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static unsigned long long tcp_bytes(int fd) {
    struct tcp_info info;
    CHECK(!getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}));
    return info.tcpi_bytes_received + info.tcpi_bytes_sent;
}

static void echo(int fd) {
    char message[MESSAGE];
    CHECK(recv(fd, message, MESSAGE, MSG_WAITALL) == MESSAGE);
    CHECK(send(fd, message, MESSAGE, 0) == MESSAGE);
}

static void *serve(void *fd) {
    for (;;)
        echo(*(int *)fd);
    return NULL;
}

// Returns whether they went round TCP.
static bool round_trips(struct connection ends, long count, bool alone) {
    unsigned long long before = tcp_bytes(ends.near);
    for (long number = 0; number < count; number++) {
        long message[MESSAGE / sizeof(long)] = {number}, answer[MESSAGE / sizeof(long)];
        CHECK(send(ends.near, message, MESSAGE, 0) == MESSAGE);
        if (alone)
            echo(ends.far);
        CHECK(recv(ends.near, answer, MESSAGE, MSG_WAITALL) == MESSAGE && answer[0] == number);
    }
    return tcp_bytes(ends.near) - before < count * MESSAGE / 8;
}

static struct connection open_one(int listener, struct sockaddr_in address) {
    struct connection ends = {socket(AF_INET, SOCK_STREAM, 0)};
    CHECK(!connect(ends.near, (void *)&address, sizeof address));
    ends.far = accept(listener, NULL, NULL);
    // Each end shows that it waits in a way that the library sees.
    poll((struct pollfd[]){{ends.near, POLLIN}, {ends.far, POLLIN}}, 2, 0);
    return ends;
}

int main(int argc, char **argv) {
    CHECK(argc == 4);
    struct sockaddr_in address = {AF_INET, 0, {inet_addr(argv[1])}};
    int listener = socket(AF_INET, SOCK_STREAM, 0), alone = atoi(argv[2]) == 1, idle = atoi(argv[3]);
    CHECK(!bind(listener, (void *)&address, sizeof address) && !listen(listener, 1));
    CHECK(!getsockname(listener, (void *)&address, &(socklen_t){sizeof address}));
    struct connection *all = calloc(idle + 1, sizeof *all);
    for (int index = 0; index <= idle; index++)
        all[index] = open_one(listener, address);
    for (int on_lanes = 0; on_lanes <= idle; usleep(10000))
        for (int index = on_lanes = 0; index <= idle; index++)
            on_lanes += round_trips(all[index], 2, true);
    usleep(500000);
    CHECK(alone || !pthread_create(&(pthread_t){0}, NULL, serve, &all[idle].far));

    double fastest = 1e18, trips = 0, spent = now(CLOCK_PROCESS_CPUTIME_ID);
    for (double began = now(CLOCK_MONOTONIC), end = began + SECONDS * 1e9; began < end; trips += BATCH) {
        CHECK(round_trips(all[idle], BATCH, alone));
        double took = now(CLOCK_MONOTONIC) - began;
        fastest = took < fastest ? took : fastest;
        began += took;
    }
    spent = now(CLOCK_PROCESS_CPUTIME_ID) - spent;
    for (int index = 0; index < idle; index++)
        CHECK(round_trips(all[index], 8, true));
    printf("%.0f %.0f\n", fastest / BATCH, spent / trips);
}
