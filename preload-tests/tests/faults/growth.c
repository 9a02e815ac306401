// Connects to itself over and over, and each connection fails to get an RDMA lane, in FUNCTION. Now
// and then the RDMA libraries are let go of, as they are after two idle seconds.
//
// growth ADDRESS FUNCTION FAILURES FAILURES_A_LOAD
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(holds) ((holds) ? (void)0 : (perror(#holds), exit(1)))

static const char *failing = "";
static atomic_long failures, loads;

static void *real_dlsym(void *handle, const char *name) {
    void *(*real)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
    return real(handle, name);
}

static int fail_to_listen(void *id, int backlog) {
    failures++;
    errno = EL3HLT;
    return -1;
}

// librdmacm calls this just after it has opened the device.
void *ibv_alloc_pd(void *context) {
    if (!strcmp(failing, "ibv_alloc_pd")) {
        failures++;
        errno = ENOMEM;
        return NULL;
    }
    void *verbs = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD);
    return ((void *(*)(void *))real_dlsym(verbs, "ibv_alloc_pd"))(context);
}

void *dlsym(void *handle, const char *name) {
    if (strcmp(name, "rdma_listen")) return real_dlsym(handle, name);
    loads++;
    return fail_to_listen;
}

static long entries(const char *path) {
    long count = 0;
    DIR *folder = opendir(path);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

// The number of lines, or else the figure after `field`.
static long read_from(const char *path, const char *field) {
    char line[512];
    long count = 0, figure = 0;
    FILE *file = fopen(path, "r");
    for (; fgets(line, sizeof line, file); count++)
        if (field && !strncmp(line, field, strlen(field))) figure = atol(line + strlen(field));
    fclose(file);
    return field ? figure : count;
}

static void census(const char *moment) {
    // A thread that has been joined is still listed for a moment.
    for (int look = 0; look < 500 && read_from("/proc/self/status", "Threads:") > 1; look++)
        usleep(10000);
    printf("%s.failures=%ld %s.loads=%ld\n", moment, failures, moment, loads);
    printf("%s.threads=%ld\n", moment, read_from("/proc/self/status", "Threads:"));
    printf("%s.descriptors=%ld\n", moment, entries("/proc/self/fd"));
    printf("%s.mappings=%ld\n", moment, read_from("/proc/self/maps", NULL));
    printf("%s.memory_kib=%ld\n", moment, read_from("/proc/self/status", "RssAnon:"));
    printf("%s.malloc_bytes=%zu\n", moment, mallinfo2().uordblks);
}

static void fail_once(int listener, struct sockaddr_in *address) {
    long before = failures;
    int client = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(!connect(client, (void *)address, sizeof *address));
    while (failures == before) {
        CHECK(send(client, "x", 1, 0) == 1);
        usleep(1000);
    }
    CHECK(!setsockopt(client, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger)));
    CHECK(!close(accept(listener, NULL, NULL)) && !close(client));
}

int main(int argc, char **argv) {
    CHECK(argc == 5);
    struct sockaddr_in address = {AF_INET, 0, {inet_addr(argv[1])}};
    int listener = socket(AF_INET, SOCK_STREAM, 0), total = atoi(argv[3]), each = atoi(argv[4]);
    CHECK(!bind(listener, (void *)&address, sizeof address) && !listen(listener, 1));
    CHECK(!getsockname(listener, (void *)&address, &(socklen_t){sizeof address}));
    failing = argv[2];
    for (int turn = -5 * each; turn < total;) {
        fail_once(listener, &address);
        if (++turn % each == 0) CHECK(!seteuid(geteuid()));
        if (turn == 0) census("warm");
    }
    census("end");
}
