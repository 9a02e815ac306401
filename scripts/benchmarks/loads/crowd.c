/* crowd COUNT: an echo server keeps that many connections busy. It then prints what it holds, beyond
 * what it held before, and how long it takes to start /bin/true. */

#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dirent.h>
#include <err.h>
#include <linux/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { MOST = 20000, MESSAGE = 64, ROUNDS = 40, FORKS = 21 };

struct holdings {
    long memory_kib, address_space_kib, mappings, descriptors;
};

static int count, sockets[MOST];

static struct holdings take_stock(void) {
    struct holdings held = {0};
    char line[512];
    long kib;
    FILE *status = fopen("/proc/self/status", "r"), *maps = fopen("/proc/self/maps", "r");
    DIR *descriptors = opendir("/proc/self/fd");
    while (fgets(line, sizeof line, status)) {
        if (sscanf(line, "RssAnon: %ld", &kib) || sscanf(line, "RssShmem: %ld", &kib)) held.memory_kib += kib;
        sscanf(line, "VmSize: %ld", &held.address_space_kib);
    }
    while (fgets(line, sizeof line, maps)) held.mappings++;
    while (readdir(descriptors)) held.descriptors++;
    fclose(status), fclose(maps), closedir(descriptors);
    return held;
}

static void send_to_all(void) {
    static const char message[MESSAGE];
    for (int i = 0; i < count; i++)
        if (send(sockets[i], message, MESSAGE, MSG_NOSIGNAL) != MESSAGE) err(1, "send");
}

static void receive_from_all(void) {
    char message[MESSAGE];
    for (int i = 0; i < count; i++)
        if (recv(sockets[i], message, MESSAGE, MSG_WAITALL) != MESSAGE) err(1, "recv");
}

static long bytes_by_tcp(int fd) {
    struct tcp_info info;
    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info})) err(1, "TCP_INFO");
    return info.tcpi_bytes_received;
}

static int count_lanes(void) {
    static long before[MOST];
    int lanes = 0;
    for (int i = 0; i < count; i++) before[i] = bytes_by_tcp(sockets[i]);
    for (int round = 0; round < 3; round++) receive_from_all(), send_to_all();
    for (int i = 0; i < count; i++) lanes += bytes_by_tcp(sockets[i]) - before[i] < MESSAGE;
    return lanes;
}

static double milliseconds_to_start_a_program(void) {
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    pid_t child = fork();
    if (child == 0) _exit(execve("/bin/true", (char *[]){"true", NULL}, (char *[]){NULL}));
    waitpid(child, NULL, 0);
    clock_gettime(CLOCK_MONOTONIC, &end);
    return (end.tv_sec - start.tv_sec) * 1e3 + (end.tv_nsec - start.tv_nsec) / 1e6;
}

static int compare(const void *one, const void *other) {
    return *(const double *)one < *(const double *)other ? -1 : 1;
}

/* With `is_busy`, every connection is used between one fork and the next. */
static double median_fork(int is_busy) {
    double times[FORKS];
    for (int i = 0; i < FORKS; i++) {
        if (is_busy) receive_from_all(), send_to_all();
        times[i] = milliseconds_to_start_a_program();
    }
    qsort(times, FORKS, sizeof *times, compare);
    return times[FORKS / 2];
}

int main(int, char **words) {
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *name = (struct sockaddr *)&address;
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if ((count = atoi(words[1])) > MOST) errx(1, "at most %d connections", MOST);
    if (bind(listener, name, sizeof address) || listen(listener, 4096)) err(1, "listen");
    getsockname(listener, name, &(socklen_t){sizeof address});
    pid_t client = fork();
    if (client == 0) {
        for (int i = 0; i < count; i++)
            if (connect(sockets[i] = socket(AF_INET, SOCK_STREAM, 0), name, sizeof address)) err(1, "connect");
        for (;;) send_to_all(), receive_from_all();
    }
    struct holdings before = take_stock();
    for (int i = 0; i < count; i++) sockets[i] = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    for (int round = 0; round < ROUNDS; round++) receive_from_all(), send_to_all();
    printf("lanes %d\n", count_lanes());
    struct holdings after = take_stock();
    printf("memory %ld\n", after.memory_kib - before.memory_kib);
    printf("address_space %ld\n", (after.address_space_kib - before.address_space_kib) >> 10);
    printf("mappings %ld\n", after.mappings - before.mappings);
    printf("descriptors %ld\n", after.descriptors - before.descriptors - count);
    printf("idle_fork %.3f\n", median_fork(0));
    printf("busy_fork %.3f\n", median_fork(1));
    kill(client, SIGKILL);
}
