/* liburing makes its system calls inline. This file is built as a program and as a plug-in. */

#include "check.h"
#include <fcntl.h>
#include <liburing.h>

static struct io_uring ring;
static int entry_flags;

static ssize_t ring_write(int fd, const void *bytes, size_t length) {
    struct io_uring_sqe *entry = io_uring_get_sqe(&ring);
    struct io_uring_cqe *completion;
    io_uring_prep_write(entry, entry_flags ? 0 : fd, bytes, length, 0);
    entry->flags = entry_flags;
    check(io_uring_submit(&ring) == 1 && io_uring_wait_cqe(&ring, &completion) == 0);
    int result = completion->res;
    io_uring_cqe_seen(&ring, completion);
    return result;
}

void only_its_sockets_leave_their_lanes(void) {
    struct connection given = lane(), registered = lane(), other = lane();
    check(io_uring_queue_init(4, &ring, 0) == 0);
    check(ring_write(open("/dev/null", O_WRONLY), "file", 4) == 4);
    prove_lane(given);
    keeps_its_place(given, ring_write);
    check(io_uring_register_files(&ring, &registered.near, 1) == 0);
    entry_flags = IOSQE_FIXED_FILE;
    keeps_its_place(registered, ring_write);
    prove_lane(other);
}

MAIN(CASE(only_its_sockets_leave_their_lanes))
