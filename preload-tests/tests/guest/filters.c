/* Usage: filters NUMBER ERRNO inherited|later
 * Uses a connection in many ways, under a seccomp filter that fails one system call. */

#include "check.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

static void refuse(int number, int error) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, number, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | error),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    check(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    check(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, steps}) == 0);
}

static void say(int fd) { check(write(fd, "hello", 5) == 5); }

static void hear(int fd) {
    char bytes[5];
    check(read(fd, bytes, 5) == 5 && memcmp(bytes, "hello", 5) == 0);
}

static void chat(struct connection ends) {
    for (int round = 0; round < 40; round++) say(ends.near), hear(ends.far), say(ends.far), hear(ends.near);
}

static void wait_and_splice(struct connection ends) {
    struct pollfd entry = {ends.far, POLLIN};
    struct epoll_event event = {EPOLLIN};
    int set = epoll_create(1), pipes[2];
    check(epoll_ctl(set, EPOLL_CTL_ADD, ends.far, &event) == 0);
    check(poll(&entry, 1, 1) == 0 && epoll_wait(set, &event, 1, 1) == 0);
    say(ends.near);
    check(poll(&entry, 1, 5000) == 1 && epoll_wait(set, &event, 1, 5000) == 1);
    check(close(set) == 0 && pipe(pipes) == 0);
    check(splice(ends.far, NULL, pipes[1], NULL, 5, 0) == 5);
    check(splice(pipes[0], NULL, ends.far, NULL, 5, 0) == 5);
    hear(ends.near);
}

/* The child sleeps for its bytes, and then hands unread ones to another program. */
static void hand_on(struct connection ends) {
    int status, child = fork();
    check(child >= 0);
    if (child == 0) {
        check(close(ends.near) == 0);
        say(ends.far), hear(ends.far);
        check(dup2(ends.far, 0) == 0);
        execl("/proc/self/exe", "filters", NULL), check(false);
    }
    check(close(ends.far) == 0);
    hear(ends.near), usleep(2000);
    check(write(ends.near, "hellohello", 10) == 10);
    hear(ends.near);
    check(read(ends.near, &status, 1) == 0 && wait(&status) == child && status == 0);
}

int main(int count, char **arguments) {
    alarm(10);
    if (count == 1) return hear(0), say(0), 0;
    int number = atoi(arguments[1]), error = atoi(arguments[2]);
    if (strcmp(arguments[3], "inherited") == 0) {
        refuse(number, error);
        execl("/proc/self/exe", "filters", "0", "0", "done", NULL), check(false);
    }
    struct connection ends = connection();
    chat(ends), say(ends.near);
    if (strcmp(arguments[3], "later") == 0) refuse(number, error);
    hear(ends.far), chat(ends);
    if (getenv("EXPECT_LANES")) prove_lane(ends);
    wait_and_splice(ends), chat(ends), hand_on(ends);
    return puts("passed") < 0;
}
