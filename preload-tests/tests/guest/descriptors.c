/* Our own descriptors stay out of the program's way. */

#include "check.h"
#include <glob.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/select.h>

static void close_what_is_listed(void) {
    struct connection ends = lane(), waiting = connection();
    glob_t listed;
    check(glob("/proc/self/fd/*", GLOB_NOSORT, NULL, &listed) == 0);
    for (size_t index = 0; index < listed.gl_pathc; index++) {
        int fd = atoi(strrchr(listed.gl_pathv[index], '/') + 1);
        if (fd > waiting.far + 1) check(close(fd) == 0);
    }
    prove_lane(ends);
    prove_lane(waiting);
}

/* The set ends where its page does, and the count is the limit. */
static void select_with_the_whole_limit(void) {
    struct rlimit limit;
    check(getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_max >= 4096);
    limit.rlim_cur = 4096;
    check(setrlimit(RLIMIT_NOFILE, &limit) == 0);
    size_t page = getpagesize();
    char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    check(mprotect(pages + page, page, PROT_NONE) == 0);
    fd_set *set = (fd_set *)(pages + page) - 1;
    int pipe_ends[2];
    check(pipe(pipe_ends) == 0);
    int writable[] = {pipe_ends[1], lane().near};
    for (int index = 0; index < 2; index++) {
        FD_ZERO(set);
        FD_SET(writable[index], set);
        check(select(getdtablesize(), NULL, set, NULL, NULL) == 1);
        check(pselect(getdtablesize(), NULL, set, NULL, NULL, NULL) == 1);
    }
}

MAIN(CASE(close_what_is_listed), CASE(select_with_the_whole_limit))
