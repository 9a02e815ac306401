/* Measures the stack that socket calls use, with no frame between them and their caller. */

#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <unistd.h>

#define UNTOUCHED 0xa5

enum echo_style { BLOCKING, MESSAGES, POLLING, SELECTING, EPOLLING };

static _Alignas(4096) unsigned char stack[1 << 18];
static enum echo_style style;
static int peer;

/* What the calls need is static, so that the thread's own frame is next to nothing. */
static char bytes[4096];
static struct iovec part;
static struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
static struct pollfd entry;
static struct epoll_event event = {.events = EPOLLIN};
static fd_set readable;

static void await_bytes(int set) {
    entry = (struct pollfd){.fd = peer, .events = POLLIN};
    FD_SET(peer, &readable);
    if (style == POLLING)
        poll(&entry, 1, -1);
    if (style == SELECTING)
        select(peer + 1, &readable, NULL, NULL, NULL);
    if (style == EPOLLING)
        epoll_wait(set, &event, 1, -1);
}

static ssize_t echo_once(void) {
    part = (struct iovec){bytes, sizeof bytes};
    ssize_t length = style == MESSAGES ? recvmsg(peer, &message, 0) : read(peer, bytes, sizeof bytes);
    if (length <= 0)
        return length;
    part.iov_len = length;
    return style == MESSAGES ? sendmsg(peer, &message, 0) : write(peer, bytes, length);
}

/* Returns how far below its own frame the stack was written. */
static void *echo(void *unused) {
    int set = style == EPOLLING ? epoll_create1(0) : -1;
    if (style == EPOLLING)
        epoll_ctl(set, EPOLL_CTL_ADD, peer, &event);
    do
        await_bytes(set);
    while (echo_once() > 0);
    const volatile unsigned char *deepest = stack;
    while (*deepest == UNTOUCHED)
        deepest++;
    (void)unused;
    return (void *)((unsigned char *)__builtin_frame_address(0) - deepest);
}

size_t stack_used_to_echo(enum echo_style chosen, int fd) {
    pthread_attr_t attributes;
    pthread_t thread;
    void *used;
    style = chosen;
    peer = fd;
    memset(stack, UNTOUCHED, sizeof stack);
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stack, sizeof stack);
    pthread_create(&thread, &attributes, echo, NULL);
    pthread_join(thread, &used);
    return (size_t)used;
}
