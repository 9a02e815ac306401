// One end makes its connections busy, one by one, while the scene uses descriptor numbers that are
// the program's. The other end plays the scene "echo". With EXPECT_LANES, each must reach a lane.
//
// numbers server|client ADDRESS PORT CONNECTIONS SCENE
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/tcp.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

// The library's own numbers start at three quarters of the limit.
enum { MOST = 400, MESSAGE = 500, LIMIT = 1024, LIBRARYS_FIRST = 768, HIGH_NUMBERS = 64, NEARBY = 8 };
// No lane is set up while a child is being made.
enum { BETWEEN_CHILDREN_US = 5000 };

#define CHECK(holds) \
    ((holds) ? (void)0 : (dprintf(complaints, "line %d: %s (%m)\n", __LINE__, #holds), _exit(1)))

static int sockets[MOST], count, complaints = 2;
// An empty file, and the lowest free number.
static int file, number;
static ino_t inode;
static atomic_bool is_over;

static unsigned long long tcp_bytes(int fd) {
    struct tcp_info info;
    CHECK(!getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}));
    return info.tcpi_bytes_received + info.tcpi_bytes_sent;
}

static void receive(int fd, char *message) {
    for (ssize_t done = 0, length; done < MESSAGE; done += length)
        CHECK((length = recv(fd, message + done, MESSAGE - done, 0)) > 0);
}

// Returns whether it went round TCP. The first byte says if more will follow.
static bool round_trip(int fd, bool more) {
    char message[MESSAGE] = {more};
    unsigned long long before = tcp_bytes(fd);
    CHECK(send(fd, message, MESSAGE, 0) == MESSAGE);
    receive(fd, message);
    return tcp_bytes(fd) - before < MESSAGE / 10;
}

static void reach_lanes(void) {
    for (int index = 0; index < count; index++) {
        for (int round = 0; !round_trip(sockets[index], true); round++) {
            if (round >= 40 && !getenv("EXPECT_LANES")) break;
            if (round >= 40) usleep(2000);
        }
        round_trip(sockets[index], false);
    }
}

static void echo(void) {
    for (int index = 0; index < count; index++)
        for (char message[MESSAGE] = {true}; message[0];) {
            receive(sockets[index], message);
            CHECK(send(sockets[index], message, MESSAGE, 0) == MESSAGE);
        }
    CHECK(recv(sockets[0], &(char){0}, 1, 0) == 0);
}

static void holds_the_file(int fd) {
    for (int look = 0; look < 10; look++) {
        struct stat status;
        CHECK(!fstat(fd, &status) && status.st_ino == inode && status.st_size == 0);
    }
}

static bool is_free(int fd) {
    return fcntl(fd, F_GETFD) == -1 && errno == EBADF;
}

static void by_dup2(void) {
    CHECK(dup2(file, number) == number);
    holds_the_file(number);
    CHECK(!close(number));
}

static void by_dup3_and_close_range(void) {
    CHECK(dup3(file, number, O_CLOEXEC) == number);
    holds_the_file(number);
    CHECK(!close_range(number, number + NEARBY, 0));
}

static void by_syscall(void) {
    CHECK(syscall(SYS_dup3, file, number, 0) == number);
    holds_the_file(number);
    CHECK(!syscall(SYS_close, number) && syscall(SYS_close, number) == -1);
}

static void by_fcntl_and_closefrom(void) {
    CHECK(fcntl(file, F_DUPFD, number) == number);
    holds_the_file(number);
    closefrom(number);
}

static void close_blindly(void) {
    for (int fd = number; fd < number + NEARBY; fd++)
        CHECK(close(fd) == -1 && errno == EBADF);
}

static void close_a_stream_twice(void) {
    CHECK(dup(file) == number);
    FILE *stream = fdopen(number, "r");
    CHECK(stream && !close(number) && fclose(stream) == EOF && errno == EBADF);
}

static void take_high_numbers(void) {
    static int next;
    int fd = LIBRARYS_FIRST + next++ % HIGH_NUMBERS;
    CHECK(dup2(file, fd) == fd);
    holds_the_file(fd);
    CHECK(!close(fd));
}

static void fork_and_look(void) {
    int status, child = fork();
    if (child == 0) {
        for (int fd = number; fd < number + NEARBY; fd++)
            CHECK(is_free(fd));
        _exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    usleep(BETWEEN_CHILDREN_US);
}

static void vfork_and_dup2(void) {
    int status, child = vfork();
    if (child == 0) _exit(close(0) || dup2(file, 0) != 0 || dup2(file, number) != number);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    by_dup2();
    usleep(BETWEEN_CHILDREN_US);
}

static void reopen_standard_numbers(void) {
    CHECK(!close(0) && open("/dev/null", O_RDONLY) == 0);
    CHECK(!close_range(1, 2, 0) && write(2, "x", 1) == -1 && dup(0) == 1 && dup(0) == 2);
}

static void reopen_standard_input(void) {
    CHECK(!fclose(stdin) && (stdin = fopen("/dev/null", "r")) && fileno(stdin) == 0);
    CHECK(!freopen("/absent", "r", stdin) && open("/dev/null", O_RDONLY) == 0);
    CHECK((stdin = fdopen(0, "r")));
}

static void see_standard_numbers_free(void) {
    CHECK(is_free(0) && is_free(1) && is_free(2));
}

static void *repeat(void *step) {
    for (unsigned turn = 1; !is_over; turn++) {
        ((void (*)(void))step)();
        if (turn % 256 == 0) usleep(50);
    }
    return NULL;
}

static void beside(void (*step)(void), void (*work)(void)) {
    pthread_t thread;
    is_over = false;
    CHECK(!pthread_create(&thread, NULL, repeat, step));
    work();
    is_over = true;
    CHECK(!pthread_join(thread, NULL));
}

static void on_alarm(int signal) {
    static atomic_flag is_running;
    int saved = errno;
    if (!atomic_flag_test_and_set(&is_running)) {
        by_dup2();
        atomic_flag_clear(&is_running);
    }
    errno = saved;
}

static void close_a_number_further_on(void) {
    CHECK(close(number + 1) == -1);
}

// The handler interrupts set-up on one thread, and closes on the other.
static void in_a_handler(void) {
    CHECK(!sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm, .sa_flags = SA_RESTART}, NULL));
    CHECK(!setitimer(ITIMER_REAL, &(struct itimerval){{0, 2000}, {0, 2000}}, NULL));
    beside(close_a_number_further_on, reach_lanes);
    CHECK(!setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL));
}

static void without_standard_numbers(void) {
    CHECK(!close_range(0, 2, 0));
    reach_lanes();
    usleep(100000);
    see_standard_numbers_free();
}

static void stay_busy(void) {
    for (int round = 0; round < 2000; round++, usleep(200))
        round_trip(sockets[0], true);
}

static void with_threads_and_no_standard_numbers(void) {
    CHECK(!close_range(0, 2, 0));
    beside(see_standard_numbers_free, stay_busy);
    CHECK(dup(file) == 0 && dup(file) == 1 && dup(file) == 2);
    beside(by_dup2, reach_lanes);
}

static void *close_when_cancelled(void *unused) {
    pthread_cancel(pthread_self());
    close(number);
    return NULL;
}

static void *reopen_for_ever(void *stream) {
    return freopen("pipe", "r", stream);
}

static void after_calls_that_never_end(void) {
    pthread_t thread;
    void *result;
    CHECK(!pthread_create(&thread, NULL, close_when_cancelled, NULL));
    CHECK(!pthread_join(thread, &result) && result == PTHREAD_CANCELED);
    unlink("pipe");
    CHECK(!mkfifo("pipe", 0600) && !pthread_create(&thread, NULL, reopen_for_ever, fdopen(dup(file), "r")));
    reach_lanes();
}

#define NAMED(function) {#function, function}
// A thread that still had one of these numbers would take another of the library's files for its own.
static void vacated_numbers_stay_free(void) {
    reach_lanes();
    for (int index = 0; index < HIGH_NUMBERS; index++)
        take_high_numbers();
    for (int index = 0; index < HIGH_NUMBERS; index++) {
        char path[32];
        snprintf(path, sizeof path, "/proc/self/fd/%d", LIBRARYS_FIRST + index);
        CHECK(readlink(path, &(char){0}, 1) == -1 && errno == ENOENT);
    }
}

static const struct named {
    const char *name;
    void (*run)(void);
} STEPS[] = {
    NAMED(by_dup2), NAMED(by_dup3_and_close_range), NAMED(by_syscall), NAMED(by_fcntl_and_closefrom),
    NAMED(close_blindly), NAMED(close_a_stream_twice), NAMED(take_high_numbers), NAMED(fork_and_look),
    NAMED(vfork_and_dup2), NAMED(reopen_standard_numbers), NAMED(reopen_standard_input), {0},
}, SCENES[] = {
    NAMED(echo), NAMED(in_a_handler), NAMED(without_standard_numbers),
    NAMED(with_threads_and_no_standard_numbers), NAMED(after_calls_that_never_end),
    NAMED(vacated_numbers_stay_free), {0},
};

static const struct named *find(const struct named *list, const char *name) {
    while (list->name && strcmp(list->name, name))
        list++;
    return list->name ? list : NULL;
}

static void meet(bool is_server, struct sockaddr_in address) {
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (is_server) CHECK(!bind(listener, (void *)&address, sizeof address) && !listen(listener, MOST));
    for (int index = 0; index < count; index++) {
        int fd = is_server ? accept4(listener, NULL, NULL, SOCK_CLOEXEC) : socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
        CHECK(fd >= 0 && (is_server || !connect(fd, (void *)&address, sizeof address)));
        CHECK(!setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)));
        sockets[index] = fd;
    }
}

int main(int argc, char **argv) {
    CHECK(argc == 6 && (count = atoi(argv[4])) <= MOST);
    CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){LIMIT, LIMIT}));
    struct stat status;
    complaints = dup(2);
    CHECK((file = memfd_create("empty", 0)) >= 0 && !fstat(file, &status));
    inode = status.st_ino;
    meet(!strcmp(argv[1], "server"), (struct sockaddr_in){AF_INET, htons(atoi(argv[3])), {inet_addr(argv[2])}});
    CHECK((number = dup(file)) > sockets[count - 1] && !close(number));

    const struct named *step = find(STEPS, argv[5]), *scene = find(SCENES, argv[5]);
    CHECK(step || scene);
    step ? beside(step->run, reach_lanes) : scene->run();
    holds_the_file(file);
    CHECK(lseek(file, 0, SEEK_CUR) == 0);
    _exit(0);
}
