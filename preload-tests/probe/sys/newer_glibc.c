/* What the probe calls and glibc 2.28 lacks. With LEFT_TO_HOOKS the library must answer for the
   system calls, as it does for a program that finds them by dlsym. */

#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

const char *strerrorname_np(int number) {
    static __thread char name[24];
    snprintf(name, sizeof name, "errno %d", number);
    return name;
}

pid_t _Fork(void) {
    return fork();
}

#ifndef LEFT_TO_HOOKS
enum { CLOSE_RANGE = 436, EPOLL_PWAIT2 = 441 };

int close_range(unsigned first, unsigned last, int flags) {
    return syscall(CLOSE_RANGE, first, last, flags);
}

void closefrom(int first) {
    close_range(first, ~0u, 0);
}

int epoll_pwait2(int set, void *events, int most, const void *timeout, const sigset_t *mask) {
    return syscall(EPOLL_PWAIT2, set, events, most, timeout, mask, _NSIG / 8);
}
#endif
