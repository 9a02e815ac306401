/* Calls that return twice or unwind, which Rust frames must not take part in. */

#include <poll.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <unistd.h>

/* Long enough that the call is usually asleep. The outcome is the same if it is not. */
#define HEAD_START_MICROSECONDS 50000

enum blocking_call { RECV, READ, POLL, SELECT, EPOLL_WAIT, SEND };

struct blocked {
    enum blocking_call call;
    int fd;
    bool cleaned_up;
};

/* Returns only if the call does, which it should not: the peer is silent. */
static long block_in(enum blocking_call call, int fd) {
    static char buffer[65536];
    switch (call) {
    case RECV:
        return recv(fd, buffer, sizeof buffer, 0);
    case READ:
        return read(fd, buffer, sizeof buffer);
    case POLL:
        return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, -1);
    case SELECT: {
        fd_set readable;
        FD_ZERO(&readable);
        FD_SET(fd, &readable);
        return select(fd + 1, &readable, NULL, NULL, NULL);
    }
    case EPOLL_WAIT: {
        struct epoll_event event = {.events = EPOLLIN};
        int set = epoll_create1(0);
        epoll_ctl(set, EPOLL_CTL_ADD, fd, &event);
        return epoll_wait(set, &event, 1, -1);
    }
    case SEND:
        while (send(fd, buffer, sizeof buffer, 0) > 0) {}
    }
    return -1;
}

static void mark_cleaned_up(void *blocked) {
    ((struct blocked *)blocked)->cleaned_up = true;
}

static void *block_with_clean_up(void *argument) {
    struct blocked *blocked = argument;
    pthread_cleanup_push(mark_cleaned_up, blocked);
    block_in(blocked->call, blocked->fd);
    pthread_cleanup_pop(false);
    return NULL;
}

static void *cancel_self_then_block(void *blocked) {
    pthread_cancel(pthread_self());
    return block_with_clean_up(blocked);
}

static bool ended_cancelled(pthread_t thread, const struct blocked *blocked) {
    void *result;
    pthread_join(thread, &result);
    return result == PTHREAD_CANCELED && blocked->cleaned_up;
}

bool cancel_thread_in(enum blocking_call call, int fd) {
    struct blocked blocked = {.call = call, .fd = fd};
    pthread_t thread;
    pthread_create(&thread, NULL, block_with_clean_up, &blocked);
    usleep(HEAD_START_MICROSECONDS);
    pthread_cancel(thread);
    return ended_cancelled(thread, &blocked);
}

bool cancel_thread_before_recv(int fd) {
    struct blocked blocked = {.call = RECV, .fd = fd};
    pthread_t thread;
    pthread_create(&thread, NULL, cancel_self_then_block, &blocked);
    return ended_cancelled(thread, &blocked);
}

static sigjmp_buf escape;

static void jump(int signal) {
    siglongjmp(escape, signal);
}

bool jump_out_of(enum blocking_call call, int fd) {
    if (sigsetjmp(escape, true))
        return true;
    signal(SIGALRM, jump);
    ualarm(HEAD_START_MICROSECONDS, 0);
    block_in(call, fd);
    return false;
}

int vfork_shell(const char *script, int fd, bool pass_as_stdio) {
    pid_t child = vfork();
    if (child != 0)
        return child;
    if (pass_as_stdio) {
        dup2(fd, STDIN_FILENO);
        dup2(fd, STDOUT_FILENO);
    }
    close(fd);
    execl("/bin/sh", "sh", "-c", script, (char *)NULL);
    _exit(127);
}

int vfork_gated(int announcer, int gate) {
    char byte;
    pid_t child = vfork();
    if (child != 0)
        return child;
    if (write(announcer, "!", 1) == 1 && read(gate, &byte, 1) == 1)
        execl("/bin/true", "true", (char *)NULL);
    _exit(127);
}
