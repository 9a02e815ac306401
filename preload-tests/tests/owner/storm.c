/* New connections, made while other threads start programs that never use them.
 *
 *   storm server ADDRESS PORT COUNT
 *   storm client ADDRESS PORT COUNT   prints how many of them reached a lane
 *
 * Either ends with an error at the first wrong byte, reset or early end. */

#define _GNU_SOURCE
#include <arpa/inet.h>
#include <linux/tcp.h>
#include <pthread.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define check(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s (%m)\n", __LINE__, #condition), _exit(1)))

enum { TALKERS = 3, LONGEST_CHAT = 40, EVERY_PATIENT = 50 };

struct message {
    int connection, round, is_last;
    unsigned char filling[52];
};

static struct sockaddr_in server;
static int listener, count;
static atomic_int begun, on_lanes;
static atomic_bool is_over;

static struct message compose(int connection, int round, bool is_last) {
    struct message message = {connection, round, is_last};
    memset(message.filling, connection * 7 + round, sizeof message.filling);
    return message;
}

static bool is_sound(const struct message *message, int connection, int round) {
    struct message expected = compose(connection, round, message->is_last);
    return memcmp(message, &expected, sizeof expected) == 0;
}

static unsigned long tcp_bytes_received(int fd) {
    struct tcp_info info;
    check(getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) == 0);
    return info.tcpi_bytes_received;
}

/* Most connections are brief. A few wait for a lane, which on RDMA takes a while. */
static void chat(int connection) {
    int fd = socket(AF_INET, SOCK_STREAM | (connection % 2 ? SOCK_CLOEXEC : 0), 0);
    check(connect(fd, (struct sockaddr *)&server, sizeof server) == 0);
    int rounds = 1 + connection % LONGEST_CHAT;
    time_t deadline = connection % EVERY_PATIENT == 1 ? time(NULL) + 3 : 0;
    bool is_on_lane = false, is_last = false;
    for (int round = 0; !is_last; round++) {
        is_last = round + 1 >= rounds && (is_on_lane || time(NULL) >= deadline);
        struct message message = compose(connection, round, is_last);
        check(send(fd, &message, sizeof message, MSG_NOSIGNAL) == sizeof message);
        check(recv(fd, &message, sizeof message, MSG_WAITALL) == sizeof message);
        check(is_sound(&message, connection, round));
        is_on_lane = tcp_bytes_received(fd) < (round + 1) * sizeof message;
    }
    check(recv(fd, &(char){0}, 1, 0) == 0 && close(fd) == 0);
    on_lanes += is_on_lane;
}

static void serve(int number) {
    int fd = accept4(listener, NULL, NULL, number % 3 ? SOCK_CLOEXEC : 0), connection = 0;
    struct message message = {0};
    for (int round = 0; !message.is_last; round++) {
        check(recv(fd, &message, sizeof message, MSG_WAITALL) == sizeof message);
        connection = round == 0 ? message.connection : connection;
        check(is_sound(&message, connection, round));
        check(send(fd, &message, sizeof message, MSG_NOSIGNAL) == sizeof message);
    }
    check(close(fd) == 0);
}

static void *talk(void *each) {
    for (int number; (number = begun++) < count;) ((void (*)(int))each)(number);
    return NULL;
}

static char *const arguments[] = {"true", NULL};

static pid_t by_fork(void) {
    pid_t child = fork();
    if (child == 0) _exit(execv("/bin/true", arguments));
    return child;
}

static pid_t by_vfork(void) {
    pid_t child = vfork();
    if (child == 0) _exit(execv("/bin/true", arguments));
    return child;
}

static pid_t by_spawn(void) {
    pid_t child;
    return posix_spawn(&child, "/bin/true", NULL, NULL, arguments, environ) == 0 ? child : -1;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

/* The pauses follow the machine's speed, so that a slow one has time for connections too. */
static void *start_programs(void *way) {
    for (unsigned seed = (unsigned long)way; !is_over;) {
        double start = now();
        int status, child = ((pid_t(*)(void))way)();
        check(child > 0 && waitpid(child, &status, 0) == child && status == 0);
        usleep((now() - start) * 1e6 * (rand_r(&seed) % 16));
    }
    return NULL;
}

int main(int, char **words) {
    bool is_server = strcmp(words[1], "server") == 0;
    server = (struct sockaddr_in){AF_INET, htons(atoi(words[3])), {inet_addr(words[2])}};
    count = atoi(words[4]);
    if (is_server) {
        listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
        check(bind(listener, (struct sockaddr *)&server, sizeof server) == 0 && listen(listener, 64) == 0);
    }
    pid_t (*ways[])(void) = {by_fork, by_vfork, by_vfork, by_spawn};
    pthread_t starters[4], talkers[TALKERS];
    for (int at = 0; at < 4; at++) check(pthread_create(&starters[at], NULL, start_programs, ways[at]) == 0);
    for (int at = 0; at < TALKERS; at++)
        check(pthread_create(&talkers[at], NULL, talk, is_server ? serve : chat) == 0);
    for (int at = 0; at < TALKERS; at++) pthread_join(talkers[at], NULL);
    is_over = true;
    for (int at = 0; at < 4; at++) pthread_join(starters[at], NULL);
    if (!is_server) printf("%d\n", on_lanes);
}
