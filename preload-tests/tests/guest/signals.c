/* Handlers run as the kernel would run them, although they stand behind our forwarders. */

#include "check.h"
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/syscall.h>

static atomic_int runs[3];
static void (*before[3])(int);

static void first(int number) { runs[0]++; }
static void second(int number) { check(++runs[1] == 1), before[1](number); }
static void third(int number) { check(++runs[2] == 1), before[2](number); }

/* A libc in a namespace of its own reaches the kernel unseen, and is told the truth. */
static void chain_through_an_unseen_handler(void) {
    __typeof__(signal) *unseen = dlsym(dlmopen(LM_ID_NEWLM, "libc.so.6", RTLD_NOW), "signal");
    signal(SIGUSR1, first);
    before[1] = unseen(SIGUSR1, second);
    before[2] = signal(SIGUSR1, third);
    raise(SIGUSR1);
    check(runs[0] == 1 && runs[1] == 1 && runs[2] == 1);

    /* What it found stands for the same handler when it is put back, on any signal. */
    unseen(SIGUSR2, before[1]);
    raise(SIGUSR2);
    check(runs[0] == 2 && signal(SIGUSR2, SIG_DFL) == first);
}

static void asking_by_syscall(void) {
    void *action[4];
    signal(SIGUSR1, first);
    check(syscall(SYS_rt_sigaction, SIGUSR1, NULL, action, 8) == 0 && action[0] == first);
}

static void more_handlers_than_forwarders(void) {
    char *never_run = (char *)first;
    for (int index = 1; index < 1000; index++) {
        void *old = signal(SIGUSR1, (sighandler_t)(never_run + index));
        check(index == 1 || old == never_run + index - 1);
    }
    signal(SIGUSR1, first);
    raise(SIGUSR1);
    check(runs[0] == 1);
}

enum { BURST = 6, BURSTS = 500, STACK = 1 << 17 };
static atomic_int expected[2];
static atomic_bool ready, done;
static char alternate[STACK];

static void in_order(int number, siginfo_t *info, void *context) {
    sigset_t mask;
    char here;
    check(info->si_code == SI_QUEUE && info->si_value.sival_int == expected[number - SIGRTMIN]);
    check(sigprocmask(SIG_BLOCK, NULL, &mask) == 0);
    check(sigismember(&mask, number) && sigismember(&mask, SIGWINCH));
    check(&here > alternate && &here < alternate + STACK);
    expected[number - SIGRTMIN]++;
}

static void *keep_busy(void *ends) {
    sigset_t mask;
    check(sigaltstack(&(stack_t){.ss_sp = alternate, .ss_size = STACK}, NULL) == 0);
    for (ready = true; !done;)
        pass_bytes(((struct connection *)ends)->near, ((struct connection *)ends)->far);
    check(sigprocmask(SIG_BLOCK, NULL, &mask) == 0 && sigisemptyset(&mask));
    return NULL;
}

static void real_time_signals_keep_their_order(void) {
    struct connection ends = lane();
    struct sigaction action = {.sa_sigaction = in_order, .sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK};
    pthread_t thread;
    sigaddset(&action.sa_mask, SIGWINCH);
    check(sigaction(SIGRTMIN, &action, NULL) == 0 && sigaction(SIGRTMIN + 1, &action, NULL) == 0);
    check(pthread_create(&thread, NULL, keep_busy, &ends) == 0);
    while (!ready) usleep(100);
    for (int sent = 0; sent < BURST * BURSTS;) {
        do {
            for (int which = 0; which < 2; which++)
                check(pthread_sigqueue(thread, SIGRTMIN + which, (union sigval){sent}) == 0);
        } while (++sent % BURST);
        while (expected[0] < sent || expected[1] < sent) usleep(20);
    }
    done = true;
    pthread_join(thread, NULL);
}

/* The program's own allocator, which a handler must never enter. */
void *__libc_malloc(size_t), *__libc_realloc(void *, size_t);
static volatile bool interrupted;

void *malloc(size_t size) { return check(!interrupted), __libc_malloc(size); }
void *realloc(void *block, size_t size) { return check(!interrupted), __libc_realloc(block, size); }

static struct connection used_by_handler;

static void use_a_socket(int number) {
    pass_bytes(used_by_handler.near, used_by_handler.far);
}

/* Each plug-in outdates the table through which the loader finds thread-local data. */
static void handlers_do_not_allocate(void) {
    used_by_handler = lane();
    signal(SIGUSR1, use_a_socket);
    for (int index = 0; index < 40; index++) {
        char path[32];
        sprintf(path, "./plugin%d.so", index);
        check(dlopen(path, RTLD_NOW));
        interrupted = true;
        raise(SIGUSR1);
        interrupted = false;
    }
}

MAIN(CASE(chain_through_an_unseen_handler), CASE(asking_by_syscall),
     CASE(more_handlers_than_forwarders), CASE(real_time_signals_keep_their_order),
     CASE(handlers_do_not_allocate))
