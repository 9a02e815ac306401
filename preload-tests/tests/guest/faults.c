/* The library catches SIGSEGV and SIGBUS, and the program cannot tell. */

#include "check.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static const int faults[] = {SIGSEGV, SIGBUS};
static struct connection ends;
static volatile int runs;
static long page;

/* A page that raises this signal. */
static char *bad_page(int signal) {
    page = getpagesize();
    int file = memfd_create("empty", 0), access = signal == SIGBUS ? PROT_READ | PROT_WRITE : PROT_NONE;
    char *at = mmap(NULL, page, access, MAP_SHARED | (signal == SIGBUS ? 0 : MAP_ANONYMOUS), file, 0);
    check(at != MAP_FAILED && close(file) == 0);
    return at;
}

static void touch(int signal) { *(volatile char *)bad_page(signal) = 1; }

static void gets_efault(void) {
    int before = runs;
    for (int index = 0; index < 2; index++) {
        char *bad = bad_page(faults[index]), byte;
        check(write(ends.near, bad, 100) == -1 && errno == EFAULT);
        check(write(ends.near, "x", 1) == 1);
        check(read(ends.far, bad, 100) == -1 && errno == EFAULT);
        check(read(ends.far, &byte, 1) == 1 && byte == 'x');
    }
    check(runs == before);
}

/* Runs `work` in a child with a lane of its own, and returns how that ended. */
static int status_of(void (*work)(int), int signal) {
    int status;
    if (fork() == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        ends = lane();
        gets_efault();
        work(signal);
        _exit(0);
    }
    check(wait(&status) > 0);
    return status;
}

static void kills(void (*work)(int)) {
    for (int index = 0; index < 2; index++) {
        int status = status_of(work, faults[index]);
        check(WIFSIGNALED(status) && WTERMSIG(status) == faults[index]);
    }
}

static void count(int signal) { runs++; }

static void repair(int signal, siginfo_t *info, void *context) {
    runs++;
    void *at = (void *)((long)info->si_addr & -page);
    check(mmap(at, page, PROT_READ | PROT_WRITE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == at);
}

static void install(int signal, void *handler, int flags) {
    struct sigaction action = {.sa_sigaction = handler, .sa_flags = flags};
    sigaddset(&action.sa_mask, SIGUSR1);
    check(sigaction(signal, &action, NULL) == 0);
}

static bool is_blocked(int signal) {
    sigset_t mask;
    check(pthread_sigmask(SIG_BLOCK, NULL, &mask) == 0);
    return sigismember(&mask, signal);
}

static void send_it(int signal) { kill(getpid(), signal); }

static void raise_it(int signal) { raise(signal); }

static void fake_it(int signal) {
    siginfo_t info = {.si_signo = signal, .si_code = SEGV_MAPERR};
    syscall(SYS_rt_tgsigqueueinfo, getpid(), gettid(), signal, &info);
}

static void touch_while_ignoring(int signal) { install(signal, SIG_IGN, 0), touch(signal); }

static void touch_twice(int signal) {
    install(signal, count, SA_RESETHAND);
    gets_efault();
    touch(signal);
}

static void overflow(int depth) {
    volatile char frame[1024] = {depth};
    if (runs == 0) overflow(depth + 1);
    frame[1] = frame[0];
}

static void deaths(void) {
    kills(touch), kills(send_it), kills(raise_it), kills(fake_it);
    kills(touch_while_ignoring), kills(touch_twice);
    int status = status_of(overflow, 0);
    check(WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV);
}

static void actions_look_the_same(void) {
    struct sigaction before, after;
    long raw_before[4], raw_after[4];
    install(SIGBUS, count, SA_RESETHAND | SA_NODEFER);
    check(syscall(SYS_rt_sigaction, SIGSEGV, NULL, raw_before, 8) == 0);
    check(sigaction(SIGBUS, NULL, &before) == 0);
    ends = lane();
    gets_efault();
    check(syscall(SYS_rt_sigaction, SIGSEGV, NULL, raw_after, 8) == 0);
    check(memcmp(raw_before, raw_after, sizeof raw_after) == 0);
    check(sigaction(SIGBUS, NULL, &after) == 0);
    check(after.sa_handler == count && after.sa_flags == before.sa_flags);
    check(after.sa_restorer == before.sa_restorer && sigismember(&after.sa_mask, SIGUSR1));

    check(raise(SIGBUS) == 0 && runs == 1);
    check(sigaction(SIGBUS, NULL, &after) == 0);
    check(after.sa_handler == SIG_DFL && after.sa_flags == before.sa_flags);
    gets_efault();
    check(signal(SIGSEGV, count) == SIG_DFL);
    gets_efault();
    check(signal(SIGSEGV, SIG_DFL) == count);
    check(syscall(SYS_rt_sigaction, SIGSEGV, raw_before, NULL, 8) == 0);
    gets_efault();
}

static char alternate[1 << 16], *expected;
static sigjmp_buf back;

static void inspect(int signal, siginfo_t *info, void *context) {
    char here;
    check(&here > alternate && &here < alternate + sizeof alternate);
    check(info->si_signo == signal && info->si_code > 0 && info->si_addr == expected);
    check(is_blocked(signal) && is_blocked(SIGUSR1));
    check(!sigismember(&((ucontext_t *)context)->uc_sigmask, signal));
    siglongjmp(back, 1);
}

static void handlers_get_their_own_faults(void) {
    install(SIGSEGV, repair, SA_SIGINFO);
    ends = lane();
    install(SIGBUS, repair, SA_SIGINFO);
    gets_efault();
    touch(SIGSEGV), touch(SIGBUS);
    check(runs == 2);
    check(sigaltstack(&(stack_t){.ss_sp = alternate, .ss_size = sizeof alternate}, NULL) == 0);
    for (volatile int index = 0; index < 2; index++) {
        install(faults[index], inspect, SA_SIGINFO | SA_ONSTACK);
        gets_efault();
        expected = bad_page(faults[index]) + 7;
        if (sigsetjmp(back, 1) == 0) *(volatile char *)expected = 1, check(false);
    }
    prove_lane(ends);
}

/* Whether a new program finds both signals in this line of its status. */
static bool is_inherited(char *line) {
    char *arguments[] = {"sed", "-nE", NULL, "/proc/self/status", NULL};
    int status[2], child;
    unsetenv("LD_PRELOAD");
    check(asprintf(&arguments[2], "/^%s:.*[4-7c-f][4-7c-f].$/q0; $q1", line) > 0);
    check(posix_spawnp(&child, "sed", NULL, NULL, arguments, environ) == 0 && wait(&status[0]) == child);
    prove_lane(ends);
    gets_efault();
    if (fork() == 0) execvp("sed", arguments), _exit(2);
    check(wait(&status[1]) > 0 && status[0] == status[1]);
    return status[0] == 0;
}

static void ignoring(void) {
    ends = lane();
    check(!is_inherited("SigIgn"));
    signal(SIGSEGV, SIG_IGN), signal(SIGBUS, SIG_IGN);
    check(raise(SIGSEGV) == 0 && kill(getpid(), SIGBUS) == 0);
    gets_efault();
    check(is_inherited("SigIgn"));
}

static void block_all(void) {
    sigset_t all;
    sigfillset(&all);
    check(pthread_sigmask(SIG_SETMASK, &all, NULL) == 0);
}

static void *finds_them_blocked(void *unused) {
    gets_efault();
    check(is_blocked(SIGSEGV) && is_blocked(SIGBUS));
    return NULL;
}

static void touch_while_blocking(int signal) {
    install(signal, repair, SA_SIGINFO), block_all(), gets_efault(), touch(signal);
}

static void stays_pending(int signal, void (*send)(int)) {
    sigset_t pending, only;
    sigemptyset(&only), sigaddset(&only, signal);
    gets_efault(), send(signal), pass_bytes(ends.near, ends.far);
    check(runs == 0 && sigpending(&pending) == 0 && sigismember(&pending, signal));
    check(sigwaitinfo(&only, NULL) == signal && is_blocked(signal));
}

static void blocking(void) {
    kills(touch_while_blocking);
    pthread_t thread;
    ends = lane();
    install(SIGSEGV, count, 0), install(SIGBUS, count, 0);
    sigset_t one;
    sigemptyset(&one), sigaddset(&one, SIGBUS), sigprocmask(SIG_BLOCK, &one, NULL);
    stays_pending(SIGBUS, raise_it);
    block_all();
    gets_efault();
    check(pthread_create(&thread, NULL, finds_them_blocked, NULL) == 0 && pthread_join(thread, NULL) == 0);
    finds_them_blocked(NULL);
    stays_pending(SIGSEGV, raise_it), stays_pending(SIGBUS, send_it);
    gets_efault();
    check(is_inherited("SigBlk"));
}

static void use_the_socket(int signal) { gets_efault(); }

/* The mask comes back by a long jump and by a return, neither of which passes a hook. */
static void masks_that_change_unseen(void) {
    ends = lane();
    install(SIGSEGV, repair, SA_SIGINFO);
    struct sigaction action = {.sa_handler = use_the_socket};
    sigfillset(&action.sa_mask);
    check(sigaction(SIGUSR2, &action, NULL) == 0 && raise(SIGUSR2) == 0);
    touch(SIGSEGV);
    if (sigsetjmp(back, 1) == 0) block_all(), gets_efault(), siglongjmp(back, 1);
    touch(SIGSEGV);
    check(runs == 2 && !is_blocked(SIGSEGV));
}

enum { SERVED = 256 << 10 };
static int served;
static atomic_bool done;

static void *truncate_again_and_again(void *unused) {
    while (!done) check(ftruncate(served, 0) == 0 && ftruncate(served, SERVED) == 0);
    return NULL;
}

static void file_shrinks_during_the_copy(void) {
    static char bytes[SERVED];
    pthread_t thread;
    ends = lane(), served = memfd_create("served", 0);
    char *contents = mmap(NULL, SERVED, PROT_READ, MAP_SHARED, served, 0);
    check(pthread_create(&thread, NULL, truncate_again_and_again, NULL) == 0);
    for (int round = 0; round < 2000; round++) {
        ssize_t sent = send(ends.near, contents, SERVED, MSG_DONTWAIT);
        check(sent > 0 ? recv(ends.far, bytes, sent, MSG_WAITALL) == sent : errno == EFAULT);
    }
    done = true;
    check(recv(ends.far, bytes, 1, MSG_DONTWAIT) == -1 && errno == EAGAIN);
    prove_lane(ends);
}

static void plainly(void) { ends = lane(), gets_efault(); }

MAIN(CASE(deaths), CASE(actions_look_the_same), CASE(handlers_get_their_own_faults), CASE(ignoring),
     CASE(blocking), CASE(masks_that_change_unseen), CASE(file_shrinks_during_the_copy), CASE(plainly))
