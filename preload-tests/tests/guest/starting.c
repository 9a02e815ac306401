/* Programs that must start and run whatever their C library is. Some are built on musl. */

#define _GNU_SOURCE
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define check(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d\n", __LINE__), _exit(1)))

static volatile int handled, cleaned_up;

static void handle(int signal) { handled++; }

static void clean_up(void *unused) { cleaned_up++; }

static void *read_for_ever(void *fd) {
    pthread_cleanup_push(clean_up, NULL);
    check(read(*(int *)fd, &(char){0}, 1) < 0);
    pthread_cleanup_pop(0);
    return NULL;
}

static void use_a_connection(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int listener = socket(AF_INET, SOCK_STREAM, 0), near = socket(AF_INET, SOCK_STREAM, 0);
    check(bind(listener, (void *)&address, sizeof address) == 0 && listen(listener, 1) == 0);
    check(getsockname(listener, (void *)&address, &(socklen_t){sizeof address}) == 0);
    check(connect(near, (void *)&address, sizeof address) == 0);
    int far = accept(listener, NULL, NULL);
    char line[8];
    FILE *stream = fdopen(dup(far), "r");
    for (int round = 0; round < 100; round++) {
        check(dprintf(near, "hello\n") == 6 && poll(&(struct pollfd){far, POLLIN}, 1, 5000) == 1);
        check(fgets(line, sizeof line, stream) && strcmp(line, "hello\n") == 0);
    }
    pthread_t thread;
    check(pthread_create(&thread, NULL, read_for_ever, &far) == 0 && usleep(10000) == 0);
    check(pthread_cancel(thread) == 0 && pthread_join(thread, NULL) == 0 && cleaned_up == 1);
    check(signal(SIGUSR1, handle) == SIG_DFL && raise(SIGUSR1) == 0 && handled == 1);
}

/* With an argument, it then starts that program in every way, the last time in its own place. */
int main(int count, char **arguments) {
    int child, status;
    use_a_connection();
    if (count == 1) return puts("passed") < 0;
    check(posix_spawn(&child, arguments[1], NULL, NULL, arguments + 1, environ) == 0);
    check(wait(&status) == child && status == 0);
    if (vfork() == 0) execl(arguments[1], arguments[1], NULL), _exit(1);
    check(wait(&status) > 0 && status == 0);
    check(system(arguments[1]) == 0 && pclose(popen(arguments[1], "w")) == 0);
    return execv(arguments[1], arguments + 1);
}
