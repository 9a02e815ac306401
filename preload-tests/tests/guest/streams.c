/* What our functions must keep up in glibc's FILE. */

#include "check.h"

#include <gnu/libc-version.h>
#include <stdint.h>

/* `_total_written`, from which fwrite works out its result after an error. Older headers lack it. */
static uint64_t total_written(FILE *stream) {
    uint64_t total;
    memcpy(&total, (char *)stream + 200, sizeof total);
    return total;
}

static void written_bytes_are_counted(void) {
    struct connection ends = lane();
    FILE *stream = fdopen(ends.near, "w");
    uint64_t before = total_written(stream);
    char bytes[5];
    check(fwrite("hello", 1, 5, stream) == 5 && fflush(stream) == 0);
    check(recv(ends.far, bytes, 5, MSG_WAITALL) == 5);
    if (getenv("EXPECT_LANES") || strverscmp(gnu_get_libc_version(), "2.42") >= 0)
        check(total_written(stream) == before + 5);
}

MAIN(CASE(written_bytes_are_counted))
