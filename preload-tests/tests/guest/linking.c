/* Code that the dynamic linker does not bind to a preloaded library. */

#include "check.h"
#include <malloc.h>
#include <signal.h>
#include <spawn.h>
#include <sys/time.h>
#include <sys/wait.h>

static void writes_on_the_lane(void *function) {
    struct connection ends = lane();
    check(function);
    keeps_its_place(ends, function);
    prove_lane(ends);
}

static void plainly(void) {
    writes_on_the_lane(write);
}

static void deep_binding(void) {
    writes_on_the_lane(dlsym(dlopen("./plugin.so", RTLD_NOW | RTLD_DEEPBIND), "plugin_write"));
}

static void deep_binding_before_our_constructor(void) {
    writes_on_the_lane(dlsym(*(void **)dlsym(RTLD_DEFAULT, "opened_early"), "plugin_write"));
}

static void next_from_a_plugin(void) {
    writes_on_the_lane(dlsym(dlopen("./plugin.so", RTLD_NOW), "plugin_write_by_next"));
}

/* Both a socket that has a lane already and one that is made afterwards. */
static void writes_in_order(struct connection old, void *plugin) {
    struct connection new = connection();
    check(plugin);
    for (int round = 0; round < 100; round++) {
        keeps_its_place(old, dlsym(plugin, "plugin_write"));
        keeps_its_place(new, dlsym(plugin, "plugin_write"));
    }
}

static void deep_binding_past_an_interposer(void) {
    struct connection old = lane();
    writes_in_order(old, dlopen("./plugin.so", RTLD_NOW | RTLD_DEEPBIND));
}

static void new_namespace(void) {
    struct connection old = lane();
    writes_in_order(old, dlmopen(LM_ID_NEWLM, "./plugin.so", RTLD_NOW));
}

/* A program that finds one of these by name gets an answer, even if libc has no such function. */
static void newer_functions(void) {
    int (*spawn)(int *, const char *, void *, void *, char **, char **) = dlsym(RTLD_DEFAULT, "pidfd_spawn");
    int (*submit)(void *) = dlsym(RTLD_DEFAULT, "io_uring_submit");
    int (*range)(unsigned, unsigned, int) = dlsym(RTLD_DEFAULT, "close_range");
    int child, error = spawn ? spawn(&child, "/bin/true", NULL, NULL, (char *[]){"true", NULL}, environ) : 0;
    check(error == 0 || error == ENOSYS);
    check(!submit || submit(NULL) == -ENOSYS);
    check(!range || range(900, 901, 0) == 0 || errno == ENOSYS);
}

/* The oldest version of the function would give the file to a shell. */
static void current_version_of_posix_spawn(void) {
    pid_t child;
    check(system("echo exit >no-format; chmod +x no-format") == 0);
    check(posix_spawn(&child, "./no-format", NULL, NULL, (char *[]){"x", NULL}, environ) == ENOEXEC);
}

static volatile sig_atomic_t alarms;

static void count_alarm(int signal) {
    alarms += signal == SIGALRM;
}

/* The thread is inside the library nearly all the time. */
static void signals_amid_calls(void) {
    struct connection ends = lane();
    struct itimerval often = {{0, 5000}, {0, 5000}}, never = {0};
    check(signal(SIGALRM, count_alarm) != SIG_ERR && setitimer(ITIMER_REAL, &often, NULL) == 0);
    for (char sent = 0, received; alarms < 50; sent++)
        check(write(ends.near, &sent, 1) == 1 && read(ends.far, &received, 1) == 1 && received == sent);
    check(setitimer(ITIMER_REAL, &never, NULL) == 0);
    prove_lane(ends);
}

static void malloc_has_not_started(void) {
    check(mallinfo2().arena == 0);
}

MAIN(CASE(plainly), CASE(signals_amid_calls), CASE(malloc_has_not_started),
     CASE(deep_binding), CASE(deep_binding_before_our_constructor),
     CASE(next_from_a_plugin), CASE(deep_binding_past_an_interposer), CASE(new_namespace),
     CASE(newer_functions), CASE(current_version_of_posix_spawn))
