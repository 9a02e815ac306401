/* Both ends of a connection that an operator, or the program itself, sets limits on.
 *
 *   peer server ADDRESS PORT CASE   obeys the orders in the client's messages
 *   peer client ADDRESS PORT CASE   runs the case, and prints "passed"
 *
 * LANE=1 says that the connection must reach a lane, by the kernel's counters. */

#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/tcp.h>
#include <poll.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

#define check(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s (%m)\n", __LINE__, #condition), exit(1)))

enum order { ECHO, CLOSE, STOP_READING, SEND_BULK, TAKE_BULK, SWALLOW };

struct message {
    int order, number;
    char padding[504];
};

static char bulk[12 << 20];
static struct sockaddr_in server;
static int fd;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void set(int socket, int level, int name, int value) {
    check(setsockopt(socket, level, name, &value, sizeof value) == 0);
}

static void set_timeout(int seconds) {
    check(setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){seconds}, sizeof(struct timeval)) == 0);
}

static struct tcp_info info(void) {
    struct tcp_info info;
    check(getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) == 0);
    return info;
}

static void shell(const char *format, ...) {
    char command[512] = "LD_PRELOAD= ";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(strchr(command, 0), sizeof command - strlen(command), format, arguments);
    va_end(arguments);
    check(system(command) == 0);
}

/* One key for every address. */
static void sign(int socket) {
    struct tcp_md5sig key = {.tcpm_addr.ss_family = AF_INET, .tcpm_flags = TCP_MD5SIG_FLAG_PREFIX,
                             .tcpm_keylen = 3, .tcpm_key = "key"};
    check(setsockopt(socket, IPPROTO_TCP, TCP_MD5SIG_EXT, &key, sizeof key) == 0);
}

static int sent_orders, heard_echoes;

static bool give(enum order order) {
    struct message message = {order, sent_orders};
    sent_orders += order == ECHO;
    return send(fd, &message, sizeof message, MSG_NOSIGNAL) == sizeof message;
}

/* A time-out may fall in the midst of a message. */
static bool hear_echo(void) {
    static struct message message;
    static size_t done;
    ssize_t got = recv(fd, (char *)&message + done, sizeof message - done, MSG_WAITALL);
    done = (done + (got > 0 ? got : 0)) % sizeof message;
    if (got <= 0 || done > 0) return false;
    check(message.number == heard_echoes++);
    return true;
}

static bool round_trip(void) {
    return give(ECHO) && hear_echo();
}

static bool is_on_lane(void) {
    struct tcp_info before = info();
    for (int trip = 0; trip < 10; trip++) check(round_trip());
    struct tcp_info after = info();
    return after.tcpi_bytes_received - before.tcpi_bytes_received < 100 &&
           after.tcpi_bytes_acked - before.tcpi_bytes_acked < 100;
}

static void reach_lane(void) {
    for (double start = now(); !is_on_lane() && getenv("LANE");) check(now() - start < 40);
}

static void chat_for(double seconds) {
    for (double start = now(); now() - start < seconds; usleep(1000)) check(round_trip());
}

/* The rules of one test are in a table named for its port. */
static void add_rule(const char *hook, const char *rule) {
    int port = ntohs(server.sin_port);
    shell("nft 'add table ip t%d; add chain ip t%d c { type filter hook %s priority 0; }; add rule ip t%d c %s'",
          port, port, hook, port, rule);
}

static void drop(const char *hook, const char *end) {
    char rule[64];
    sprintf(rule, "tcp %s %d drop", end, ntohs(server.sin_port));
    add_rule(hook, rule);
}

static void remove_rules(void) {
    shell("nft delete table ip t%d", ntohs(server.sin_port));
}

static void stalls_and_resumes(void) {
    set_timeout(1);
    double start = now();
    while (round_trip()) check(now() - start < 2.5);
    set_timeout(60);
    remove_rules();
    check(hear_echo());
    reach_lane();
}

static void requests_are_dropped(void) {
    reach_lane();
    drop("output", "dport");
    stalls_and_resumes();
}

static void replies_are_dropped(void) {
    reach_lane();
    drop("input", "sport");
    stalls_and_resumes();
}

static void one_way_stream_is_dropped(void) {
    reach_lane();
    check(give(SWALLOW));
    drop("output", "dport");
    check(fcntl(fd, F_SETFL, O_NONBLOCK) == 0);
    for (double start = now(); poll(&(struct pollfd){fd, POLLOUT}, 1, 2000) == 1;) {
        check(send(fd, bulk, 64 << 10, 0) > 0 || errno == EAGAIN);
        check(now() - start < 10);
    }
    remove_rules();
    check(poll(&(struct pollfd){fd, POLLOUT}, 1, 60000) == 1);
}

static void is_killed(void) {
    reach_lane();
    shell("ss -K dport = %d >/dev/null &", ntohs(server.sin_port));
    while (info().tcpi_state == 1 && round_trip()) {}
    for (double start = now(); round_trip();) check(now() - start < 0.5);
}

/* The firewall forgets a connection after 2 s, and then takes nothing but a SYN. */
static void outlive_firewall(void) {
    reach_lane();
    chat_for(5);
    check(is_on_lane() || !getenv("LANE"));
    set_timeout(20);
}

static void close_passes_a_firewall(void) {
    outlive_firewall();
    check(give(CLOSE) && recv(fd, bulk, 1, 0) == 0);
}

static void overflow_passes_a_firewall(void) {
    outlive_firewall();
    check(give(SEND_BULK));
    usleep(500000);
    for (size_t done = 0; done < sizeof bulk;) {
        ssize_t got = recv(fd, bulk, sizeof bulk - done, 0);
        check(got > 0);
        done += got;
    }
}

static void idle_connection_is_silent(void) {
    reach_lane();
    chat_for(1.5);
    sleep(1);
    struct tcp_info before = info();
    check(poll(&(struct pollfd){fd, POLLIN}, 1, 3000) == 0);
    check(info().tcpi_segs_out == before.tcpi_segs_out && info().tcpi_segs_in == before.tcpi_segs_in);
}

static void user_timeout_ends_a_cut_connection(void) {
    set(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, 1000);
    reach_lane();
    drop("output", "dport");
    set_timeout(20);
    while (round_trip()) {}
    check(errno == ETIMEDOUT || (!hear_echo() && errno == ETIMEDOUT));
    remove_rules();
}

/* A set inside a poll is woken by bytes on TCP, and the cut holds the peer's up before ours. */
static void user_timeout_ends_a_cut_wait_for_replies(void) {
    int set_of_one = epoll_create1(EPOLL_CLOEXEC);
    check(epoll_ctl(set_of_one, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN}) == 0);
    set(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, 1000);
    reach_lane();
    drop("output", "dport");
    while (give(ECHO)) {
        check(poll(&(struct pollfd){set_of_one, POLLIN}, 1, 20000) == 1);
        if (!hear_echo()) break;
    }
    check(errno == ETIMEDOUT || (!hear_echo() && errno == ETIMEDOUT));
    remove_rules();
}

/* No later send helps: the error must end a receive. */
static void time_out_on_a_stuck_reader(void) {
    check(give(STOP_READING));
    ssize_t sent = send(fd, bulk, 1 << 20, MSG_NOSIGNAL);
    set_timeout(20);
    check(sent > 0 && recv(fd, bulk, 1, 0) == -1 && errno == ETIMEDOUT);
}

static void user_timeout_ends_a_wait_on_a_stuck_reader(void) {
    reach_lane();
    set(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, 1000);
    reach_lane();
    time_out_on_a_stuck_reader();
}

/* The reader has fixed its buffer, so it takes in no more for having been fast. */
static void user_timeout_holds_after_bulk(void) {
    set(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, 3000);
    reach_lane();
    check(give(TAKE_BULK) && send(fd, bulk, sizeof bulk, MSG_NOSIGNAL) == sizeof bulk && round_trip());
    time_out_on_a_stuck_reader();
}

/* The reader's buffer is 128 KiB. */
static void queue_stays_short(void) {
    reach_lane();
    check(give(STOP_READING) && fcntl(fd, F_SETFL, O_NONBLOCK) == 0);
    long queued = 0;
    while (poll(&(struct pollfd){fd, POLLOUT}, 1, 1000) == 1) {
        ssize_t sent = send(fd, bulk, 16 << 10, 0);
        queued += sent > 0 ? sent : 0;
    }
    check(queued < 640 << 10);
}

static void grow_lane(void) {
    reach_lane();
    check(give(SEND_BULK) && recv(fd, bulk, sizeof bulk, MSG_WAITALL) == sizeof bulk);
}

static void send_buffer_bounds_the_queue(void) {
    set(fd, SOL_SOCKET, SO_SNDBUF, 64 << 10);
    queue_stays_short();
}

static void low_water_mark_bounds_a_live_lane(void) {
    grow_lane();
    set(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, 16 << 10);
    queue_stays_short();
}

static void pacing_holds_until_it_is_lifted(void) {
    reach_lane();
    set(fd, SOL_SOCKET, SO_MAX_PACING_RATE, 1 << 20);
    unsigned long before = info().tcpi_bytes_acked;
    chat_for(0.5);
    int first = heard_echoes;
    chat_for(2);
    check(info().tcpi_bytes_acked - before >= (heard_echoes - first) * sizeof(struct message));
    set(fd, SOL_SOCKET, SO_MAX_PACING_RATE, -1);
    reach_lane();
}

static void stays_on_tcp(void) {
    for (double start = now(); now() - start < 5;) check(!is_on_lane());
}

/* The test adds a policy when the file `on-a-lane` appears. */
static void leaves_lane_for_ipsec(void) {
    reach_lane();
    close(open("on-a-lane", O_CREAT, 0600));
    while (access("protected", F_OK) != 0) chat_for(0.1);
    chat_for(3);
    stays_on_tcp();
}

static void serve(const char *name) {
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    set(listener, SOL_SOCKET, SO_RCVBUF, 64 << 10);
    if (strcmp(name, "is_signed") == 0) sign(listener);
    if (strcmp(name, "listener_is_paced") == 0) set(listener, SOL_SOCKET, SO_MAX_PACING_RATE, 1 << 20);
    check(bind(listener, &server, sizeof server) == 0 && listen(listener, 1) == 0);
    fd = accept(listener, NULL, NULL);
    set(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    for (struct message message; recv(fd, &message, sizeof message, MSG_WAITALL) == sizeof message;) {
        if (message.order == ECHO) send(fd, &message, sizeof message, MSG_NOSIGNAL);
        if (message.order == CLOSE) close(fd);
        if (message.order == STOP_READING) pause();
        if (message.order == SEND_BULK) send(fd, bulk, sizeof bulk, MSG_NOSIGNAL);
        if (message.order == TAKE_BULK) recv(fd, bulk, sizeof bulk, MSG_WAITALL);
        while (message.order == SWALLOW && recv(fd, bulk, sizeof bulk, 0) > 0) {}
    }
}

#define CASE(function) {#function, function}

static const struct {
    const char *name;
    void (*run)(void);
} cases[] = {
    CASE(requests_are_dropped),
    CASE(replies_are_dropped),
    CASE(one_way_stream_is_dropped),
    CASE(is_killed),
    CASE(close_passes_a_firewall),
    CASE(overflow_passes_a_firewall),
    CASE(idle_connection_is_silent),
    CASE(user_timeout_ends_a_cut_connection),
    CASE(user_timeout_ends_a_cut_wait_for_replies),
    CASE(user_timeout_ends_a_wait_on_a_stuck_reader),
    CASE(user_timeout_holds_after_bulk),
    CASE(send_buffer_bounds_the_queue),
    CASE(low_water_mark_bounds_a_live_lane),
    CASE(pacing_holds_until_it_is_lifted),
    CASE(reach_lane),
    CASE(stays_on_tcp),
    CASE(leaves_lane_for_ipsec),
    {"listener_is_paced", stays_on_tcp},
    {"is_signed", stays_on_tcp},
};

int main(int count, char **arguments) {
    check(count == 5 && inet_pton(AF_INET, arguments[2], &server.sin_addr) == 1);
    server.sin_family = AF_INET, server.sin_port = htons(atoi(arguments[3]));
    const char *name = arguments[4];
    if (strcmp(arguments[1], "server") == 0) return serve(name), 0;

    fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (strcmp(name, "is_signed") == 0) sign(fd);
    check(connect(fd, &server, sizeof server) == 0);
    set(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    for (size_t index = 0; index < sizeof cases / sizeof *cases; index++)
        if (strcmp(name, cases[index].name) == 0) return cases[index].run(), puts("passed") < 0;
    return 2;
}
