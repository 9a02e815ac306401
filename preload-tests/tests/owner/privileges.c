/* A child keeps one connection, gives up root, and then goes wrong: it overwrites all the memory that
 * it shares with any process. Its parent's other connections must not notice.
 *
 *   privileges close-first | drop-first */

#define _GNU_SOURCE
#include <arpa/inet.h>
#include <linux/tcp.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define check(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s (%m)\n", __LINE__, #condition), _exit(1)))

struct connection {
    int client, server;
};

static unsigned long tcp_bytes_received(int fd) {
    struct tcp_info info;
    check(getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) == 0);
    return info.tcpi_bytes_received;
}

static void pass_message(int from, int to) {
    char sent[100] = "a message", received[100];
    check(send(from, sent, sizeof sent, 0) == sizeof sent);
    check(recv(to, received, sizeof received, MSG_WAITALL) == sizeof received);
    check(memcmp(sent, received, sizeof sent) == 0);
}

static bool round_trip_is_on_lane(struct connection it) {
    unsigned long before = tcp_bytes_received(it.client) + tcp_bytes_received(it.server);
    pass_message(it.client, it.server);
    pass_message(it.server, it.client);
    return tcp_bytes_received(it.client) + tcp_bytes_received(it.server) - before < 10;
}

static void reach_lane(struct connection it) {
    for (time_t start = time(NULL); !round_trip_is_on_lane(it);) check(time(NULL) - start < 20);
}

static struct connection open_lane(void) {
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *name = (struct sockaddr *)&address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
    check(bind(listener, name, sizeof address) == 0 && listen(listener, 1) == 0);
    check(getsockname(listener, name, &(socklen_t){sizeof address}) == 0);
    check(connect(client, name, sizeof address) == 0);
    struct connection it = {client, accept(listener, NULL, NULL)};
    close(listener);
    reach_lane(it);
    return it;
}

/* The secret is kept reversed, so that only a lane's memory has it as it was sent. */
static void spell_secret(char *into) {
    for (int at = 0; at < 8; at++) into[at] = "s-terces"[7 - at];
}

static void search_and_spoil_shared_memory(void) {
    static char maps[1 << 16];
    char secret[8], rights[5];
    unsigned long start, end;
    spell_secret(secret);
    check(fread(maps, 1, sizeof maps - 1, fopen("/proc/self/maps", "r")) > 0);
    for (char *line = strtok(maps, "\n"); line; line = strtok(NULL, "\n")) {
        if (sscanf(line, "%lx-%lx %4s", &start, &end, rights) == 3 && strcmp(rights, "rw-s") == 0) {
            check(memmem((void *)start, end - start, secret, sizeof secret) == NULL);
            memset((void *)start, 0xa5, end - start);
        }
    }
    raise(SIGKILL);
}

/* Without root, a process can only become itself, which the library cannot tell from a change. */
static void drop_privileges(void) {
    check(setuid(getuid() == 0 ? 65534 : getuid()) == 0);
}

int main(int, char **words) {
    struct connection childs = open_lane(), parents = open_lane();
    char secret[8], received[8];
    spell_secret(secret);
    check(send(parents.client, secret, sizeof secret, 0) == sizeof secret);
    check(recv(parents.server, received, sizeof received, MSG_WAITALL) == sizeof received);
    pid_t child = fork();
    if (child == 0) {
        bool drops_first = strcmp(words[1], "drop-first") == 0;
        if (drops_first) drop_privileges();
        check(close(parents.client) == 0 && close(parents.server) == 0);
        if (!drops_first) drop_privileges();
        pass_message(childs.client, childs.server);
        search_and_spoil_shared_memory();
    }
    int status;
    check(waitpid(child, &status, 0) == child && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    for (int trip = 0; trip < 100; trip++) round_trip_is_on_lane(parents);
    reach_lane(parents);
    puts("unharmed");
}
