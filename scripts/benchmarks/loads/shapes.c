/* Servers and clients that exchange 64 B messages in shapes that no stock tool has.
 *
 *   shapes epoll PORT              an echo server on epoll
 *   shapes prefork PORT WORKERS    one whose workers each accept, and serve one client at a time
 *   shapes slow PORT               a reader that works for a millisecond after each read
 *   shapes crowd HOST PORT CONNECTIONS SECONDS   each asks as soon as it is answered
 *   shapes paced HOST PORT RATE    one connection asks so many times a second
 *   shapes ticks HOST PORT CONNECTIONS   all ask every 25 ms, and in between one more is timed
 *   shapes records HOST PORT COUNT sends that many, and waits until they have been read
 */

#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

enum { MESSAGE = 64, MOST_CONNECTIONS = 2000, MOST_TRIPS = 1 << 23, BATCH = 64, WARM_UP = 40 };

static struct sockaddr_in address = {.sin_family = AF_INET};
static char buffer[1 << 20];
static int sockets[MOST_CONNECTIONS];
static float trips[MOST_TRIPS];
static long trip_count;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static int without_delay(int fd) {
    if (setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int))) err(1, "setsockopt");
    return fd;
}

static int start_listening(void) {
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(fd, (void *)&address, sizeof address) || listen(fd, MOST_CONNECTIONS)) err(1, "listen");
    return fd;
}

static int dial(void) {
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(fd, (void *)&address, sizeof address)) err(1, "connect");
    return fd;
}

static void watch(int epoll, int fd, int data) {
    struct epoll_event event = {.events = EPOLLIN, .data.fd = data};
    if (epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event)) err(1, "epoll_ctl");
}

/* Returns 0 at the end of the stream. */
static int echo_once(int fd) {
    ssize_t length = read(fd, buffer, MESSAGE);
    return length > 0 && write(fd, buffer, length) == length;
}

static void serve_by_epoll(void) {
    int listener = start_listening(), epoll = epoll_create1(0);
    struct epoll_event events[BATCH];
    watch(epoll, listener, listener);
    for (;;) {
        int count = epoll_wait(epoll, events, BATCH, -1);
        for (int i = 0; i < count; i++) {
            int fd = events[i].data.fd;
            if (fd == listener) {
                fd = without_delay(accept4(listener, NULL, NULL, SOCK_NONBLOCK));
                watch(epoll, fd, fd);
            } else if (!echo_once(fd)) {
                close(fd);
            }
        }
    }
}

static void serve_by_workers(int workers) {
    int listener = start_listening();
    while (--workers > 0 && fork() != 0) {}
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (;;) {
        int fd = without_delay(accept(listener, NULL, NULL));
        while (echo_once(fd)) {}
        close(fd);
    }
}

static void read_slowly(void) {
    int fd = accept(start_listening(), NULL, NULL);
    while (read(fd, buffer, sizeof buffer) > 0) usleep(1000);
}

static void ask(int fd) {
    if (send(fd, buffer, MESSAGE, 0) != MESSAGE) err(1, "send");
}

static void await_answer(int fd) {
    if (recv(fd, buffer, MESSAGE, MSG_WAITALL) != MESSAGE) err(1, "recv");
}

static void note_trip(double seconds) {
    trips[trip_count++ % MOST_TRIPS] = seconds * 1e6;
}

static void time_trip(int fd) {
    double start = now();
    ask(fd);
    await_answer(fd);
    note_trip(now() - start);
}

static void ask_all(int count) {
    for (int i = 0; i < count; i++) ask(sockets[i]);
    for (int i = 0; i < count; i++) await_answer(sockets[i]);
}

static void connect_all(int count) {
    for (int i = 0; i < count; i++) sockets[i] = without_delay(dial());
    for (int round = 0; round < WARM_UP; round++) ask_all(count);
}

static int by_size(const void *left, const void *right) {
    return (*(float *)left > *(float *)right) - (*(float *)left < *(float *)right);
}

static void report(double seconds) {
    long kept = trip_count < MOST_TRIPS ? trip_count : MOST_TRIPS;
    /* A sample is enough for the percentiles, and sorting them all would count as the load's CPU. */
    long step = kept / 50000 + 1, sampled = kept / step;
    float worst = 0;
    for (long i = 0; i < kept; i++) worst = trips[i] > worst ? trips[i] : worst;
    for (long i = 0; i < sampled; i++) trips[i] = trips[i * step];
    qsort(trips, sampled, sizeof *trips, by_size);
    printf("trips %ld rate %f median %f p99 %f worst %f\n", trip_count, trip_count / seconds,
           trips[sampled / 2], trips[sampled * 99 / 100], worst);
}

static void crowd(int count, int seconds) {
    static double asked_at[MOST_CONNECTIONS];
    struct epoll_event events[BATCH];
    int epoll = epoll_create1(0);
    connect_all(count);
    double start = now(), time = start;
    for (int i = 0; i < count; i++) {
        watch(epoll, sockets[i], i);
        asked_at[i] = now();
        ask(sockets[i]);
    }
    while (time < start + seconds) {
        for (int i = 0, ready = epoll_wait(epoll, events, BATCH, -1); i < ready; i++) {
            int which = events[i].data.fd;
            await_answer(sockets[which]);
            time = now();
            note_trip(time - asked_at[which]);
            asked_at[which] = time;
            ask(sockets[which]);
        }
    }
    report(time - start);
}

static void paced(int rate) {
    connect_all(1);
    prctl(PR_SET_TIMERSLACK, 1);
    double start = now();
    for (int i = 0; i < 2 * rate; i++) {
        double due = start + (double)i / rate;
        struct timespec until = {due, (due - (long)due) * 1e9};
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
        time_trip(sockets[0]);
    }
    report(now() - start);
}

static void ticks(int count) {
    connect_all(count + 1);
    double start = now();
    for (int tick = 0; tick < 60; tick++) {
        double next = now() + 0.025;
        ask_all(count);
        do {
            usleep(1000);
            time_trip(sockets[count]);
        } while (now() < next);
    }
    report(now() - start);
}

static void records(int count) {
    int fd = dial();
    double start = now();
    for (int i = 0; i < count; i++) ask(fd);
    if (shutdown(fd, SHUT_WR) || read(fd, buffer, 1) != 0) err(1, "the end");
    printf("trips %d rate %f\n", count, count / (now() - start));
}

int main(int count, char **words) {
    const char *role = words[1];
    int is_client = count > 4;
    address.sin_addr.s_addr = is_client ? inet_addr(words[2]) : INADDR_ANY;
    address.sin_port = htons(atoi(words[is_client ? 3 : 2]));
    signal(SIGPIPE, SIG_IGN);
    if (!strcmp(role, "epoll")) serve_by_epoll();
    else if (!strcmp(role, "prefork")) serve_by_workers(atoi(words[3]));
    else if (!strcmp(role, "slow")) read_slowly();
    else if (!strcmp(role, "crowd")) crowd(atoi(words[4]), atoi(words[5]));
    else if (!strcmp(role, "paced")) paced(atoi(words[4]));
    else if (!strcmp(role, "ticks")) ticks(atoi(words[4]));
    else if (!strcmp(role, "records")) records(atoi(words[4]));
    else errx(2, "no role is named %s", role);
}
